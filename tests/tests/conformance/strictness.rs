//! The runner fails what it should, and resends and polls as the format says.

use serde_json::{Value, json};
use whitewater_testkit::conformance::{Outcome, Runner, SetupError};
use whitewater_testkit::{Cluster, Fault};

use crate::{assert_fails, run_steps, run_text};

const HEALTHY: &str = r#"{"steps": [{"op": "health"}]}"#;

#[tokio::test]
async fn every_kind_of_check_can_fail() {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap();
    let cases = [
        (json!({"error_status": 400}), "expected status 400, got 200"),
        (
            json!({"error_code": "conflict"}),
            "expected code \"conflict\"",
        ),
        (
            json!({"nothing": "present"}),
            "`nothing`: expected \"present\", got no value",
        ),
        (json!({"nothing": "!=null"}), "got no value"),
        (json!({"nothing": null}), "got no value"),
        (json!({"status": "absent"}), "got \"ok\""),
        (json!({"status": "len>=3"}), "got \"ok\""),
        (json!({"limits": "len>=1"}), "expected \"len>=1\""),
        (json!({"status": "len>=two"}), "malformed check"),
        (json!({"protocol.major": "1"}), "expected \"1\", got 1"),
        (
            json!({"status": "==first.protocol.major"}),
            "expected 1 (`first.protocol.major`)",
        ),
        (json!({"nothing": "==first.nothing"}), "has no `nothing`"),
        (
            json!({"nothing": "==nobody.nothing"}),
            "no earlier step binds `nobody`",
        ),
        (json!({"status[": "absent"}), "malformed path"),
        (
            json!({"status": {"base64_json": {}}}),
            "expected JSON in base64",
        ),
        (
            json!({"status": "{{first.nothing}}"}),
            "unresolved token {{first.nothing}}",
        ),
        (
            json!({"status": "==own.status"}),
            "no earlier step binds `own`",
        ),
    ];
    for (expect, cause) in cases {
        let steps = json!([{"op": "health", "bind": "first"}, {"op": "health", "bind": "own", "expect": expect}]);
        let outcome = run_steps(&runner, steps).await;
        assert_fails(&outcome, cause);
        assert_fails(&outcome, "step 2 (health)");
    }
}

#[tokio::test]
async fn checks_reach_inside_base64_json() {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap();
    let steps = |wanted: Value| {
        json!([
            {"op": "wcl", "args": {"script": "CREATE DOMAIN d{{uniq}}; DEFINE STATESTORE d{{uniq}}.s;"}},
            {"op": "statestore.mutate", "args": {"store": "d{{uniq}}.s", "mutation_id": "{{uuid}}", "kind": "put_row", "key": "k", "payload": "{\"a\":[7],\"b\":1}"}},
            {"op": "statestore.lookup", "args": {"store": "d{{uniq}}.s", "key": "k"}, "expect": {"payload_base64": {"base64_json": {"a[0]": wanted}}}},
        ])
    };
    assert_eq!(run_steps(&runner, steps(json!(7))).await, Outcome::Passed);
    assert_fails(
        &run_steps(&runner, steps(json!(8))).await,
        "`payload_base64`: `a[0]`: expected 8, got 7",
    );
}

#[tokio::test]
async fn an_error_reply_fails_a_step_that_does_not_ask_for_one() {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap();
    let refused = |expect: Value| json!([{"op": "feed.records", "args": {"feed": "no.feed"}, "expect": expect}]);
    for expect in [
        json!({}),
        json!({"records": "absent"}),
        json!({"code": "absent"}),
    ] {
        assert_fails(
            &run_steps(&runner, refused(expect)).await,
            "expected success, got 400",
        );
    }
    for expect in [
        json!({"error_status": 400, "code": "absent"}),
        json!({"error": "present"}),
    ] {
        assert_eq!(run_steps(&runner, refused(expect)).await, Outcome::Passed);
    }
}

#[tokio::test]
async fn bad_args_fail_before_anything_is_sent() {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap();
    let cases = [
        (
            json!({"store": "a.{{setup.name}}"}),
            "unresolved token {{setup.name}}",
        ),
        (
            json!({"store": "{{now_ns:soon}}"}),
            "the offset must be an integer",
        ),
        (json!({"store": "a{{uniq"}), "unclosed token"),
        (json!({"key": {"hex": "0"}}), "`key` must be a string"),
    ];
    for (args, cause) in cases {
        let steps =
            json!([{"op": "statestore.lookup", "args": args, "expect": {"error_status": 400}}]);
        assert_fails(&run_steps(&runner, steps).await, cause);
    }
    assert_eq!(cluster.request_count("state_store.lookup").unwrap(), 0);
}

