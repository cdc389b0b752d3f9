//! Requests that the cluster takes and does not answer.

use std::pin::pin;

use serde_json::{Value, json};
use tokio::time::timeout;
use whitewater_client::{ErrorKind, RetryPolicy};
use whitewater_testkit::Fault;
use whitewater_workflow::{Handlers, Node, Status, Workflows};

use crate::support::*;

fn handlers() -> Handlers {
    Handlers::new("w").effect("a", async |_: Value, _| Ok(()))
}

/// Its requests do not give up while a test runs.
async fn patient(world: &World) -> Workflows {
    let retry = RetryPolicy::default().with_deadline(HOUR);
    world
        .join(world.cluster.client_builder().retry(retry).build().unwrap())
        .await
}

#[tokio::test]
async fn a_store_that_takes_no_writes_holds_up_no_other() {
    const STUCK: &str = "shop.wfinstances0";
    let world = World::new().await;
    let nodes = [Node::effect("a"), Node::sleep(ms(0)), Node::effect("a")];
    world.register("w", nodes).await;
    let (mut stuck, mut free) = (Vec::new(), Vec::new());
    while stuck.len() < 5 || free.len() < 5 {
        let recording = world.cluster.record();
        let id = world.start("w", json!({})).await;
        if recording.of(WRITE).pop().unwrap().json().unwrap()["store"] == STUCK {
            stuck.push(id);
        } else {
            free.push(id);
        }
    }
    let flows = patient(&world).await;
    let stall = Fault::delay_request(HOUR).on(WRITE).containing(STUCK);
    let stall = world.cluster.inject(stall).unwrap();
    let worker = flows.worker(handlers()).concurrency(2);
    let _worker = worker.poll_interval(ms(10)).start().await.unwrap();
    stall.wait_for_hits(1).await;
    for id in free {
        assert_eq!(world.result(id).await.0, "completed");
    }
    stall.clear();
    for id in stuck {
        assert_eq!(world.result(id).await.0, "completed");
    }
}

#[tokio::test]
async fn a_stop_leaves_no_write_half_done() {
    let world = World::new().await;
    world
        .register("w", [Node::sleep(HOUR), Node::effect("a")])
        .await;
    let id = world.start("w", json!({})).await;
    let worker = world.worker(handlers()).await;
    let stall = on_writes_of(id, Fault::delay_request(HOUR));
    let stall = world.cluster.inject(stall).unwrap();
    tokio::select! {
        _ = world.flows.cancel(id) => unreachable!("its write is held"),
        _ = stall.wait_for_hits(1) => {}
    }
    let mut stop = pin!(worker.stop());
    assert!(timeout(ms(200), &mut stop).await.is_err());
    stall.clear();
    stop.await;
    assert_eq!(world.inspect(id).await.status, Status::Cancelled);
}

#[tokio::test]
async fn a_wait_keeps_to_its_timeout_when_nothing_answers() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let id = world.start("w", json!({})).await;
    let flows = patient(&world).await;
    world.cluster.inject(Fault::delay_request(HOUR)).unwrap();
    let wait = timeout(PATIENCE, flows.await_completion(id, ms(10)));
    assert_eq!(wait.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
}
