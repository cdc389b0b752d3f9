//! Handlers that fail, reject or hang.

use futures_util::StreamExt;
use whitewater_client::consumer::Failure;
use whitewater_client::{Append, ErrorKind};
use whitewater_testkit::Fault;

use super::*;

const REJECTED: &str = "shop.rejected";

#[tokio::test]
async fn an_outage_of_a_minute_is_ridden_out_by_default() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write_numbered(8).await;
        // The default delays, and the outage, at a twentieth of their length.
        let consumer =
            with_defaults(&fixture.feed, kind).backoff(5 * MILLISECOND, 250 * MILLISECOND);
        let consumer = consumer.dead_letter(REJECTED).on_error(|_| {});
        let (handle, began) = (consumer.handle(), std::sync::OnceLock::new());
        tokio::spawn(consumer.run_concurrent(4, async move |_| {
            match began.get_or_init(std::time::Instant::now).elapsed() < MINUTE / 20 {
                true => Err("the database is away"),
                false => Ok(()),
            }
        }));
        within_a_minute(handle.caught_up()).await.unwrap();
        assert_eq!((handle.counts().handled, handle.counts().failed), (8, 0));
    })
    .await;
}

#[tokio::test]
async fn a_handler_can_reject_or_postpone_and_an_outage_of_ours_costs_no_attempt() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture
            .write(["a-reject", "b-later", "c-outage", "d-plain"])
            .await;
        let fault = fixture.inject(Fault::lose_request().on("health"));
        let health = whitewater_client::wire::Health::new();
        let outage = fixture.feed.client().request(&health).once().send().await;
        fault.clear();

        let consumer = consumer(&fixture, kind).attempts(2).dead_letter(REJECTED);
        let (handle, calls, outage) = (consumer.handle(), Log::new(), outage.unwrap_err());
        let log = calls.clone();
        tokio::spawn(consumer.on_error(|_| {}).run(async move |record| {
            log.push(format!("{}{}", record.key, record.attempt()));
            Err::<(), BoxError>(match (record.key.as_str(), record.attempt()) {
                (_, 4) => return Ok(()),
                ("a", _) => Failure::reject("no such user").into(),
                ("b", _) => Failure::retry_after(MILLISECOND, "throttled").into(),
                ("c", _) => outage.clone().into(),
                _ => "out of paper".into(),
            })
        }));
        within_a_minute(handle.caught_up()).await.unwrap();
        assert_eq!(calls.get().join(" "), "a1 b1 b2 b3 b4 c1 c2 c3 c4 d1 d2");
        let counts = handle.counts();
        let counts = [
            counts.handled,
            counts.retried,
            counts.failed,
            counts.dead_lettered,
        ];
        assert_eq!(counts, [2, 7, 2, 2]);
        let letter = &fixture.cluster.records(REJECTED).unwrap()[0];
        assert!(letter.metadata["dead_letter.error"].ends_with(b"rejected: no such user"));
    })
    .await;
}

#[tokio::test]
async fn a_handler_that_hangs_is_reported_and_cancelled_and_gives_way_to_a_standby() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        let replica = || consumer(&fixture, kind).takeover_after(SHORT);
        let (sick, errors) = (replica().handler_timeout(2 * SHORT), Log::new());
        let (handle, log) = (sick.handle(), errors.clone());
        let sick = sick.on_error(move |error| log.push(error.to_string()));
        tokio::spawn(sick.run(async |record| {
            if record.value == "a2" {
                std::future::pending::<()>().await;
            }
            Ok::<_, BoxError>(())
        }));
        reaches(&handle, State::Active).await;
        let standby = Service::start(replica());
        reaches(&standby.handle, State::StandingBy).await;

        fixture.write(["a1", "a2"]).await;
        standby.sees("a2").await;
        assert_eq!(standby.stop().await, ["a2"], "{kind:?}");
        let errors = errors.get().join("\n");
        assert!(
            errors.contains("has not finished") && errors.contains("timeout"),
            "{errors}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_record_that_always_hangs_uses_up_its_attempts_in_a_lone_process() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(["a1", "b1"]).await;
        let consumer = consumer(&fixture, kind).takeover_after(SHORT / 2);
        let consumer = consumer
            .handler_timeout(SHORT / 2)
            .attempts(2)
            .skip_failures();
        let handle = consumer.handle();
        tokio::spawn(consumer.on_error(|_| {}).run_concurrent(2, async |record| {
            if record.value == "a1" {
                std::future::pending::<()>().await;
            }
            Ok::<_, BoxError>(())
        }));
        within_a_minute(handle.caught_up()).await.unwrap();
        assert_eq!(
            (handle.counts().handled, handle.counts().failed),
            (1, 1),
            "{kind:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_stream_whose_record_is_held_gives_way_too() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(["a1"]).await;
        let replica = || consumer(&fixture, kind).takeover_after(SHORT);
        let mut stuck = replica().handler_timeout(SHORT).stream().await.unwrap();
        let held = stuck.next().await.unwrap().unwrap();
        Service::start(replica()).sees("a1").await;
        assert!(!held.is_current());
        assert_eq!(
            stuck.handle().last_error().unwrap().kind(),
            ErrorKind::TimedOut
        );
    })
    .await;
}

