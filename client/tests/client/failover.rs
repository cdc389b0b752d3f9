//! Several processes on one Reader or Subscription.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use whitewater_client::subscription::{MemberId, Work};
use whitewater_client::{
    BoxError, Bytes, ErrorKind, MemberOptions, Name, RetryPolicy, Start, wire,
};
use whitewater_testkit::{Cluster, Fault};

use crate::consumer::{Kind, Service, consumer};
use crate::fixture::*;

const SUBSCRIPTION: &str = "shop.orders.billing";
const SOON: Duration = Duration::from_millis(200);

async fn stands_by(service: &Service) {
    eventually("it stands by", || service.handle.is_standing_by()).await;
}

#[tokio::test]
async fn a_fenced_reader_reports_it_and_stands_by_until_the_other_closes() {
    for builder in [Cluster::builder(), Cluster::builder().older_server()] {
        let fixture = Fixture::on(builder).await;
        let start = || Service::start(consumer(&fixture, Kind::Reader).takeover_after(25 * SOON));
        fixture.write(["a1"]).await;
        let first = start();
        first.sees("a1").await;
        eventually("the commit", || fixture.acknowledged("billing") == 1).await;

        let second = start();
        stands_by(&first).await;
        assert!(first.errors.get()[0].is_stale_session());
        fixture.write(["a2"]).await;
        second.sees("a2").await;
        assert_eq!(fixture.cluster.request_count("reader.open").unwrap(), 2);

        assert_eq!(second.stop().await, ["a2"]);
        fixture.write(["a3"]).await;
        first.sees("a3").await;
        assert_eq!(first.stop().await, ["a1", "a3"]);
    }
}

#[tokio::test]
async fn a_standby_takes_a_reader_only_when_records_are_left_waiting() {
    let fixture = Fixture::start().await;
    let standby = Service::start(consumer(&fixture, Kind::Reader).takeover_after(SOON));
    eventually("it fetches", || {
        fixture.cluster.request_count(FETCH).unwrap() > 0
    })
    .await;
    let mut dying = fixture.feed.reader("billing").await.unwrap();
    stands_by(&standby).await;
    tokio::time::sleep(3 * SOON).await;
    assert!(dying.fetch().await.is_ok(), "an idle holder was fenced");

    fixture.write(["a1"]).await;
    drop(dying.fetch().await);
    standby.sees("a1").await;
}

#[tokio::test]
async fn a_member_keeps_its_lease_through_a_slow_record_and_hands_over_on_a_stop() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let member = || consumer(&fixture, Kind::Member).takeover_after(10 * SOON);
    let mut active = member().stream().await.unwrap();
    let slow = active.next().await.unwrap().unwrap();

    let standby = Service::start(member());
    stands_by(&standby).await;
    let renewals = || {
        fixture
            .cluster
            .request_count("subscription.member.renew")
            .unwrap()
    };
    eventually("a takeover time passes", || renewals() > 5).await;
    slow.done();
    let handle = active.handle();
    drop(active);
    handle.stopped().await.unwrap();

    fixture.write(["a2"]).await;
    standby.sees("a2").await;
    assert_eq!(standby.stop().await, ["a2"]);
    assert_eq!(
        fixture
            .cluster
            .request_count("subscription.member.transfer")
            .unwrap(),
        0
    );
}

/// Leaves a lease as a killed process would.
async fn die_holding(fixture: &Fixture, name: &str, work: Work) {
    let subscription = fixture
        .feed
        .client()
        .subscription::<Bytes, Bytes>(SUBSCRIPTION)
        .unwrap();
    subscription.on_feed(FEED).declare().await.unwrap();
    let mut member = subscription.join(name).await.unwrap();
    member.claim(work).await.unwrap();
    member.fetch().await.unwrap();
}

#[tokio::test]
async fn a_dead_members_lease_is_taken_by_a_transfer() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    die_holding(&fixture, "dead", Work::All).await;
    Service::start(consumer(&fixture, Kind::Member).takeover_after(SOON))
        .sees("a1")
        .await;
    assert_eq!(
        fixture
            .cluster
            .request_count("subscription.member.transfer")
            .unwrap(),
        1
    );
}

#[tokio::test]
async fn a_named_member_takes_its_own_lease_back_at_once_and_fills_no_table() {
    let fixture = Fixture::start().await;
    for round in 0..3 {
        let record = format!("a{round}");
        fixture.write([&record]).await;
        die_holding(&fixture, "worker1", Work::All).await;
        let member = fixture
            .feed
            .member_with("billing", MemberOptions::default().name("worker1"));
        let service = Service::start(member.takeover_after(Duration::MAX));
        service.sees(&record).await;
        service.stop().await;
    }
    let subscription = fixture
        .feed
        .client()
        .subscription::<Bytes, Bytes>(SUBSCRIPTION)
        .unwrap();
    let state = subscription.state().await.unwrap();
    assert_eq!(
        state.members.into_keys().collect::<Vec<_>>(),
        [MemberId::from("worker1")]
    );
    assert!(state.leases.is_empty());
}

