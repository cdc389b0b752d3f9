//! Compensation through workers and across children.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use whitewater_workflow::{Changes, Handlers, Node, Status};

use crate::support::*;

fn undone(name: &str) -> Node {
    Node::step(name).compensate(Node::effect(format!("undo-{name}")))
}

#[tokio::test]
async fn a_cancelled_step_is_dropped_before_its_compensation_gets_its_key() {
    let world = World::new().await;
    world.register("w", [undone("charge")]).await;
    let ((begin, mut begun), bank) = (mpsc::unbounded_channel(), Arc::new(Mutex::new(Vec::new())));
    let (charges, refunds) = (Arc::clone(&bank), Arc::clone(&bank));
    let handlers = Handlers::new("w")
        .step("charge", move |_: Value, task| {
            let (bank, begin) = (Arc::clone(&charges), begin.clone());
            async move {
                let _dropped = std::mem::DropGuard::new(bank, |bank| bank.lock().push(None));
                begin.send(task.idempotency_key())?;
                std::future::pending().await
            }
        })
        .effect("undo-charge", move |_: Value, task| {
            refunds.lock().push(task.compensates());
            async { Ok(()) }
        });
    let _worker = world.worker(handlers).await;
    let id = world.start("w", json!({})).await;
    let key = begun.recv().await.unwrap();
    assert!(
        world
            .flows
            .cancel_with_reason(id, "changed my mind")
            .await
            .unwrap()
    );
    assert_eq!(world.result(id).await.0, "cancelled");
    assert_eq!(*bank.lock(), [None, Some(key)]);
    assert_eq!(
        world.inspect(id).await.cancel_reason.unwrap(),
        "changed my mind"
    );
}

#[tokio::test]
async fn a_running_child_undoes_itself_first_and_a_completed_one_is_undone_by_its_node() {
    let world = World::new().await;
    world.register("first", [undone("a")]).await;
    world
        .register("second", [undone("b"), Node::effect("c")])
        .await;
    let child =
        |name: &str| Node::sub_workflow(name).compensate(Node::effect(format!("undo-{name}")));
    world.register("w", [child("first"), child("second")]).await;
    let id = world.start("w", json!({})).await;
    world.finish("a", Changes::new().set("booking", 7)).await;
    world.finish("b", Changes::new()).await;
    world.flows.cancel(id).await.unwrap();
    assert!(world.poll("undo-first").await.is_empty());
    assert_eq!(world.inspect(id).await.ending, Some(Status::Cancelled));
    world.finish("undo-b", ()).await;
    let undo = world.finish("undo-first", ()).await;
    assert_eq!(undo.context::<Value>().unwrap(), json!({"booking": 7}));
    assert_eq!(world.result(id).await.0, "cancelled");
}

#[tokio::test]
async fn a_parent_is_not_retried_past_a_child_that_has_compensated() {
    let world = World::new().await;
    world
        .register("child", [undone("a"), Node::effect("b")])
        .await;
    world.register("w", [Node::sub_workflow("child")]).await;
    let id = world.start("w", json!({})).await;
    world.finish("a", Changes::new()).await;
    world.refuse("b").await;
    world.finish("undo-a", ()).await;
    let refusal = world.flows.retry(id).await.unwrap_err().to_string();
    assert!(
        refusal.contains("its SubWorkflow") && refusal.contains("compensations"),
        "{refusal}"
    );
}

#[tokio::test]
async fn an_instance_whose_compensation_cannot_succeed_is_listed_and_can_be_terminated() {
    let world = World::new().await;
    world.register("w", [undone("a"), Node::effect("b")]).await;
    let id = world.start("w", json!({})).await;
    world.finish("a", Changes::new()).await;
    world.refuse("b").await;
    world.refuse("undo-a").await;
    let blocked = all(world.flows.list().blocked()).await;
    assert_eq!(blocked, all(world.flows.list()).await);
    assert_eq!(
        blocked[0].last_error.as_deref(),
        Some("effect `undo-a`: permanent failure: no")
    );
    assert!(world.flows.terminate(id, "refunded by hand").await.unwrap());
    let ended = world.inspect(id).await;
    assert_eq!(
        (ended.status, ended.compensations[0].name.as_str()),
        (Status::Cancelled, "undo-a")
    );
    assert!(!world.flows.health().await.unwrap().blocked);
}

#[tokio::test]
async fn a_failed_child_with_no_compensations_is_undone_by_its_node() {
    let world = World::new().await;
    world
        .register("book", [Node::step("seat"), Node::effect("meal")])
        .await;
    world
        .register(
            "w",
            [Node::sub_workflow("book").compensate(Node::effect("unbook"))],
        )
        .await;
    world.start("w", json!({})).await;
    world.finish("seat", Changes::new().set("seat", "4A")).await;
    world.refuse("meal").await;
    assert_eq!(
        world.take("unbook").await.context::<Value>().unwrap(),
        json!({"seat": "4A"})
    );
}

#[tokio::test]
async fn a_compensation_waits_for_a_cancelled_handler_that_blocks_its_thread() {
    let world = World::new().await;
    world.register("w", [undone("charge")]).await;
    let ((begin, mut begun), (release, released)) =
        (mpsc::unbounded_channel(), std::sync::mpsc::channel());
    let released = Mutex::new(released);
    let handlers = Handlers::new("w").step("charge", move |context: Value, task| {
        begin.send(task).unwrap();
        let waited = released.lock().recv_timeout(PATIENCE);
        async move { Ok(waited.map(|()| context)?) }
    });
    let worker = world
        .flows
        .worker(handlers)
        .lease(ms(60))
        .poll_interval(ms(10));
    let _worker = worker.start().await.unwrap();
    let id = world.start("w", json!({})).await;
    let task = begun.recv().await.unwrap();
    world.flows.cancel(id).await.unwrap();
    task.obsolete().await;
    for _ in 0..3 {
        let renewed = world.inspect(id).await.updated_at;
        world.advance(ms(50));
        until(async || world.inspect(id).await.updated_at > renewed).await;
        assert!(world.poll("undo-charge").await.is_empty());
    }
    release.send(()).unwrap();
    until(async || !world.poll("undo-charge").await.is_empty()).await;
}
