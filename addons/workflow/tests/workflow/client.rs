use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::{Value, json};
use whitewater_client::{ErrorKind, RetryPolicy, Timestamp};
use whitewater_testkit::Fault;
use whitewater_workflow::limits::MAX_CONTEXT_BYTES;
use whitewater_workflow::{
    Changes, Node, Permanent, Report, Status, StatusKind, Waiting, Workflows,
};

use crate::support::*;

#[tokio::test]
async fn a_running_instance_keeps_its_version() {
    let world = World::new().await;
    assert_eq!(world.flows.workflow("w").await.unwrap(), None);
    let old = world
        .register("w", [Node::effect("a"), Node::effect("old")])
        .await;
    let early = world.start("w", json!({})).await;
    let new = world.register("w", [Node::effect("new")]).await;

    let other = world.join(world.cluster.client()).await;
    assert_eq!(other.workflow("w").await.unwrap(), Some(new.clone()));
    assert_eq!(
        other.workflow_version("w", old.version()).await.unwrap(),
        Some(old.clone())
    );
    assert_eq!(
        other.workflow_version("x", old.version()).await.unwrap(),
        None
    );
    other
        .complete(world.take("a").await.token(), ())
        .await
        .unwrap();
    assert_eq!(world.take("old").await.instance(), early);

    let late = other.start("w", &()).await.unwrap();
    let pinned = other.start("w", &()).version(old.version()).await.unwrap();
    assert_eq!(world.inspect(late).await.version, new.version());
    assert_eq!(world.inspect(pinned).await.version, old.version());
    other.set_latest("w", old.version()).await.unwrap();
    assert_eq!(world.flows.workflow("w").await.unwrap(), Some(old));
}

