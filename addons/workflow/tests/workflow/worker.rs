use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::Context;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use whitewater_workflow::{
    BoxError, Handlers, Node, Permanent, Retry, StatusKind, Task, Waiting, Workflow, handlers,
};

use crate::graph::EVERY_NODE;
use crate::support::*;

async fn nothing(_: Value, _: Task) -> Result<(), BoxError> {
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Line {
    line: String,
}

#[derive(Serialize, Deserialize)]
struct Bill {
    owing: u32,
    #[serde(default)]
    untouched: bool,
}

#[derive(Default)]
struct Shop<T> {
    chased: T,
}

#[handlers("every-node")]
impl<T: AsRef<AtomicUsize> + Send + Sync + 'static> Shop<T> {
    fn validate(&self, order: &mut Value) {
        order["valid"] = true.into();
    }

    async fn in_stock(&self, order: &Value) -> Result<bool, std::io::Error> {
        Ok(order["lines"] != json!([]))
    }

    fn is_fragile(&self, item: Line) -> bool {
        item.line == "vase"
    }

    async fn r#box(&self, item: &Line, task: &Task) -> Line {
        Line {
            line: format!("{} in box {}", item.line, task.index().unwrap()),
        }
    }

    async fn charge(&self, bill: &mut Bill, task: &Task) -> anyhow::Result<()> {
        anyhow::ensure!(task.attempt() > 1, "the bank is busy");
        bill.owing -= self.instalment();
        Ok(())
    }

    #[handler(name = "is-owing")]
    fn owes(&self, bill: &Bill) -> Result<bool, String> {
        Ok(bill.owing > 0)
    }

    async fn chase(&self, _: &Value) {
        self.chased.as_ref().fetch_add(1, SeqCst);
    }

    #[handler(skip)]
    fn instalment(&self) -> u32 {
        10
    }
}

#[tokio::test]
async fn every_kind_of_node_runs_nested_on_a_controlled_clock() {
    let world = World::new().await;
    world
        .flows
        .register(&Workflow::from_json(EVERY_NODE).unwrap())
        .await
        .unwrap();
    world.register("wrap", [Node::step("pad")]).await;
    let pad = async |item: Line, _| {
        Ok(Line {
            line: format!("padded {}", item.line),
        })
    };
    let shop = Arc::new(Shop::<Arc<AtomicUsize>>::default());
    let worker = world
        .flows
        .worker(Arc::clone(&shop))
        .handlers(Handlers::new("wrap").step("pad", pad));
    let worker = worker
        .lease(100 * HOUR)
        .poll_interval(ms(10))
        .start()
        .await
        .unwrap();
    let queues = Vec::from_iter(worker.queues()).join(",");
    assert_eq!(queues, "every-node,front desk,pad,rules");

    let empty = world.start("every-node", json!({"lines": []})).await;
    assert_eq!(
        world.result(empty).await,
        ("gated:in-stock".into(), json!({"lines": [], "valid": true}))
    );

    let id = world
        .start(
            "every-node",
            json!({"lines": ["vase", "book"], "owing": 20}),
        )
        .await;
    let waits_only_for = async |expected: fn(&Waiting) -> bool| {
        until(async || matches!(&world.inspect(id).await.waiting[..], [only] if expected(only)))
            .await;
    };
    for _instalment in 0..2 {
        waits_only_for(|wait| matches!(wait, Waiting::Task { step, attempts: 1, claimed: false, .. } if step.name == "charge")).await;
        world.advance(ms(10));
        waits_only_for(|wait| matches!(wait, Waiting::Sleep(_))).await;
        world.advance(ms(60_000));
    }
    waits_only_for(|wait| matches!(wait, Waiting::Signal { .. })).await;
    assert_eq!(shop.chased.load(SeqCst), 0);
    world.advance(HOUR);
    let expected = json!({"lines": ["padded vase", "book in box 1"], "owing": 0, "valid": true});
    assert_eq!(world.result(id).await, ("completed".into(), expected));
    assert_eq!(shop.chased.load(SeqCst), 1);
    assert_eq!(
        world.inspect(id).await.last_error.unwrap(),
        "step `charge`: the bank is busy"
    );
}

