use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use whitewater_client::wire::ErrorCode;
use whitewater_client::{Append, Error, ErrorKind, Timestamp, Uuid};
use whitewater_testkit::{Cluster, Fault};

use crate::fixture::*;

const SHORT_DELIVERY: Duration = Duration::from_millis(400);

fn text(text: &str) -> String {
    text.to_owned()
}

#[tokio::test]
async fn every_option_of_a_record_arrives_in_either_wire_form() {
    for (builder, last_type) in [
        (Cluster::builder(), "application/vnd.whitewater.frames"),
        (Cluster::builder().older_server(), "application/json"),
    ] {
        let fixture = Fixture::on(builder).await;
        let recording = fixture.cluster.record();
        let writer = fixture.feed.writer("ingest").await.unwrap();
        let (key, payload, id, time) = (
            text("k"),
            "z".repeat(5000),
            Uuid::new_v4(),
            Timestamp::from_nanos(-7),
        );
        let record = || {
            Append::new(&key, &payload)
                .metadata("trace", &[1, 2])
                .compress(true)
                .request_id(id, time)
        };

        let first = writer.append(record()).await.unwrap();
        let again = writer.append(record()).await.unwrap();
        assert_eq!((first.is_duplicate(), again.is_duplicate()), (false, true));
        assert_eq!(
            recording.of(APPEND).last().unwrap().headers["content-type"],
            last_type
        );

        let page = fixture.feed.history().page().await.unwrap();
        let [read] = &page.records().collect::<Result<Vec<_>, _>>().unwrap()[..] else {
            panic!("{page:?}")
        };
        assert_eq!(
            (&read.key, &read.value, read.raw.event_time()),
            (&key, &payload, time)
        );
        assert_eq!(read.raw.metadata().get("trace"), Some(&[1, 2][..]));
        assert_eq!(
            (Some(read.raw.cursor()), Some(read.raw.message_id())),
            (first.cursor(), first.message_id())
        );
    }
}

#[tokio::test]
async fn tasks_share_batches() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let appends = (0..400).map(|n| {
        let writer = writer.clone();
        tokio::spawn(async move { writer.append((&n.to_string(), &text("v"))).await.unwrap() })
    });
    try_join_all(appends).await.unwrap();
    assert_eq!(fixture.stored().len(), 400);
    assert!(fixture.cluster.request_count(APPEND).unwrap() <= 40);
}

#[tokio::test]
async fn lost_replies_half_commits_and_a_dead_node_store_each_record_once_in_order() {
    let fixture = Fixture::start().await;
    let writer = fixture
        .feed
        .writer("ingest")
        .batch_records(7)
        .await
        .unwrap();
    let faults = [Fault::lose_reply(), Fault::commit_half(), Fault::cut_body()]
        .map(|fault| fixture.inject(fault.on(APPEND).probability(0.2, 1)));
    fixture.cluster.stop_node(2).await.unwrap();
    let written: Vec<_> = (0..400)
        .map(|n| format!("{}{n}", ["a", "b", "c", "d"][n % 4]))
        .collect();
    for record in &written {
        drop(enqueue(&writer, record).await);
    }
    writer.flush().await.unwrap();
    assert!(faults[0].hits() > 0);
    assert_same_per_key(&fixture.stored(), &written);
}

#[tokio::test]
async fn a_conflict_fails_its_record_and_its_keys_successors_but_not_its_batch() {
    for builder in [Cluster::builder(), Cluster::builder().older_server()] {
        let fixture = Fixture::on(builder).await;
        let writer = fixture.feed.writer("ingest").in_flight(1).await.unwrap();
        let (key, id, time) = (text("a"), Uuid::new_v4(), Timestamp::now());
        writer
            .append(Append::new(&key, &text("a0")).request_id(id, time))
            .await
            .unwrap();

        let before = enqueue(&writer, "b1").await;
        let clash = writer
            .enqueue(Append::new(&key, &text("a1")).request_id(id, time))
            .await
            .unwrap();
        let (successor, after) = (enqueue(&writer, "a2").await, enqueue(&writer, "b2").await);

        let error = clash.await.unwrap_err();
        assert!(error.is_conflict() && !error.is_ambiguous(), "{error:?}");
        assert_eq!(error.undelivered().unwrap().request_id(), id);
        assert_eq!(
            successor.await.unwrap_err().kind(),
            ErrorKind::PredecessorFailed
        );
        try_join_all([before, after]).await.unwrap();
        assert_eq!(fixture.stored(), ["a0", "b1", "b2"]);
    }
}

