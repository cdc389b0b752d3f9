use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::{Cluster, ClusterBuilder, Fault};

use super::{Rig, column};
use crate::raw::{b64, with};

const MUTATE: &str = "state_store.mutate";
const HOUR: Duration = Duration::from_secs(3600);

async fn start(builder: ClusterBuilder) -> Rig {
    Rig::start(builder, "DEFINE STATESTORE d.s KEYS n").await
}

fn put_named(key: &str, payload: impl AsRef<[u8]>, named: Value) -> Value {
    let op = json!({"kind": "put_row", "key_base64": b64(key), "payload_base64": b64(payload), "named": named});
    json!({"store": "d.s", "mutation_id": Uuid::new_v4(), "op": op})
}

fn put(key: &str, payload: impl AsRef<[u8]>) -> Value {
    put_named(key, payload, json!([]))
}

async fn lookup(rig: &Rig, node: usize, key: &str, strict: bool) -> Value {
    let fields = json!({"store": "d.s", "key_base64": b64(key), "strict": strict, "wait_ms": 20});
    rig.on(node, "state_store.lookup", fields).await.ok()
}

/// Sends a write to a store whose writes take an hour, and hangs up once it holds the slot.
async fn abandon(rig: &Rig, write: &Value) {
    let same_id = with(
        &put("other", ""),
        json!({"mutation_id": write["mutation_id"]}),
    );
    let holds_slot = async {
        while rig.cluster.request_count(MUTATE).unwrap() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        // A round trip, by the end of which the write has been read.
        lookup(rig, 1, "other", false).await;
        rig.call(MUTATE, same_id)
            .await
            .coded(409, "state_store.conflict");
    };
    tokio::select! {
        _ = rig.call(MUTATE, write.clone()) => panic!("the write did not wait"),
        () = holds_slot => {}
    }
    rig.call(MUTATE, put("rival", ""))
        .await
        .coded(503, "state_store.no_quorum");
}

#[tokio::test]
async fn racing_writes_get_gapless_sequences_or_a_503() {
    let rig = start(Cluster::builder()).await;
    let answers = join_all((0..64).map(|key| rig.call(MUTATE, put(&key.to_string(), "v")))).await;
    let mut sequences = Vec::new();
    for answer in answers {
        if answer.status == 200 {
            let receipt = answer.ok();
            sequences.push((
                receipt["sequence"].as_u64().unwrap(),
                receipt["deduplicated"] == true,
            ));
        } else {
            answer.coded(503, "state_store.no_quorum");
        }
    }
    sequences.sort_unstable();
    let committed = lookup(&rig, 1, "0", false).await["committed_seq"]
        .as_u64()
        .unwrap();
    assert_eq!(
        sequences,
        Vec::from_iter((1..=committed).map(|sequence| (sequence, false)))
    );
}

#[tokio::test]
async fn a_write_that_stops_halfway_holds_the_slot_until_it_is_resent() {
    let older = Cluster::builder().store_rivals_conflict();
    for (builder, status, code) in [
        (Cluster::builder(), 503, "state_store.no_quorum"),
        (older, 409, "state_store.conflict"),
    ] {
        let rig = start(builder).await;
        rig.cluster.inject(Fault::commit_half().once()).unwrap();
        let (first, rival) = (put("a", "1"), put("b", "2"));
        rig.call(MUTATE, first.clone())
            .await
            .coded(503, "state_store.ambiguous_commit");
        rig.call(MUTATE, rival.clone()).await.coded(status, code);
        assert_eq!(lookup(&rig, 1, "a", true).await["found"], false);
        assert_eq!(rig.ok(MUTATE, first).await["sequence"], 1);
        assert_eq!(rig.ok(MUTATE, rival).await["sequence"], 2);
    }
}

#[tokio::test]
async fn an_abandoned_write_is_finished_unless_the_slot_sticks() {
    let slow = Cluster::builder().store_write_time(HOUR);
    for (builder, finished) in [
        (slow.clone(), true),
        (slow.abandoned_store_writes_stick(), false),
    ] {
        let rig = start(builder).await;
        let write = put("a", "1");
        abandon(&rig, &write).await;
        rig.cluster.clock().advance(2 * HOUR);
        assert_eq!(lookup(&rig, 1, "a", true).await["found"], finished);
        assert_eq!(rig.ok(MUTATE, write).await["deduplicated"], finished);
    }
}