#[tokio::test]
async fn a_typo_or_a_wrong_kind_fails_at_once_and_lists_the_real_steps() {
    let world = World::new().await;
    world
        .register("w", [Node::gate("in-stock"), Node::effect("ship")])
        .await;
    let ship = || Handlers::new("w").effect("ship", nothing);
    let worker = |handlers| world.flows.worker(handlers);
    for (worker, expected) in [
        (
            worker(
                Handlers::new("w")
                    .effect("shp", nothing)
                    .effect("in_stock", nothing),
            ),
            "the effect handler `in_stock` is of the wrong kind for the predicate `in-stock`; \
             the handler `shp` matches no step. The workflow `w` has: effect `ship`, predicate `in-stock`",
        ),
        (
            worker(ship().effect("Ship", nothing)),
            "`ship` and `Ship` handle the same step of `w`",
        ),
        (
            worker(ship()).queues(["shp"]),
            "the worker's queues (`shp`) must be among its handlers': `ship`",
        ),
        (
            worker(Handlers::new("x").effect("ship", nothing)),
            "the workflow `x` is not registered",
        ),
        (worker(Handlers::new("w")), "the worker has no handlers"),
        (
            worker(ship()).concurrency(0),
            "a worker's concurrency and poll interval cannot be zero",
        ),
        (worker(ship()).lease(ms(0)), "a lease cannot be zero"),
    ] {
        assert_eq!(worker.start().await.unwrap_err().message(), expected);
    }
}

#[tokio::test]
async fn a_worker_waits_for_registration() {
    let world = World::new().await;
    let recording = world.cluster.record();
    let worker = world.flows.worker(Handlers::new("w").effect("a", nothing));
    let worker = tokio::spawn(worker.wait_for_registration(PATIENCE).start());
    until(async || recording.of("state_store.lookup").len() > 3).await;
    world.register("w", [Node::effect("a")]).await;
    let _worker = worker.await.unwrap().unwrap();
    assert_eq!(
        world.result(world.start("w", json!({})).await).await.0,
        "completed"
    );
}

#[tokio::test]
async fn a_worker_takes_only_its_own_steps_and_serves_older_versions() {
    let world = World::new().await;
    let shared = |name| Node::effect(name).queue("shared");
    world
        .register(
            "w",
            [shared("removed"), shared("theirs"), Node::effect("far")],
        )
        .await;
    let id = world.start("w", json!({})).await;
    world
        .register("w", [shared("theirs"), Node::effect("far")])
        .await;
    let handlers = Handlers::new("w")
        .effect("removed", nothing)
        .effect("far", nothing);
    let _worker = world
        .flows
        .worker(handlers)
        .queues(["shared"])
        .poll_interval(ms(10))
        .start()
        .await
        .unwrap();
    for (name, queue) in [("theirs", "shared"), ("far", "far")] {
        let is_next =
            |wait: &Waiting| matches!(wait, Waiting::Task { step, .. } if step.name == name);
        until(async || world.inspect(id).await.waiting.iter().any(is_next)).await;
        let polls = || world.cluster.request_count("state_store.get_by").unwrap();
        let before = polls();
        until(async || polls() > before + 12).await;
        let task = world.take(queue).await;
        assert_eq!(task.attempt(), 1);
        world.flows.complete(task.token(), ()).await.unwrap();
    }
}

/// A handler for `held` that announces each task and then waits for a permit.
fn held() -> (Handlers, mpsc::UnboundedReceiver<Task>, Arc<Semaphore>) {
    let ((begin, begun), permits) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let gate = Arc::clone(&permits);
    let handlers = Handlers::new("w").effect("held", move |_: Value, task| {
        let (announced, gate) = (begin.send(task), Arc::clone(&gate));
        async move {
            announced?;
            gate.acquire().await?.forget();
            Ok(())
        }
    });
    (handlers, begun, permits)
}

