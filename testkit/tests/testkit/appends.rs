//! The append routes: receipts, deduplication, batches, FSA1, sequences and feedback.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::Cluster;

use crate::raw::{
    APPEND, BATCH, FEED, FRAMES, Http, b64, key_in_half, record, shop, shop_with, with,
};

const ID_REUSED: &str = "Cursor already belongs to another position";

fn feedback(count: u64, bytes: u64, pressure: f64, retry_after_ms: u64, hot_key: bool) -> Value {
    json!({
        "recommended_batch_count": count, "recommended_batch_bytes": bytes, "pressure": pressure,
        "retry_after_ms": retry_after_ms, "max_frame_bytes": 67108864, "hot_key": hot_key,
    })
}

#[tokio::test]
async fn a_receipt_depends_only_on_the_ids() {
    let (_cluster, http) = shop().await;
    let feed = http.data("DESCRIBE FEED shop.orders").await;
    let feed_id: Uuid = feed["feed_id"].as_str().unwrap().parse().unwrap();
    let id = Uuid::from_u128(1);
    let cursor = blake3::hash(
        &[
            b"whitewater-feed-cursor-v2",
            &feed_id.as_bytes()[..],
            id.as_bytes(),
        ]
        .concat(),
    );
    let message = blake3::hash(&[&id.as_bytes()[..], b"message"].concat());
    let mut message = *message.as_bytes().first_chunk::<16>().unwrap();
    (message[6], message[8]) = (message[6] & 0x0f | 0x40, message[8] & 0x3f | 0x80);

    let receipt = http
        .post(APPEND, &with(&record("k", ""), json!({ "request_id": id })))
        .await
        .ok();
    let expected = json!({
        "message_id": Uuid::from_bytes(message), "cursor": URL_SAFE_NO_PAD.encode(cursor.as_bytes()),
        "deduplicated": false, "durability": "majority_committed",
        "feedback": feedback(100, 1 << 20, 0.0, 0, false),
    });
    assert_eq!(receipt, expected);
}

#[tokio::test]
async fn a_retry_is_deduplicated_across_routes_epochs_splits_and_restarts() {
    let (cluster, http) = shop().await;
    let first = record("k", "a");
    let receipt = http.post(APPEND, &first).await.ok();
    let again = with(&receipt, json!({ "deduplicated": true }));
    let compressed = with(&first, json!({ "use_compression": true }));
    assert_eq!(http.batch(&[compressed]).await.ok()["results"][0], again);

    http.wcl("OPEN WRITER SESSION w").await.ok();
    cluster.split_feed(FEED).unwrap();
    cluster.restart_node(1).await.unwrap();
    http.post(APPEND, &first)
        .await
        .refused(400, "stale Writer session epoch: current=2, supplied=1");
    assert_eq!(
        http.post(APPEND, &with(&first, json!({ "session_epoch": 2 })))
            .await
            .ok(),
        again
    );
    assert_eq!(http.stored().await, "a");
}

#[tokio::test]
async fn an_id_with_other_content_conflicts_and_in_a_batch_is_a_503() {
    let (_cluster, http) = shop().await;
    http.wcl("CREATE WRITER other TO shop.orders; OPEN WRITER SESSION other")
        .await
        .ok();
    let first = record("k", "a");
    http.post(APPEND, &first).await.ok();
    for change in [
        json!({ "payload_base64": b64("b") }),
        json!({ "key_base64": b64("other") }),
        json!({ "event_time_ns": "6" }),
        json!({ "metadata_base64": { "m": "" } }),
        json!({ "writer": "other" }),
    ] {
        let changed = with(&first, change);
        http.post(APPEND, &changed).await.refused(409, ID_REUSED);
        http.batch(&[changed]).await.refused(503, ID_REUSED);
    }
}

