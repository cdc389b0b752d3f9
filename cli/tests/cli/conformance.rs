//! `ww conformance`.

use whitewater_testkit::Cluster;

use crate::support::{assert_ran, ww};

fn scenarios(steps: &[(&str, &str)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, step) in steps {
        std::fs::write(
            dir.path().join(format!("{name}.json")),
            format!(r#"{{"scenario": "{name}", "steps": [{step}]}}"#),
        )
        .unwrap();
    }
    dir
}

const GOOD: (&str, &str) = ("good", r#"{"op": "health"}"#);

#[tokio::test]
async fn a_failed_or_unsupported_scenario_is_a_finding() {
    let dir = scenarios(&[
        GOOD,
        ("bad", r#"{"op": "health", "expect": {"status": "down"}}"#),
        ("odd", r#"{"op": "dance"}"#),
    ]);
    assert_ran!(ww(&["conformance", "."]).within(&dir).run().await);
}

#[tokio::test]
async fn no_scenarios_is_an_error() {
    let dir = scenarios(&[]);
    assert_ran!(ww(&["conformance", "."]).within(&dir).run().await);
}

#[tokio::test]
async fn it_runs_against_the_given_cluster() {
    let (cluster, dir) = (Cluster::start().await.unwrap(), scenarios(&[GOOD]));
    let run = ww(&["conformance", "."]).within(&dir).env(
        "WHITEWATER_CONFORMANCE_URLS",
        &cluster.endpoints().join(","),
    );
    assert_eq!(run.run().await.clean(), "pass good\n1 passed, 0 failed\n");
    assert!(cluster.request_count("health").unwrap() > 0);
}

#[tokio::test]
async fn upstreams_fixtures_pass() {
    let Ok(fixtures) = std::env::var("WHITEWATER_FIXTURE_DIR") else {
        return eprintln!("skipped: WHITEWATER_FIXTURE_DIR is not set");
    };
    let count = whitewater_testkit::conformance::fixture_files(&fixtures)
        .unwrap()
        .len();
    let report = ww(&["conformance", &fixtures]).run().await.clean();
    assert_eq!(
        report.lines().last().unwrap(),
        format!("{count} passed, 0 failed")
    );
}
