use std::time::Duration;

use serde_json::{Value, json};
use whitewater_testkit::Cluster;

use super::{Rig, column};
use crate::raw::{Reply, with};

const INDEX: &str = "CREATE INDEX d.i ON d.in FIELDS JSON 'v'; REBUILD INDEX d.i";

async fn query(rig: &Rig, more: Value) -> Reply {
    rig.call(
        "index.query",
        with(
            &json!({"index": "d.i", "mode": "prefix", "wait_ms": 20}),
            more,
        ),
    )
    .await
}

#[tokio::test]
async fn an_index_trails_its_feed_and_fails_during_every_rebuild() {
    let rig = Rig::start(
        Cluster::builder().index_delay(Duration::from_secs(3600)),
        INDEX,
    )
    .await;
    for generation in [1, 2] {
        assert_eq!(
            rig.wcl("DESCRIBE INDEX d.i").await["stage"],
            json!({"building": {"generation": generation}})
        );
        query(&rig, json!({})).await.coded(409, "index_not_ready");
        rig.pass(3600);
        rig.append(generation..generation + 1).await;
        let behind = query(&rig, json!({})).await.ok();
        assert_eq!(
            (&behind["behind"], &behind["generation"]),
            (&json!(true), &json!(generation))
        );
        assert_ne!(behind["target_cursor"], behind["applied_cursor"]);
        query(&rig, json!({"strict": true}))
            .await
            .coded(409, "index_behind");

        rig.pass(3600);
        let current = query(&rig, json!({"strict": true})).await.ok();
        assert_eq!(current["applied_cursor"], behind["target_cursor"]);
        assert_eq!(
            current["rows"].as_array().unwrap().len(),
            generation as usize
        );
        rig.wcl("REBUILD INDEX d.i").await;
    }
}

#[tokio::test]
async fn a_payload_that_is_not_json_can_stall_an_index() {
    let cases = [
        (Cluster::builder(), vec!["bad", "a", "c"]),
        (Cluster::builder().stalling_records(), vec!["a"]),
    ];
    for (builder, keys) in cases {
        let rig = Rig::start(builder, INDEX).await;
        rig.pass(1);
        rig.append_at(0, [("a", r#"{"v":1}"#), ("bad", "{"), ("c", r#"{"v":2}"#)])
            .await;
        rig.pass(1);
        assert_eq!(
            column(&query(&rig, json!({})).await.ok()["rows"], "key_base64"),
            keys
        );
    }
}

#[tokio::test]
async fn an_unknown_extractor_never_finishes_building() {
    let rig = Rig::start(Cluster::builder(), "").await;
    rig.append(0..1).await;
    rig.pass(1);
    let field = json!({"kind": "projection", "extractor": "json.path", "version": 1, "field": "v"});
    let define =
        json!({"command": "define_index", "name": "d.i", "feed": "d.in", "fields": [field]});
    rig.ok(
        "admin.commands",
        json!({"commands": [define, {"command": "rebuild_index", "name": "d.i"}]}),
    )
    .await;
    for _ in 0..2 {
        rig.pass(1);
        query(&rig, json!({})).await.coded(409, "index_not_ready");
    }
}

#[tokio::test]
async fn a_dropped_index_leaves_nothing_to_the_next_of_its_name() {
    let rig = Rig::start(Cluster::builder().fragile_range_reads(), INDEX).await;
    rig.append_at(0, [("a", r#"{"v":"\u0000"}"#)]).await;
    rig.pass(1);
    let (lower, upper) = (
        json!({"value": {"kind": "null"}}),
        json!({"value": {"kind": "text", "value": "z"}}),
    );
    let range = json!({"mode": "range", "lower": lower, "upper": upper});
    query(&rig, range.clone()).await.coded(500, "index_corrupt");

    rig.wcl("DROP INDEX d.i; CREATE INDEX d.i ON d.in FIELDS KEY; REBUILD INDEX d.i")
        .await;
    rig.pass(1);
    assert_eq!(
        column(&query(&rig, range).await.ok()["rows"], "key_base64"),
        ["a"]
    );
}

#[tokio::test]
async fn a_freezing_index_stops_following_its_feed_and_cannot_be_rebuilt() {
    let rig = Rig::start(Cluster::builder().freezing_indexes(), INDEX).await;
    rig.pass(1);
    for _ in 0..8 {
        rig.append(0..1000).await;
    }
    rig.append_at(0, [("last", r#"{"v":1}"#)]).await;
    rig.pass(1);
    let last = query(
        &rig,
        json!({"mode": "exact", "values": [{"kind": "i64", "value": 1}]}),
    )
    .await
    .ok();
    assert_eq!((&last["rows"], &last["behind"]), (&json!([]), &json!(true)));
    rig.wcl("REBUILD INDEX d.i").await;
    rig.pass(3600);
    query(&rig, json!({})).await.coded(409, "index_not_ready");
}