#[tokio::test]
async fn a_start_is_safe_to_repeat() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let start = world.flows.start("w", &json!({"n": 1}));
    world
        .cluster
        .inject(on_writes_of(
            start.id(),
            Fault::status_after_commit(400, "scripted").once(),
        ))
        .unwrap();
    start.send().await.unwrap_err();
    assert_eq!(start.send().await.unwrap(), start.id());

    let other = world.join(world.cluster.client()).await;
    let correlated = |flows: &Workflows, n| {
        flows
            .start("w", &json!({"n": n}))
            .correlation_id("o-1")
            .into_future()
    };
    for id in join_all([correlated(&world.flows, 1), correlated(&other, 1)]).await {
        assert_eq!(id.unwrap(), other.correlated("w", "o-1"));
    }
    assert!(correlated(&other, 2).await.unwrap_err().is_conflict());
    assert_eq!(world.poll("a").await.len(), 2);
    assert_eq!(
        world
            .inspect(other.correlated("w", "o-1"))
            .await
            .correlation_id
            .unwrap(),
        "o-1"
    );
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let flows = &world.flows;
    for (start, cause) in [
        (flows.start("x", &()), "the workflow `x` is not registered"),
        (
            flows.start("w", &vec![1]),
            "a context must be a JSON object",
        ),
        (flows.start("w", &BTreeMap::from([(1, f64::NAN)])), "NaN"),
        (
            flows.start("w", &BTreeMap::from([(1, u128::MAX)])),
            "out of range",
        ),
        (
            flows.start("w", &json!({"a": "x".repeat(MAX_CONTEXT_BYTES)})),
            "the limit is 32768",
        ),
        (
            flows.start("w", &()).correlation_id(""),
            "the correlation id is empty",
        ),
        (
            flows
                .start("w", &())
                .version("0123456789abcdef".parse().unwrap()),
            "no registered version",
        ),
    ] {
        let error = format!("{:?}", start.await.unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(all(flows.list()).await, []);

    let nobody = flows.correlated("w", "nobody");
    assert_eq!(flows.inspect(nobody).await.unwrap(), None);
    for error in [
        flows.cancel(nobody).await.unwrap_err(),
        flows.signal(nobody, "go").await.unwrap_err(),
        flows.await_completion(nobody, PATIENCE).await.unwrap_err(),
    ] {
        assert_eq!(error.message(), format!("there is no instance {nobody}"));
    }
}

#[tokio::test]
async fn the_number_of_stores_is_recorded() {
    let world = World::new().await;
    let client = world.cluster.client();
    assert_eq!(
        Workflows::open(&client, "shop")
            .await
            .unwrap()
            .health()
            .await
            .unwrap()
            .stores,
        2
    );
    assert!(
        Workflows::builder(&client, "shop")
            .stores(3)
            .open()
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert!(
        Workflows::builder(&client, "other")
            .stores(0)
            .open()
            .await
            .unwrap_err()
            .is_refused()
    );
}

#[tokio::test]
async fn instances_are_listed_by_workflow_and_status() {
    let world = World::new().await;
    world.register("w", [Node::gate("ok")]).await;
    world.register("w2", [Node::sleep(HOUR)]).await;
    join_all((0..140).map(|_| world.start("w2", json!({})))).await;
    join_all((0..5).map(|_| world.start("w", json!({})))).await;
    let [a, b, c, d, e] = world.poll("ok").await.try_into().unwrap();
    world.flows.complete(b.token(), true).await.unwrap();
    world.flows.complete(c.token(), false).await.unwrap();
    world
        .flows
        .fail(d.token(), Permanent::new("broken"))
        .await
        .unwrap();
    assert!(world.flows.cancel(e.instance()).await.unwrap());
    assert!(!world.flows.cancel(b.instance()).await.unwrap());
    assert_eq!(
        world.flows.complete(e.token(), true).await.unwrap(),
        Report::Obsolete
    );

    for (status, task) in StatusKind::ALL.into_iter().zip([a, b, c, d, e]) {
        let listed = all(world.flows.list().workflow("w").status(status)).await;
        assert_eq!(listed, [world.inspect(task.instance()).await]);
    }
    assert_eq!(all(world.flows.list().workflow("w")).await.len(), 5);
    assert_eq!(
        all(world.flows.list().status(StatusKind::Running))
            .await
            .len(),
        141
    );
    assert_eq!(all(world.flows.list()).await.len(), 145);
}

#[tokio::test]
async fn health_shows_work_that_nobody_does() {
    let world = World::new().await;
    world
        .register("w", [Node::sleep(HOUR), Node::effect("a")])
        .await;
    let id = world.start("w", json!({})).await;
    assert_eq!(
        world.inspect(id).await.waiting,
        [Waiting::Sleep(Timestamp::from_nanos(3_600_000_000_000))]
    );
    assert_eq!(
        world
            .flows
            .await_completion(id, ms(20))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::TimedOut
    );
    let backlog = async || {
        world
            .flows
            .health()
            .await
            .map(|health| (health.timer_delay, health.tasks_waiting))
            .unwrap()
    };
    assert_eq!(backlog().await, (ms(0), false));
    world.advance(3 * HOUR);
    assert_eq!(backlog().await, (2 * HOUR, false));
    assert!(world.poll("another queue").await.is_empty());
    assert_eq!(backlog().await, (ms(0), true));
}

#[tokio::test]
async fn an_early_signal_is_kept_once_and_a_late_one_is_too_late() {
    let world = World::new().await;
    world
        .register(
            "w",
            [Node::effect("a"), Node::await_signal("go").timeout(HOUR)],
        )
        .await;
    let id = world.start("w", json!({})).await;
    let signal = || {
        world
            .flows
            .signal(id, "go")
            .payload(&json!({"by": "ops"}))
            .id("approval-1")
    };
    signal().await.unwrap();
    signal().await.unwrap();
    assert_eq!(world.inspect(id).await.kept_signals, ["go"]);
    world
        .flows
        .complete(world.take("a").await.token(), ())
        .await
        .unwrap();
    assert_eq!(
        world.result(id).await,
        ("completed".into(), json!({"by": "ops"}))
    );
    signal().await.unwrap();

    let slow = world.start("w", json!({})).await;
    world
        .flows
        .complete(world.take("a").await.token(), ())
        .await
        .unwrap();
    world.advance(HOUR);
    let late = world.flows.signal(slow, "go").await.unwrap_err();
    assert_eq!(
        late.message(),
        "the instance has ended as failed: the signal `go` did not come in time"
    );
}

#[tokio::test]
async fn a_hand_made_worker_is_fenced_by_the_next_attempt() {
    let world = World::new().await;
    world
        .register("w", [Node::step("a").timeout(2 * HOUR)])
        .await;
    let id = world.start("w", json!({})).await;
    let first = world.take("a").await;
    assert_eq!(
        world.flows.heartbeat(first.token(), HOUR).await.unwrap(),
        Report::Accepted
    );
    world.advance(HOUR - ms(1));
    assert!(world.poll("a").await.is_empty());
    world.advance(ms(1));
    let second = world.take("a").await;
    assert_eq!(
        (second.attempt(), second.idempotency_key()),
        (2, first.idempotency_key())
    );

    let by = |n| Changes::new().set("by", n);
    assert_eq!(
        world.flows.complete(first.token(), by(1)).await.unwrap(),
        Report::Obsolete
    );
    let passed_on = second.token().to_string().parse().unwrap();
    assert_eq!(
        world.flows.complete(passed_on, by(2)).await.unwrap(),
        Report::Accepted
    );
    assert_eq!(
        world.result(id).await,
        ("completed".into(), json!({"by": 2}))
    );
}

#[tokio::test]
async fn a_result_whose_reply_is_lost_counts_once() {
    let world = World::new().await;
    world
        .register(
            "w",
            [Node::for_each(
                "list",
                "n",
                [Node::step("a"), Node::effect("b")],
            )],
        )
        .await;
    let id = world.start("w", json!({"list": [1]})).await;
    let token = world.take("a").await.token();
    let hasty = RetryPolicy::default().with_backoff(HOUR, HOUR);
    let hasty = world
        .join(world.cluster.client_builder().retry(hasty).build().unwrap())
        .await;
    let lost = world
        .cluster
        .inject(on_writes_of(id, Fault::lose_reply()))
        .unwrap();
    assert!(
        hasty
            .complete(token, Changes::new().set("n", 2))
            .await
            .unwrap_err()
            .is_ambiguous()
    );
    lost.clear();
    assert_eq!(
        world
            .flows
            .complete(token, Changes::new().set("n", 3))
            .await
            .unwrap(),
        Report::Obsolete
    );

    let task = world.take("b").await;
    world
        .cluster
        .inject(on_writes_of(id, Fault::lose_reply().times(2)))
        .unwrap();
    assert_eq!(
        world.flows.complete(task.token(), ()).await.unwrap(),
        Report::Accepted
    );
    assert_eq!(
        world.result(id).await,
        ("completed".into(), json!({"list": [2]}))
    );
}

#[tokio::test]
async fn a_stale_replica_causes_no_wrong_answer() {
    let world = World::new().await;
    // A client keeps reading from the node that last answered it.
    for node in [1, 2] {
        let unreadable = Fault::lose_request().on("state_store.lookup").node(node);
        world.cluster.inject(unreadable).unwrap();
    }
    let mut behind = Vec::new();
    for _ in 0..4 {
        behind.push(world.join(world.cluster.client()).await);
    }
    world.cluster.clear_faults();
    world.cluster.set_lag(3, HOUR).unwrap();
    world.cluster.clock().advance(2 * HOUR);
    world
        .register(
            "w",
            [
                Node::effect("a"),
                Node::await_signal("go"),
                Node::effect("b"),
            ],
        )
        .await;
    let id = world.start("w", json!({})).await;
    world.advance(HOUR);
    let token = world.take("a").await.token();

    let recording = world.cluster.record();
    assert_eq!(
        behind[0].complete(token, ()).await.unwrap(),
        Report::Accepted
    );
    behind[1].signal(id, "go").await.unwrap();
    assert_eq!(behind[2].poller(["b"]).poll(1).await.unwrap().len(), 1);
    assert!(behind[0].cancel(id).await.unwrap());
    assert_eq!(
        behind[3]
            .await_completion(id, PATIENCE)
            .await
            .unwrap()
            .status,
        Status::Cancelled
    );
    let first_read = recording.of("state_store.lookup").remove(0).answer.unwrap();
    assert_eq!(
        first_read.json().unwrap()["found"],
        false,
        "the replica was behind"
    );
}

#[tokio::test]
async fn a_fork_is_ready_on_all_of_its_queues_at_once() {
    let world = World::new().await;
    let queues = Vec::from_iter((0..12).map(|n| format!("q{n}")));
    world
        .register(
            "w",
            [Node::fork(queues.iter().map(|queue| [Node::effect(queue)]))],
        )
        .await;
    world.register("other", [Node::effect("q0")]).await;
    world.start("other", json!({})).await;
    let id = world.start("w", json!({})).await;
    let mut tasks = Vec::new();
    for queue in &queues {
        tasks.extend(
            world
                .flows
                .poller([queue])
                .workflow("w")
                .poll(9)
                .await
                .unwrap(),
        );
    }
    assert_eq!(
        Vec::from_iter(tasks.iter().map(|task| task.step().queue.clone())),
        queues
    );
    for report in join_all(
        tasks
            .iter()
            .map(|task| world.flows.complete(task.token(), ())),
    )
    .await
    {
        assert_eq!(report.unwrap(), Report::Accepted);
    }
    assert_eq!(world.result(id).await.0, "completed");
}

#[tokio::test]
async fn the_fullest_instance_can_still_be_claimed_and_fail() {
    let world = World::new().await;
    let each = Node::for_each("list", "n", [Node::step("a")]);
    world.register("w", [each, Node::await_signal("go")]).await;
    let context = json!({"list": vec![0; 64], "text": "z".repeat(MAX_CONTEXT_BYTES - 200)});
    let id = world.start("w", context.clone()).await;
    world
        .flows
        .signal(id, "go")
        .payload(&json!({"more": "z".repeat(7_900)}))
        .await
        .unwrap();
    let mut poller = world.flows.poller(["a"]);
    let tasks = poller.poll(100).await.unwrap();
    assert_eq!(tasks.len(), 64);
    world
        .flows
        .complete(
            tasks[0].token(),
            Changes::new().set("big", "z".repeat(100_000)),
        )
        .await
        .unwrap();
    // The others are still out, and the failure waits for them.
    world.advance(HOUR);
    assert!(poller.poll(1).await.unwrap().is_empty());
    let (status, kept): (_, Value) = world.result(id).await;
    assert!(
        status.starts_with("failed: step `a`: the context would have 13"),
        "{status}"
    );
    assert_eq!(kept, context);
}
