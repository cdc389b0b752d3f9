//! A row that something else wrote at an instance's id stops that instance, and no other.

use serde_json::{Value, json};
use whitewater_client::{Error, Store};
use whitewater_workflow::{Handlers, InstanceId, Node, Poller};

use crate::support::*;

/// More than a page of the search in at least one of the two stores.
const MANY: usize = 70;

fn plain_stores(world: &World) -> [Store<String, u32>; 2] {
    let client = world.cluster.client();
    [0, 1].map(|n| client.store(format!("shop.wfinstances{n}")).unwrap())
}

async fn block(world: &World, id: InstanceId) {
    for store in plain_stores(world) {
        store.put(id.to_string(), &7).await.unwrap();
    }
}

/// Starts instances that have a foreign row, and then some that come after them in every search.
async fn start(world: &World, blocked: usize) -> (Vec<InstanceId>, Vec<InstanceId>) {
    let mut ids = Vec::new();
    for n in 0..blocked + 10 {
        let id = world.start("w", json!({})).await;
        if n < blocked {
            block(world, id).await;
        }
        ids.push(id);
        world.advance(ms(1));
    }
    let free = ids.split_off(blocked);
    (ids, free)
}

fn names_one_of(error: &Error, ids: &[InstanceId]) -> bool {
    let named = |id| error.message().contains(&format!("the row `{id}`"));
    error.is_conflict() && ids.iter().any(named)
}

fn ready_and_due() -> [Vec<Node>; 2] {
    let work = || Node::effect("a");
    [vec![work()], vec![Node::sleep(HOUR), work()]]
}

#[tokio::test]
async fn a_worker_reports_them_finishes_the_rest_and_takes_them_up_once_the_rows_are_gone() {
    for nodes in ready_and_due() {
        let world = World::new().await;
        world.register("w", nodes).await;
        let (blocked, free) = start(&world, MANY).await;
        world.advance(HOUR);
        let handlers = Handlers::new("w").effect("a", async |_: Value, _| Ok(()));
        let worker = world.worker(handlers).await;
        for id in free {
            assert_eq!(world.result(id).await.0, "completed");
        }
        assert!(names_one_of(&worker.last_error().unwrap(), &blocked));
        assert_eq!(all(world.flows.list()).await.len(), MANY + 10);
        world.flows.health().await.unwrap();

        for store in plain_stores(&world) {
            for id in &blocked {
                store.delete(id.to_string()).await.unwrap();
            }
        }
        world.advance(ms(10_000));
        for id in blocked {
            assert_eq!(world.result(id).await.0, "completed");
        }
    }
}

#[tokio::test]
async fn a_poller_claims_the_rest_and_tries_them_again_only_after_a_pause() {
    for nodes in ready_and_due() {
        let world = World::new().await;
        world.register("w", nodes).await;
        let (blocked, free) = start(&world, 5).await;
        world.advance(HOUR);
        let mut poller = world.flows.poller(["a"]);
        for _ in &free {
            let [task] = poller.poll(1).await.unwrap().try_into().unwrap();
            assert!(free.contains(&task.instance()));
            world.flows.complete(task.token(), ()).await.unwrap();
        }
        world.advance(ms(10_000));
        assert!(names_one_of(&poller.poll(1).await.unwrap_err(), &blocked));

        let recording = world.cluster.record();
        assert!(poller.poll(1).await.unwrap().is_empty());
        assert_eq!(recording.exchanges().len(), 4);
    }
}

#[tokio::test]
async fn more_than_a_page_of_them_starves_neither_a_slow_poller_nor_a_new_one() {
    for nodes in ready_and_due() {
        let world = World::new().await;
        world.register("w", nodes).await;
        let mut kept = world.flows.poller(["a"]);
        for (blocked, is_kept) in [(MANY, true), (0, true), (0, false)] {
            let (_, mut free) = start(&world, blocked).await;
            while !free.is_empty() {
                world.advance(HOUR);
                let mut new = world.flows.poller(["a"]);
                let poller = if is_kept { &mut kept } else { &mut new };
                let tasks = poller.poll(100).await.unwrap();
                assert!(!tasks.is_empty());
                for task in tasks {
                    free.retain(|&id| id != task.instance());
                    world.flows.complete(task.token(), ()).await.unwrap();
                }
            }
        }
    }
}

#[tokio::test]
async fn a_poller_forgets_those_that_another_has_finished() {
    for nodes in ready_and_due() {
        let world = World::new().await;
        world.register("w", nodes).await;
        let id = world.start("w", json!({})).await;
        block(&world, id).await;
        world.advance(HOUR);
        let mut poller = world.flows.poller(["a"]);
        let remembers = |poller: &Poller| format!("{poller:?}").contains(&format!("{id:?}"));
        poller.poll(1).await.unwrap_err();
        assert!(remembers(&poller));

        for store in plain_stores(&world) {
            store.delete(id.to_string()).await.unwrap();
        }
        world.take("a").await;
        for _ in 0..2 {
            assert!(poller.poll(1).await.unwrap().is_empty());
        }
        assert!(!remembers(&poller));
    }
}

#[tokio::test]
async fn a_repeated_start_fails() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let start = world.flows.start("w", &json!({}));
    let id = start.send().await.unwrap();
    block(&world, id).await;
    assert!(names_one_of(&start.send().await.unwrap_err(), &[id]));
}

#[tokio::test]
async fn each_poller_and_worker_reports_one_whatever_else_has_just_tried_it() {
    for mut nodes in ready_and_due() {
        let world = World::new().await;
        nodes.push(Node::await_signal("go"));
        world.register("w", nodes).await;
        let id = world.start("w", json!({})).await;
        block(&world, id).await;
        world.advance(HOUR);
        let refusal = world.flows.signal(id, "go").await.unwrap_err();
        assert!(names_one_of(&refusal, &[id]));
        for _ in 0..2 {
            let refusal = world.flows.poller(["a"]).poll(1).await.unwrap_err();
            assert!(names_one_of(&refusal, &[id]));
        }
        let handlers = Handlers::new("w").effect("a", async |_: Value, _| Ok(()));
        let worker = world.worker(handlers).await;
        until(async || worker.last_error().is_some()).await;
        assert!(names_one_of(&worker.last_error().unwrap(), &[id]));
    }
}
