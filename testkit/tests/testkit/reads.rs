//! Reading without a session: JSON and binary pages, limits, retention and lag.

use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::{Cluster, Limits};

use crate::raw::{
    APPEND, FEED, Http, Reply, TEMPORARY, b64, keys, payloads, record, shop, shop_with, with,
};

const HOUR: Duration = Duration::from_secs(3600);

async fn fetch(http: &Http, fields: Value) -> Reply {
    http.post(TEMPORARY, &with(&json!({ "feed": FEED }), fields))
        .await
}

async fn fetched(http: &Http, fields: Value) -> String {
    payloads(&fetch(http, fields).await.ok()["records"])
}

#[tokio::test]
async fn a_record_reads_the_same_as_json_and_as_fsr2() {
    let (cluster, http) = shop().await;
    let writer = http.data("DESCRIBE WRITER w").await;
    let extras = json!({ "event_time_ns": i64::MIN.to_string(), "metadata_base64": { "z": b64("1"), "a\"": "" } });
    let receipt = http
        .post(APPEND, &with(&record("k", "hi"), extras))
        .await
        .ok();
    let stored = &cluster.records(FEED).unwrap()[0];
    let expected = json!([{
        "cursor": receipt["cursor"], "message_id": receipt["message_id"],
        "producer_id": writer["writer_id"], "sequence": 1,
        "event_time_ns": i64::MIN.to_string(), "ingest_time_ns": stored.ingest_time_ns.to_string(),
        "key_base64": "aw==", "payload_base64": "aGk=", "metadata_base64": { "a\"": "", "z": "MQ==" },
        "source": { "feed_name": "orders", "full_feed_name": FEED, "feed_id": writer["feed_id"] },
    }]);
    assert_eq!(http.history("").await.ok(), expected);

    let producer: Uuid = writer["writer_id"].as_str().unwrap().parse().unwrap();
    let fsr2 = [
        &b"FSR2"[..],
        stored.message_id.as_bytes(),
        producer.as_bytes(),
        &1u64.to_be_bytes(),
        &i64::MIN.to_be_bytes(),
        &stored.ingest_time_ns.to_be_bytes(),
        b"\0\0\0\x01\0\0\0\x02\0\x02khi",
        b"\0\x02\0\0\0\0a\"\0\x01\0\0\0\x01z1",
    ];
    let page = (
        stored.cursor.clone(),
        vec![(stored.cursor.clone(), fsr2.concat())],
    );
    assert_eq!(http.binary().history("").await.page(), page);
    assert_eq!(fetch(&http.binary(), json!({})).await.page(), page);
}

