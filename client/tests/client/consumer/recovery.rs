//! Refusals, outages, splits, seeks and retention.

use futures_util::StreamExt;
use whitewater_client::admin::{Retention, Scope};
use whitewater_client::{Cursor, Start, wire};
use whitewater_testkit::{Cluster, Fault};

use super::*;

fn refusal() -> Fault {
    Fault::status(401, r#"{"error":"invalid Admin API key"}"#)
}

#[tokio::test]
async fn a_refusal_ends_it_at_the_start_and_later_only_if_it_lasts() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        let fault = fixture.inject(refusal());
        let refused = consumer(&fixture, kind).stream().await.unwrap_err();
        assert!(refused.is_unauthorized());
        fault.clear();

        let service = Service::start(consumer(&fixture, kind).takeover_after(2 * SHORT));
        service.catches_up().await;
        fixture.inject(refusal().times(5)).wait_for_hits(5).await;
        fixture.write(["a1"]).await;
        service.sees("a1").await;
        service.catches_up().await;
        fixture.inject(refusal());
        assert!(service.error().await.is_unauthorized());
    })
    .await;
}

#[tokio::test]
async fn a_dropped_reader_or_subscription_ends_it() {
    for_both(async |kind| {
        let fixture = Fixture::on(Cluster::builder().catalog_wait(Duration::ZERO)).await;
        let service = Service::start(consumer(&fixture, kind).takeover_after(SHORT));
        service.catches_up().await;
        let what = if kind == Kind::Reader {
            "READER"
        } else {
            "SUBSCRIPTION"
        };
        fixture.wcl(&format!("DROP {what} {NAME}")).await;
        let error = service.error().await.to_string();
        assert!(
            error.contains("not found") || error.contains("does not exist"),
            "{error}"
        );
    })
    .await;
}

#[tokio::test]
async fn an_idle_consumer_stops_during_an_outage_without_waiting_for_it() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(["a1"]).await;
        let service = Service::start(with_defaults(&fixture.feed, kind).stop_timeout(60 * MINUTE));
        service.catches_up().await;
        fixture.inject(Fault::hang()).wait_for_hits(1).await;
        let stopped = tokio::time::timeout(MINUTE / 3, service.stop()).await;
        assert_eq!(stopped.unwrap(), ["a1"]);
    })
    .await;
}

#[tokio::test]
async fn splits_and_merges_repeat_nothing() {
    for_both(async |kind| {
        let (fixture, mut written) = (Fixture::start().await, Vec::new());
        let service = Service::start(consumer(&fixture, kind));
        for round in 0..4 {
            let records = ["a", "b", "c", "d"].map(|key| format!("{key}{round}"));
            fixture.write(&records).await;
            service.sees(&records[3]).await;
            written.extend(records);
            // A member's ack that crosses the change would have it go back.
            if kind == Kind::Member {
                service.catches_up().await;
            }
            match round {
                0 | 1 => fixture.cluster.split_feed(FEED).unwrap(),
                _ => fixture.cluster.merge_feed(FEED).unwrap(),
            }
        }
        assert_eq!(service.stop().await, written, "{kind:?}");
    })
    .await;
}

#[tokio::test]
async fn a_member_whose_ack_crosses_a_split_recovers_and_so_does_its_successor() {
    for restarts in [false, true] {
        let fixture = Fixture::on(Cluster::builder().worst_case()).await;
        fixture.write(["a1"]).await;
        let ack = "subscription.member.ack";
        let held = fixture.inject(Fault::delay_request(Duration::MAX).on(ack).once());
        let start = || Service::start(consumer(&fixture, Kind::Member).takeover_after(SHORT));
        let mut service = start();
        held.wait_for_hits(1).await;
        fixture.cluster.split_feed(FEED).unwrap();
        held.clear();
        if restarts {
            eventually("it is stranded", || service.errors.len() > 0).await;
            service.stop().await;
            service = start();
        }
        fixture.write(["a2", "b1"]).await;
        service.catches_up().await;
        assert!(
            service
                .stop()
                .await
                .ends_with(&["a2", "b1"].map(String::from))
        );
    }
}

#[tokio::test]
async fn a_record_that_the_read_ahead_passed_over_leaves_its_key_right() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(["a1"]).await;
        let service = Service::start(with_defaults(&fixture.feed, kind));
        service.catches_up().await;
        service.stop().await;

        // A page that lacks `a2`, for the read-ahead's first request.
        let fetches = |fault: Fault| fault.on(FETCH).on("subscription.member.fetch");
        let late = fixture.inject(fetches(Fault::delay_reply(Duration::MAX)).once());
        let service = Service::start(with_defaults(&fixture.feed, kind));
        late.wait_for_hits(1).await;
        fixture.write(["a2", "a3"]).await;
        let mut after_a2 = wire::ReaderTemporaryFetch::new(fixture.feed.name().clone());
        after_a2.after = Some(Cursor::new(
            &fixture.cluster.records(FEED).unwrap()[1].cursor,
        ));
        let page = fixture.feed.client().call(&after_a2).await.unwrap();
        let gap = Fault::status(200, serde_json::to_string(&page).unwrap());
        let gap = fixture.inject(gap.on("reader.temporary_fetch").once());
        late.clear();

        gap.wait_for_hits(1).await;
        service.sees("a2").await;
        service.catches_up().await;
        assert!(
            service
                .stop()
                .await
                .ends_with(&["a2", "a3"].map(String::from))
        );
    })
    .await;
}

/// Keeps each Feed's last record, once [`expire`] has been called.
async fn with_retention() -> Fixture {
    let builder = Cluster::builder().segment_bytes(1);
    Fixture::on(builder.retention_interval(Duration::ZERO)).await
}

