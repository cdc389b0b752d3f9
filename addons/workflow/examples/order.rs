//! A saga: an order is paid for and packed in parallel, and refunded if it cannot be shipped.
//!
//! Run it with `cargo run -p whitewater-workflow --example order`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use whitewater_testkit::Cluster;
use whitewater_workflow::{BoxError, Graph, Node, Permanent, Task, Workflows, handlers};

#[derive(Debug, Default, Serialize, Deserialize)]
struct Order {
    id: String,
    quantity: u32,
    street: String,
    payment: Option<String>,
    parcel: Option<String>,
}

struct Shop {
    stock: u32,
}

#[handlers("order")]
impl Shop {
    async fn in_stock(&self, order: &Order) -> bool {
        order.quantity <= self.stock
    }

    async fn charge(&self, order: &mut Order, task: &Task) -> Result<(), BoxError> {
        if task.attempt() == 1 {
            return Err("the bank did not answer".into());
        }
        // Every attempt has the same key, so a bank that is given it charges once.
        order.payment = Some(task.idempotency_key().to_string());
        Ok(())
    }

    /// A charge that never reported has left no `payment`, so the refund goes by the charge's key.
    async fn refund(&self, order: &Order, task: &Task) -> Result<(), BoxError> {
        let charge = task.compensates().ok_or("a refund undoes a charge")?;
        println!("{}: refunding the charge {charge}", order.id);
        Ok(())
    }

    async fn pack(&self, order: &mut Order) {
        order.parcel = Some(format!("parcel-{}", order.id));
    }

    async fn ship(&self, order: &Order) -> Result<(), Permanent> {
        if order.street.is_empty() {
            return Err(Permanent::new("the address has no street"));
        }
        Ok(())
    }

    async fn notify(&self, order: &Order, task: &Task) {
        match task.cause() {
            None => println!("{}: telling the customer that it is on its way", order.id),
            Some(cause) => println!("{}: apologising, as the order {cause}", order.id),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?; // In production: Client::from_env()?
    let workflows = Workflows::open(&cluster.client(), "shop").await?;

    let charge = Node::step("charge").compensate(Node::effect("refund"));
    let fulfil = [
        Node::fork([[charge], [Node::step("pack")]]),
        Node::effect("ship"),
    ];
    let workflow = Graph::new("order")
        .then(Node::gate("in-stock"))
        .then(Node::try_block(fulfil).finally([Node::effect("notify")]))
        .compile()?;
    println!("{}", workflow.to_mermaid());
    workflows.register(&workflow).await?;

    let worker = workflows.worker(Shop { stock: 10 }).start().await?;
    for (id, quantity, street) in [
        ("o-1", 2, "1 Quay St"),
        ("o-2", 99, "2 Quay St"),
        ("o-3", 1, ""),
    ] {
        let order = Order {
            id: id.into(),
            quantity,
            street: street.into(),
            ..Order::default()
        };
        let instance = workflows.start("order", &order).correlation_id(id).await?;
        let ended = workflows
            .await_completion(instance, Duration::from_secs(60))
            .await?;
        println!("{id}: {}", ended.status);
        for entry in &ended.history.entries {
            println!("    {entry}");
        }
    }
    worker.stop().await;
    Ok(())
}
