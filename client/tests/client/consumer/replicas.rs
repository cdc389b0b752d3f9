//! Several processes on one Reader or Subscription.

use std::collections::BTreeSet;
use std::sync::mpsc;

use futures_util::StreamExt;
use whitewater_client::subscription::{MemberId, Work};
use whitewater_client::{ErrorKind, MemberOptions, Uuid, wire};
use whitewater_testkit::{Cluster, Fault};

use super::*;

fn one_key(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("a{number}")).collect()
}

#[tokio::test]
async fn healthy_replicas_repeat_nothing_through_a_burst_and_a_call_slower_than_a_takeover() {
    for_both(async |kind| {
        for (records, delay) in [(100, SHORT / 50), (1, 2 * SHORT)] {
            let (fixture, table) = (Fixture::start().await, Log::new());
            let replica = || consumer(&fixture, kind).takeover_after(SHORT);
            let replicas = [(); 2].map(|()| Service::slow(replica(), delay, table.clone()));
            let standbys = || {
                replicas
                    .iter()
                    .filter(|r| r.handle.is_standing_by())
                    .count()
            };
            eventually("one stands by", || standbys() == 1).await;
            let written = one_key(records);
            fixture.write(&written).await;
            eventually("the last", || table.get().last() == written.last()).await;

            let mut seen = replicas.each_ref().map(|replica| replica.seen.len());
            seen.sort_unstable();
            assert_eq!((seen, standbys()), ([0, records], 1), "{kind:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_rolling_deploy_repeats_nothing_and_keeps_the_order() {
    for_both(async |kind| {
        let (fixture, table, written) = (Fixture::start().await, Log::new(), one_key(400));
        fixture.write(&written).await;
        let start = |delay| Service::slow(with_defaults(&fixture.feed, kind), delay, table.clone());
        let old = start(50 * MILLISECOND);
        old.sees("a3").await;
        let new = start(Duration::ZERO);
        reaches(&new.handle, State::StandingBy).await;
        old.stop().await;
        new.catches_up().await;
        assert_eq!(table.get(), written, "{kind:?}");
    })
    .await;
}

#[tokio::test]
async fn a_frozen_process_starts_nothing_once_it_thaws_and_its_token_is_lower() {
    for_both(async |kind| {
        let (fixture, calls) = (Fixture::start().await, Log::new());
        fixture.write(one_key(400)).await;
        let feed = fixture.cluster.client().feed(FEED).unwrap();
        let old = with_defaults(&feed, kind)
            .takeover_after(SHORT)
            .on_error(|_| {});
        let (handle, log, (thaw, frozen)) = (old.handle(), calls.clone(), mpsc::channel());
        // The handler blocks the process's only thread.
        let process = std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime
                .enable_all()
                .build()
                .unwrap()
                .block_on(old.run(async |record| {
                    log.push(record.fencing_token().unwrap());
                    frozen.recv()
                }))
        });
        eventually("it freezes", || calls.len() == 1).await;

        let new = consumer(&fixture, kind).takeover_after(SHORT);
        let mut stream = new.stream().await.unwrap();
        let first = within_a_minute(stream.next()).await.unwrap().unwrap();
        assert!(first.value == "a0" && first.fencing_token() > Some(calls.get()[0]));
        (0..400).for_each(|_| thaw.send(()).unwrap());
        reaches(&handle, State::StandingBy).await;
        assert_eq!(calls.len(), 1, "{kind:?}");
        handle.stop();
        eventually("it ends", || process.is_finished()).await;
    })
    .await;
}

/// Runs a consumer until it has a record, and kills its process.
async fn crash(fixture: &Fixture, consumer: fn(&Feed<String, String>) -> Consumer<String, String>) {
    let consumer = consumer(&fixture.cluster.client().feed(FEED).unwrap());
    let process = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let _held = runtime.enable_all().build().unwrap().block_on(async {
            let mut stream = consumer.stream().await.unwrap();
            (stream.next().await, stream)
        });
    };
    tokio::task::spawn_blocking(process).await.unwrap();
}

#[tokio::test]
async fn a_lone_process_resumes_after_a_crash_without_waiting_for_the_takeover_time() {
    let named =
        |feed: &Feed<_, _>| feed.member_with("billing", MemberOptions::default().name("w1"));
    let consumers: [fn(&_) -> _; 3] = [
        |feed| with_defaults(feed, Kind::Reader),
        |feed| with_defaults(feed, Kind::Member),
        named,
    ];
    let test = async |consumer| {
        let fixture = Fixture::start().await;
        fixture.write(["a1"]).await;
        crash(&fixture, consumer).await;
        let service = Service::start(consumer(&fixture.feed).takeover_after(Duration::MAX));
        service.sees("a1").await;
        (service, fixture)
    };
    let (service, fixture) = futures_util::future::join_all(consumers.map(test))
        .await
        .remove(2);
    service.stop().await;
    let members = subscription(&fixture).state().await.unwrap().members;
    assert_eq!(Vec::from_iter(members.into_keys()), [MemberId::from("w1")]);
}

#[tokio::test]
async fn a_newcomer_does_not_take_a_split_for_a_clean_stop() {
    let (fixture, table) = (Fixture::start().await, Log::new());
    fixture.write(one_key(400)).await;
    let start = |delay| Service::slow(consumer(&fixture, Kind::Reader), delay, table.clone());
    let old = start(50 * MILLISECOND);
    old.sees("a0").await;
    fixture.cluster.split_feed(FEED).unwrap();
    let new = start(Duration::ZERO);
    reaches(&new.handle, State::StandingBy).await;
    assert_eq!(table.get(), one_key(table.len()));
}

#[tokio::test]
async fn a_reader_that_another_program_opens_is_left_to_it_until_records_wait() {
    for builder in [Cluster::builder(), Cluster::builder().older_server()] {
        let fixture = Fixture::on(builder).await;
        let service = Service::start(consumer(&fixture, Kind::Reader).takeover_after(SHORT / 4));
        service.catches_up().await;
        let mut other = fixture.feed.reader("billing").await.unwrap();
        reaches(&service.handle, State::StandingBy).await;
        tokio::time::sleep(SHORT / 2).await;
        assert!(other.fetch().await.is_ok(), "an idle holder was fenced");
        fixture.write(["a1"]).await;
        service.sees("a1").await;
    }
}

#[tokio::test]
async fn replicas_whose_key_may_only_read_the_feed_take_turns_too() {
    for_both(async |kind| {
        let (fixture, table, written) = (Fixture::start().await, Log::new(), one_key(100));
        let creator = Service::start(consumer(&fixture, kind));
        creator.catches_up().await;
        creator.stop().await;
        fixture
            .wcl(&format!(
                "CREATE ROLE app; GRANT READ ON NAMESPACE {FEED} TO ROLE app"
            ))
            .await;
        let key = fixture
            .feed
            .client()
            .admin()
            .api_key("app", "app")
            .issue()
            .await
            .unwrap();
        let feed = quick(fixture.cluster.client_builder().api_key(key.secret()))
            .feed(FEED)
            .unwrap();

        fixture.write(&written).await;
        let replica = || with_defaults(&feed, kind).takeover_after(SHORT);
        let old = Service::slow(replica(), 100 * MILLISECOND, table.clone());
        old.sees("a0").await;
        let new = Service::slow(replica(), Duration::ZERO, table.clone());
        reaches(&new.handle, State::StandingBy).await;
        old.stop().await;
        new.catches_up().await;
        assert_eq!(table.get(), written, "{kind:?}");
    })
    .await;
}

/// The rival applies `a1` after this process has applied `a2`, so `a2` has to come again.
#[tokio::test]
async fn what_was_finished_comes_again_once_a_rival_has_had_the_records() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(["b1", "a1", "a2"]).await;
        let consumer = consumer(&fixture, kind).takeover_after(SHORT / 2);
        let mut stream = consumer.on_error(|_| {}).stream().await.unwrap();
        let handle = stream.handle();
        let mut next = async || within_a_minute(stream.next()).await.unwrap().unwrap();
        let held = next().await;
        next().await.done();
        next().await.done();

        if kind == Kind::Reader {
            fixture.feed.reader("billing").await.unwrap();
        } else {
            let state = subscription(&fixture).state().await.unwrap();
            let mut rival = subscription(&fixture).join("rival").await.unwrap();
            rival
                .take_over(state.lease(Work::All).unwrap())
                .await
                .unwrap();
        }
        reaches(&handle, State::StandingBy).await;
        held.done();
        let again = [next().await, next().await, next().await];
        assert_eq!(again.map(|record| record.value.clone()), ["b1", "a1", "a2"]);
    })
    .await;
}

