//! Named Readers: sessions, acknowledgement, repeated requests, pacing and lag.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::{Cluster, Limits};

use crate::raw::{APPEND, FEED, Http, payloads, prompt_retention, record, shop, shop_with, with};

const MISMATCH: &str = "must match the latest delivered Cursor";
const FENCED: &str = "Reader session is stale or inactive";

/// The shop with six records, and Reader `r` open at epoch 1 with a capacity of two.
async fn opened() -> (Cluster, Http, Vec<String>) {
    let (cluster, http) = shop().await;
    let cursors = http.fill(0..6).await;
    open(&http, 2).await;
    (cluster, http, cursors)
}

async fn open(http: &Http, capacity: u64) -> Value {
    http.reader("open", json!({ "capacity": capacity }))
        .await
        .ok()
}

async fn fetched(http: &Http, fields: Value) -> String {
    payloads(&http.reader("fetch", fields).await.ok()["records"])
}

fn fresh_id() -> Value {
    json!({ "request_id": Uuid::new_v4() })
}

#[tokio::test]
async fn a_session_opens_fetches_acknowledges_and_closes() {
    let (cluster, http) = shop().await;
    let reader = http.data("DESCRIBE READER r").await;
    let mut session = json!({
        "reader_id": reader["reader_id"], "feed_id": reader["feed_id"], "session_epoch": 1,
        "capacity": 2, "delivered_cursor": null, "acknowledged_cursor": null,
    });
    assert_eq!(open(&http, 2).await, session);
    let empty = json!({
        "records": [], "delivered_cursor": null, "acknowledged_cursor": null,
        "recommended_capacity": 2, "retry_after_ms": 0,
    });
    assert_eq!(http.reader("fetch", json!({})).await.ok(), empty);

    let cursors = http.fill(0..4).await;
    assert_eq!(fetched(&http, json!({ "limit": 0 })).await, "0");
    assert_eq!(fetched(&http, json!({ "limit": 99 })).await, "1 2");
    session = with(
        &session,
        json!({ "delivered_cursor": cursors[2], "acknowledged_cursor": cursors[2] }),
    );
    assert_eq!(
        http.reader("ack", json!({ "cursor": cursors[2] }))
            .await
            .ok(),
        session
    );
    assert_eq!(fetched(&http, json!({})).await, "3");
    assert_eq!(
        http.reader("fetch", json!({})).await.ok()["delivered_cursor"],
        cursors[3]
    );

    session = with(
        &session,
        json!({ "delivered_cursor": cursors[3], "capacity": 0 }),
    );
    assert_eq!(http.reader("close", json!({})).await.ok(), session);
    http.reader("fetch", json!({})).await.refused(400, FENCED);
    http.reader("close", json!({}))
        .await
        .refused(400, "has no active session");
    assert_eq!(cluster.acknowledged("r").unwrap(), 3);
}

#[tokio::test]
async fn bad_opens_are_refused() {
    let (_cluster, http) = shop().await;
    for capacity in [0, 10_001] {
        http.reader("open", json!({ "capacity": capacity }))
            .await
            .refused(400, "between 1 and 10000");
    }
    http.reader("open", json!({ "capacity": 1, "reader": "x" }))
        .await
        .refused(400, "Reader does not exist");
    assert_eq!(open(&http, 10_000).await["session_epoch"], 1);
}

#[tokio::test]
async fn reopening_fences_the_holder_and_rewinds_to_what_was_acknowledged() {
    let (_cluster, http, cursors) = opened().await;
    fetched(&http, json!({})).await;
    fetched(&http, json!({ "ack_cursor": cursors[1] })).await;
    assert_eq!(open(&http, 2).await["delivered_cursor"], cursors[1]);
    http.reader("fetch", json!({})).await.refused(400, FENCED);
    let stale =
        "Control Plane rejected command: operation is not allowed: stale Reader session epoch";
    http.reader("ack", json!({ "cursor": cursors[1] }))
        .await
        .refused(400, stale);
    http.reader("close", json!({})).await.refused(400, stale);
    assert_eq!(fetched(&http, json!({ "session_epoch": 2 })).await, "2 3");
}

#[tokio::test]
async fn only_the_latest_delivered_cursor_can_be_acknowledged() {
    let (_cluster, http, cursors) = opened().await;
    fetched(&http, json!({})).await;
    fetched(&http, json!({})).await;
    for other in [1, 2, 4] {
        http.reader("ack", json!({ "cursor": cursors[other] }))
            .await
            .refused(400, MISMATCH);
        http.reader("fetch", json!({ "ack_cursor": cursors[other] }))
            .await
            .refused(400, MISMATCH);
    }
    for _ in 0..2 {
        http.reader("ack", json!({ "cursor": cursors[3] }))
            .await
            .ok();
    }
    assert_eq!(fetched(&http, json!({})).await, "4 5");
    http.reader("ack", json!({ "cursor": cursors[3] }))
        .await
        .refused(400, MISMATCH);
    for cursor in [&cursors[3], &cursors[5]] {
        let page = http
            .reader("fetch", json!({ "ack_cursor": cursor }))
            .await
            .ok();
        assert_eq!(page["acknowledged_cursor"], *cursor);
    }
}

