use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::Cluster;

use super::{Rig, column, texts};

const HOUR: u64 = 3600;
const SECOND_NS: i64 = 1_000_000_000;
const FORWARD: &str = "TO FEED d.out";

/// A Pipe that is driven once as it is declared, and then only when the test passes an hour.
async fn start(source: &str, pipe: &str) -> Rig {
    let script = format!(
        "CREATE FEED d.out; DEFINE STATESTORE d.s KEYS key, pane; CREATE SUBSCRIPTION d.sub FROM {source};
         CREATE PIPE d.p FROM SUBSCRIPTION d.sub {pipe}"
    );
    let rig = Rig::start(
        Cluster::builder().pipe_interval(Duration::from_secs(HOUR)),
        &script,
    )
    .await;
    assert_eq!(output(&rig).await, texts(0..0));
    rig
}

async fn output(rig: &Rig) -> Vec<String> {
    column(
        &rig.ok("feed.records", json!({"feed": "d.out", "limit": 10_000}))
            .await,
        "payload_base64",
    )
}

async fn emitted(rig: &Rig, fields: &[&str]) -> Vec<Value> {
    let pick = |payload: &String| {
        let pane: Value = serde_json::from_str(payload).unwrap();
        Value::from_iter(fields.iter().map(|field| pane[field].clone()))
    };
    output(rig).await.iter().map(pick).collect()
}

/// The Pipe's row in the demand of the node that drives it.
async fn demand(rig: &Rig) -> Value {
    let owner = rig.wcl("SHOW PIPES").await[0]["compute_owner"].take();
    let node = owner
        .as_str()
        .unwrap()
        .trim_start_matches("control-")
        .parse()
        .unwrap();
    rig.on(node, "admin.demand.pipes", json!({})).await.ok()["pipes"][0].take()
}

#[tokio::test]
async fn a_drive_takes_one_page_and_a_jump_of_the_clock_runs_every_drive_it_passes() {
    let rig = start("d.in", FORWARD).await;
    rig.append(0..1000).await;
    rig.pass(HOUR);
    assert_eq!(output(&rig).await, texts(0..64));
    assert_eq!(demand(&rig).await["backfilling"], true);
    rig.pass(1000 * HOUR);
    assert_eq!(output(&rig).await, texts(0..1000));
    let row = demand(&rig).await;
    assert_eq!(
        (&row["backfilling"], &row["telemetry"]["outputs"]),
        (&json!(false), &json!(1000))
    );
}

#[tokio::test]
async fn a_paused_pipe_is_not_driven() {
    let rig = start("d.in", FORWARD).await;
    rig.wcl("PAUSE PIPE d.p").await;
    rig.append(0..1).await;
    rig.pass(HOUR);
    assert_eq!(output(&rig).await, texts(0..0));
    rig.wcl("RESUME PIPE d.p").await;
    assert_eq!(output(&rig).await, texts(0..1));
}

#[tokio::test]
async fn a_domain_source_leaves_out_the_output_and_a_delay_applies() {
    let rig = start("DOMAIN d DELIVERY DELAY 90m", FORWARD).await;
    rig.append(0..2).await;
    rig.pass(HOUR);
    assert_eq!(output(&rig).await, texts(0..0));
    for _ in 0..4 {
        rig.pass(HOUR);
        assert_eq!(output(&rig).await, texts(0..2));
    }
}

#[tokio::test]
async fn a_timestamp_start_fails_until_a_member_joins() {
    let rig = start("d.in START AT TIMESTAMP 0", FORWARD).await;
    rig.append(0..1).await;
    rig.pass(HOUR);
    assert_eq!(output(&rig).await, texts(0..0));
    assert!(demand(&rig).await["telemetry"]["last_error"].is_string());
    let join =
        json!({"subscription": "d.sub", "request_id": Uuid::new_v4(), "member_id": Uuid::new_v4()});
    rig.ok("subscription.member.join", join).await;
    rig.pass(HOUR);
    assert_eq!(output(&rig).await, texts(0..1));
    assert_eq!(demand(&rig).await["telemetry"].get("last_error"), None);
}

#[tokio::test]
async fn a_dropped_store_stalls_enrich_and_causes_no_misses() {
    let rig = start("d.in", "TO FEED d.out ENRICH STATESTORE d.s BY KEY").await;
    rig.wcl("DROP STATESTORE d.s").await;
    rig.append(0..1).await;
    rig.pass(HOUR);
    assert_eq!(output(&rig).await, texts(0..0));
    assert_eq!(demand(&rig).await["telemetry"]["failed"], 1);
}

#[tokio::test]
async fn a_drive_emits_15_panes_in_pane_then_group_order() {
    let rig = start(
        "d.in",
        "TO STATESTORE d.s WINDOW 16s EVENT WATERMARK 1s BY JSON 'g' COUNT EMIT TO FEED d.out",
    )
    .await;
    let mut groups = texts(0..20);
    let records =
        |groups: &[String]| Vec::from_iter(groups.iter().map(|group| ("k", json!({"g": group}))));
    rig.append_at(2 * SECOND_NS, records(&groups[..1])).await;
    rig.append_at(SECOND_NS, records(&groups)).await;
    rig.append_at(9 * SECOND_NS, records(&groups[..1])).await;
    groups.sort();
    let mut wanted: Vec<_> = groups.iter().map(|group| json!([1, group, null])).collect();
    wanted.push(json!([2, "0", null]));
    rig.pass(HOUR);
    assert_eq!(emitted(&rig, &["pane", "group", "sum"]).await, wanted[..15]);
    rig.pass(100 * HOUR);
    assert_eq!(
        emitted(&rig, &["pane", "group", "sum"]).await,
        wanted,
        "the last pane stays open"
    );
}

#[tokio::test]
async fn a_backlog_is_added_up_before_a_jump_of_the_clock_closes_its_pane() {
    let window =
        "TO STATESTORE d.s WINDOW 16s EVENT MAX_LATE 1d BY KEY SUM JSON 'v' EMIT TO FEED d.out";
    let rig = start("d.in", window).await;
    rig.append_at(
        rig.cluster.clock().now_ns(),
        (0..1000).map(|_| ("k", json!({"v": i64::MAX}))),
    )
    .await;
    rig.pass(48 * HOUR);
    let sum = (i128::from(i64::MAX) * 1000).to_string();
    assert_eq!(
        emitted(&rig, &["group", "count", "sum"]).await,
        [json!(["aw==", 1000, sum])]
    );
}

#[tokio::test]
async fn a_byte_limit_counts_each_row_as_36_bytes_and_its_tagged_group() {
    let rig = start(
        "d.in",
        "TO STATESTORE d.s WINDOW 16d INGEST LIMIT BYTES 113 BY KEY COUNT",
    )
    .await;
    rig.append(0..5).await;
    rig.pass(HOUR);
    let telemetry = demand(&rig).await["telemetry"].take();
    let counts =
        ["pane_rows_last", "pane_bytes_last", "records_refused"].map(|name| &telemetry[name]);
    assert_eq!(counts, [2, 76, 3]);
    let refused = json!({"store": "d.s", "named_key": "key", "values": [{"kind": "text", "value": "__bytecap__"}]});
    assert_eq!(
        rig.ok("state_store.get_by", refused).await["rows"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}
