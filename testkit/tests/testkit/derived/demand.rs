use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::Cluster;

use super::{Rig, send};

async fn demand(rig: &Rig, node: usize, route: &str) -> Value {
    rig.on(node, &format!("admin.demand.{route}"), json!({}))
        .await
        .ok()
}

async fn hot_keys(rig: &Rig) -> Vec<Value> {
    let mut all = Vec::new();
    for node in 1..=3 {
        all.extend(
            demand(rig, node, "hot_keys").await["hot_keys"]
                .as_array()
                .unwrap()
                .clone(),
        );
    }
    all
}

#[tokio::test]
async fn counters_are_per_node_summed_by_domain_and_lost_on_restart() {
    let script = "CREATE SUBSCRIPTION d.a FROM d.in; CREATE SUBSCRIPTION d.b FROM d.in; CREATE SUBSCRIPTION d.c FROM d.in";
    let rig = Rig::start(Cluster::builder(), script).await;
    for subscription in ["d.a", "d.a", "d.b"] {
        let join = json!({"subscription": subscription, "request_id": Uuid::new_v4(), "member_id": Uuid::new_v4()});
        rig.on(2, "subscription.member.join", join).await.ok();
    }
    let served = demand(&rig, 2, "subscriptions").await;
    let sums = &served["domains"]["d"];
    assert_eq!(
        [&sums["subscriptions"], &sums["joins"], &sums["seeks"]],
        [3, 3, 0]
    );
    let telemetry = |name: &str| {
        &served["subscriptions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["subscription"] == name)
            .unwrap()["telemetry"]
    };
    assert_eq!(
        (
            &telemetry("d.a")["members_active"],
            &telemetry("d.a")["last_op"]
        ),
        (&json!(2), &json!("join"))
    );
    assert!(telemetry("d.c").is_null());
    assert_eq!(
        demand(&rig, 1, "subscriptions").await["domains"]["d"]["joins"],
        0
    );

    rig.cluster.restart_node(2).await.unwrap();
    assert_eq!(
        demand(&rig, 2, "subscriptions").await["domains"]["d"]["joins"],
        0
    );
}

#[tokio::test]
async fn feeds_readers_and_indexes_count_their_traffic() {
    let script =
        "CREATE READER r FROM d.in; CREATE INDEX d.i ON d.in FIELDS KEY; REBUILD INDEX d.i";
    let rig = Rig::start(Cluster::builder(), script).await;
    rig.append(0..3).await;
    rig.pass(1);
    rig.ok(
        "reader.open",
        json!({"request_id": Uuid::new_v4(), "reader": "r", "capacity": 2}),
    )
    .await;
    rig.ok(
        "reader.fetch",
        json!({"request_id": Uuid::new_v4(), "reader": "r", "session_epoch": 1}),
    )
    .await;
    rig.ok(
        "index.query",
        json!({"index": "d.i", "mode": "prefix", "limit": 2}),
    )
    .await;

    let mut appended = 0;
    for node in 1..=3 {
        appended += demand(&rig, node, "feeds").await["feeds"][0]["appended_records"]
            .as_u64()
            .unwrap();
    }
    assert_eq!(appended, 3);
    assert_eq!(
        demand(&rig, 1, "readers").await["readers"][0]["telemetry"]["fetch_records"],
        2
    );
    let index = &demand(&rig, 1, "indexes").await["domains"]["d"];
    assert_eq!(
        [
            &index["prefix_queries"],
            &index["rows_returned"],
            &index["truncated_queries"]
        ],
        [1, 2, 1]
    );
}

/// One sample of 20 records, of which the key 0 has some and the key 1 the rest.
async fn sample(rig: &Rig, share: u32) -> Vec<Value> {
    rig.append_at(0, (0..20).map(|number| (u32::from(number >= share), "")))
        .await;
    rig.pass(2);
    let mut hot = hot_keys(rig).await;
    hot.retain(|hot| hot["token"] == blake3::hash(b"0").to_hex()[..32]);
    hot
}

#[tokio::test]
async fn a_key_is_hot_after_two_samples_until_it_cools_for_fifteen_or_falls_idle() {
    let rig = Rig::start(Cluster::builder(), "").await;
    assert!(sample(&rig, 15).await.is_empty());
    assert_eq!(sample(&rig, 15).await[0]["share_bps"], 7500);
    for _ in 0..14 {
        assert_eq!(sample(&rig, 5).await.len(), 1);
    }
    assert!(sample(&rig, 5).await.is_empty());
    assert_eq!(hot_keys(&rig).await.len(), 1);
    rig.pass(120);
    assert!(hot_keys(&rig).await.is_empty());
}

#[tokio::test]
async fn diagnostics_and_members_show_a_missing_node() {
    let rig = Rig::start(Cluster::builder(), "").await;
    rig.cluster.stop_node(3).await.unwrap();
    rig.pass(60);
    let report = send(
        &rig.node(1).header("x-request-id", "abc"),
        "admin.diagnostics.explain",
        json!({}),
    )
    .await
    .ok();
    assert_eq!(report["correlation_id"], "abc");
    assert_eq!(
        [
            &report["stages"][0]["status"],
            &report["stages"][1]["status"]
        ],
        ["healthy", "degraded"]
    );
    assert_eq!(report["stages"][1]["findings"][0]["resource"], "control-3");

    let members = rig.ok("cluster.members", json!({})).await;
    let seen_ms = |index: usize| members[index]["last_seen_ms"].as_u64().unwrap();
    assert!(members[0]["local"] == true && seen_ms(1) - seen_ms(2) >= 60_000);
}
