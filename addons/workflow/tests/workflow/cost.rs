use futures_util::future::join_all;
use serde_json::{Value, json};
use whitewater_testkit::{Exchange, Recording};
use whitewater_workflow::{Handlers, Node};

use crate::support::*;

const STEPS: u64 = 10;

/// The requests to stores.
fn requests(recording: &Recording) -> Vec<Exchange> {
    let mut lookups = recording.of("state_store.lookup");
    // The key of a register's own row begins with bytes of 0xFF.
    lookups.retain(|lookup| {
        lookup.json().unwrap()["key_base64"]
            .as_str()
            .unwrap()
            .starts_with("////")
    });
    [
        lookups,
        recording.of("state_store.get_by"),
        recording.of(WRITE),
    ]
    .concat()
}

async fn world_with_a_chain() -> World {
    let world = World::new().await;
    world
        .register("w", (0..STEPS).map(|_| Node::effect("a")))
        .await;
    world
}

#[tokio::test]
async fn a_hand_made_workers_step_costs_two_writes() {
    let world = world_with_a_chain().await;
    let id = world.start("w", json!({})).await;
    let before = world.writes();
    for _ in 0..STEPS {
        world
            .flows
            .complete(world.take("a").await.token(), ())
            .await
            .unwrap();
    }
    assert!(world.poll("a").await.is_empty());
    assert_eq!(world.result(id).await.0, "completed");
    assert_eq!(world.writes() - before, 2 * STEPS);
}

#[tokio::test]
async fn a_workers_step_costs_one_write_after_the_first() {
    let world = world_with_a_chain().await;
    let id = world.start("w", json!({})).await;
    let handlers = Handlers::new("w").effect("a", async |_: Value, _| Ok(()));
    let recording = world.cluster.record();
    let worker = world.worker(handlers).await;
    assert_eq!(world.result(id).await.0, "completed");
    worker.stop().await;
    // The others are the barriers of its start.
    let is_put = |write: &&Exchange| write.json().unwrap()["op"]["kind"] == "put_row";
    let writes = recording.of(WRITE);
    assert_eq!(writes.iter().filter(is_put).count() as u64, STEPS + 1);
    assert!(writes.len() as u64 <= STEPS + 1 + 3, "{}", writes.len());
}

#[tokio::test]
async fn a_start_or_a_result_costs_one_read_and_one_write() {
    let world = World::new().await;
    let version = world.register("w", [Node::effect("a")]).await.version();
    let recording = world.cluster.record();
    world
        .flows
        .start("w", &json!({}))
        .version(version)
        .await
        .unwrap();
    assert_eq!(requests(&recording).len(), 2);

    let token = world.take("a").await.token();
    let recording = world.cluster.record();
    world.flows.complete(token, ()).await.unwrap();
    assert_eq!(requests(&recording).len(), 2);
}

/// The requests made, and the rows read, to claim one new task.
async fn cost_of_finding(world: &World) -> (usize, usize) {
    world.start("wanted", json!({})).await;
    let recording = world.cluster.record();
    world.take("wanted").await;
    let exchanges = requests(&recording);
    let rows = exchanges.iter().map(|exchange| {
        let reply = exchange.answer.as_ref().unwrap().json().unwrap();
        reply["rows"].as_array().map_or(0, Vec::len) + usize::from(reply["found"] == true)
    });
    (exchanges.len(), rows.sum())
}

async fn start_many(world: &World, workflow: &str, count: usize) {
    let version = world
        .flows
        .workflow(workflow)
        .await
        .unwrap()
        .unwrap()
        .version();
    let starts = (0..count).map(|_| {
        world
            .flows
            .start(workflow, &json!({"none": []}))
            .version(version)
            .into_future()
    });
    assert!(join_all(starts).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn finished_and_sleeping_instances_add_nothing_to_the_search_for_work() {
    let world = World::new().await;
    world.register("wanted", [Node::effect("wanted")]).await;
    world
        .register(
            "finished",
            [Node::for_each("none", "n", [Node::effect("wanted")])],
        )
        .await;
    world
        .register("sleeping", [Node::sleep(HOUR), Node::effect("wanted")])
        .await;
    world
        .register(
            "waiting",
            [Node::await_signal("go"), Node::effect("wanted")],
        )
        .await;
    // Two pages from each of two stores, then one write.
    assert_eq!(cost_of_finding(&world).await, (5, 1));
    for workflow in ["finished", "sleeping", "waiting"] {
        start_many(&world, workflow, 100).await;
    }
    assert_eq!(cost_of_finding(&world).await, (5, 1));
}

#[tokio::test]
async fn a_backlog_on_another_queue_is_passed_over_in_one_page() {
    let world = World::new().await;
    world.register("wanted", [Node::effect("wanted")]).await;
    world.register("backlog", [Node::effect("unserved")]).await;
    start_many(&world, "backlog", 300).await;
    // One more page from each store: 32 rows, and one to show that there are more.
    assert_eq!(cost_of_finding(&world).await, (5 + 2, 1 + 2 * 33));
}