#[tokio::test]
async fn without_an_event_time_a_retry_conflicts() {
    let (cluster, http) = shop().await;
    let timeless = with(&record("k", "a"), json!({ "event_time_ns": null }));
    http.post(APPEND, &timeless).await.ok();
    http.post(APPEND, &timeless).await.refused(409, ID_REUSED);
    let stored = &cluster.records(FEED).unwrap()[0];
    assert_eq!(stored.event_time_ns, stored.ingest_time_ns);
}

#[tokio::test]
async fn an_id_is_looked_up_only_in_its_keys_range_and_feed() {
    let (cluster, http) = shop().await;
    http.wcl(
        "CREATE FEED shop.other; CREATE WRITER other TO shop.other; OPEN WRITER SESSION other",
    )
    .await
    .ok();
    cluster.split_feed(FEED).unwrap();
    let lower = record(&key_in_half(false), "a");
    let upper = with(&lower, json!({ "key_base64": b64(key_in_half(true)) }));
    let elsewhere = with(&lower, json!({ "writer": "other" }));
    let reply = http
        .batch(&[lower.clone(), upper, elsewhere, lower])
        .await
        .ok();
    let field =
        |name: &str| -> Vec<_> { (0..4).map(|n| reply["results"][n][name].clone()).collect() };
    assert_eq!(field("deduplicated"), [false, false, false, true]);
    let cursors = field("cursor");
    assert!(cursors[0] == cursors[1] && cursors[0] != cursors[2]);
    assert_eq!(http.stored().await, "a a");
}

#[tokio::test]
async fn a_deduplicated_retry_uses_up_a_sequence_number() {
    let (_cluster, http) = shop().await;
    let first = record("k", "a");
    http.batch(&[first.clone(), first, record("k", "b")])
        .await
        .ok();
    let records = http.history("").await.ok();
    assert_eq!([&records[0]["sequence"], &records[1]["sequence"]], [1, 3]);
}

#[tokio::test]
async fn a_batch_is_checked_whole_before_anything_is_written() {
    let (_cluster, http) = shop().await;
    http.wcl("CREATE WRITER idle TO shop.orders").await.ok();
    for (change, status, text) in [
        (json!({ "key_base64": "" }), 400, "non-empty key"),
        (json!({ "key_base64": "aw" }), 400, "base64"),
        (
            json!({ "payload_base64": null }),
            400,
            "invalid append batch body",
        ),
        (
            json!({ "metadata_base64": null }),
            400,
            "invalid append batch body",
        ),
        (
            json!({ "session_epoch": 2 }),
            400,
            "stale Writer session epoch: current=1, supplied=2",
        ),
        (json!({ "writer": "idle" }), 400, "has no active session"),
        (
            json!({ "writer": "Unknown_" }),
            503,
            "not available on this ingress Node",
        ),
    ] {
        let bad = with(&record("k", "b"), change);
        http.batch(&[record("k", "a"), bad])
            .await
            .refused(status, text);
    }
    http.batch(&[])
        .await
        .refused(400, "between 1 and 1000 records");
    http.batch(&vec![record("k", "a"); 1001])
        .await
        .refused(400, "between 1 and 1000 records");
    assert_eq!(http.stored().await, "");
    assert_eq!(http.fill(0..1000).await.len(), 1000);
}

#[tokio::test]
async fn a_failed_range_keeps_its_prefix_and_other_ranges_commit() {
    let (cluster, http) = shop().await;
    cluster.split_feed(FEED).unwrap();
    let (lower, upper) = (key_in_half(false), key_in_half(true));
    let bad = with(&record(&lower, "bad"), json!({ "event_time_ns": "soon" }));
    let records = [
        record(&lower, "a"),
        bad,
        record(&lower, "b"),
        record(&upper, "c"),
    ];
    http.batch(&records).await.refused(503, "event_time_ns");
    assert_eq!(http.stored().await, "a c");
}

