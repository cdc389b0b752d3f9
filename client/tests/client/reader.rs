use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::reader::{Page, Reader};
use whitewater_client::{Append, Cursor, Start, Timestamp};
use whitewater_testkit::{Cluster, Fault, Limits};

use crate::fixture::*;

fn values(page: &Page<String, String>) -> Vec<String> {
    page.records().map(|record| record.unwrap().value).collect()
}

async fn next(reader: &mut Reader<String, String>) -> Vec<String> {
    values(&reader.fetch().await.unwrap())
}

#[tokio::test]
async fn a_reader_goes_on_from_its_last_ack_in_every_wire_form() {
    for (builder, media_type) in [
        (Cluster::builder(), "application/vnd.whitewater.frames"),
        (Cluster::builder().older_server(), "application/json"),
    ] {
        let fixture = Fixture::on(builder).await;
        fixture.write(["a1", "a2", "a3", "a4", "a5"]).await;
        let recording = fixture.cluster.record();
        let mut reader = fixture.feed.reader("audit").capacity(2).await.unwrap();
        let first = reader.fetch().await.unwrap();
        reader.ack(&first).await.unwrap();
        assert_eq!(
            (values(&first), next(&mut reader).await),
            (
                vec!["a1".into(), "a2".into()],
                vec!["a3".into(), "a4".into()]
            )
        );
        assert!(
            reader
                .ack(&first)
                .await
                .unwrap_err()
                .to_string()
                .contains("only the latest page")
        );
        assert_eq!(reader.lag().await.unwrap(), Some(3));
        reader.close().await.unwrap();

        assert_eq!(
            next(&mut fixture.feed.reader("audit").await.unwrap()).await,
            ["a3", "a4", "a5"]
        );
        assert_eq!(
            recording.of(FETCH)[0]
                .answer
                .as_ref()
                .unwrap()
                .content_type(),
            media_type
        );
    }
}

#[tokio::test]
async fn a_lost_cut_or_cancelled_fetch_skips_nothing() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "a2", "a3"]).await;
    let mut reader = fixture.feed.reader("audit").capacity(1).await.unwrap();
    for (fault, record) in [(Fault::lose_reply(), "a1"), (Fault::cut_body(), "a2")] {
        fixture.inject(fault.on(FETCH).once());
        assert_eq!(next(&mut reader).await, [record]);
    }
    let stall = fixture.inject(Fault::delay_reply(Duration::MAX).on(FETCH).once());
    tokio::select! {
        _ = reader.fetch() => panic!("the reply was to be held"),
        () = stall.wait_for_hits(1) => {}
    }
    assert_eq!(next(&mut reader).await, ["a3"]);
}

#[tokio::test]
async fn a_lost_fetch_that_arrives_after_its_empty_retry_skips_nothing() {
    let fixture = Fixture::start().await;
    let mut reader = fixture.feed.reader("audit").await.unwrap();
    let recording = fixture.cluster.record();
    let straggler = fixture.inject(Fault::delay_request(Duration::MAX).on(FETCH).once());
    tokio::select! {
        _ = reader.fetch() => panic!("the request was to be held"),
        () = straggler.wait_for_hits(1) => {}
    }
    assert!(next(&mut reader).await.is_empty());

    fixture.write(["a1"]).await;
    straggler.clear();
    eventually("the held fetch runs", || recording.of(FETCH).len() == 2).await;
    fixture.write(["a2"]).await;
    assert_eq!(next(&mut reader).await, ["a1", "a2"]);
}

#[tokio::test]
async fn a_fenced_reader_says_so_and_can_reopen() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let mut reader = fixture.feed.reader("audit").await.unwrap();
    let page = reader.fetch().await.unwrap();
    fixture.cluster.split_feed(FEED).unwrap();
    assert!(reader.ack(&page).await.unwrap_err().is_stale_session());
    reader.reopen().await.unwrap();
    assert_eq!(next(&mut reader).await, ["a1"]);
}

/// A cluster that scans few records, and a Feed with more whose event times are their numbers.
async fn with_timed_records() -> Fixture {
    let mut limits = Limits::default();
    (
        limits.max_logical_read_frames,
        limits.max_committed_read_bytes,
    ) = (20, 1500);
    let fixture = Fixture::on(Cluster::builder().limits(limits)).await;
    let writer = fixture.feed.writer("timed").await.unwrap();
    for n in 0..50 {
        let (key, value) = ("a".to_owned(), format!("a{n}"));
        drop(
            writer
                .enqueue(Append::new(&key, &value).event_time(Timestamp::from_nanos(n)))
                .await
                .unwrap(),
        );
    }
    writer.flush().await.unwrap();
    fixture
}

#[tokio::test]
async fn a_reader_really_starts_now_at_a_time_or_after_a_cursor() {
    let fixture = with_timed_records().await;
    let cursor = Cursor::new(&fixture.cluster.records(FEED).unwrap()[48].cursor);
    let open = |name, start| fixture.feed.reader(name).start(start);
    let mut now = open("now", Start::Now).await.unwrap();
    let mut at = open("at", Start::At(Timestamp::from_nanos(48)))
        .await
        .unwrap();
    let mut after = open("after", Start::After(cursor)).await.unwrap();
    fixture.write(["a50"]).await;
    assert_eq!(next(&mut now).await, ["a50"]);
    assert_eq!(next(&mut at).await, ["a48", "a49", "a50"]);
    assert_eq!(next(&mut after).await, ["a49", "a50"]);

    assert!(
        open("bad", Start::After(Cursor::new("nowhere")))
            .await
            .unwrap_err()
            .is_history_lost()
    );
    assert!(
        open("bad", Start::At(Timestamp::from_nanos(i64::MAX)))
            .await
            .unwrap_err()
            .is_refused()
    );
    open("bad", Start::Beginning)
        .await
        .expect("a refused start leaves the name free");

    fixture.cluster.split_feed(FEED).unwrap();
    let mut late = open("late", Start::Now).await.unwrap();
    fixture.write(["a51"]).await;
    assert_eq!(next(&mut late).await, ["a51"]);
}