#[tokio::test]
async fn concurrency_is_bounded_and_a_stop_finishes_what_was_begun() {
    let world = World::new().await;
    world
        .register("w", [Node::effect("held"), Node::effect("held")])
        .await;
    join_all((0..8).map(|_| world.start("w", json!({})))).await;
    let (handlers, mut begun, permits) = held();
    let worker = world
        .flows
        .worker(handlers)
        .concurrency(3)
        .poll_interval(ms(10))
        .start()
        .await
        .unwrap();
    until(async || begun.len() >= 3).await;
    let mut stop = Box::pin(worker.stop());
    assert!(tokio::time::timeout(ms(100), &mut stop).await.is_err());
    permits.add_permits(100);
    stop.await;

    let mut finished = Vec::new();
    begun.recv_many(&mut finished, 100).await;
    assert_eq!(finished.len(), 3);
    let left = world.poll("held").await;
    assert_eq!(
        (left.len(), left.iter().all(|task| task.attempt() == 1)),
        (8, true)
    );
    assert!(
        left.iter()
            .all(|task| finished.iter().all(|done| done.token() != task.token()))
    );
}

#[tokio::test]
async fn heartbeats_hold_a_task_and_notice_a_cancellation() {
    let world = World::new().await;
    world.register("w", [Node::effect("held")]).await;
    let id = world.start("w", json!({})).await;
    let (handlers, mut begun, _permits) = held();
    let _worker = world
        .flows
        .worker(handlers)
        .lease(ms(60))
        .start()
        .await
        .unwrap();
    let task = begun.recv().await.unwrap();
    for _ in 0..3 {
        let renewed = world.inspect(id).await.updated_at;
        world.advance(ms(50));
        until(async || world.inspect(id).await.updated_at > renewed).await;
        assert!(world.poll("held").await.is_empty());
    }
    assert!(!task.is_obsolete());
    world.flows.cancel(id).await.unwrap();
    tokio::time::timeout(PATIENCE, task.obsolete())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_dropped_workers_task_is_run_again_with_the_same_key() {
    let world = World::new().await;
    world.register("w", [Node::effect("held")]).await;
    let id = world.start("w", json!({})).await;
    let (handlers, mut begun, permits) = held();
    let doomed = world.worker(handlers.clone()).await;
    let first = begun.recv().await.unwrap();
    drop(doomed);
    let _heir = world.worker(handlers).await;
    world.advance(HOUR);
    let second = begun.recv().await.unwrap();
    assert_eq!(
        (second.attempt(), second.idempotency_key()),
        (2, first.idempotency_key())
    );
    permits.add_permits(1);
    assert_eq!(world.result(id).await.0, "completed");
}

struct Fragile;

#[handlers("w")]
impl Fragile {
    async fn a(&self, item: &Line, task: &Task) -> anyhow::Result<()> {
        match item.line.as_str() {
            "panic" => panic!("at attempt {}", task.attempt()),
            "wrapped" => Err(Permanent::new(task.attempt().to_string())).context("declined"),
            _ => Err(Permanent::new(task.attempt().to_string()).into()),
        }
    }
}

#[tokio::test]
async fn errors_and_panics_fail_the_attempt_and_permanent_ones_the_instance() {
    let world = World::new().await;
    world
        .register("w", [Node::effect("a").retry(Retry::fixed(2, ms(0)))])
        .await;
    let _worker = world.worker(Fragile).await;
    for (context, reason) in [
        (
            json!({"line": "panic"}),
            "the handler panicked: at attempt 2",
        ),
        (json!({"line": "bare"}), "permanent failure: 1"),
        (json!({"line": "wrapped"}), "declined: permanent failure: 1"),
    ] {
        let id = world.start("w", context).await;
        assert_eq!(
            world.result(id).await.0,
            format!("failed: effect `a`: {reason}")
        );
    }
}

#[tokio::test]
async fn an_endless_loop_starves_no_other_instance() {
    let world = World::new().await;
    world
        .register("w", [Node::do_while([Node::effect("a")], "endless")])
        .await;
    let handlers = Handlers::new("w")
        .effect("a", nothing)
        .predicate("endless", async |context: Value, _| {
            Ok(context["endless"] == true)
        });
    world.start("w", json!({"endless": true})).await;
    let _worker = world
        .flows
        .worker(handlers)
        .concurrency(1)
        .start()
        .await
        .unwrap();
    assert_eq!(
        world.result(world.start("w", json!({})).await).await.0,
        "completed"
    );
    assert_eq!(
        all(world.flows.list().status(StatusKind::Running))
            .await
            .len(),
        1
    );
}
