//! Nodes whose catalog is behind, and nodes that have no vote.

use std::time::{Duration, Instant};

use serde_json::json;
use whitewater_testkit::Cluster;

use crate::raw::{APPEND, Http, payloads, record, shop, shop_with, with};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_lagging_node_judges_names_and_epochs_by_what_it_has() {
    let (cluster, leader) = shop().await;
    cluster.set_catalog_lag(2, HOUR).unwrap();
    let script = "CREATE FEED shop.new; CREATE WRITER v TO shop.new; OPEN WRITER SESSION v; OPEN WRITER SESSION w";
    let lagging = Http::to(&cluster, 2);
    lagging.wcl(script).await.ok();
    lagging.wcl("DESCRIBE FEED shop.new").await.ok();
    leader.reader("open", json!({ "capacity": 1 })).await.ok();
    let append = async |fields| lagging.post(APPEND, &with(&record("k", ""), fields)).await;
    let read = || lagging.get("/v1/feeds/records?feed=shop.new");

    append(json!({ "writer": "v" }))
        .await
        .refused(503, "not available on this ingress Node");
    append(json!({ "session_epoch": 2 }))
        .await
        .refused(400, "current=1, supplied=2");
    append(json!({ "session_epoch": 1 })).await.ok();
    read().await.refused(400, "Feed does not exist");
    lagging
        .reader("fetch", json!({}))
        .await
        .refused(400, "stale or inactive");

    cluster.clock().advance(HOUR);
    read().await.ok();
    append(json!({ "writer": "v" })).await.ok();
    append(json!({ "session_epoch": 1 }))
        .await
        .refused(400, "current=2, supplied=1");
}

#[tokio::test]
async fn a_node_that_begins_to_lag_keeps_what_it_had() {
    let (cluster, http) = shop().await;
    cluster.set_catalog_lag(2, HOUR).unwrap();
    http.wcl("CREATE FEED shop.new").await.ok();
    cluster.set_catalog_lag(1, HOUR).unwrap();
    http.get("/v1/feeds/records?feed=shop.new").await.ok();
}

#[tokio::test]
async fn a_voter_waits_two_seconds_for_an_unknown_name() {
    let (_cluster, http) = shop_with(Cluster::builder()).await;
    let began = Instant::now();
    http.get("/v1/feeds/records?feed=shop.none")
        .await
        .refused(400, "does not exist");
    assert!(began.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_non_voter_refuses_catalog_writes_and_reads_its_own_copy_without_waiting() {
    let (cluster, http) = shop_with(Cluster::builder().catalog_wait(Duration::MAX)).await;
    cluster.set_voter(1, false).unwrap();
    assert_eq!(cluster.leader(), Some(2));
    let voter = Http::to(&cluster, 2);
    voter.reader("open", json!({ "capacity": 1 })).await.ok();
    cluster.set_catalog_lag(1, HOUR).unwrap();
    voter.wcl("CREATE FEED shop.new").await.ok();
    http.fill(0..1).await;
    for refused in [
        http.wcl("OPEN WRITER SESSION w").await,
        http.reader("open", json!({ "capacity": 1 })).await,
        http.reader("fetch", json!({})).await,
    ] {
        refused.refused(400, "catalog is a synced replica");
    }
    http.wcl("DESCRIBE FEED shop.new")
        .await
        .refused(400, "resource not found");
    http.get("/v1/feeds/records?feed=shop.new")
        .await
        .refused(400, "does not exist");
    cluster.set_voter(3, false).unwrap();
    assert!(cluster.set_voter(2, false).is_err());
}

#[tokio::test]
async fn an_isolated_node_keeps_the_catalog_that_it_had() {
    let (cluster, http) = shop().await;
    cluster.isolate_node(3).await.unwrap();
    http.wcl("CREATE FEED shop.a; CREATE FEED shop.b")
        .await
        .ok();
    let isolated = Http::to(&cluster, 3);
    isolated
        .get("/v1/feeds/records?feed=shop.a")
        .await
        .refused(400, "does not exist");
    cluster.heal_node(3).await.unwrap();
    isolated.get("/v1/feeds/records?feed=shop.b").await.ok();
}

#[tokio::test]
async fn a_lagging_node_can_repeat_a_page_and_refuse_its_ack() {
    let (cluster, http) = shop_with(Cluster::builder().fragile_reader_fetches()).await;
    let cursors = http.fill(0..2).await;
    http.reader("open", json!({ "capacity": 1 })).await.ok();
    cluster.set_catalog_lag(2, HOUR).unwrap();
    let lagging = Http::to(&cluster, 2);
    for node in [&http, &lagging] {
        assert_eq!(
            payloads(&node.reader("fetch", json!({})).await.ok()["records"]),
            "0"
        );
    }
    lagging
        .reader("fetch", json!({ "ack_cursor": cursors[0] }))
        .await
        .refused(400, "must match");

    http.reader("fetch", json!({})).await.ok();
    let empty = json!({ "request_id": uuid::Uuid::new_v4(), "ack_cursor": cursors[1] });
    http.reader("fetch", empty.clone()).await.ok();
    http.fill(2..3).await;
    http.reader("fetch", empty)
        .await
        .refused(503, "reopen the session");
}
