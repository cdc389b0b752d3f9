//! The ways to run a consumer, and what each commits.

use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::ErrorKind;
use whitewater_testkit::{Cluster, Fault};

use super::*;

#[tokio::test]
async fn lost_and_cut_replies_leave_no_gap_and_repeat_nothing() {
    for kind in KINDS {
        for builder in [Cluster::builder(), Cluster::builder().older_server()] {
            let fixture = Fixture::on(builder).await;
            let written = fixture.write_numbered(300).await;
            let faults = [
                (Fault::lose_reply(), 1),
                (Fault::cut_body(), 2),
                (Fault::lose_request(), 3),
            ]
            .map(|(fault, seed)| fixture.inject(fault.probability(0.1, seed)));
            let service = Service::start(consumer(&fixture, kind).capacity(7));
            service.sees("d299").await;
            assert_eq!(service.stop().await, written, "{kind:?}");
            assert!(faults.iter().all(|fault| fault.hits() > 0));
        }
    }
}

#[tokio::test]
async fn a_handler_can_stop_its_consumer_and_exactly_the_finished_records_are_committed() {
    for kind in KINDS {
        let fixture = Fixture::start().await;
        let written = fixture.write_numbered(200).await;
        let consumer = consumer(&fixture, kind);
        let handle = consumer.handle();
        let handler = async |record: whitewater_client::Record<String, String>| {
            if record.value == written[99] {
                handle.stop();
                handle.stopped().await?;
            }
            Ok::<_, Error>(())
        };
        consumer.run(handler).await.unwrap();
        handle.stopped().await.unwrap();
        assert_eq!(
            uncommitted(&fixture, kind).await,
            written[100..],
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn a_record_that_always_fails_or_panics_stops_the_consumer_in_front_of_it() {
    for (kind, panics) in [
        (Kind::Reader, false),
        (Kind::Reader, true),
        (Kind::Member, false),
    ] {
        let fixture = Fixture::start().await;
        fixture.write(["a1", "a2", "a3"]).await;
        let consumer = consumer(&fixture, kind).attempts(3);
        let (handle, mut seen) = (consumer.handle(), Vec::new());
        let outcome = consumer.run(async |record| {
            seen.push(record.value.clone());
            assert!(!(panics && record.value == "a2"), "out of paper");
            if record.value == "a2" {
                Err("out of paper")
            } else {
                Ok(())
            }
        });
        let error = outcome.await.unwrap_err();
        assert_eq!(
            (error.kind(), error.record().unwrap().payload()),
            (ErrorKind::Handler, &b"a2"[..])
        );
        assert!(format!("{:?}", handle.last_error().unwrap()).contains("out of paper"));
        assert_eq!(seen, ["a1", "a2", "a2", "a2"]);
        assert_eq!(uncommitted(&fixture, kind).await, ["a2", "a3"]);
    }
}

#[tokio::test]
async fn an_undecodable_record_stops_is_skipped_or_is_dead_lettered_once() {
    let fixture = Fixture::start().await;
    fixture.write(["1", "x", "3"]).await;
    let numbers = fixture.feed.rebind::<String, u32>();
    let run = async |consumer: Consumer<String, u32>| {
        let (handle, mut seen) = (consumer.handle(), Vec::new());
        let handler = async |record: whitewater_client::Record<String, u32>| {
            seen.push(record.value);
            if record.value == 3 {
                handle.stop();
            }
            Ok::<_, BoxError>(())
        };
        (
            consumer
                .run(handler)
                .await
                .map_err(|error| error.record().unwrap().payload().to_vec()),
            seen,
        )
    };
    assert_eq!(
        run(numbers.consumer("strict")).await,
        (Err(b"x".to_vec()), vec![1])
    );
    assert_eq!(
        run(numbers.consumer("lenient").skip_failures()).await,
        (Ok(()), vec![1, 3])
    );

    for _ in 0..2 {
        assert_eq!(
            run(numbers.consumer("careful").dead_letter("shop.rejected")).await,
            (Ok(()), vec![1, 3])
        );
        fixture
            .wcl("SEEK READER shop.orders.careful TO BEGINNING")
            .await;
    }
    let [letter] = &fixture.cluster.records("shop.rejected").unwrap()[..] else {
        panic!("not one letter")
    };
    assert_eq!(
        (
            &letter.payload[..],
            &letter.metadata["dead_letter.feed"][..]
        ),
        (&b"x"[..], FEED.as_bytes())
    );
    assert!(
        numbers
            .consumer("circular")
            .dead_letter(FEED)
            .stream()
            .await
            .unwrap_err()
            .is_refused()
    );
}

#[tokio::test]
async fn concurrent_handlers_keep_each_keys_order() {
    let fixture = Fixture::start().await;
    let written = fixture.write_numbered(40).await;
    let consumer = consumer(&fixture, Kind::Reader);
    let (handle, seen, all_keys) = (consumer.handle(), Log::new(), tokio::sync::Barrier::new(4));
    let log = seen.clone();
    let task = tokio::spawn(consumer.run_concurrent(4, async move |record| {
        // Passes only while records of all four keys are in hand.
        all_keys.wait().await;
        log.push(record.value);
        Ok::<_, BoxError>(())
    }));
    eventually("all are committed", || {
        fixture.cluster.acknowledged("shop.orders.billing").ok() == Some(40)
    })
    .await;
    handle.stop();
    task.await.unwrap().unwrap();
    assert_same_per_key(&seen.get(), &written);
}

#[tokio::test]
async fn a_failing_page_is_tried_record_by_record() {
    let fixture = Fixture::start().await;
    fixture.write(["1", "2", "3", "x", "5", "6"]).await;
    let consumer = fixture
        .feed
        .rebind::<String, u32>()
        .consumer("pages")
        .attempts(1)
        .skip_failures();
    let (handle, pages) = (consumer.handle(), Log::new());
    let log = pages.clone();
    let task = tokio::spawn(consumer.run_pages(async move |page| {
        let values: Vec<_> = page.iter().map(|record| record.value).collect();
        log.push(values.clone());
        if values.contains(&6) {
            handle.stop();
        }
        if values.contains(&2) {
            Err("two")
        } else {
            Ok(())
        }
    }));
    task.await.unwrap().unwrap();
    assert_eq!(
        pages.get(),
        [vec![1, 2, 3], vec![1], vec![2], vec![3], vec![5, 6]]
    );
    assert_eq!(fixture.acknowledged("pages"), 6);
}

#[tokio::test]
async fn a_dropped_delivery_comes_again_and_a_dropped_stream_commits_only_what_was_done() {
    for kind in KINDS {
        let fixture = Fixture::start().await;
        fixture.write(["a1", "a2", "a3", "a4"]).await;
        let mut stream = consumer(&fixture, kind).stream().await.unwrap();
        let handle = stream.handle();
        let mut next = async || stream.next().await.unwrap().unwrap();
        next().await.done();
        drop(next().await);
        let (again, third, fourth) = (next().await, next().await, next().await);
        assert_eq!(
            [&again.value, &third.value, &fourth.value],
            ["a2", "a3", "a4"]
        );
        again.done();
        fourth.done();
        drop((third, stream));
        handle.stopped().await.unwrap();
        assert_eq!(uncommitted(&fixture, kind).await, ["a3", "a4"], "{kind:?}");
    }
}

#[tokio::test]
async fn nothing_is_committed_past_a_slow_record_under_buffer_unordered() {
    let fixture = Fixture::start().await;
    fixture.write_numbered(100).await;
    let stream = consumer(&fixture, Kind::Reader)
        .capacity(10)
        .stream()
        .await
        .unwrap();
    let (release, done) = (tokio::sync::Notify::new(), Log::new());
    let handling = stream.map_ok(async |delivery| {
        if delivery.value == "a0" {
            release.notified().await;
        }
        done.push(());
        delivery.done();
        Ok(())
    });
    let check = async {
        eventually("later records are done", || done.len() == 99).await;
        assert_eq!(fixture.acknowledged("billing"), 0);
        release.notify_one();
        eventually("all are committed", || {
            fixture.acknowledged("billing") == 100
        })
        .await;
    };
    tokio::select! {
        outcome = handling.try_buffer_unordered(8).try_collect::<()>() => panic!("{outcome:?}"),
        () = check => assert_eq!(done.len(), 100),
    }
}

#[tokio::test]
async fn a_stream_ends_with_the_error_of_a_record_that_keeps_failing() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let mut stream = consumer(&fixture, Kind::Reader)
        .attempts(2)
        .stream()
        .await
        .unwrap();
    for _ in 0..2 {
        stream.next().await.unwrap().unwrap().fail("out of paper");
    }
    assert!(format!("{:?}", stream.next().await.unwrap().unwrap_err()).contains("out of paper"));
    assert!(stream.next().await.is_none());
}

#[tokio::test]
async fn a_handler_that_hangs_is_cancelled_after_the_stop_timeout() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "a2"]).await;
    let consumer = consumer(&fixture, Kind::Reader).stop_timeout(Duration::from_secs(2));
    let handle = consumer.handle();
    let outcome = consumer.run(async |record| {
        if record.value == "a2" {
            handle.stop();
            std::future::pending::<()>().await;
        }
        Ok::<_, BoxError>(())
    });
    outcome.await.unwrap();
    assert_eq!(fixture.acknowledged("billing"), 1);
}