#[tokio::test]
async fn key_windows_share_the_records_and_outlive_a_dead_window() {
    let fixture = Fixture::start().await;
    die_holding(&fixture, "dead", Work::KeyWindow(9)).await;
    let services = [0, 1].map(|window| {
        let member = fixture
            .feed
            .member_with("billing", MemberOptions::default().key_window(window));
        Service::start(member.takeover_after(SOON).idle_poll(5 * MILLISECOND))
    });
    let written: BTreeSet<_> = ('a'..='z').chain('A'..='Z').map(String::from).collect();
    fixture.write(&written).await;
    let seen = || {
        services
            .iter()
            .flat_map(|service| service.seen.get())
            .collect::<BTreeSet<_>>()
    };
    eventually("every record is seen", || seen() == written).await;
}

#[tokio::test]
async fn a_reader_leaves_an_isolated_node_that_shows_it_no_new_records() {
    let fixture = Fixture::start().await;
    let traffic = fixture.cluster.record();
    let mut reader = fixture.feed.reader("billing").await.unwrap();
    assert!(reader.fetch().await.unwrap().is_empty());
    let node = traffic.of(FETCH)[0].node;
    fixture.cluster.isolate_node(node).await.unwrap();
    fixture.write(["a1"]).await;

    let mut fetched = 0;
    for _ in 0..20 {
        fetched += reader.fetch().await.unwrap().len();
    }
    assert_eq!(fetched, 1);
}