#[tokio::test]
async fn a_bad_event_time_is_a_400_on_the_owner_and_a_409_elsewhere() {
    let (cluster, http) = shop().await;
    let placement = http.data("INSPECT PLACEMENT FOR FEED shop.orders").await;
    let bad = with(&record("k", "a"), json!({ "event_time_ns": "1.5" }));
    for node in 1..=3 {
        let status = if placement["owner"] == format!("control-{node}") {
            400
        } else {
            409
        };
        Http::to(&cluster, node)
            .post(APPEND, &bad)
            .await
            .refused(status, "event_time_ns");
    }
}

#[tokio::test]
async fn an_overlong_metadata_name_is_a_conflict() {
    let (_cluster, http) = shop().await;
    let named = |len| {
        with(
            &record("k", "a"),
            json!({ "metadata_base64": { "n".repeat(len): "" } }),
        )
    };
    http.post(APPEND, &named(65_535)).await.ok();
    http.post(APPEND, &named(65_536))
        .await
        .refused(409, "metadata");
    http.batch(&[named(65_536)]).await.refused(503, "metadata");
}

/// An FSA1 batch of one record of Writer `a.w` at epoch 2: key `k`, payload `hi`, event time 5.
fn fsa1(flags: u8, metadata: &[u8]) -> Vec<u8> {
    let (id, epoch, time) = (1u128.to_be_bytes(), 2u64.to_be_bytes(), 5i64.to_be_bytes());
    let content = b"\0\0\0\x01k\0\0\0\x02hi";
    let body = [
        &b"FSA1\0\x03a.w"[..],
        &id,
        &epoch,
        &[flags],
        &time,
        content,
        metadata,
    ]
    .concat();
    let (len, crc) = (
        (body.len() as u32).to_be_bytes(),
        crc32fast::hash(&body).to_be_bytes(),
    );
    [&[0, 0, 0, 1], &len, &body[..], &crc].concat()
}

async fn binary_writer() -> (Cluster, Http) {
    let (cluster, http) = shop().await;
    http.wcl("CREATE WRITER a.w TO shop.orders; OPEN WRITER SESSION a.w; OPEN WRITER SESSION a.w")
        .await
        .ok();
    (
        cluster,
        http.header("content-type", &format!("{FRAMES}; v=1")),
    )
}

#[tokio::test]
async fn fsa1_carries_a_record() {
    let (_cluster, http) = binary_writer().await;
    assert!(fsa1(1, &[0, 0]).ends_with(&[0xb9, 0x0e, 0xc1, 0xf6]));
    let same_name_twice = b"\0\x02\0\x01\0\0\0\x01m1\0\x01\0\0\0\x01m2";
    http.send(BATCH, fsa1(0xf1, same_name_twice)).await.ok();
    let stored = &http.history("").await.ok()[0];
    let content = json!({
        "key_base64": b64("k"), "payload_base64": b64("hi"), "event_time_ns": "5",
        "metadata_base64": { "m": b64("2") },
    });
    assert_eq!(*stored, with(stored, content));
}

#[tokio::test]
async fn any_damage_to_fsa1_rejects_the_whole_request() {
    let (_cluster, http) = binary_writer().await;
    let good = fsa1(1, &[0, 0]);
    let mut damaged = vec![
        [&good[..], &[0]].concat(),
        fsa1(1, &[0, 0, 0]),
        fsa1(1, &[0, 1]),
        vec![0xff; 4],
    ];
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 0x40;
        damaged.extend([flipped, good[..at].to_vec()]);
    }
    for body in damaged {
        http.send(BATCH, body)
            .await
            .refused(400, "invalid append frame batch");
    }
    assert_eq!(http.stored().await, "");
}

