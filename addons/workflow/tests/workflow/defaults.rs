//! What goes wrong in service, met at default settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whitewater_testkit::Cluster;
use whitewater_workflow::{Changes, Handlers, Node, Permanent, Retry, Status, Waiting, Workflows};

use crate::support::*;

#[tokio::test]
async fn a_step_that_fails_once_is_retried() {
    let world = World::new().await;
    world
        .register(
            "w",
            [Node::fork([[Node::step("charge")], [Node::effect("ship")]])],
        )
        .await;
    let id = world.start("w", json!({})).await;
    world
        .finish("charge", Changes::new().set("payment_id", "p-1"))
        .await;
    world
        .flows
        .fail(world.take("ship").await.token(), "503")
        .await
        .unwrap();
    assert_eq!(world.inspect(id).await.status, Status::Running);
    world.advance(ms(1_000));
    world.finish("ship", ()).await;
    assert_eq!(
        world.result(id).await,
        ("completed".into(), json!({"payment_id": "p-1"}))
    );
}

#[tokio::test]
async fn a_failure_keeps_what_other_branches_wrote() {
    let world = World::new().await;
    let branches = [
        [Node::step("charge")],
        [Node::step("reserve")],
        [Node::effect("ship")],
    ];
    world.register("w", [Node::fork(branches)]).await;
    let id = world.start("w", json!({})).await;
    world
        .finish("charge", Changes::new().set("payment_id", "p-1"))
        .await;
    let slow = world.take("reserve").await.token();
    let refusal = Permanent::new("no such street");
    world
        .flows
        .fail(world.take("ship").await.token(), refusal)
        .await
        .unwrap();
    world
        .flows
        .complete(slow, Changes::new().set("shelf", 4))
        .await
        .unwrap();
    let reason = "failed: effect `ship`: permanent failure: no such street";
    assert_eq!(
        world.result(id).await,
        (reason.into(), json!({"payment_id": "p-1", "shelf": 4}))
    );
}

#[tokio::test]
async fn a_late_approval_is_not_taken_for_the_next_quote() {
    let world = World::new().await;
    let wait = Node::await_signal("approve").timeout(HOUR).escalate([]);
    world
        .register(
            "w",
            [Node::do_while([Node::step("quote"), wait], "unapproved")],
        )
        .await;
    let id = world.start("w", json!({})).await;
    world
        .finish("quote", Changes::new().set("price", 100))
        .await;
    world.advance(HOUR);
    world.finish("unapproved", true).await;
    world
        .finish("quote", Changes::new().set("price", 10_000))
        .await;
    let late = world.flows.signal(id, "approve").await.unwrap_err();
    assert!(late.is_conflict(), "{late}");
    assert!(world.poll("unapproved").await.is_empty());
}

#[derive(Serialize, Deserialize)]
struct Sum {
    line: u64,
    total: u64,
}

#[tokio::test]
async fn parallel_writes_to_one_key_fail_the_instance_and_name_the_key() {
    let world = World::new().await;
    world
        .register("w", [Node::for_each("lines", "line", [Node::step("add")])])
        .await;
    let add = async |mut sum: Sum, _| {
        sum.total += sum.line;
        Ok(sum)
    };
    let _worker = world.worker(Handlers::new("w").step("add", add)).await;
    for lines in [[100, 20, 3], [5, 5, 5]] {
        let id = world.start("w", json!({"lines": lines, "total": 0})).await;
        let status = world.result(id).await.0;
        assert!(
            status.starts_with("failed: ") && status.contains("`total`"),
            "{status}"
        );
    }
}

#[tokio::test]
async fn nested_fields_that_a_handlers_type_lacks_are_kept() {
    #[derive(Serialize, Deserialize)]
    struct Order {
        customer: Count,
        lines: Vec<Count>,
    }
    #[derive(Serialize, Deserialize)]
    struct Count {
        n: u32,
    }
    let world = World::new().await;
    world.register("w", [Node::step("count")]).await;
    let count = async |mut order: Order, _| {
        order.customer.n += 1;
        order.lines.iter_mut().for_each(|line| line.n += 1);
        Ok(order)
    };
    let _worker = world.worker(Handlers::new("w").step("count", count)).await;
    let order = |n: u32| {
        let lines = json!([{"sku": "a", "n": n}, {"sku": "b", "n": n + 1}]);
        json!({"customer": {"name": "Ada", "n": n}, "lines": lines})
    };
    let id = world.start("w", order(1)).await;
    assert_eq!(world.result(id).await, ("completed".into(), order(2)));
}

