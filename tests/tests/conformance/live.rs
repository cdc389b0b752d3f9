//! The runner against URLs, with an embedded cluster standing in for a live one.

use serde_json::json;
use whitewater_testkit::Cluster;
use whitewater_testkit::conformance::{Outcome, Runner, SetupError};

use crate::{assert_fails, run_steps};

fn runner(cluster: &Cluster, chaos_command: Option<String>) -> Runner<'static> {
    Runner::live(cluster.endpoints(), cluster.api_key(), chaos_command).unwrap()
}

#[tokio::test]
async fn chaos_without_a_command_is_unsupported() {
    let cluster = Cluster::start().await.unwrap();
    let outcome = run_steps(&runner(&cluster, None), json!([{"op": "chaos.restart"}])).await;
    std::assert_matches!(outcome, Outcome::Unsupported(why) if why.contains("WHITEWATER_CHAOS_CMD"));
}

#[cfg(unix)]
#[tokio::test]
async fn the_chaos_command_gets_the_op_and_the_values_as_plain_arguments() {
    let cluster = Cluster::start().await.unwrap();
    let log = tempfile::NamedTempFile::new().unwrap();
    let command = format!("printf '[%s]' >'{}'", log.path().display());
    let steps = json!([
        {"op": "health", "bind": "health"},
        {"op": "chaos.restart_owner", "args": {"feed": "{{health.status}} $(echo x); *"}},
    ]);
    assert_eq!(
        run_steps(&runner(&cluster, Some(command)), steps.clone()).await,
        Outcome::Passed
    );
    assert_eq!(
        std::fs::read_to_string(&log).unwrap(),
        "[chaos.restart_owner][ok $(echo x); *]"
    );

    let failing = runner(&cluster, Some("echo no docker >&2; false".to_owned()));
    assert_fails(
        &run_steps(&failing, steps).await,
        "exit status: 1: no docker",
    );
}

#[tokio::test]
async fn a_dead_node_is_passed_over_and_a_dead_cluster_is_a_setup_error() {
    let cluster = Cluster::start().await.unwrap();
    let runner = runner(&cluster, None);
    cluster.stop_node(1).await.unwrap();
    let steps = json!([{"op": "health", "expect": {"node_id": "node2"}}]);
    assert_eq!(run_steps(&runner, steps).await, Outcome::Passed);

    cluster.stop_node(2).await.unwrap();
    cluster.stop_node(3).await.unwrap();
    let result = runner
        .run_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios"), |_| ())
        .await;
    assert!(
        matches!(result, Err(SetupError::Unreachable(_))),
        "{result:?}"
    );
}

#[test]
fn urls_are_checked_and_the_key_is_not_shown() {
    assert!(matches!(
        Runner::live(["localhost:7071"], "key", None),
        Err(SetupError::InvalidUrl(_))
    ));
    let runner = Runner::live([" http://127.0.0.1:7071/ "], "hunter2", None).unwrap();
    assert!(!format!("{runner:?}").contains("hunter2"));
}