#[tokio::test]
async fn a_record_too_large_for_the_client_or_the_server_fails_alone() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").in_flight(1).await.unwrap();
    let refused = writer
        .append((&text("a"), &"x".repeat(8 << 20)))
        .await
        .unwrap_err();
    assert!(
        refused.is_refused() && refused.to_string().contains("at most 8388604"),
        "{refused}"
    );

    fixture.inject(
        Fault::status(413, "length limit exceeded")
            .on(APPEND)
            .containing("a-large"),
    );
    let mut receipts = Vec::new();
    for record in ["b1", "a-large", "a2", "b2"] {
        receipts.push(enqueue(&writer, record).await);
    }
    let outcomes = futures_util::future::join_all(receipts).await;
    assert!(
        outcomes[1]
            .as_ref()
            .unwrap_err()
            .is(ErrorCode::BodyTooLarge)
    );
    assert_eq!(fixture.stored(), ["b1", "b2"]);
}

#[tokio::test]
async fn an_ambiguous_record_comes_back_and_holds_its_key_until_it_settles() {
    let fixture = Fixture::start().await;
    let writer = fixture
        .feed
        .writer("ingest")
        .delivery_timeout(3 * SHORT_DELIVERY)
        .in_flight(1)
        .await
        .unwrap();
    let outage = fixture.inject(Fault::lose_request().on(APPEND).containing("a-first"));

    let error = enqueue(&writer, "a-first").await.await.unwrap_err();
    assert!(error.is_ambiguous() && error.is_unavailable(), "{error:?}");
    assert!(writer.flush().await.unwrap_err().is_ambiguous());
    let held = enqueue(&writer, "a-second").await;
    enqueue(&writer, "b-other").await.await.unwrap();
    assert_eq!(fixture.stored(), ["b-other"]);

    outage.clear();
    let record = error.undelivered().unwrap();
    record.settled().await.unwrap();
    held.await.unwrap();
    assert!(
        writer
            .resend(record)
            .await
            .unwrap()
            .await
            .unwrap()
            .is_duplicate()
    );
    assert_eq!(fixture.stored(), ["b-other", "a-first", "a-second"]);
    assert_eq!(
        fixture.cluster.records(FEED).unwrap()[1].event_time_ns,
        record.event_time().as_nanos()
    );
    writer.flush().await.unwrap();
}

#[tokio::test]
async fn it_resumes_unaided_after_an_outage() {
    let fixture = Fixture::start().await;
    let writer = fixture
        .feed
        .writer("ingest")
        .delivery_timeout(SHORT_DELIVERY)
        .await
        .unwrap();
    for node in 1..=3 {
        fixture.cluster.stop_node(node).await.unwrap();
    }
    assert!(
        enqueue(&writer, "a1")
            .await
            .await
            .unwrap_err()
            .is_unavailable()
    );
    for node in 1..=3 {
        fixture.cluster.start_node(node).await.unwrap();
    }
    enqueue(&writer, "b1").await.await.unwrap();
}

#[tokio::test]
async fn a_full_buffer_makes_callers_wait() {
    let fixture = Fixture::start().await;
    let writer = fixture
        .feed
        .writer("ingest")
        .buffer_bytes(10_000)
        .await
        .unwrap();
    let stall = fixture.inject(Fault::delay_request(Duration::MAX).on(APPEND));
    let (key, payload) = (text("a"), "x".repeat(3000));
    let queued = std::iter::from_fn(|| writer.enqueue((&key, &payload)).now_or_never()).count();
    assert_eq!(queued, 3);

    stall.clear();
    writer
        .append((&key, &"larger than the buffer".repeat(1000)))
        .await
        .unwrap();
    assert_eq!(fixture.stored().len(), 4);
}

#[tokio::test]
async fn a_fenced_writer_stops_until_it_is_reopened() {
    for builder in [Cluster::builder(), Cluster::builder().older_server()] {
        let fixture = Fixture::on(builder).await;
        let first = fixture.feed.writer("ingest").exclusive().await.unwrap();
        let second = fixture.feed.writer("ingest").exclusive().await.unwrap();

        let error = enqueue(&first, "a1").await.await.unwrap_err();
        assert!(
            error.is_stale_session() && !error.is_ambiguous(),
            "{error:?}"
        );
        assert!(
            first
                .append((&text("b"), &text("b1")))
                .await
                .unwrap_err()
                .is_stale_session()
        );

        first.reopen().await.unwrap();
        first
            .clone()
            .resend(error.undelivered().unwrap())
            .await
            .unwrap()
            .await
            .unwrap();
        assert!(
            enqueue(&second, "c1")
                .await
                .await
                .unwrap_err()
                .is_stale_session()
        );
        assert_eq!(fixture.stored(), ["a1"]);
    }
}

