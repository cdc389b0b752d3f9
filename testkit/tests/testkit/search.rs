//! Searching a Feed, and looking one record up by its cursor.

use serde_json::json;
use whitewater_testkit::{Cluster, Limits};

use crate::raw::{Http, Reply, b64, payloads, record, shop, shop_with, with};

async fn search(http: &Http, query: &str) -> Reply {
    http.get(&format!(
        "/v1/feeds/records/search?feed=shop.orders&{query}"
    ))
    .await
}

#[tokio::test]
async fn every_filter_given_must_match() {
    let (_cluster, http) = shop().await;
    let stamped = |key, payload, time: &str, metadata| {
        with(
            &record(key, payload),
            json!({ "event_time_ns": time, "metadata_base64": metadata }),
        )
    };
    http.batch(&[
        stamped("abc", "0", "-1", json!({})),
        stamped("abc", "1", "5", json!({ "m": b64("one") })),
        stamped("xyz", "2", "9", json!({ "m": b64("two") })),
    ])
    .await
    .ok();
    for (query, found) in [
        ("key_base64=YWJj", "0 1"),
        ("from_event_time_ns=-1&to_event_time_ns=5", "0 1"),
        ("metadata_key=m", "1 2"),
        ("metadata_key=m&metadata_value_base64=dHdv", "2"),
        ("metadata_key=m&key_base64=YWJj&from_event_time_ns=6", ""),
    ] {
        assert_eq!(
            payloads(&search(&http, query).await.ok()["records"]),
            found,
            "{query}"
        );
    }
    for (query, why) in [
        ("", "search requires"),
        ("from_event_time_ns=2&to_event_time_ns=1", "above"),
        ("to_event_time_ns=soon", "malformed"),
        ("key_base64=!", "malformed"),
        ("metadata_key=", "empty"),
        ("metadata_value_base64=dHdv", "needs metadata_key"),
        ("metadata_key=m&after=x", "Cursor is unknown"),
    ] {
        search(&http, query).await.refused(400, why);
    }
    search(&http, "key=abc")
        .await
        .rejected(400, "Failed to deserialize query string");
}

#[tokio::test]
async fn a_search_stops_at_its_limit_or_its_scan_budget() {
    let limits = Limits {
        max_logical_read_frames: 3,
        ..Limits::default()
    };
    let (_cluster, http) = shop_with(Cluster::builder().limits(limits)).await;
    let cursors = http.fill(0..4).await;
    assert_eq!(
        search(&http, "from_event_time_ns=0&limit=2").await.ok()["next_after"],
        cursors[1]
    );
    assert_eq!(
        search(&http, "metadata_key=m").await.ok(),
        json!({ "records": [], "scanned": 3, "exhausted": false, "next_after": cursors[2] })
    );
    assert_eq!(
        search(&http, &format!("metadata_key=m&after={}", cursors[2]))
            .await
            .ok(),
        json!({ "records": [], "scanned": 1, "exhausted": true, "next_after": null })
    );
}

#[tokio::test]
async fn a_lookup_gives_the_record_at_the_cursor() {
    let (_cluster, http) = shop().await;
    let cursors = http.fill(0..3).await;
    let lookup = async |cursor| {
        http.get(&format!(
            "/v1/feeds/records/lookup?feed=shop.orders&cursor={cursor}"
        ))
        .await
    };
    assert_eq!(
        lookup(&*cursors[1]).await.ok(),
        http.history("").await.ok()[1]
    );
    lookup("x").await.refused(400, "Cursor is unknown");
}