#[tokio::test]
async fn the_letter_of_a_record_near_the_size_limit_points_to_it() {
    let fixture = Fixture::start().await;
    let (key, value) = ("a".to_owned(), "a".repeat((8 << 20) - 150));
    let writer = fixture.feed.writer("w").await.unwrap();
    writer.append(Append::new(&key, &value)).await.unwrap();
    let consumer = consumer(&fixture, Kind::Reader).dead_letter(REJECTED);
    let handle = consumer.handle();
    tokio::spawn(consumer.run(async |_| Err(Failure::reject("too long"))));
    within_a_minute(handle.caught_up()).await.unwrap();

    let [record, letter] =
        [FEED, REJECTED].map(|feed| fixture.cluster.records(feed).unwrap().remove(0));
    assert_eq!((&letter.key, letter.payload.len()), (&record.key, 0));
    assert_eq!(letter.metadata["dead_letter.cursor"], record.cursor);
    assert_eq!(letter.metadata["dead_letter.omitted"], "true");
}

#[tokio::test]
async fn letters_go_back_once_and_only_to_the_consumer_that_gave_them_up() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        let large = "c".repeat((8 << 20) - 200);
        fixture.write(["a1", "b-never", &large]).await;
        let consumer = consumer(&fixture, kind)
            .takeover_after(SHORT)
            .dead_letter(REJECTED);
        let (handle, seen) = (consumer.handle(), Log::new());
        let (log, counts) = (seen.clone(), handle.clone());
        tokio::spawn(
            consumer
                .on_error(|_| {})
                .run_concurrent(4, async move |record| {
                    if counts.counts().dead_lettered < 3 || record.key == "b" {
                        return Err(Failure::reject("not now"));
                    }
                    log.push((record.value.len(), record.raw.metadata().count()));
                    Ok(())
                }),
        );
        within_a_minute(handle.caught_up()).await.unwrap();
        let client = fixture.feed.client();
        let stray = client
            .feed::<String, String>(REJECTED)
            .unwrap()
            .writer("w")
            .await
            .unwrap();
        stray.append(("x", &String::new())).await.unwrap();

        let first = client.redrive(REJECTED).await.unwrap();
        assert_eq!((first.sent, first.skipped), (3, 1));
        eventually("they come back", || {
            seen.len() == 2 && handle.counts().dead_lettered == 4
        })
        .await;
        assert_eq!(client.redrive(REJECTED).await.unwrap().sent, 1);
        eventually("it fails again", || handle.counts().dead_lettered == 5).await;
        handle.stop();
        handle.stopped().await.unwrap();

        let mut seen = seen.get();
        seen.sort_unstable();
        assert_eq!(seen, [(2, 0), (large.len(), 0)]);
        assert_eq!(fixture.cluster.records(FEED).unwrap().len(), 3);
        let side = format!("{REJECTED}.wwredrive.{NAME}.wwredrive");
        assert_eq!(fixture.cluster.acknowledged(&side).unwrap(), 4);
    })
    .await;
}
