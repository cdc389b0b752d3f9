//! The cluster states its limits, routes and commands apart from the contract. This compares them.

use serde::Deserialize;
use serde_json::{Value, json};
use whitewater_client::wire;
use whitewater_testkit::{Cluster, SERVER_LIMITS};

use crate::raw::Http;

/// What the contract has and the cluster does not model, by a part of its name.
const UNSERVED: [&str; 9] = [
    "backup",
    "support_bundle",
    "diagnostics.recommend",
    "diagnostics.signals",
    "storage_node",
    "storage_drain",
    "compute_lease",
    "riverbed_link",
    "distributary",
];

fn is_served(name: &str) -> bool {
    !UNSERVED.iter().any(|part| name.contains(part))
}

/// The JSON Pointer of every member of every object in a value.
fn fields(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(members) => members
            .iter()
            .map(|(name, child)| (name.clone(), child))
            .collect(),
        Value::Array(items) => (0..)
            .map(|index: usize| index.to_string())
            .zip(items)
            .collect(),
        _ => Vec::new(),
    };
    let below = |(name, child)| {
        let pointer = format!("{pointer}/{name}");
        let mut found = fields(child, &pointer);
        found.extend(value.is_object().then_some(pointer));
        found
    };
    children.into_iter().flat_map(below).collect()
}

/// A command as it stands, and with each field in turn left out or given the wrong type.
fn variations(command: &Value) -> Vec<Value> {
    let mut all = vec![command.clone()];
    for pointer in fields(command, "") {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        let (mut without, mut mistyped) = (command.clone(), command.clone());
        without
            .pointer_mut(parent)
            .unwrap()
            .as_object_mut()
            .unwrap()
            .remove(name);
        *mistyped.pointer_mut(&pointer).unwrap() = json!(0.5);
        all.extend([without, mistyped]);
    }
    all
}

#[tokio::test]
async fn the_cluster_and_the_contract_agree() {
    let contract = whitewater_spec::builtin().unwrap();
    for (name, value) in SERVER_LIMITS {
        assert_eq!(
            contract.limits[&name.to_lowercase()].value,
            *value as u64,
            "{name}"
        );
    }

    let cluster = Cluster::start().await.unwrap();
    // A body is parsed before its key is checked, so nothing here is run.
    let http = Http::to(&cluster, 1).key("wrong");
    for info in wire::OPERATIONS.iter().filter(|info| is_served(info.id)) {
        let status = async |bytes| {
            http.try_send(info.method, info.path, vec![b'x'; bytes])
                .await
                .unwrap()
                .status
        };
        status(0).await;
        assert_eq!(cluster.request_count(info.id).unwrap(), 1, "{}", info.id);
        if let Some(limit) = info.max_body_bytes {
            assert_ne!(status(limit).await, 413, "{}", info.id);
            assert_eq!(status(limit + 1).await, 413, "{}", info.id);
        }
    }

    let (mut compared, mut disagreements) = (0, Vec::new());
    for file in std::fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/samples/commands"
    ))
    .unwrap()
    {
        let sample: Value =
            serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        if !is_served(sample["command"]["command"].as_str().unwrap()) {
            continue;
        }
        compared += 1;
        for command in variations(&sample["command"]) {
            let parses = http.command(command.clone()).await.status != 422;
            if parses != wire::Command::deserialize(&command).is_ok() {
                disagreements.push(format!("the cluster takes it: {parses}: {command}"));
            }
        }
    }
    assert_eq!(disagreements, [""; 0]);
    assert!(compared >= 34, "{compared}");
}