#[tokio::test]
async fn a_stream_can_be_gathered_in_whole_chunks() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write_numbered(250).await;
        let stream = with_defaults(&fixture.feed, kind).stream().await.unwrap();
        let (handle, mut chunks) = (stream.handle(), stream.chunks(100));
        for round in 0..3 {
            if round == 2 {
                fixture.write_numbered(50).await;
            }
            let chunk = within_a_minute(chunks.next()).await.unwrap();
            assert_eq!(chunk.len(), 100);
            chunk.into_iter().for_each(|record| record.unwrap().done());
        }
        within_a_minute(handle.caught_up()).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_member_gets_no_record_before_its_delivery_delay() {
    let fixture = Fixture::start().await;
    let delayed = subscription(&fixture).on_feed(FEED).delay(60 * MINUTE);
    delayed.declare().await.unwrap();
    let service = Service::start(consumer(&fixture, Kind::Member));
    service.catches_up().await;
    fixture.write(["a1"]).await;
    let fetches = || {
        fixture
            .cluster
            .request_count("subscription.member.fetch")
            .unwrap()
    };
    let before = fetches();
    eventually("it has looked again", || fetches() > before + 30).await;
    assert_eq!(service.seen.len(), 0);
    fixture.cluster.clock().advance(60 * MINUTE);
    service.sees("a1").await;
}
