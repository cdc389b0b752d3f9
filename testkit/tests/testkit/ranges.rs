//! Splits and merges, by request and by load, and the Readers that stand in their way.

use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::Cluster;

use crate::raw::{APPEND, FEED, Http, key_in_half, keys, record, shop, shop_with, with};

const SPLIT: &str = "/v1/admin/ranges/split";
const MERGE: &str = "/v1/admin/ranges/merge";
const FRONTIER: &str = "/v1/readers/frontier";

fn split_at(first_digit: char) -> Value {
    json!({ "request_id": Uuid::new_v4(), "feed": FEED, "split_at": format!("{first_digit:0<32}") })
}

async fn range_ids(http: &Http) -> Vec<Value> {
    let placement = http.data("INSPECT PLACEMENT FOR FEED shop.orders").await;
    let routes = placement["range_map"]["routes"].as_array().unwrap();
    routes
        .iter()
        .map(|route| route["range_id"].clone())
        .collect()
}

#[tokio::test]
async fn a_split_and_a_merge_happen_once_for_their_id() {
    let (_cluster, http) = shop().await;
    http.batch(&[false, true, true].map(|upper| record(&key_in_half(upper), "")))
        .await
        .ok();
    let whole = range_ids(&http).await;
    let split = split_at('8');
    let reply = http.post(SPLIT, &split).await.ok();
    assert_eq!(
        [
            &reply["source_commit"],
            &reply["left_commit"],
            &reply["right_commit"]
        ],
        [3, 1, 2]
    );
    assert_eq!(
        reply["range_map"]["routes"][1]["bounds"],
        json!({ "start": split["split_at"], "end_exclusive": null })
    );
    assert!(http.post(SPLIT, &split).await.ok()["plan_id"].is_string());
    http.post(SPLIT, &split_at('8'))
        .await
        .refused(400, "boundary");
    http.post(SPLIT, &split_at('x'))
        .await
        .rejected(422, "Failed to deserialize");

    let ids = range_ids(&http).await;
    let merge = json!({ "request_id": Uuid::new_v4(), "feed": FEED, "left_range_id": ids[0], "right_range_id": ids[1] });
    let reversed = with(
        &merge,
        json!({ "left_range_id": ids[1], "right_range_id": ids[0] }),
    );
    http.post(MERGE, &reversed).await.refused(400, "neighbours");
    assert_eq!(http.post(MERGE, &merge).await.ok()["merged_commit"], 3);
    assert_eq!(keys(&http.post(MERGE, &merge).await.ok()), "plan_id status");
    assert_eq!(range_ids(&http).await, whole);
    let abandon = json!({ "feed": FEED, "plan_id": Uuid::new_v4() });
    http.post("/v1/admin/ranges/abandon", &abandon)
        .await
        .refused(400, "no staged");
}

#[tokio::test]
async fn a_reader_moved_to_a_cursor_after_a_split_has_no_lag_and_blocks_the_next() {
    let (cluster, http) = shop().await;
    let cursors = http.fill(0..2).await;
    let seek = format!("SEEK READER r TO CURSOR '{}'", cursors[0]);
    let reader = json!({ "reader": "r" });
    http.wcl(&seek).await.ok();
    cluster.split_feed(FEED).unwrap();
    assert_eq!(http.post(FRONTIER, &reader).await.ok()["unacknowledged"], 1);

    http.wcl(&seek).await.ok();
    http.post(FRONTIER, &reader)
        .await
        .refused(400, "Cursor is unknown");
    http.post(SPLIT, &split_at('4'))
        .await
        .refused(503, "no unambiguous source range");
    assert!(cluster.merge_feed(FEED).is_err());
    http.wcl("DROP READER r").await.ok();
    cluster.merge_feed(FEED).unwrap();
}

#[tokio::test]
async fn lag_can_be_unknown_while_one_side_of_a_split_has_no_acknowledged_record() {
    let (cluster, http) = shop_with(Cluster::builder().lag_unknown_after_split()).await;
    let cursor = http.post(APPEND, &record("k", "")).await.ok()["cursor"].take();
    http.wcl(&format!(
        "SEEK READER r TO CURSOR '{}'",
        cursor.as_str().unwrap()
    ))
    .await
    .ok();
    cluster.split_feed(FEED).unwrap();
    http.post(FRONTIER, &json!({ "reader": "r" }))
        .await
        .refused(400, "Cursor is unknown");
}

#[tokio::test]
async fn quiet_neighbours_merge_after_a_minute_unless_splits_are_manual() {
    for (builder, ranges) in [
        (Cluster::builder(), 1),
        (Cluster::builder().manual_splits(), 2),
    ] {
        let (cluster, http) = shop_with(builder).await;
        cluster.split_feed(FEED).unwrap();
        for (seconds, ranges) in [(2, 2), (30, 2), (30, ranges)] {
            cluster.clock().advance(Duration::from_secs(seconds));
            assert_eq!(range_ids(&http).await.len(), ranges);
        }
    }
}