#[tokio::test]
async fn one_node_that_does_not_know_the_cursor_is_not_lost_history() {
    let fixture = Fixture::start().await;
    let traffic = fixture.cluster.record();
    let service = Service::start(consumer(&fixture, Kind::Reader));
    fixture.write(["a1"]).await;
    service.sees("a1").await;
    let node = traffic.of(FETCH).pop().unwrap().node;
    let lagging = Fault::status(400, r#"{"error":"Cursor is unknown"}"#);
    let lagging = fixture.inject(lagging.on(FETCH).node(node));
    lagging.wait_for_hits(1).await;
    fixture.write(["a2"]).await;
    service.sees("a2").await;
    assert_eq!(service.stop().await, ["a1", "a2"]);
}

/// The rival applies `a1` after this process has applied `a2`, so `a2` has to come again.
#[tokio::test]
async fn what_was_finished_comes_again_once_a_rival_has_had_the_records() {
    for kind in [Kind::Reader, Kind::Member] {
        let fixture = Fixture::start().await;
        fixture.write(["a1", "a2"]).await;
        let consumer = consumer(&fixture, kind).takeover_after(SOON);
        let mut stream = consumer.stream().await.unwrap();
        stream.next().await.unwrap().unwrap().done();
        let last = stream.next().await.unwrap().unwrap();

        let client = fixture.feed.client();
        if kind == Kind::Reader {
            let mut rival = fixture.feed.reader("billing").capacity(1).await.unwrap();
            assert_eq!(rival.fetch().await.unwrap().len(), 1);
        } else {
            let subscription = client.subscription::<Bytes, Bytes>(SUBSCRIPTION).unwrap();
            let state = subscription.state().await.unwrap();
            let mut rival = subscription.join("rival").await.unwrap();
            rival.take_over(&state.leases[0]).await.unwrap();
            rival.release().await.unwrap();
        }
        last.done();
        fixture.write(["a3"]).await;
        assert_eq!(
            stream.next().await.unwrap().unwrap().value,
            "a1",
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn a_split_repeats_nothing_that_was_finished() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let mut stream = consumer(&fixture, Kind::Reader).stream().await.unwrap();
    let first = stream.next().await.unwrap().unwrap();
    fixture.cluster.split_feed(FEED).unwrap();
    first.done();
    fixture.write(["a2"]).await;
    assert_eq!(stream.next().await.unwrap().unwrap().value, "a2");
}

#[tokio::test]
async fn a_member_whose_first_claim_is_refused_returns_the_refusal() {
    let fixture = Fixture::on(Cluster::builder().without_key_windows()).await;
    let options = MemberOptions::default().key_window(1);
    let member = fixture.feed.member_with("billing", options);
    let outcome = tokio::time::timeout(MINUTE, member.run(async |_| Ok::<_, BoxError>(()))).await;
    assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn a_standby_outlives_a_refusal() {
    let fixture = Fixture::start().await;
    die_holding(&fixture, "other", Work::All).await;
    let standby = Service::start(consumer(&fixture, Kind::Member).takeover_after(10 * SOON));
    stands_by(&standby).await;
    let refusal = Fault::status(401, r#"{"error":"invalid Admin API key"}"#);
    fixture.inject(refusal.once()).wait_for_hits(1).await;
    fixture.write(["a1"]).await;
    standby.sees("a1").await;
}

#[tokio::test]
async fn an_idle_member_shows_that_it_lives_however_long_its_idle_poll() {
    let fixture = Fixture::start().await;
    let member = consumer(&fixture, Kind::Member).idle_poll(60 * MINUTE);
    let _service = Service::start(member.takeover_after(SOON / 10));
    // Pauses that went on doubling would allow some twenty fetches in an hour.
    let fetches = || fixture.cluster.request_count("subscription.member.fetch");
    eventually("it keeps polling", || fetches().unwrap() > 40).await;
}

#[tokio::test]
async fn a_process_that_lost_a_slow_page_comes_back_with_one_record() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "a2"]).await;
    let consumer = consumer(&fixture, Kind::Reader).takeover_after(SOON / 4);
    let (handle, mut sizes) = (consumer.handle(), Vec::new());
    let outcome = consumer.run_pages(async |page| {
        sizes.push(page.len());
        if sizes.len() > 1 {
            handle.stop();
            return Ok(());
        }
        tokio::time::sleep(SOON / 2).await;
        fixture
            .feed
            .reader("billing")
            .await?
            .fetch()
            .await
            .map(drop)
    });
    outcome.await.unwrap();
    assert_eq!(sizes, [2, 1]);
}

#[tokio::test]
async fn a_stop_in_the_middle_of_a_claim_leaves_no_lease() {
    // The first claim makes it the active member, and the second follows its first ack.
    for nth in [1, 2] {
        for hold in [Fault::delay_request, Fault::delay_reply] {
            let fixture = Fixture::start().await;
            fixture.write(["a1"]).await;
            let claim = "subscription.member.claim";
            let traffic = fixture.cluster.record();
            let held = fixture.inject(hold(Duration::MAX).on(claim).nth(nth));
            let service = Service::start(consumer(&fixture, Kind::Member));
            held.wait_for_hits(1).await;
            service.stop().await;
            held.clear();
            eventually("the claim is run", || traffic.of(claim).len() as u64 == nth).await;

            let client = fixture.feed.client();
            let subscription = client.subscription::<Bytes, Bytes>(SUBSCRIPTION).unwrap();
            assert_eq!(subscription.state().await.unwrap().leases, []);
        }
    }
}

#[tokio::test]
async fn a_stop_in_the_middle_of_an_open_leaves_no_session() {
    let fixture = Fixture::start().await;
    let held = fixture.inject(Fault::delay_reply(Duration::MAX).on("reader.open").once());
    let service = Service::start(consumer(&fixture, Kind::Reader));
    held.wait_for_hits(1).await;
    service.stop().await;

    let name = Name::new("shop.orders.billing").unwrap();
    let describe = wire::CommandDescribe::new(wire::ResourceKind::Reader, name);
    let reader: wire::ReaderResource = fixture.feed.client().command_as(describe).await.unwrap();
    assert_eq!((reader.session_epoch, reader.session_active), (1, false));
}

#[tokio::test]
async fn a_subscription_that_a_split_strands_is_reported_and_goes_on_after_a_seek() {
    let fixture = Fixture::on(Cluster::builder().stale_acks_strand_subscriptions()).await;
    fixture.write(["a1"]).await;
    let impatient = RetryPolicy::default().with_deadline(5 * SOON);
    let client = fixture.cluster.client_builder().retry(impatient);
    let client = client.build().unwrap();
    let feed = client.feed::<String, String>(FEED).unwrap();
    let mut stream = feed.member("billing").stream().await.unwrap();
    let (handle, first) = (stream.handle(), stream.next().await.unwrap().unwrap());
    fixture.cluster.split_feed(FEED).unwrap();
    first.done();
    fixture.write(["a2"]).await;
    eventually("the report", || {
        handle.last_error().and_then(|error| error.status()) == Some(409)
    })
    .await;
    drop(stream);
    handle.stopped().await.unwrap();

    let subscription = client.subscription::<Bytes, Bytes>(SUBSCRIPTION).unwrap();
    subscription.seek(Start::Beginning).await.unwrap();
    let service = Service::start(consumer(&fixture, Kind::Member));
    service.sees("a2").await;
}
