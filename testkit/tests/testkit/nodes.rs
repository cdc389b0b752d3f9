//! Stopping, isolating and partitioning nodes.

use std::time::Duration;

use serde_json::{Value, json};
use whitewater_testkit::{Cluster, Fault};

use crate::raw::{APPEND, Http, record, shop};

async fn status(cluster: &Cluster, node: usize) -> Value {
    Http::to(cluster, node)
        .get("/v1/admin/control-plane")
        .await
        .ok()
}

#[tokio::test]
async fn a_majority_carries_on_without_its_leader() {
    let (cluster, first) = shop().await;
    let before = status(&cluster, 1).await;
    assert_eq!(
        [&before["state"], &status(&cluster, 2).await["state"]],
        ["leader", "follower"]
    );
    first.fill(0..1).await;

    cluster.stop_node(1).await.unwrap();
    assert!(first.try_send("GET", "/health", "").await.is_err());
    let third = Http::to(&cluster, 3);
    third.fill(1..2).await;
    assert_ne!(
        third
            .data("CREATE ROLE x; INSPECT PLACEMENT FOR FEED shop.orders")
            .await["owner"],
        "control-1"
    );
    assert_eq!(third.get("/health").await.ok()["members"], 2);

    cluster.start_node(1).await.unwrap();
    assert_eq!(first.stored().await, "0 1");
    let after = status(&cluster, 1).await;
    assert_eq!(
        (cluster.leader(), &after["leader_id"]),
        (Some(2), &json!(2))
    );
    for rising in ["current_term", "last_applied_index", "catalog_revision"] {
        assert!(after[rising].as_u64() > before[rising].as_u64(), "{rising}");
    }
}

#[tokio::test]
async fn a_lone_node_says_ok_but_commits_nothing() {
    let (cluster, http) = shop().await;
    http.fill(0..1).await;
    http.reader("open", json!({ "capacity": 9 })).await.ok();
    for node in [2, 3] {
        cluster.stop_node(node).await.unwrap();
    }
    assert_eq!(http.get("/health").await.ok()["status"], "ok");
    assert_eq!(status(&cluster, 1).await["leader_id"], json!(null));
    let create = json!({ "script": "CREATE DOMAIN x", "request_id": uuid::Uuid::new_v4() });
    http.post("/v1/admin/wcl", &create)
        .await
        .refused(503, "Control Plane is unavailable: ");
    http.wcl("SHOW FEEDS")
        .await
        .refused(503, "Control Plane is unavailable: ");
    http.reader("fetch", json!({}))
        .await
        .refused(503, "Control Plane is unavailable: ");
    http.post(APPEND, &record("k", "a"))
        .await
        .refused(503, "majority");
    assert_eq!(http.stored().await, "0");

    cluster.start_node(3).await.unwrap();
    http.post("/v1/admin/wcl", &create).await.ok();
    http.fill(1..2).await;
    assert_eq!(
        http.reader("fetch", json!({})).await.ok()["records"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[tokio::test]
async fn an_isolated_node_serves_stale_reads_and_refuses_writes() {
    let (cluster, http) = shop().await;
    http.fill(0..1).await;
    cluster.isolate_node(3).await.unwrap();
    http.fill(1..2).await;
    let isolated = Http::to(&cluster, 3);
    assert_eq!(isolated.stored().await, "0");
    isolated
        .post(APPEND, &record("k", "a"))
        .await
        .refused(503, "majority");
    cluster.heal_node(3).await.unwrap();
    assert_eq!(isolated.stored().await, "0 1");
}

#[tokio::test]
async fn a_partitioned_node_is_silent() {
    let (cluster, http) = shop().await;
    cluster.partition_node(3).await.unwrap();
    let (cut_off, lost) = (Http::to(&cluster, 3), record("k", "lost"));
    let silence = tokio::time::timeout(Duration::from_millis(100), cut_off.try_post(APPEND, &lost));
    assert!(silence.await.is_err());
    http.fill(0..1).await;
    assert_eq!(http.stored().await, "0");
    cluster.heal_node(3).await.unwrap();
    cut_off.get("/health").await.ok();
}

#[tokio::test]
async fn stopping_a_node_breaks_its_connections() {
    let (cluster, http) = shop().await;
    let held = cluster
        .inject(Fault::delay_reply(Duration::MAX).once())
        .unwrap();
    let restart = async {
        held.wait_for_hits(1).await;
        cluster.restart_node(1).await.unwrap();
    };
    assert!(
        tokio::join!(http.try_send("GET", "/health", ""), restart)
            .0
            .is_err()
    );
    http.get("/health").await.ok();
    assert!(cluster.stop_node(4).await.is_err());
}
