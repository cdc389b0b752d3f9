use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::Value;
use whitewater_client::runtime::Base64;
use whitewater_client::{Client, Timestamp};
use whitewater_testkit::{Cluster, Fault};
use whitewater_workflow::{
    Graph, Handlers, Instance, InstanceId, List, Node, Outcome, Permanent, Report, Task, Worker,
    Workflow, Workflows,
};

pub const PATIENCE: Duration = Duration::from_secs(120);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const WRITE: &str = "state_store.mutate";

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn graph(name: &str, nodes: impl IntoIterator<Item = Node>) -> Graph {
    nodes.into_iter().fold(Graph::new(name), Graph::then)
}

/// A cluster, and workflows on a clock that moves only when told to.
pub struct World {
    pub cluster: Cluster,
    pub flows: Workflows,
    nanos: Arc<AtomicI64>,
}

impl World {
    pub async fn new() -> Self {
        let cluster = Cluster::start().await.unwrap();
        let nanos = Arc::default();
        let flows = open(&cluster.client(), &nanos).await;
        Self {
            cluster,
            flows,
            nanos,
        }
    }

    /// The same workflows, as another process has them.
    pub async fn join(&self, client: Client) -> Workflows {
        open(&client, &self.nanos).await
    }

    pub fn advance(&self, by: Duration) {
        self.nanos
            .fetch_add(by.as_nanos().try_into().unwrap(), Ordering::Relaxed);
    }

    /// Each step that names no queue gets one of its own name, so that a test can take it by that.
    pub async fn register(&self, name: &str, nodes: impl IntoIterator<Item = Node>) -> Workflow {
        self.register_graph(graph(name, nodes)).await
    }

    pub async fn register_graph(&self, graph: Graph) -> Workflow {
        let mut json = serde_json::to_value(graph).unwrap();
        name_queues(&mut json);
        let workflow = Workflow::from_json(json.to_string()).unwrap();
        self.flows.register(&workflow).await.unwrap();
        workflow
    }

    pub async fn start(&self, name: &str, context: Value) -> InstanceId {
        self.flows.start(name, &context).await.unwrap()
    }

    pub async fn worker(&self, handlers: impl Into<Handlers>) -> Worker {
        self.flows
            .worker(handlers)
            .poll_interval(ms(10))
            .start()
            .await
            .unwrap()
    }

    pub async fn poll(&self, queue: &str) -> Vec<Task> {
        self.flows.poller([queue]).poll(100).await.unwrap()
    }

    /// The one task on a queue.
    pub async fn take(&self, queue: &str) -> Task {
        let [task] = self.poll(queue).await.try_into().unwrap();
        task
    }

    /// Takes the one task on a queue, and completes it.
    pub async fn finish(&self, queue: &str, outcome: impl Into<Outcome>) -> Task {
        let task = self.take(queue).await;
        let report = self.flows.complete(task.token(), outcome).await;
        assert_eq!(report.unwrap(), Report::Accepted);
        task
    }

    /// Takes the one task on a queue, and fails it for good.
    pub async fn refuse(&self, queue: &str) -> Task {
        let task = self.take(queue).await;
        let report = self.flows.fail(task.token(), Permanent::new("no")).await;
        assert_eq!(report.unwrap(), Report::Accepted);
        task
    }

    pub async fn inspect(&self, id: InstanceId) -> Instance {
        self.flows.inspect(id).await.unwrap().unwrap()
    }

    /// The status and the context that an instance ends with.
    pub async fn result(&self, id: InstanceId) -> (String, Value) {
        let instance = self.flows.await_completion(id, PATIENCE).await.unwrap();
        (instance.status.to_string(), instance.context().unwrap())
    }

    pub fn writes(&self) -> u64 {
        self.cluster.request_count(WRITE).unwrap()
    }
}

fn name_queues(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(name_queues),
        Value::Object(fields) => {
            fields.values_mut().for_each(name_queues);
            let keys = ["step", "effect", "gate", "when", "while"];
            if let Some(name) = keys.iter().find_map(|key| fields.get(*key)).cloned() {
                fields.entry("queue").or_insert(name);
            }
        }
        _ => {}
    }
}

async fn open(client: &Client, nanos: &Arc<AtomicI64>) -> Workflows {
    let nanos = Arc::clone(nanos);
    let clock = move || Timestamp::from_nanos(nanos.load(Ordering::Relaxed));
    Workflows::builder(client, "shop")
        .stores(2)
        .clock(clock)
        .open()
        .await
        .unwrap()
}

pub async fn all(list: List) -> Vec<Instance> {
    list.stream().try_collect().await.unwrap()
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(ms(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait)
        .await
        .expect("the condition never held");
}

/// Narrows a fault to the writes of one instance's row.
pub fn on_writes_of(id: InstanceId, fault: Fault) -> Fault {
    let row = [&[0xFF; 17], format!("register/{id}").as_bytes()].concat();
    let key = serde_json::to_string(&Base64::from(row)).unwrap();
    fault.on(WRITE).containing(key)
}

/// An answer that the client does not retry.
pub fn refusal() -> Fault {
    Fault::status(400, r#"{"error":"scripted"}"#)
}