#[tokio::test]
async fn a_direct_append_tracks_sequences_by_session_epoch_and_range() {
    let (cluster, http) = shop().await;
    let (lower, upper) = (key_in_half(false), key_in_half(true));
    let direct = async |key: &str, sequence: u64, changes: Value| {
        let own = json!({ "feed": FEED, "writer_session_id": Uuid::max(), "writer_epoch": 7, "sequence": sequence });
        http.post(
            "/v1/feeds/append",
            &with(&with(&record(key, "a"), own), changes),
        )
        .await
    };
    direct(&lower, 40, json!({})).await.ok();
    direct(&upper, 41, json!({})).await.ok();
    for (sequence, code, ending) in [
        (40, "writer.stale_sequence", " 41"),
        (41, "writer.sequence_conflict", " 41"),
        (43, "writer.sequence_gap", " 42"),
    ] {
        assert!(
            direct(&lower, sequence, json!({}))
                .await
                .coded(409, code)
                .ends_with(ending)
        );
    }
    direct(&lower, 3, json!({ "writer_epoch": 1 })).await.ok();
    direct(&lower, 0, json!({ "mint_sequence": true }))
        .await
        .ok();
    direct(&lower, 43, json!({ "pending_effect": {} }))
        .await
        .refused(400, "pending_effect");
    direct(&lower, 43, json!({ "feed": "shop.none" }))
        .await
        .refused(400, "Feed does not exist");

    cluster.split_feed(FEED).unwrap();
    direct(&lower, 43, json!({})).await.ok();
    direct(&upper, 44, json!({}))
        .await
        .coded(409, "writer.sequence_gap");
}

#[tokio::test]
async fn feedback_follows_pressure_and_hot_keys() {
    let (cluster, http) = shop().await;
    for (pressure, expected) in [
        (0.75, feedback(100, 1 << 20, 0.75, 0, false)),
        (0.8, feedback(16, 256 << 10, 0.8, 0, false)),
        (0.95, feedback(16, 256 << 10, 0.95, 50, false)),
    ] {
        cluster.set_pressure(pressure).unwrap();
        assert_eq!(
            http.post(APPEND, &record("k", "a")).await.ok()["feedback"],
            expected
        );
    }
    assert!(cluster.set_pressure(f64::NAN).is_err());

    cluster.set_pressure(0.0).unwrap();
    cluster.set_hot_key(FEED, "hot", true).unwrap();
    let reply = http
        .batch(&[record("cold", "a"), record("hot", "b")])
        .await
        .ok();
    assert_eq!(reply["results"][0]["feedback"]["hot_key"], false);
    assert_eq!(
        reply["results"][1]["feedback"],
        feedback(8, 64 << 10, 0.0, 25, true)
    );
    assert_eq!(reply["feedback"], reply["results"][1]["feedback"]);
    cluster.set_hot_key(FEED, "hot", false).unwrap();
    assert_eq!(
        http.post(APPEND, &record("hot", "c")).await.ok()["feedback"]["hot_key"],
        false
    );
}

#[tokio::test]
async fn ingest_times_rise_strictly_and_follow_the_clock() {
    let (cluster, http) = shop().await;
    let before = cluster.clock().now_ns();
    http.fill(0..500).await;
    cluster.clock().advance(Duration::from_secs(86_400));
    http.fill(0..1).await;
    let records = cluster.records(FEED).unwrap();
    let times: Vec<_> = records.iter().map(|record| record.ingest_time_ns).collect();
    assert!(times.is_sorted_by(|earlier, later| earlier < later));
    assert!(times[0] >= before && times[500] >= before + 86_400_000_000_000);
    assert!(times[500] <= cluster.clock().now_ns());
}

#[tokio::test]
async fn a_node_can_wait_for_its_catalog_to_learn_a_name() {
    let (cluster, http) = shop_with(Cluster::builder().catalog_wait(Duration::MAX)).await;
    let early = with(&record("k", "a"), json!({ "writer": "late" }));
    let declare = async {
        while cluster.request_count("writer.append").unwrap() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        http.wcl("CREATE WRITER late TO shop.orders; OPEN WRITER SESSION late")
            .await
            .ok();
    };
    tokio::join!(http.post(APPEND, &early), declare).0.ok();
}

#[tokio::test]
async fn a_batch_can_be_limited_to_512_records() {
    let (_cluster, http) = shop_with(Cluster::builder().small_batches()).await;
    http.fill(0..512).await;
    http.batch(&vec![record("k", ""); 513])
        .await
        .refused(400, "between 1 and 512 records");
}