async fn expire(fixture: &Fixture) {
    let (admin, policy) = (
        fixture.feed.client().admin(),
        Retention::default().max_bytes(1),
    );
    admin
        .set_history_policy(Scope::Feed(FEED), policy)
        .await
        .unwrap();
    eventually("retention", || fixture.stored().len() == 1).await;
}

#[tokio::test]
async fn a_deleted_place_is_explained() {
    for_both(async |kind| {
        let fixture = with_retention().await;
        fixture.write(["a1"]).await;
        let service = Service::start(consumer(&fixture, kind));
        service.catches_up().await;
        service.stop().await;
        fixture.write(["a2", "a3"]).await;
        expire(&fixture).await;

        let error = Service::start(consumer(&fixture, kind)).error().await;
        let text = error.to_string();
        assert!(
            error.is_history_lost() && text.contains("retention has deleted"),
            "{text}"
        );
        assert!(text.contains(NAME) && text.contains("seek"), "{text}");
    })
    .await;
}

#[tokio::test]
async fn a_deleted_place_is_passed_if_every_record_had_been_read() {
    for_both(async |kind| {
        let fixture = with_retention().await;
        fixture.write(["a1"]).await;
        let mut stream = consumer(&fixture, kind)
            .on_error(|_| {})
            .stream()
            .await
            .unwrap();
        let handle = stream.handle();
        let mut next = async || within_a_minute(stream.next()).await.unwrap().unwrap();
        next().await.done();
        within_a_minute(handle.caught_up()).await.unwrap();
        fixture.write(["a2", "a3"]).await;
        let held = [next().await, next().await];
        expire(&fixture).await;
        held.into_iter().for_each(|record| record.done());
        within_a_minute(handle.caught_up()).await.unwrap();

        fixture
            .wcl(&format!("DROP HISTORY POLICY ON FEED {FEED}"))
            .await;
        fixture.write(["a4"]).await;
        assert_eq!(next().await.value, "a4", "{kind:?}");
    })
    .await;
}

async fn seek(fixture: &Fixture, to: Start) {
    let admin = fixture.feed.client().admin();
    admin.seek_reader(NAME, FEED, to).await.unwrap();
}

fn after(fixture: &Fixture, index: usize) -> Start {
    Start::After(Cursor::new(
        &fixture.cluster.records(FEED).unwrap()[index].cursor,
    ))
}

#[tokio::test]
async fn a_seek_is_followed_while_idle() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "a2"]).await;
    let service = Service::start(consumer(&fixture, Kind::Reader));
    service.catches_up().await;
    seek(&fixture, Start::Beginning).await;
    service.catches_up().await;
    assert_eq!(service.stop().await, ["a1", "a2", "a1", "a2"]);
}

#[tokio::test]
async fn a_seek_to_the_last_commit_brings_back_what_was_finished_since() {
    for has_committed in [false, true] {
        let fixture = Fixture::start().await;
        if has_committed {
            fixture.write(["c0"]).await;
            let service = Service::start(consumer(&fixture, Kind::Reader));
            service.catches_up().await;
            service.stop().await;
        }
        fixture.write(["a1", "b1"]).await;
        let mut stream = consumer(&fixture, Kind::Reader).stream().await.unwrap();
        let mut next = async || within_a_minute(stream.next()).await.unwrap().unwrap();
        let held = next().await;
        next().await.done();
        seek(
            &fixture,
            if has_committed {
                after(&fixture, 0)
            } else {
                Start::Beginning
            },
        )
        .await;
        held.done();
        let again = [next().await, next().await];
        assert_eq!(again.map(|record| record.value.clone()), ["a1", "b1"]);
    }
}

#[tokio::test]
async fn a_seek_past_a_failing_record_takes_effect() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "a2"]).await;
    let consumer = consumer(&fixture, Kind::Reader).backoff(60 * MINUTE, 60 * MINUTE);
    let handle = consumer.handle();
    tokio::spawn(
        consumer
            .on_error(|_| {})
            .run(async |record| match &*record.value {
                "a1" => Err("poison"),
                _ => Ok(()),
            }),
    );
    eventually("it fails", || handle.counts().retried == 1).await;
    seek(&fixture, after(&fixture, 0)).await;
    within_a_minute(handle.caught_up()).await.unwrap();
    assert_eq!((handle.counts().handled, handle.counts().retried), (1, 1));
}

#[tokio::test]
async fn one_node_that_does_not_know_the_cursor_is_not_lost_history() {
    let fixture = Fixture::start().await;
    let traffic = fixture.cluster.record();
    let service = Service::start(consumer(&fixture, Kind::Reader));
    fixture.write(["a1"]).await;
    service.catches_up().await;
    let node = traffic.of(FETCH).pop().unwrap().node;
    let lagging = Fault::status(400, r#"{"error":"Cursor is unknown"}"#);
    fixture
        .inject(lagging.on(FETCH).node(node))
        .wait_for_hits(1)
        .await;
    fixture.write(["a2"]).await;
    service.catches_up().await;
    assert_eq!(service.stop().await, ["a1", "a2"]);
}

#[tokio::test]
async fn pages_shrink_on_a_slow_link() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(vec!["a".repeat(10_000); 60]).await;
        let traffic = fixture.cluster.record();
        fixture.inject(Fault::slow_link(200_000));
        let service = Service::start(with_defaults(&fixture.feed, kind));
        service.catches_up().await;
        assert_eq!(service.stop().await.len(), 60);
        let sizes = traffic
            .exchanges()
            .into_iter()
            .filter_map(|each| each.answer);
        assert!(sizes.map(|answer| answer.body.len()).max() < Some(250_000));
    })
    .await;
}
