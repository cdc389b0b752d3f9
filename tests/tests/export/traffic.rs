//! The samples behind the wire snapshots, and all that the embedded cluster answers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use whitewater_testkit::conformance::Runner;
use whitewater_testkit::{Cluster, ClusterBuilder};

use crate::validator::Validator;

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn samples(directory: &str) -> Vec<(String, Value)> {
    let paths = std::fs::read_dir(in_crate(directory))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let samples: Vec<_> = paths
        .map(|path| {
            (
                path.file_stem().unwrap().to_str().unwrap().to_owned(),
                read(&path),
            )
        })
        .collect();
    assert!(!samples.is_empty());
    samples
}

#[track_caller]
fn assert_all_valid(results: Vec<Result<(), String>>) {
    let faults: BTreeSet<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults).join("\n"));
}

#[test]
fn every_sample_is_valid() {
    let (mut validator, mut results) = (Validator::builtin(), Vec::new());
    for (id, sample) in samples("samples/operations") {
        results.push(validator.request(&id, &sample["request"]));
        results.push(validator.reply(&id, 200, &sample["response"]));
    }
    for (_, sample) in samples("samples/commands") {
        results.push(validator.definition("Command", &sample["command"]));
        results.push(validator.result(&sample["command"], &sample["data"]));
    }
    let errors = read(&in_crate("samples/errors.json"));
    for sample in errors
        .as_array()
        .unwrap()
        .iter()
        .filter(|sample| sample["body"].is_object())
    {
        results.push(validator.definition("error.body", &sample["body"]));
    }
    assert_all_valid(results);
}

/// Runs the scenarios, and validates every JSON reply and every request that was accepted.
/// Gives the operations that succeeded.
async fn validate_traffic(builder: ClusterBuilder, scenarios: &Path) -> BTreeSet<&'static str> {
    let cluster = builder.start().await.unwrap();
    let recording = cluster.record();
    Runner::embedded(&cluster)
        .unwrap()
        .run_dir(scenarios, |_| {})
        .await
        .unwrap();

    let (mut validator, mut results, mut succeeded) =
        (Validator::builtin(), Vec::new(), BTreeSet::new());
    for exchange in recording.exchanges() {
        let (id, request) = (exchange.operation, exchange.json());
        let Some(answer) = exchange
            .answer
            .filter(|answer| answer.content_type().starts_with("application/json"))
        else {
            continue;
        };
        let reply = answer.json().unwrap();
        results.push(validator.reply(id, answer.status, &reply));
        if answer.status != 200 {
            continue;
        }
        succeeded.insert(id);
        let Some(request) = request else { continue };
        results.push(validator.body(id, &request));
        for (index, command) in request["commands"]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
        {
            results.push(validator.result(command, &reply["results"][index]["data"]));
        }
    }
    assert_all_valid(results);
    succeeded
}

#[tokio::test]
async fn the_traffic_of_our_scenarios_is_valid() {
    let succeeded = validate_traffic(Cluster::builder(), &in_crate("scenarios")).await;
    let ids = whitewater_client::wire::OPERATIONS
        .iter()
        .map(|operation| operation.id);
    // The embedded cluster does not serve the first four, and never leaves a plan to abandon.
    let unserved = [
        "admin.backup",
        "admin.support_bundle",
        "admin.diagnostics.recommend",
        "admin.diagnostics.signals",
        "admin.ranges.abandon",
    ];
    let uncovered = ids.filter(|id| !succeeded.contains(id) && !unserved.contains(id));
    assert_eq!(
        Vec::from_iter(uncovered),
        [""; 0],
        "no scenario covers these"
    );
}

#[tokio::test]
async fn an_older_servers_traffic_is_valid() {
    assert!(
        !validate_traffic(Cluster::builder().older_server(), &in_crate("scenarios"))
            .await
            .is_empty()
    );
}

#[tokio::test]
#[ignore = "needs WHITEWATER_FIXTURE_DIR"]
async fn the_traffic_of_upstreams_fixtures_is_valid() {
    let fixtures = std::env::var_os("WHITEWATER_FIXTURE_DIR").unwrap();
    assert!(
        !validate_traffic(Cluster::builder(), fixtures.as_ref())
            .await
            .is_empty()
    );
}
