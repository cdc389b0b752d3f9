//! Handing out does not wait for committing, and committing is cheap for the server.

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use whitewater_client::consumer::Failure;

use super::*;

#[tokio::test]
async fn a_slow_or_failing_record_holds_up_no_other_key_and_those_before_it_are_committed() {
    const RECORDS: usize = 20_000;
    for_both(async |kind| {
        for (is_split, fails) in [(false, true), (true, false)] {
            let fixture = Fixture::start().await;
            if is_split {
                fixture.cluster.split_feed(FEED).unwrap();
            }
            write_distinct(&fixture, 0..RECORDS).await;
            let consumer = with_defaults(&fixture.feed, kind).on_error(|_| {});
            let (handle, (release, released)) = (consumer.handle(), watch::channel(false));
            tokio::spawn(consumer.run_concurrent(64, async move |record| {
                if record.value == "5" && !fails {
                    released.clone().wait_for(|released| *released).await?;
                }
                match record.value == "5" && !*released.borrow() {
                    true => Err(BoxError::from("not yet")),
                    false => Ok(()),
                }
            }));
            eventually("the others pass", || {
                handle.counts().handled == RECORDS as u64 - 1
            })
            .await;
            lags_by(&handle, RECORDS as u64 - 5).await;
            release.send_replace(true);
            within_a_minute(handle.caught_up()).await.unwrap();
            assert_eq!(handle.counts().handled, RECORDS as u64, "{kind:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_trickle_takes_two_reader_calls_a_second_and_no_poll_brings_its_records() {
    let fixture = Fixture::start().await;
    let service = Service::start(with_defaults(&fixture.feed, Kind::Reader));
    service.catches_up().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let calls = || {
        let count = |operation| fixture.cluster.request_count(operation).unwrap();
        count(FETCH) + count("reader.ack") + count("reader.open")
    };
    let (before, began) = (calls(), std::time::Instant::now());
    for record in (0..80).map(|number| format!("a{number}")) {
        enqueue(&writer, &record).await.await.unwrap();
        service.sees(&record).await;
    }
    // The first few commits come at once.
    let (calls, allowed) = (calls() - before, 8.0 + 2.0 * began.elapsed().as_secs_f64());
    assert!(calls as f64 <= allowed, "{calls} calls, of {allowed}");
    assert_eq!(service.stop().await.len(), 80);
    assert_eq!(fixture.acknowledged("billing"), 80);
}

#[tokio::test]
async fn a_thousand_idle_consumers_share_a_few_hundred_connections() {
    let fixture = Fixture::start().await;
    let seen = Log::new();
    let start = |number| {
        let (consumer, seen) = (fixture.feed.consumer(format!("c{number}")), seen.clone());
        let consumer = consumer.idle_poll(MINUTE).on_error(|_| {});
        let handle = consumer.handle();
        tokio::spawn(consumer.run(async move |_| {
            seen.push(number);
            Ok::<_, BoxError>(())
        }));
        handle
    };
    let handles = Vec::from_iter((0..1000).map(start));
    within_a_minute(join_all(handles.iter().map(|handle| handle.caught_up()))).await;
    fixture.write(["a1"]).await;
    eventually("each has the record", || seen.len() >= 1000).await;
    let connections = fixture.cluster.connection_count();
    assert!(connections < 900, "{connections} connections");
}

#[tokio::test]
async fn postponed_records_hold_up_no_other_key_however_many_they_are() {
    let fixture = Fixture::start().await;
    write_distinct(&fixture, 0..300).await;
    let consumer = consumer(&fixture, Kind::Member).on_error(|_| {});
    let handle = consumer.handle();
    tokio::spawn(
        consumer.run_concurrent(4, async |record| match &*record.value {
            "299" => Ok(()),
            _ => Err(Failure::retry_after(60 * MINUTE, "throttled")),
        }),
    );
    eventually("the last passes", || handle.counts().handled == 1).await;
}

#[tokio::test]
async fn catching_up_does_not_wait_for_steady_traffic_to_end() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write_numbered(10).await;
        let consumer = with_defaults(&fixture.feed, kind);
        let handle = consumer.handle();
        // Each call makes a record for a later one, so that some are always unfinished.
        let writer = fixture
            .feed
            .writer("echo")
            .on_undelivered(|_| {})
            .await
            .unwrap();
        tokio::spawn(consumer.run(async move |record| {
            writer.append((&record.key, &record.value)).await?;
            tokio::time::sleep(20 * MILLISECOND).await;
            Ok::<_, Error>(())
        }));
        within_a_minute(handle.caught_up()).await.unwrap();
        assert!(handle.counts().handled >= 10);
    })
    .await;
}

#[tokio::test]
async fn a_member_that_cannot_read_ahead_commits_up_to_a_held_record() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "a2"]).await;
    let delayed = subscription(&fixture)
        .on_feed(FEED)
        .delay(Duration::from_nanos(1));
    delayed.declare().await.unwrap();
    let mut stream = consumer(&fixture, Kind::Member).stream().await.unwrap();
    let (first, _held) = (stream.next().await, stream.next().await);
    first.unwrap().unwrap().done();
    lags_by(&stream.handle(), 1).await;
}

async fn lags_by(handle: &ConsumerHandle, records: u64) {
    within_a_minute(async {
        while handle.lag().await.unwrap() != Some(records) {
            tokio::time::sleep(50 * MILLISECOND).await;
        }
    })
    .await;
}
