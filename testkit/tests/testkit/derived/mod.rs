//! Stores, Indexes, Subscriptions, Pipes and demand over raw HTTP: what scenarios cannot express.

mod demand;
mod indexes;
mod pipes;
mod stores;
mod subscriptions;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_client::wire;
use whitewater_testkit::{Cluster, ClusterBuilder};

use crate::raw::{Http, Reply, b64};

/// A cluster with the Domain `d`, the Feed `d.in` and whatever else a test declares.
struct Rig {
    cluster: Cluster,
}

impl Rig {
    async fn start(builder: ClusterBuilder, script: &str) -> Self {
        let rig = Self {
            cluster: builder.start().await.unwrap(),
        };
        rig.wcl(&format!("CREATE DOMAIN d; CREATE FEED d.in; CREATE WRITER w TO d.in; OPEN WRITER SESSION w; {script}")).await;
        rig
    }

    fn node(&self, node: usize) -> Http {
        Http::to(&self.cluster, node)
    }

    async fn on(&self, node: usize, operation: &str, fields: Value) -> Reply {
        send(&self.node(node), operation, fields).await
    }

    async fn call(&self, operation: &str, fields: Value) -> Reply {
        self.on(1, operation, fields).await
    }

    async fn ok(&self, operation: &str, fields: Value) -> Value {
        self.call(operation, fields).await.ok()
    }

    async fn wcl(&self, script: &str) -> Value {
        self.node(1).data(script).await
    }

    /// Appends keys and payloads to `d.in`, stamped with one event time.
    async fn append_at(
        &self,
        time_ns: i64,
        records: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) {
        let records = records.into_iter().map(|(key, payload)| {
            json!({
                "request_id": Uuid::new_v4(), "writer": "w", "session_epoch": 1, "event_time_ns": time_ns.to_string(),
                "key_base64": b64(key.to_string()), "payload_base64": b64(payload.to_string()),
            })
        });
        self.ok(
            "writer.append_batch",
            json!({"records": Value::from_iter(records)}),
        )
        .await;
    }

    /// Appends one record for each number, with that number as its key and its payload.
    async fn append(&self, numbers: std::ops::Range<u32>) {
        self.append_at(0, numbers.map(|number| (number, number)))
            .await;
    }

    fn pass(&self, seconds: u64) {
        self.cluster.clock().advance(Duration::from_secs(seconds));
    }
}

async fn send(http: &Http, operation: &str, fields: Value) -> Reply {
    let info = wire::OPERATIONS
        .iter()
        .find(|info| info.id == operation)
        .unwrap();
    match info.method {
        "GET" => {
            http.get(&format!(
                "{}?{}",
                info.path,
                serde_urlencoded::to_string(fields).unwrap()
            ))
            .await
        }
        _ => http.post(info.path, &fields).await,
    }
}

/// One base64 field of each element of an array, as text.
fn column(array: &Value, field: &str) -> Vec<String> {
    let decode = |item: &Value| {
        String::from_utf8(STANDARD.decode(item[field].as_str().unwrap()).unwrap()).unwrap()
    };
    array.as_array().unwrap().iter().map(decode).collect()
}

fn texts(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}