#[tokio::test]
async fn a_gated_child_ends_its_parent() {
    let world = World::new().await;
    world.register("fraud", [Node::gate("honest")]).await;
    world
        .register("w", [Node::sub_workflow("fraud"), Node::effect("ship")])
        .await;
    let id = world.start("w", json!({})).await;
    world.finish("honest", false).await;
    assert_eq!(
        world.inspect(id).await.status,
        Status::Gated("honest".into())
    );
}

/// The test's runtime has one thread, so a handler that blocked it would stop every heartbeat.
#[tokio::test]
async fn a_handler_that_blocks_its_thread_for_longer_than_a_lease_runs_once() {
    let cluster = Cluster::start().await.unwrap();
    let flows = Workflows::open(&cluster.client(), "shop").await.unwrap();
    flows
        .register(&graph("w", [Node::effect("a")]).compile().unwrap())
        .await
        .unwrap();
    let (runs, (release, released)) = (
        Arc::new(AtomicUsize::new(0)),
        std::sync::mpsc::channel::<()>(),
    );
    let (counted, released) = (
        Arc::clone(&runs),
        Arc::new(parking_lot::Mutex::new(released)),
    );
    let handlers = Handlers::new("w").effect("a", move |_: Value, _| {
        let (runs, released) = (Arc::clone(&counted), Arc::clone(&released));
        async move {
            runs.fetch_add(1, SeqCst);
            Ok(released.lock().recv_timeout(PATIENCE)?)
        }
    });
    let lease = ms(2_000);
    let _worker = flows.worker(handlers).lease(lease).start().await.unwrap();
    let id = flows.start("w", &()).await.unwrap();
    until(async || {
        let instance = flows.inspect(id).await.unwrap().unwrap();
        let age = instance.updated_at.as_nanos() - instance.started_at.as_nanos();
        age > (lease + lease / 2).as_nanos().try_into().unwrap()
    })
    .await;
    release.send(()).unwrap();
    assert_eq!(runs.load(SeqCst), 1);
    let ended = flows.await_completion(id, PATIENCE).await.unwrap();
    assert_eq!((ended.status, runs.load(SeqCst)), (Status::Completed, 1));
}