#[tokio::test]
async fn a_member_stands_by_for_an_official_one_and_takes_over_when_that_dies() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let (client, subscription) = (fixture.feed.client(), subscription(&fixture));
    subscription.on_feed(FEED).declare().await.unwrap();
    let (name, id) = (subscription.name(), Uuid::new_v4());
    client
        .call(&wire::SubscriptionMemberJoin::new(name, id))
        .await
        .unwrap();
    let claim = async |work| {
        let claim = wire::SubscriptionMemberClaim::new(name, id, 1u64, work);
        client.call(&claim).await.unwrap();
        work
    };
    let mut work = claim(Uuid::new_v4()).await;

    let service = Service::start(consumer(&fixture, Kind::Member).takeover_after(SHORT));
    reaches(&service.handle, State::StandingBy).await;
    // It takes a new work id for each page, and holds none in between.
    for _ in 0..6 {
        let release = wire::SubscriptionMemberRelease::new(name, id, 1u64, work, 1u64);
        client.call(&release).await.unwrap();
        tokio::time::sleep(SHORT / 4).await;
        work = claim(Uuid::new_v4()).await;
    }
    assert_eq!(service.seen.len(), 0);
    service.sees("a1").await;
    service.stop().await;
    no_lease_is_left(&fixture).await;
}