#[tokio::test]
async fn history_is_read_by_pages_or_as_a_stream_past_the_servers_page_limits() {
    let fixture = with_timed_records().await;
    let all = fixture
        .feed
        .history()
        .stream()
        .map_ok(|record| record.value);
    assert_eq!(all.try_collect::<Vec<_>>().await.unwrap(), fixture.stored());

    let from = |start| fixture.feed.history().start(start).page_size(2);
    let page = from(Start::At(Timestamp::from_nanos(40)))
        .page()
        .await
        .unwrap();
    assert_eq!(values(&page), ["a40", "a41"]);
    let page = from(Start::After(page.cursor().unwrap().clone()))
        .page()
        .await
        .unwrap();
    assert_eq!(values(&page), ["a42", "a43"]);
}

#[tokio::test]
async fn an_undecodable_record_in_history_hides_no_other() {
    let fixture = Fixture::start().await;
    fixture.write(["1", "x", "3"]).await;
    let items: Vec<_> = fixture
        .feed
        .rebind::<String, u32>()
        .history()
        .stream()
        .collect()
        .await;
    let [Ok(first), Err(error), Ok(last)] = &items[..] else {
        panic!("{items:?}")
    };
    assert_eq!(
        (first.value, error.record().unwrap().payload(), last.value),
        (1, &b"x"[..], 3)
    );
}

#[tokio::test]
async fn a_watch_yields_new_records_whose_keys_match() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let write = async |key: &str| {
        writer
            .append((&key.to_owned(), &String::new()))
            .await
            .unwrap()
    };
    write("eu.old.paid").await;
    let watch = fixture
        .feed
        .history()
        .start(Start::Now)
        .watch("eu.*.paid")
        .await
        .unwrap();
    for key in ["eu.1.paid", "us.2.paid", "eu.3.open", "eu.4.paid"] {
        write(key).await;
    }
    let keys: Vec<_> = watch
        .take(2)
        .map_ok(|record| record.key)
        .try_collect()
        .await
        .unwrap();
    assert_eq!(keys, ["eu.1.paid", "eu.4.paid"]);
}

#[tokio::test]
async fn old_and_compressed_frames_are_read() {
    let fixture = Fixture::on(Cluster::builder().fsr1_frames()).await;
    let writer = fixture.feed.writer("ingest").compress(true).await.unwrap();
    let (key, time) = ("a".to_owned(), Timestamp::from_nanos(3_000_000));
    let written = ["small".to_owned(), "large".repeat(1000)];
    for value in &written {
        writer
            .append(Append::new(&key, value).event_time(time))
            .await
            .unwrap();
    }
    let recording = fixture.cluster.record();
    assert_eq!(
        values(&fixture.feed.history().page().await.unwrap()),
        written
    );
    let body = recording.exchanges().pop().unwrap().answer.unwrap().body;
    assert!(
        [b"FSR1", b"FSR3"]
            .iter()
            .all(|magic| body.windows(4).any(|bytes| bytes == *magic))
    );
}

#[tokio::test]
async fn long_records_are_read_in_whichever_order_their_frames_come() {
    let long = |name: &str| name.repeat(300 << 10);
    // The frame of `at_the_limit` has exactly 512 KiB, and the next has one byte more.
    let at_the_limit = "a".repeat((512 << 10) - 79);
    let past_the_limit = format!("{at_the_limit}a");
    let written = [
        long("a1"),
        "a2".into(),
        long("a3"),
        long("a4"),
        at_the_limit,
        past_the_limit,
        "a5".into(),
    ];
    for builder in [
        Cluster::builder(),
        Cluster::builder().misplaced_long_frames(),
    ] {
        let fixture = Fixture::on(builder).await;
        fixture.write(&written).await;
        let mut reader = fixture.feed.reader("audit").capacity(10).await.unwrap();
        assert!(next(&mut reader).await == written);
    }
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
async fn a_reader_that_starts_midway_on_a_split_feed_has_a_lag_and_blocks_no_split() {
    let fixture = Fixture::start().await;
    fixture.cluster.split_feed(FEED).unwrap();
    fixture.write_numbered(300).await;
    let cursor = Cursor::new(&fixture.cluster.records(FEED).unwrap()[199].cursor);
    let open = |name, start| fixture.feed.reader(name).start(start).into_future();
    let (now, twin) = tokio::join!(open("now", Start::Now), open("now", Start::Now));
    assert_eq!(now.and(twin).unwrap().lag().await.unwrap(), Some(0));
    let mut after = open("after", Start::After(cursor.clone())).await.unwrap();
    assert_eq!(after.lag().await.unwrap(), Some(100));
    assert_eq!(next(&mut after).await[0], "a200");
    fixture.cluster.split_feed(FEED).unwrap();

    fixture
        .wcl(&format!(
            "SEEK READER {} TO CURSOR '{cursor}'",
            after.name()
        ))
        .await;
    assert_eq!(after.lag().await.unwrap(), None);
}