#[tokio::test]
async fn cancelling_frees_the_slots_of_handlers_that_hang() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let begun = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&begun);
    let handlers = Handlers::new("w").effect("a", move |context: Value, _| {
        counted.fetch_add(1, SeqCst);
        async move {
            if context["hangs"] == true {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    let _worker = world.worker(handlers).await;
    let mut hung = Vec::new();
    for _ in 0..16 {
        hung.push(world.start("w", json!({"hangs": true})).await);
    }
    until(async || begun.load(SeqCst) == 16).await;
    for id in hung {
        assert!(world.flows.cancel(id).await.unwrap());
    }
    let next = world.start("w", json!({})).await;
    assert_eq!(world.result(next).await.0, "completed");
}

#[tokio::test]
async fn a_step_that_kills_its_process_is_given_up_and_its_neighbours_are_not() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let poison = world.start("w", json!({})).await;
    let mut neighbours = Vec::new();
    for _ in 0..5 {
        neighbours.push(world.start("w", json!({})).await);
    }
    let mut deaths = 0;
    while let tasks = world.poll("a").await
        && !tasks.is_empty()
    {
        if tasks.iter().any(|task| task.instance() == poison) {
            deaths += 1;
            assert!(deaths <= 5, "it is tried for ever");
            world.advance(ms(30_000));
            continue;
        }
        for task in tasks {
            world.flows.complete(task.token(), ()).await.unwrap();
        }
    }
    let reason = "failed: effect `a`: 5 attempts in a row were lost with their workers";
    assert_eq!(world.result(poison).await.0, reason);
    for id in neighbours {
        assert_eq!(world.result(id).await.0, "completed");
    }
}

#[tokio::test]
async fn a_worker_names_a_version_whose_step_a_deploy_removed() {
    let world = World::new().await;
    let old = world
        .register("w", [Node::effect("removed"), Node::effect("kept")])
        .await;
    world.start("w", json!({})).await;
    world.register("w", [Node::effect("kept")]).await;
    let worker = world
        .worker(Handlers::new("w").effect("kept", async |_: Value, _| Ok(())))
        .await;
    until(async || worker.last_error().is_some()).await;
    let message = worker.last_error().unwrap().to_string();
    assert!(
        message.contains(&old.version().to_string()) && message.contains("`removed`"),
        "{message}"
    );
    until(async || {
        worker
            .unserved()
            .iter()
            .any(|waiting| waiting.version == old.version())
    })
    .await;
}

#[tokio::test]
async fn a_context_that_cannot_be_decoded_waits_for_a_deploy() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let id = world.start("w", json!({"line": 1})).await;
    let strict = world
        .worker(Handlers::new("w").effect("a", async |_: Sum, _| Ok(())))
        .await;
    until(async || world.flows.health().await.unwrap().blocked).await;
    // More tries than the retry policy has.
    for attempt in 2..=12 {
        let tried = |wait: &Waiting| matches!(wait, Waiting::Task { attempts, blocked: true, .. } if *attempts >= attempt);
        world.advance(ms(300_000));
        until(async || world.inspect(id).await.waiting.iter().any(tried)).await;
    }
    strict.stop().await;
    assert!(
        world
            .inspect(id)
            .await
            .last_error
            .unwrap()
            .contains("missing field `total`")
    );
    assert_eq!(all(world.flows.list().blocked()).await[0].id, id);
    let _mended = world
        .worker(Handlers::new("w").effect("a", async |_: Value, _| Ok(())))
        .await;
    assert_eq!(world.result(id).await.0, "completed");
}

#[tokio::test]
async fn an_old_replica_that_registers_its_graph_rolls_nothing_back() {
    let world = World::new().await;
    let old = world.register("w", [Node::effect("old")]).await;
    let new = world.register("w", [Node::effect("new")]).await;
    world.flows.register(&old).await.unwrap();
    assert_eq!(world.flows.workflow("w").await.unwrap(), Some(new.clone()));
    world.flows.set_latest("w", old.version()).await.unwrap();
    world.flows.register(&new).await.unwrap();
    assert_eq!(
        world.flows.versions("w").await.unwrap(),
        [new.version(), old.version()]
    );
}

#[test]
fn a_steps_queue_is_its_workflows_name() {
    let workflow = graph("order", [Node::step("ship")]).compile().unwrap();
    assert_eq!(workflow.steps().next().unwrap().queue, "order");
}

#[tokio::test]
async fn a_worker_names_a_step_that_no_worker_takes() {
    let world = World::new().await;
    world.register("retired", [Node::effect("a")]).await;
    world.register("w", [Node::effect("a")]).await;
    world.start("retired", json!({})).await;
    let worker = world
        .worker(Handlers::new("w").effect("a", async |_: Value, _| Ok(())))
        .await;
    world.advance(ms(60_000));
    until(async || {
        worker
            .unserved()
            .iter()
            .any(|waiting| waiting.workflow == "retired")
    })
    .await;
}

#[tokio::test]
async fn a_timeout_frees_the_slot_of_a_handler_that_hangs() {
    let world = World::new().await;
    world
        .register(
            "w",
            [Node::effect("a")
                .timeout(ms(50))
                .retry(Retry::fixed(2, ms(0)))],
        )
        .await;
    let hang = Handlers::new("w").effect("a", |_: Value, _| std::future::pending());
    let _worker = world
        .flows
        .worker(hang)
        .concurrency(1)
        .start()
        .await
        .unwrap();
    let id = world.start("w", json!({})).await;
    assert_eq!(
        world.result(id).await.0,
        "failed: effect `a`: timed out after 50ms"
    );
}

#[tokio::test]
async fn a_worker_runs_each_task_that_may_have_killed_a_process_alone() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(world.start("w", json!({})).await);
    }
    for _death in 0..2 {
        assert_eq!(world.poll("a").await.len(), 4);
        world.advance(ms(30_000));
    }
    for _ in 0..4 {
        ids.push(world.start("w", json!({})).await);
    }
    let running = Arc::new(AtomicUsize::new(0));
    let handlers = Handlers::new("w").effect("a", move |_: Value, task| {
        let running = Arc::clone(&running);
        async move {
            let before = running.fetch_add(1, SeqCst);
            tokio::time::sleep(ms(30)).await;
            let after = running.fetch_sub(1, SeqCst) - 1;
            match (task.attempt(), before + after) {
                (1, _) | (_, 0) => Ok(()),
                _ => Err(Permanent::new("it had company").into()),
            }
        }
    });
    let _worker = world.worker(handlers).await;
    for id in ids {
        assert_eq!(world.result(id).await.0, "completed");
    }
}