#[tokio::test]
async fn the_size_limit_counts_bytes_as_decimal_numbers() {
    let rig = start(Cluster::builder()).await;
    rig.ok(MUTATE, put("k", [255; 65_000])).await;
    rig.ok(MUTATE, put("k", [0; 130_000])).await;
    for write in [
        put("k", [255; 66_000]),
        put("k", vec![255; 200_000]),
        put(&"\0".repeat(61_441), ""),
    ] {
        rig.call(MUTATE, write)
            .await
            .coded(413, "state_store.too_large");
    }
    assert_eq!(
        rig.call(MUTATE, with(&put("k", ""), json!({"extra": 1})))
            .await
            .status,
        422
    );
}

#[tokio::test]
async fn a_lagging_replica_answers_stale_and_does_not_know() {
    let rig = start(Cluster::builder().lagging_replica(3, HOUR)).await;
    rig.ok(MUTATE, put("k", "old")).await;
    rig.cluster.clock().advance(HOUR);
    rig.ok(MUTATE, put("k", "new")).await;
    let stale = lookup(&rig, 3, "k", true).await;
    assert_eq!(stale["payload_base64"], b64("old"));
    assert_eq!(
        (&stale["behind"], &stale["committed_seq"]),
        (&json!(false), &json!(1))
    );
    assert_eq!(
        lookup(&rig, 2, "k", false).await["payload_base64"],
        b64("new")
    );
    rig.cluster.clock().advance(HOUR);
    assert_eq!(lookup(&rig, 3, "k", false).await["applied_seq"], 2);
}

#[tokio::test]
async fn a_replica_that_knows_its_lag_passes_a_strict_read_on() {
    let rig = start(
        Cluster::builder()
            .lagging_replica(3, HOUR)
            .store_lag_is_reported(),
    )
    .await;
    rig.ok(MUTATE, put("k", "v")).await;
    assert_eq!(lookup(&rig, 3, "k", false).await["behind"], true);
    assert_eq!(lookup(&rig, 3, "k", true).await["served_by"], "control-1");
    rig.cluster.set_lag(1, HOUR).unwrap();
    rig.cluster.set_lag(2, HOUR).unwrap();
    let strict = json!({"store": "d.s", "key_base64": "aw==", "strict": true, "wait_ms": 0});
    rig.call("state_store.lookup", strict)
        .await
        .coded(409, "index_behind");
}

#[tokio::test]
async fn a_lone_node_reads_and_does_not_write() {
    let rig = start(Cluster::builder()).await;
    rig.ok(MUTATE, put("k", "v")).await;
    rig.cluster.isolate_node(1).await.unwrap();
    rig.call(MUTATE, put("k", "w"))
        .await
        .coded(503, "state_store.no_quorum");
    rig.on(2, MUTATE, put("k", "x")).await.ok();
    assert_eq!(lookup(&rig, 1, "k", true).await["payload_base64"], b64("v"));
}

#[tokio::test]
async fn malformed_named_values_commit_and_then_fail_to_apply() {
    let rig = start(Cluster::builder().store_apply_failures()).await;
    let part = json!({"kind": "null"});
    let cases = [
        json!([{"name": "n", "values": []}]),
        json!([{"name": "n", "values": vec![&part; 17]}]),
        json!([{"name": "n", "values": [part]}, {"name": "n", "values": [part]}]),
        json!([{"name": "n", "values": [{"kind": "text", "value": "x".repeat(61_440)}]}]),
    ];
    for named in cases {
        let write = put_named("k", "v", named);
        rig.call(MUTATE, write.clone())
            .await
            .coded(503, "state_store.apply_failed");
        assert_eq!(rig.ok(MUTATE, write).await["deduplicated"], true);
        assert_eq!(lookup(&rig, 1, "k", true).await["found"], false);
    }
    rig.call(MUTATE, put("k", vec![255; 200_000]))
        .await
        .coded(503, "state_store.no_quorum");
}

