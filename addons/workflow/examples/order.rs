//! An order is validated, checked against stock, paid for and shipped in parallel, and announced.
//!
//! Run it with `cargo run -p whitewater-workflow --example order`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use whitewater_testkit::Cluster;
use whitewater_workflow::{BoxError, Graph, Node, Permanent, Retry, Task, Workflows, handlers};

#[derive(Debug, Default, Serialize, Deserialize)]
struct Order {
    id: String,
    quantity: u32,
    total_cents: u64,
    payment: Option<String>,
    parcel: Option<String>,
}

struct Shop {
    stock: u32,
}

#[handlers("order")]
impl Shop {
    async fn validate(&self, order: &mut Order) -> Result<(), Permanent> {
        if order.quantity == 0 {
            return Err(Permanent::new("nothing was ordered"));
        }
        order.total_cents = u64::from(order.quantity) * 1_250;
        Ok(())
    }

    async fn in_stock(&self, order: &Order) -> bool {
        order.quantity <= self.stock
    }

    async fn take_payment(&self, order: &mut Order, task: &Task) -> Result<(), BoxError> {
        if task.attempt() == 1 {
            return Err("the bank did not answer".into());
        }
        // Every attempt has the same key, so a bank that is given it charges once.
        order.payment = Some(task.idempotency_key().to_string());
        Ok(())
    }

    async fn ship(&self, order: &mut Order) {
        order.parcel = Some(format!("parcel-{}", order.id));
    }

    async fn notify(&self, order: &Order) {
        println!("notifying the customer of {order:?}");
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?; // In production: Client::from_env()?
    let workflows = Workflows::open(&cluster.client(), "shop").await?;

    let patiently = Retry::exponential(5, Duration::from_millis(50), Duration::from_secs(10));
    let workflow = Graph::new("order")
        .then(Node::step("validate"))
        .then(Node::gate("in-stock"))
        .then(Node::fork([
            [Node::step("take-payment").retry(patiently)],
            [Node::step("ship")],
        ]))
        .then(Node::effect("notify"))
        .compile()?;
    println!("{}", workflow.to_mermaid());
    workflows.register(&workflow).await?;

    let worker = workflows.worker(Shop { stock: 10 }).start().await?;
    for (id, quantity) in [("o-1", 2), ("o-2", 99), ("o-3", 0)] {
        let order = Order {
            id: id.into(),
            quantity,
            ..Order::default()
        };
        let instance = workflows.start("order", &order).correlation_id(id).await?;
        let ended = workflows
            .await_completion(instance, Duration::from_secs(60))
            .await?;
        println!("{id}: {}", ended.status);
    }
    worker.stop().await;
    Ok(())
}