#[tokio::test]
async fn a_binary_fetch_reports_progress_in_headers() {
    let (_cluster, http, cursors) = opened().await;
    let first = http.binary().reader("fetch", json!({})).await;
    assert_eq!(first.page().0, cursors[1]);
    assert_eq!(first.header("x-whitewater-recommended-capacity"), Some("2"));
    assert_eq!(first.header("x-whitewater-retry-after-ms"), Some("0"));
    assert_eq!(first.header("x-whitewater-acknowledged-cursor"), None);
    let second = http
        .binary()
        .reader("fetch", json!({ "ack_cursor": cursors[1] }))
        .await;
    assert_eq!(
        second.header("x-whitewater-acknowledged-cursor"),
        Some(&*cursors[1])
    );
}

#[tokio::test]
async fn an_id_replays_its_first_outcome_whatever_is_asked() {
    let (_cluster, http, cursors) = opened().await;
    let early = with(&fresh_id(), json!({ "cursor": cursors[1] }));
    http.reader("ack", early.clone())
        .await
        .refused(400, MISMATCH);
    let fetch = fresh_id();
    fetched(&http, fetch.clone()).await;
    http.reader("ack", early).await.refused(400, MISMATCH);
    let hollow = http
        .reader("ack", with(&fetch, json!({ "cursor": cursors[1] })))
        .await
        .ok();
    assert_eq!(hollow["acknowledged_cursor"], json!(null));

    let reopen = with(&fresh_id(), json!({ "capacity": 2 }));
    for _ in 0..2 {
        assert_eq!(
            http.reader("open", reopen.clone()).await.ok()["session_epoch"],
            2
        );
    }
}

#[tokio::test]
async fn only_the_latest_unchanged_page_can_be_fetched_again() {
    let (_cluster, http, _) = opened().await;
    let (older, latest, short) = (fresh_id(), fresh_id(), fresh_id());
    assert_eq!(
        fetched(&http, with(&older, json!({ "limit": 1 }))).await,
        "0"
    );
    assert_eq!(fetched(&http, older.clone()).await, "0");
    assert_eq!(fetched(&http, latest).await, "1 2");
    http.reader("fetch", older.clone())
        .await
        .refused(503, "reopen the session");

    assert_eq!(fetched(&http, json!({})).await, "3 4");
    for _ in 0..2 {
        assert_eq!(fetched(&http, short.clone()).await, "5");
    }
    let empty = fresh_id();
    assert_eq!(
        [
            fetched(&http, older).await,
            fetched(&http, empty.clone()).await
        ],
        ["", ""]
    );
    http.fill(6..7).await;
    http.reader("fetch", short)
        .await
        .refused(503, "already delivered; reopen the session");
    assert_eq!(fetched(&http, empty).await, "6");
}

#[tokio::test]
async fn starts_and_seeks_behave_as_on_the_server() {
    let (_cluster, http, cursors) = opened().await;
    let times = [
        ("late", "9"),
        ("early", "1"),
        ("later", "9"),
        ("earlier", "0"),
    ];
    for (payload, time) in times {
        http.post(
            APPEND,
            &with(&record("k", payload), json!({ "event_time_ns": time })),
        )
        .await
        .ok();
    }
    let after_seek = async |start: &str| {
        assert_eq!(
            http.data(&format!("SEEK READER r TO {start}")).await["session_epoch"],
            1
        );
        fetched(&http, json!({})).await
    };
    assert_eq!(after_seek(&format!("CURSOR '{}'", cursors[2])).await, "3 4");
    assert_eq!(after_seek("NOW").await, "0 1");
    assert_eq!(after_seek("TIMESTAMP 9").await, "late later");
    assert_eq!(fetched(&http, json!({})).await, "earlier");
    http.wcl("SEEK READER r TO CURSOR 'invented'").await.ok();
    http.reader("fetch", json!({}))
        .await
        .refused(400, "Cursor is unknown");
}

#[tokio::test]
async fn a_reader_left_behind_by_retention_needs_a_seek() {
    let (_cluster, http) = shop_with(prompt_retention()).await;
    http.fill(0..6).await;
    open(&http, 2).await;
    fetched(&http, json!({})).await;
    http.wcl("SET HISTORY POLICY ON FEED shop.orders MAX RETAINED BYTES 100")
        .await
        .ok();
    http.reader("fetch", json!({}))
        .await
        .refused(400, "Cursor is unknown");
    http.wcl("SEEK READER r TO BEGINNING").await.ok();
    assert_eq!(fetched(&http, json!({})).await, "4 5");
}