#[tokio::test]
async fn fragile_reads_fail_on_zero_bytes_and_partial_tuples() {
    for (builder, status) in [
        (Cluster::builder(), 200),
        (Cluster::builder().fragile_range_reads(), 503),
    ] {
        let rig = start(builder).await;
        let [zero, one] = [
            json!({"kind": "text", "value": "a\0"}),
            json!({"kind": "i64", "value": 1}),
        ];
        rig.ok(
            MUTATE,
            put_named("k", "", json!([{"name": "n", "values": [zero, one]}])),
        )
        .await;
        let get_by = |how| {
            rig.call(
                "state_store.get_by",
                with(&json!({"store": "d.s", "named_key": "n"}), how),
            )
        };
        assert_eq!(
            column(
                &get_by(json!({"values": [zero, one]})).await.ok()["rows"],
                "key_base64"
            ),
            ["k"]
        );
        assert_eq!(
            get_by(json!({"lower": {"value": one}})).await.status,
            status
        );
        assert_eq!(get_by(json!({"values": [zero]})).await.status, status);
    }
}

#[tokio::test]
async fn iterate_can_run_out_of_budget() {
    let script = "DEFINE STATESTORE d.s FROM FEED d.in";
    let rig = Rig::start(Cluster::builder().store_iterate_budget(), script).await;
    rig.append_at(0, (10..80).map(|key| (key, "x".repeat(64_000))))
        .await;
    rig.pass(1);
    let page = |after| {
        rig.call(
            "state_store.iterate",
            json!({"store": "d.s", "after_key_base64": b64(after), "limit": 1}),
        )
    };
    assert_eq!(column(&page("10").await.ok()["rows"], "key_base64"), ["11"]);
    page("78").await.coded(503, "state_store.apply_failed");
}

#[tokio::test]
async fn a_rebuild_redoes_64_records_and_lost_history_is_a_conflict() {
    let rig = Rig::start(
        crate::raw::prompt_retention().stalling_records(),
        "DEFINE STATESTORE d.s FROM FEED d.in",
    )
    .await;
    rig.append(0..100).await;
    rig.pass(1);
    assert_eq!(lookup(&rig, 1, "99", false).await["found"], true);
    let rebuild = json!({"store": "d.s", "token": Uuid::new_v4()});
    let pass = rig.ok("state_store.rebuild", rebuild.clone()).await;
    assert_eq!(
        (&pass["applied"], &pass["complete"]),
        (&json!(64), &json!(false))
    );
    assert_eq!(rig.ok("state_store.rebuild", rebuild).await["applied"], 0);

    // The store stalls at the first of these, and so falls behind retention.
    rig.append_at(0, [("a", "x".repeat(100_000)), ("b", String::new())])
        .await;
    rig.wcl("SET HISTORY POLICY ON FEED d.in EXPIRE AFTER 1h")
        .await;
    rig.cluster.clock().advance(HOUR);
    rig.call("state_store.sync", json!({"store": "d.s"}))
        .await
        .refused(409, "");
}

#[tokio::test]
async fn an_oversized_record_can_stall_a_feed_sourced_store() {
    let rig = Rig::start(
        Cluster::builder().stalling_records(),
        "DEFINE STATESTORE d.s FROM FEED d.in",
    )
    .await;
    rig.append_at(
        0,
        [
            ("a", String::new()),
            ("big", "x".repeat(70_000)),
            ("c", String::new()),
        ],
    )
    .await;
    rig.call("state_store.sync", json!({"store": "d.s"}))
        .await
        .coded(413, "state_store.too_large");
    assert_eq!(lookup(&rig, 1, "c", false).await["applied_seq"], 1);
}

#[tokio::test]
async fn a_store_counts_towards_the_memory_limit_until_it_is_dropped() {
    let rig = start(Cluster::builder().memory_limit(100_000)).await;
    rig.ok(MUTATE, put("a", [0; 60_000])).await;
    rig.call(MUTATE, put("b", [0; 60_000]))
        .await
        .refused(400, "");
    rig.wcl("DROP STATESTORE d.s").await;
    assert!(rig.cluster.memory_used() < 60_000);
}

#[tokio::test]
async fn an_older_server_has_no_journal_routes() {
    let rig = start(Cluster::builder().without_store_journal()).await;
    for operation in ["state_store.journal_entries", "state_store.replay"] {
        assert_eq!(
            rig.call(operation, json!({"store": "d.s"})).await.status,
            404
        );
    }
}