#[tokio::test]
async fn fsr3_is_written_only_on_request_and_where_it_helps() {
    let (_cluster, http) = shop().await;
    let compressed =
        |payload: &[u8]| with(&record("k", payload), json!({ "use_compression": true }));
    let mut noise = [0; 2000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    // The header and the key take 71 bytes of the 1,024 that a body must have.
    let records = [
        compressed(&[7; 953]),
        compressed(&[7; 952]),
        compressed(&noise),
        record("k", [7; 2000]),
    ];
    http.batch(&records).await.ok();
    let (_, frames) = http.binary().history("").await.page();
    let magics: Vec<_> = frames.iter().map(|(_, body)| &body[..4]).collect();
    assert_eq!(magics, [b"FSR3", b"FSR2", b"FSR2", b"FSR2"]);

    let fsr3 = &frames[0].1;
    assert_eq!(fsr3[4..8], 1024u32.to_be_bytes());
    let fsr2 = lz4_flex::block::decompress(&fsr3[8..], 1024).unwrap();
    assert!(fsr2.starts_with(b"FSR2") && fsr2.ends_with(&[7; 953]));
    assert_eq!(
        http.history("").await.ok()[0]["payload_base64"],
        b64([7; 953])
    );
}

#[tokio::test]
async fn fsr1_has_one_time_in_milliseconds() {
    let (_cluster, http) = shop_with(Cluster::builder().fsr1_frames()).await;
    let whole = with(&record("k", "hi"), json!({ "event_time_ns": "9000000" }));
    http.batch(&[whole, record("k", "hi")]).await.ok();
    let (_, frames) = http.binary().history("").await.page();
    assert_eq!([&frames[0].1[..4], &frames[1].1[..4]], [b"FSR1", b"FSR2"]);
    assert_eq!(
        frames[0].1[44..],
        *b"\0\0\0\0\0\0\0\x09\0\0\0\x01\0\0\0\x02\0\0khi"
    );
}

#[tokio::test]
async fn history_pages_by_cursor() {
    let (_cluster, http) = shop().await;
    assert_eq!(
        http.binary().history("").await.page(),
        (String::new(), vec![])
    );
    let cursors = http.fill(0..120).await;
    assert_eq!(http.history("").await.ok().as_array().unwrap().len(), 100);
    assert_eq!(http.history("limit=0").await.ok(), json!([]));
    assert_eq!(
        payloads(
            &http
                .history(&format!("after={}&limit=2", cursors[4]))
                .await
                .ok()
        ),
        "5 6"
    );
    let past_the_end = http
        .binary()
        .history(&format!("after={}", cursors[119]))
        .await;
    assert_eq!(past_the_end.page(), (cursors[119].clone(), vec![]));

    for unknown in ["x", &cursors[0][..42], &format!("{}~", &cursors[0][..42])] {
        http.binary()
            .history(&format!("after={unknown}"))
            .await
            .refused(400, "Cursor is unknown");
    }
    http.get("/v1/feeds/records?feed=Bad_name")
        .await
        .refused(400, "Feed does not exist");
}

#[tokio::test]
async fn a_temporary_fetch_starts_where_it_is_told() {
    let (_cluster, http) = shop().await;
    let empty = json!({ "records": [], "next_cursor": null });
    assert_eq!(fetch(&http, json!({})).await.ok(), empty);
    assert_eq!(
        fetch(&http, json!({ "new_only": true, "wait_ms": 30_000 }))
            .await
            .ok(),
        empty
    );

    let cursors = http.fill(0..5).await;
    assert_eq!(fetched(&http, json!({ "limit": 0 })).await, "0");
    assert_eq!(fetched(&http, json!({ "after": cursors[2] })).await, "3 4");
    assert_eq!(
        fetched(&http, json!({ "tail": true, "limit": 2 })).await,
        "3 4"
    );
    assert_eq!(
        fetched(&http, json!({ "tail": true, "after": cursors[3] })).await,
        "4"
    );
    let at_the_end = json!({ "records": [], "next_cursor": cursors[4] });
    assert_eq!(
        fetch(&http, json!({ "after": cursors[4], "wait_ms": 20 }))
            .await
            .ok(),
        at_the_end
    );
    assert_eq!(
        fetch(&http.binary(), json!({ "new_only": true }))
            .await
            .ok(),
        at_the_end
    );

    for fields in [
        json!({ "new_only": true, "after": cursors[0] }),
        json!({ "after_event_time_ns": "1", "after": cursors[0] }),
        json!({ "after_event_time_ns": "1", "new_only": true }),
    ] {
        fetch(&http, fields)
            .await
            .refused(400, "cannot be combined");
    }
}

#[tokio::test]
async fn a_long_poll_ends_when_a_record_arrives() {
    let (cluster, http) = shop().await;
    let append = async {
        while cluster.request_count("reader.temporary_fetch").unwrap() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        http.fill(0..1).await;
    };
    assert_eq!(
        tokio::join!(fetched(&http, json!({ "wait_ms": 30_000 })), append).0,
        "0"
    );
}

#[tokio::test]
async fn an_event_time_start_sees_only_the_first_ten_thousand_records() {
    let (_cluster, http) = shop_with(Cluster::builder().limits(Limits::NEWEST)).await;
    let late = |payload| with(&record("k", payload), json!({ "event_time_ns": "9" }));
    http.post(APPEND, &late("seen")).await.ok();
    for _ in 0..10 {
        http.fill(0..1000).await;
    }
    http.post(APPEND, &late("missed")).await.ok();
    assert_eq!(
        fetched(&http, json!({ "after_event_time_ns": "9" })).await,
        "seen"
    );
}

#[tokio::test]
async fn reads_that_scan_the_whole_feed_fail_on_a_long_one() {
    let limits = Limits {
        max_logical_read_frames: 3,
        ..Limits::default()
    };
    let (cluster, http) = shop_with(Cluster::builder().limits(limits)).await;
    let cursors = http.fill(0..4).await;
    assert_eq!(fetched(&http, json!({ "tail": true })).await, "1 2 3");
    fetch(&http, json!({ "after_event_time_ns": "0" }))
        .await
        .refused(503, "bounded Feed reads");
    fetch(&http, json!({ "tail": true, "after": cursors[0] }))
        .await
        .refused(503, "bounded Feed reads");

    cluster.split_feed(FEED).unwrap();
    for fields in [json!({ "tail": true }), json!({ "new_only": true })] {
        fetch(&http, fields)
            .await
            .refused(503, "bounded Feed reads");
    }
    assert_eq!(http.stored().await, "0 1 2");
}

#[tokio::test]
async fn an_oversized_page_fails_unless_ranges_are_being_merged() {
    let limits = Limits {
        max_committed_read_bytes: 300,
        ..Limits::default()
    };
    let (cluster, http) = shop_with(Cluster::builder().limits(limits)).await;
    http.fill(0..3).await;
    http.history("").await.refused(503, "byte budget");
    assert_eq!(payloads(&http.history("limit=2").await.ok()), "0 1");
    cluster.split_feed(FEED).unwrap();
    assert_eq!(http.stored().await, "0 1");
}

#[tokio::test]
async fn a_lagging_replica_shows_a_record_late() {
    let (cluster, http) = shop_with(Cluster::builder().lagging_replica(2, HOUR)).await;
    let lagging = Http::to(&cluster, 2);
    lagging.fill(0..1).await;
    assert_eq!([http.stored().await, lagging.stored().await], ["0", ""]);
    cluster.clock().advance(HOUR);
    http.fill(1..2).await;
    assert_eq!(lagging.stored().await, "0");
    cluster.set_lag(2, Duration::ZERO).unwrap();
    assert_eq!(lagging.stored().await, "0 1");
}

#[tokio::test]
async fn splits_and_merges_keep_the_order_and_respect_the_limits() {
    let limits = Limits {
        max_logical_read_ranges: 3,
        ..Limits::default()
    };
    let (cluster, http) = shop_with(Cluster::builder().limits(limits)).await;
    assert!(cluster.merge_feed(FEED).is_err() && cluster.split_feed("shop.none").is_err());
    for n in 0..2 {
        cluster.split_feed(FEED).unwrap();
        http.fill(4 * n..4 * n + 4).await;
    }
    assert!(cluster.split_feed(FEED).is_err());
    cluster.merge_feed(FEED).unwrap();
    assert_eq!(http.stored().await, "0 1 2 3 4 5 6 7");
    let placement = http.data("INSPECT PLACEMENT FOR FEED shop.orders").await;
    let ranges = placement["range_assignments"].as_array().unwrap();
    assert_eq!(ranges.len(), 2);
    assert_eq!(
        keys(&ranges[1]),
        "feed_id generation owner ownership_epoch range_id replicas"
    );
}
