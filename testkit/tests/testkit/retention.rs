//! History policies, which delete whole sealed segments, range by range.

use std::time::Duration;

use serde_json::{Value, json};
use whitewater_testkit::Cluster;

use crate::raw::{
    APPEND, FEED, Http, Reply, TEMPORARY, key_in_half, payloads, prompt_retention, record, shop,
    shop_with, with,
};

const HOUR: Duration = Duration::from_secs(3600);
const EXPIRE: &str = "SET HISTORY POLICY ON FEED shop.orders EXPIRE AFTER 1s";

async fn fetch(http: &Http, fields: Value) -> Reply {
    http.post(TEMPORARY, &with(&json!({ "feed": FEED }), fields))
        .await
}

async fn fetched(http: &Http, fields: Value) -> String {
    payloads(&fetch(http, fields).await.ok()["records"])
}

#[tokio::test]
async fn a_range_that_has_not_filled_a_segment_loses_nothing() {
    let (cluster, http) = shop().await;
    http.wcl(&format!("{EXPIRE} MAX RETAINED BYTES 1"))
        .await
        .ok();
    http.fill(0..3).await;
    cluster.clock().advance(HOUR);
    assert_eq!(http.stored().await, "0 1 2");
}

#[tokio::test]
async fn a_segment_goes_whole_at_a_sweep_once_its_newest_record_is_old() {
    // Three records of 81 bytes fill a segment.
    let (cluster, http) = shop_with(Cluster::builder().segment_bytes(250)).await;
    http.wcl("SET HISTORY POLICY ON FEED shop.orders EXPIRE AFTER 1h")
        .await
        .ok();
    http.fill(0..4).await;
    cluster.clock().advance(HOUR - Duration::from_secs(10));
    http.fill(4..8).await;
    cluster.clock().advance(Duration::from_secs(15));
    assert_eq!(http.stored().await, "0 1 2 3 4 5 6 7");
    cluster.clock().advance(Duration::from_secs(15));
    assert_eq!(http.stored().await, "3 4 5 6 7");
    cluster.clock().advance(HOUR);
    assert_eq!(http.stored().await, "6 7");
}

#[tokio::test]
async fn each_range_keeps_its_last_record_and_a_reader_misses_none_in_silence() {
    let (cluster, http) = shop_with(prompt_retention()).await;
    cluster.split_feed(FEED).unwrap();
    let fetch = || http.reader("fetch", json!({ "session_epoch": 2 }));
    let [low, high] = [false, true].map(key_in_half);
    let records = [(&high, "a"), (&low, "b"), (&high, "c"), (&high, "d")];
    http.batch(&records.map(|(key, payload)| record(key, payload)))
        .await
        .ok();
    http.reader("open", json!({ "capacity": 2 })).await.ok();
    assert_eq!(payloads(&fetch().await.ok()["records"]), "a b");

    http.wcl(EXPIRE).await.ok();
    cluster.clock().advance(HOUR);
    assert_eq!(http.stored().await, "b d");
    assert_eq!(
        fetched(&http, json!({ "tail": true, "limit": 2 })).await,
        "b d"
    );
    fetch().await.refused(400, "Cursor is unknown");
}

#[tokio::test]
async fn retention_forgets_records_with_their_cursors_and_ids() {
    let (cluster, http) = shop_with(prompt_retention()).await;
    http.wcl(
        "SET HISTORY POLICY ON DOMAIN shop EXPIRE AFTER 1h; SET LEGAL HOLD ON FEED shop.orders",
    )
    .await
    .ok();
    let old = record("k", "old");
    let cursor = http.post(APPEND, &old).await.ok()["cursor"].clone();
    cluster.clock().advance(2 * HOUR);
    http.fill(0..1).await;
    assert_eq!(http.stored().await, "old 0");

    http.wcl("DROP LEGAL HOLD ON FEED shop.orders").await.ok();
    assert_eq!(http.stored().await, "0");
    fetch(&http, json!({ "after": cursor }))
        .await
        .refused(400, "Cursor is unknown");
    assert_eq!(http.post(APPEND, &old).await.ok()["deduplicated"], false);
}

#[tokio::test]
async fn a_size_bound_keeps_memory_flat() {
    let (cluster, http) = shop_with(prompt_retention()).await;
    // Each of these records is stored in 85 bytes, and the open segment is not counted.
    http.wcl("SET HISTORY POLICY ON FEED shop.orders MAX RETAINED BYTES 255")
        .await
        .ok();
    http.fill(100..200).await;
    let used = cluster.memory_used();
    http.fill(200..1000).await;
    assert_eq!(http.stored().await, "996 997 998 999");
    assert_eq!(cluster.memory_used(), used);
}

#[tokio::test]
async fn a_trimmed_feed_can_refuse_to_be_read_from_its_beginning() {
    let (_cluster, http) = shop_with(prompt_retention().gapped_trimmed_reads()).await;
    let cursors = http.fill(0..9).await;
    http.history("").await.ok();
    http.wcl("SET HISTORY POLICY ON FEED shop.orders MAX RETAINED BYTES 200")
        .await
        .ok();
    http.history("")
        .await
        .refused(503, "gapped committed range");
    assert_eq!(fetched(&http, json!({ "after": cursors[7] })).await, "8");
}