#[tokio::test]
async fn a_success_must_decode_into_its_generated_type() {
    let cluster = Cluster::start().await.unwrap();
    cluster
        .inject(Fault::status(200, r#"{"status": "ok", "protocol": 1}"#))
        .unwrap();
    let steps = json!([{"op": "health", "expect": {"status": "ok"}}]);
    assert_fails(
        &run_steps(&Runner::embedded(&cluster).unwrap(), steps).await,
        "does not decode",
    );
}

#[tokio::test]
async fn a_transient_failure_is_resent_with_the_same_ids_and_a_new_time() {
    let cluster = Cluster::start().await.unwrap();
    let recording = cluster.record();
    cluster.inject(Fault::lose_reply().once()).unwrap();
    let args = json!({"request_id": "{{uuid}}", "script": "CREATE DOMAIN t{{now_ns}};"});
    let outcome = run_steps(
        &Runner::embedded(&cluster).unwrap(),
        json!([{"op": "wcl", "args": args}]),
    )
    .await;
    assert_eq!(outcome, Outcome::Passed);
    let sent: Vec<Value> = recording
        .exchanges()
        .iter()
        .map(|sent| serde_json::from_slice(&sent.body).unwrap())
        .collect();
    assert_eq!(sent.len(), 2);
    assert_eq!(sent[0]["request_id"], sent[1]["request_id"]);
    assert_ne!(sent[0]["script"], sent[1]["script"]);
}

#[tokio::test]
async fn resends_and_polls_have_separate_budgets() {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap().resends(4);
    let never = json!([{"op": "health", "poll": {"times": 40, "interval_ms": 60_000}, "expect": {"status": "down"}}]);
    cluster.inject(Fault::status(503, "").times(3)).unwrap();
    let before_ns = cluster.clock().now_ns();
    assert_fails(&run_steps(&runner, never).await, "got \"ok\"");
    assert_eq!(cluster.request_count("health").unwrap(), 3 + 30);
    assert!(cluster.clock().now_ns() - before_ns >= 29 * 10_000_000_000);

    cluster.inject(Fault::status(503, "")).unwrap();
    assert_fails(
        &run_text(&runner, HEALTHY).await.outcome,
        "expected success, got 503",
    );
    assert_eq!(cluster.request_count("health").unwrap(), 33 + 5);
}

#[tokio::test]
async fn a_directory_runs_in_order_past_its_failures() {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap();
    let dir = tempfile::tempdir().unwrap();
    assert!(matches!(
        runner.run_dir(&dir, |_| ()).await,
        Err(SetupError::NoFixtures(_))
    ));
    let files = [
        (
            "f.JSON",
            "\u{feff}{\r\n\"steps\": [{\"op\": \"health\"}]\r\n}\r\n",
        ),
        ("a.json", "{\"steps\": ["),
        ("b.json", r#"{"steps": []}"#),
        ("c.json", r#"{"steps": [{"op": "health", "expects": {}}]}"#),
        (
            "d.json",
            r#"{"steps": [{"op": "teleport"}, {"op": "node.metrics"}]}"#,
        ),
        ("e.json", r#"{"steps": [{"op": "chaos.meteor"}]}"#),
        ("README.md", HEALTHY),
    ];
    for (name, text) in files {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let mut lines = Vec::new();
    let summary = runner
        .run_dir(&dir, |report| lines.push(report.to_string()))
        .await
        .unwrap();
    let starts = [
        "FAIL a: not a fixture: EOF while parsing a list at line 1",
        "FAIL b: not a fixture: it has no steps",
        "FAIL c: not a fixture: unknown field `expects`",
        "UNSUPPORTED d: step 1 (teleport)",
        "UNSUPPORTED e: step 1 (chaos.meteor)",
        "pass f",
    ];
    for (line, start) in lines.iter().zip(starts) {
        assert!(line.starts_with(start), "{line}");
    }
    assert_eq!(summary.to_string(), "1 passed, 5 failed");
    assert_eq!(cluster.request_count("node.metrics").unwrap(), 0);
}

#[tokio::test]
async fn a_chaos_step_really_stops_its_nodes() {
    let cluster = Cluster::start().await.unwrap();
    let recording = cluster.record();
    let runner = Runner::embedded(&cluster).unwrap();
    assert_eq!(
        run_steps(&runner, json!([{"op": "chaos.stop_two"}])).await,
        Outcome::Passed
    );
    let statuses: Vec<_> = recording
        .exchanges()
        .iter()
        .map(|sent| sent.answer.as_ref().unwrap().status)
        .collect();
    assert_eq!(statuses, [503, 503, 503, 503, 503, 503, 200, 200, 200]);
}