async fn no_lease_is_left(fixture: &Fixture) {
    within_a_minute(async {
        while !subscription(fixture)
            .state()
            .await
            .unwrap()
            .leases
            .is_empty()
        {
            tokio::time::sleep(5 * MILLISECOND).await;
        }
    })
    .await;
}

/// Leaves a lease as a killed process would.
async fn die_holding(fixture: &Fixture, name: &str, work: Work) {
    let subscription = subscription(fixture);
    subscription.on_feed(FEED).declare().await.unwrap();
    subscription
        .join(name)
        .await
        .unwrap()
        .claim(work)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_standby_outlives_a_refusal() {
    let fixture = Fixture::start().await;
    die_holding(&fixture, "other", Work::All).await;
    let standby = Service::start(consumer(&fixture, Kind::Member).takeover_after(SHORT));
    reaches(&standby.handle, State::StandingBy).await;
    let refusal = Fault::status(401, r#"{"error":"invalid Admin API key"}"#);
    fixture.inject(refusal.once()).wait_for_hits(1).await;
    fixture.write(["a1"]).await;
    standby.sees("a1").await;
}

#[tokio::test]
async fn key_windows_share_the_records_and_outlive_a_dead_window() {
    let fixture = Fixture::start().await;
    die_holding(&fixture, "dead", Work::KeyWindow(9)).await;
    let services = [0, 1].map(|window| {
        let member = fixture
            .feed
            .member_with("billing", MemberOptions::default().key_window(window));
        Service::start(member.takeover_after(SHORT / 4).idle_poll(5 * MILLISECOND))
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
async fn a_member_whose_first_claim_is_refused_returns_the_refusal() {
    let fixture = Fixture::on(Cluster::builder().without_key_windows()).await;
    let options = MemberOptions::default().key_window(1);
    let member = fixture.feed.member_with("billing", options);
    let outcome = tokio::time::timeout(MINUTE, member.run(async |_| Ok::<_, BoxError>(()))).await;
    assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn a_stop_in_the_middle_of_a_claim_leaves_no_lease() {
    // The claims of the turn, of the first page, and of the page after the first ack.
    for nth in [1, 2, 3] {
        for hold in [Fault::delay_request, Fault::delay_reply] {
            let fixture = Fixture::start().await;
            fixture.write(["a1"]).await;
            let claim = "subscription.member.claim";
            let traffic = fixture.cluster.record();
            let held = fixture.inject(hold(Duration::MAX).on(claim).nth(nth));
            let service = Service::start(consumer(&fixture, Kind::Member));
            held.wait_for_hits(1).await;
            service.stop().await;
            no_lease_is_left(&fixture).await;
            held.clear();
            eventually("the claim is run", || traffic.of(claim).len() as u64 == nth).await;

            no_lease_is_left(&fixture).await;
        }
    }
}

#[tokio::test]
async fn a_stop_in_the_middle_of_an_open_leaves_no_session() {
    // The challenge, and the real session.
    for nth in [1, 2] {
        let fixture = Fixture::start().await;
        let held = fixture.inject(Fault::delay_reply(Duration::MAX).on("reader.open").nth(nth));
        let service = Service::start(consumer(&fixture, Kind::Reader));
        held.wait_for_hits(1).await;
        service.stop().await;
        let admin = fixture.feed.client().admin();
        within_a_minute(async {
            while admin
                .describe::<wire::ReaderResource>(NAME)
                .await
                .unwrap()
                .session_active
            {}
        })
        .await;
    }
}