#[tokio::test]
async fn replicas_of_a_shared_session_fence_nobody() {
    let fixture = Fixture::start().await;
    let open = || fixture.feed.writer("ingest").shared_session().into_future();
    let (first, second) = tokio::try_join!(open(), open()).unwrap();
    assert_eq!(open().await.unwrap().epoch(), 1);
    let attached = fixture
        .feed
        .writer("shop.orders.ingest")
        .exact_name()
        .at_epoch(first.epoch())
        .await
        .unwrap();
    for (writer, record) in [(&first, "a1"), (&second, "a2"), (&attached, "a3")] {
        enqueue(writer, record).await.await.unwrap();
    }
    assert_eq!(fixture.stored(), ["a1", "a2", "a3"]);
}

#[tokio::test]
async fn a_name_bound_to_another_feed_is_refused() {
    let fixture = Fixture::start().await;
    let other = fixture
        .feed
        .client()
        .feed::<String, String>("shop.returns")
        .unwrap();
    assert!(
        other
            .writer("ingest")
            .await
            .unwrap_err()
            .to_string()
            .contains("must be declared first")
    );
    other.declare().await.unwrap();
    let epoch = fixture
        .feed
        .writer("ingest")
        .exact_name()
        .await
        .unwrap()
        .epoch();
    fixture.feed.reader("audit").exact_name().await.unwrap();

    assert!(
        other
            .writer("ingest")
            .exact_name()
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert!(
        other
            .writer("ingest")
            .exact_name()
            .at_epoch(epoch)
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert!(
        other
            .reader("audit")
            .exact_name()
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert_eq!(
        other.writer("ingest").await.unwrap().name().as_str(),
        "shop.returns.ingest"
    );
}

#[tokio::test]
async fn flush_reports_a_failure_that_nobody_saw_once() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    fixture.inject(Fault::status(400, r#"{"error":"no"}"#).on(APPEND).times(2));
    enqueue(&writer, "a1").await.await.unwrap_err();
    writer.flush().await.unwrap();

    drop(enqueue(&writer, "a2").await);
    assert_eq!(
        writer
            .flush()
            .await
            .unwrap_err()
            .undelivered()
            .unwrap()
            .payload(),
        b"a2"
    );
    drop(enqueue(&writer, "a3").await);
    writer.flush().await.unwrap();
    assert_eq!(fixture.stored(), ["a3"]);
}

#[tokio::test]
async fn close_gives_up_at_its_deadline_and_tells_sent_from_unsent() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let stall = fixture.inject(Fault::delay_reply(Duration::MAX).on(APPEND));
    let sent = enqueue(&writer, "a1").await;
    stall.wait_for_hits(1).await;
    let unsent = enqueue(&writer, "a2").await;

    assert!(
        writer
            .close(10 * MILLISECOND)
            .await
            .unwrap_err()
            .to_string()
            .contains("2 records failed")
    );
    assert!(sent.await.unwrap_err().is_ambiguous());
    assert!(!unsent.await.unwrap_err().is_ambiguous());
    assert_eq!(
        writer
            .append((&text("a"), &text("a3")))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Closed
    );
}

#[test]
fn a_dropped_writer_sends_on_and_reports_what_the_runtime_cut_off() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let unsent = Log::<Error>::new();
    let fixture = runtime.block_on(async {
        let fixture = Fixture::start().await;
        let open = |log: Log<Error>| {
            fixture
                .feed
                .writer("ingest")
                .on_undelivered(move |e| log.push(e.clone()))
        };
        let receipt = enqueue(&open(unsent.clone()).await.unwrap(), "a1").await;
        receipt.await.unwrap();
        drop(enqueue(&open(unsent.clone()).await.unwrap(), "a2").await);
        fixture
    });
    drop(runtime);
    let [error] = &unsent.get()[..] else {
        panic!("{:?}", unsent.get())
    };
    assert_eq!(error.undelivered().unwrap().payload(), b"a2");
    assert_eq!(fixture.stored(), ["a1"]);
}

#[tokio::test]
async fn a_replay_writes_no_derived_record_twice_even_with_other_content_or_writer() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let input = fixture
        .feed
        .history()
        .page()
        .await
        .unwrap()
        .raw_records()
        .next()
        .unwrap();
    let mut duplicates = Vec::new();
    for (writer, payload, index) in [
        ("one", "b1", 0),
        ("one", "b1", 0),
        ("one", "b?", 0),
        ("two", "b1", 0),
        ("two", "b2", 1),
    ] {
        let writer = fixture.feed.writer(writer).await.unwrap();
        let (key, payload) = (text("b"), text(payload));
        let receipt = writer
            .append(Append::new(&key, &payload).derived_from(&input, "copy", index))
            .await;
        duplicates.push(receipt.unwrap().is_duplicate());
    }
    assert_eq!(duplicates, [false, true, true, true, false]);
    assert_eq!(fixture.stored(), ["a1", "b1", "b2"]);
    assert_eq!(
        fixture.cluster.records(FEED).unwrap()[1].event_time_ns,
        input.event_time().as_nanos()
    );
}

#[tokio::test]
async fn a_reply_with_too_few_results_is_no_success() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let feedback = r#"{"recommended_batch_count":1,"recommended_batch_bytes":1,"pressure":0,"retry_after_ms":0,"max_frame_bytes":1}"#;
    fixture.inject(
        Fault::status(200, format!(r#"{{"results":[],"feedback":{feedback}}}"#))
            .on(APPEND)
            .once(),
    );
    let error = enqueue(&writer, "a1").await.await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Protocol && error.is_ambiguous(),
        "{error:?}"
    );
    error.undelivered().unwrap().settled().await.unwrap();
    assert_eq!(fixture.stored(), ["a1"]);
}

#[tokio::test]
async fn an_ambiguous_record_settles_whichever_node_stays_isolated() {
    for node in 1..=3 {
        let fixture = Fixture::start().await;
        let settings = fixture.feed.writer("ingest").in_flight(1);
        let writer = settings.delivery_timeout(SHORT_DELIVERY).await.unwrap();
        let outage = fixture.inject(Fault::lose_reply().on(APPEND));
        let error = writer.append(("a", &"first".into())).await.unwrap_err();

        fixture.cluster.isolate_node(node).await.unwrap();
        outage.clear();
        let settled = error.undelivered().unwrap().settled();
        let outcome = tokio::time::timeout(Duration::from_secs(30), settled).await;
        outcome.expect("the probes never left that node").unwrap();
        assert_eq!(fixture.stored(), ["first"]);
    }
}

#[tokio::test]
async fn an_unawaited_record_is_told_of_while_it_is_still_unsettled() {
    let (fixture, told) = (Fixture::start().await, Log::new());
    let (settings, log) = (fixture.feed.writer("ingest"), told.clone());
    let settings = settings.on_undelivered(move |error| log.push(error.is_ambiguous()));
    let writer = settings.delivery_timeout(SHORT_DELIVERY).await.unwrap();
    let _outage = fixture.inject(Fault::lose_request().on(APPEND));
    drop(enqueue(&writer, "a1").await);
    eventually("the callback", || told.get() == [true]).await;
}

#[tokio::test]
async fn a_callback_that_panics_leaves_no_receipt_hanging() {
    let fixture = Fixture::start().await;
    let settings = fixture.feed.writer("ingest").batch_records(1);
    let writer = settings
        .on_undelivered(|_| panic!("the log is closed"))
        .await
        .unwrap();
    let _rival = fixture.feed.writer("ingest").exclusive().await.unwrap();
    drop(enqueue(&writer, "a1").await);
    let awaited = enqueue(&writer, "a2").await;
    let outcome = tokio::time::timeout(Duration::from_secs(30), awaited).await;
    outcome.expect("the receipt hangs").unwrap_err();
    writer.flush().await.unwrap_err();
}

#[tokio::test]
async fn a_resend_of_an_abandoned_record_comes_after_what_its_key_has_stored_since() {
    let fixture = Fixture::start().await;
    let settings = fixture.feed.writer("ingest");
    let writer = settings.delivery_timeout(3 * SHORT_DELIVERY).await.unwrap();
    let outage = fixture.inject(Fault::lose_request().on(APPEND).containing("a-first"));
    let error = enqueue(&writer, "a-first").await.await.unwrap_err();
    let record = error.undelivered().unwrap();
    record.abandon();
    record.settled().await.unwrap_err();
    outage.clear();

    enqueue(&writer, "a-second").await.await.unwrap();
    writer.resend(record).await.unwrap().await.unwrap();
    assert_eq!(fixture.stored(), ["a-second", "a-first"]);
}

#[tokio::test]
async fn each_record_of_a_json_batch_has_only_its_own_metadata() {
    let fixture = Fixture::on(Cluster::builder().json_only()).await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let (key, value) = (text("a"), text("a1"));
    let plain = || Append::new(&key, &value);
    for record in [
        plain().metadata("one", "1"),
        plain(),
        plain().metadata("two", "2"),
    ] {
        drop(writer.enqueue(record).await.unwrap());
    }
    writer.flush().await.unwrap();
    let stored = fixture.cluster.records(FEED).unwrap();
    let names = (stored.iter()).map(|record| Vec::from_iter(record.metadata.keys().cloned()));
    assert_eq!(Vec::from_iter(names), [vec!["one"], vec![], vec!["two"]]);
    // One batch, refused as frames and then sent as JSON.
    assert_eq!(fixture.cluster.request_count(APPEND).unwrap(), 2);
}