#[tokio::test]
async fn a_split_or_merge_fences_and_turns_cursors_into_tokens() {
    let (cluster, http, cursors) = opened().await;
    fetched(&http, json!({})).await;
    fetched(&http, json!({ "ack_cursor": cursors[1] })).await;
    cluster.split_feed(FEED).unwrap();
    http.reader("fetch", json!({})).await.refused(400, FENCED);

    let session = open(&http, 2).await;
    let id = Uuid::new_v4();
    let page = http
        .reader("fetch", json!({ "session_epoch": 3, "request_id": id }))
        .await
        .ok();
    assert_eq!(payloads(&page["records"]), "2 3");
    let reader_id: Uuid = session["reader_id"].as_str().unwrap().parse().unwrap();
    let parts = [
        &b"whitewater-reader-frontier-v1"[..],
        reader_id.as_bytes(),
        &3u64.to_be_bytes(),
        id.as_bytes(),
    ];
    let token = format!(
        "rf1_{}",
        URL_SAFE_NO_PAD.encode(blake3::hash(&parts.concat()).as_bytes())
    );
    assert_eq!(page["delivered_cursor"], token);
    http.history(&format!("after={token}"))
        .await
        .refused(400, "Cursor is unknown");
    http.reader("ack", json!({ "session_epoch": 3, "cursor": cursors[3] }))
        .await
        .refused(400, MISMATCH);
    http.reader("ack", json!({ "session_epoch": 3, "cursor": token }))
        .await
        .ok();

    cluster.merge_feed(FEED).unwrap();
    assert_eq!(open(&http, 2).await["session_epoch"], 5);
    assert_eq!(fetched(&http, json!({ "session_epoch": 5 })).await, "4 5");
}

#[tokio::test]
async fn a_reader_that_begins_on_a_split_feed_gets_tokens() {
    let (cluster, http, _) = opened().await;
    cluster.split_feed(FEED).unwrap();
    http.wcl("CREATE READER late FROM shop.orders").await.ok();
    http.reader("open", json!({ "reader": "late", "capacity": 9 }))
        .await
        .ok();
    let page = http.reader("fetch", json!({ "reader": "late" })).await.ok();
    assert!(
        page["delivered_cursor"]
            .as_str()
            .unwrap()
            .starts_with("rf1_")
    );
}

/// The grant and the pause of the next page.
async fn pace(http: &Http) -> (u64, u64) {
    let page = http.reader("fetch", json!({})).await.ok();
    let granted = page["recommended_capacity"].as_u64().unwrap();
    assert_eq!(page["records"].as_array().unwrap().len() as u64, granted);
    (granted, page["retry_after_ms"].as_u64().unwrap())
}

#[tokio::test]
async fn a_slow_ack_halves_pages_on_its_own_node_until_a_close() {
    let (cluster, http) = shop().await;
    let cursors = http.fill(0..300).await;
    open(&http, 64).await;
    assert_eq!(pace(&http).await, (64, 0));
    cluster.clock().advance(Duration::from_millis(251));
    http.reader("ack", json!({ "cursor": cursors[63] }))
        .await
        .ok();
    for granted in [32, 16, 8, 8] {
        assert_eq!(pace(&http).await, (granted, 50));
    }
    assert_eq!(pace(&Http::to(&cluster, 2)).await, (64, 0));

    http.reader("close", json!({})).await.ok();
    open(&http, 64).await;
    let page = http
        .reader("fetch", json!({ "session_epoch": 2 }))
        .await
        .ok();
    assert_eq!(page["recommended_capacity"], 64);
}

#[tokio::test]
async fn pages_grow_by_an_eighth_for_three_healthy_ones() {
    let (cluster, http) = shop().await;
    http.fill(0..300).await;
    open(&http, 64).await;
    cluster.set_pressure(0.75).unwrap();
    assert_eq!(pace(&http).await, (32, 50));
    cluster.set_pressure(0.0).unwrap();
    for granted in [32, 32, 36, 36, 36, 40] {
        assert_eq!(pace(&http).await, (granted, 0));
    }
}

#[tokio::test]
async fn too_much_unacknowledged_data_empties_pages() {
    let limits = Limits {
        max_committed_read_bytes: 400,
        ..Limits::default()
    };
    let (_cluster, http) = shop_with(Cluster::builder().limits(limits)).await;
    let cursors = http.fill(0..6).await;
    open(&http, 2).await;
    assert_eq!(
        [pace(&http).await, pace(&http).await, pace(&http).await],
        [(2, 0), (2, 0), (0, 50)]
    );
    assert_eq!(
        fetched(&http, json!({ "ack_cursor": cursors[3] })).await,
        "4 5"
    );
}

#[tokio::test]
async fn the_frontier_counts_what_is_unacknowledged() {
    let (cluster, http, cursors) = opened().await;
    fetched(&http, json!({})).await;
    fetched(&http, json!({ "ack_cursor": cursors[1] })).await;
    cluster.split_feed(FEED).unwrap();
    let frontier = http
        .post("/v1/readers/frontier", &json!({ "reader": "r" }))
        .await
        .ok();
    let totals = json!({ "reader": "r", "feed": FEED, "committed": 6, "unacknowledged": 4 });
    assert_eq!(frontier, with(&frontier, totals));
    let sum = |field| {
        (0..2)
            .map(|n| frontier["ranges"][n][field].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!([sum("committed"), sum("acknowledged")], [6, 2]);
    http.reader("frontier", json!({}))
        .await
        .rejected(422, "Failed to deserialize the JSON body");
}
