use serde_json::json;
use whitewater_testkit::Fault;
use whitewater_workflow::{
    Changes, InstanceId, Node, Permanent, Report, Status, StatusKind, Waiting,
};

use crate::support::*;

async fn child_of(world: &World, parent: InstanceId) -> InstanceId {
    match world.inspect(parent).await.waiting[..] {
        [Waiting::Child(child)] => child,
        ref other => panic!("the parent waits for {other:?}"),
    }
}

/// Lets any worker take over the hand-overs that are outstanding.
async fn sweep(world: &World) {
    world.cluster.clear_faults();
    world.advance(ms(5_000));
    assert!(world.poll("no such queue").await.is_empty());
}

#[tokio::test]
async fn each_hand_over_is_retried_until_it_is_made() {
    let world = World::new().await;
    world.register("child", [Node::step("work")]).await;
    world
        .register(
            "parent",
            [Node::sub_workflow("child"), Node::effect("after")],
        )
        .await;
    let start = world.flows.start("parent", &json!({"n": 1}));
    let parent = start.id();
    // Only the write that records the hand-over gets through.
    let recorded = world
        .cluster
        .inject(on_writes_of(parent, Fault::delay_reply(HOUR)))
        .unwrap();
    let starting = tokio::spawn(start.into_future());
    recorded.wait_for_hits(1).await;
    starting.abort();
    recorded.clear();
    let child = child_of(&world, parent).await;
    assert_eq!(world.flows.inspect(child).await.unwrap(), None);

    // The child starts but the parent is not told, so the start is repeated.
    world
        .cluster
        .inject(on_writes_of(parent, refusal().nth(2)))
        .unwrap();
    world.advance(ms(5_000));
    let task = world.take("work").await;
    sweep(&world).await;
    assert!(world.poll("work").await.is_empty());
    assert_eq!(
        (task.instance(), world.inspect(child).await.parent),
        (child, Some(parent))
    );

    world
        .cluster
        .inject(on_writes_of(parent, refusal()))
        .unwrap();
    world
        .flows
        .complete(task.token(), Changes::new().set("m", 2))
        .await
        .unwrap();
    assert_eq!(child_of(&world, parent).await, child);
    sweep(&world).await;
    world
        .flows
        .complete(world.take("after").await.token(), ())
        .await
        .unwrap();
    assert_eq!(
        world.result(parent).await,
        ("completed".into(), json!({"n": 1, "m": 2}))
    );
    world.advance(HOUR);
    assert_eq!(
        world.flows.health().await.unwrap().timer_delay,
        ms(0),
        "nothing is still owed"
    );
}

#[tokio::test]
async fn cancellation_reaches_every_descendant() {
    let world = World::new().await;
    world.register("leaf", [Node::await_signal("never")]).await;
    world
        .register(
            "middle",
            [Node::for_each("list", "n", [Node::sub_workflow("leaf")])],
        )
        .await;
    world.register("top", [Node::sub_workflow("middle")]).await;
    let count = async |status| all(world.flows.list().status(status)).await.len();
    let top = world.start("top", json!({"list": [1, 2, 3]})).await;
    assert_eq!(count(StatusKind::Running).await, 5);

    world
        .cluster
        .inject(on_writes_of(child_of(&world, top).await, refusal()))
        .unwrap();
    assert!(world.flows.cancel(top).await.unwrap());
    assert_eq!(
        count(StatusKind::Running).await,
        5,
        "each waits for its children"
    );
    sweep(&world).await;
    assert_eq!(count(StatusKind::Cancelled).await, 5);
}

#[tokio::test]
async fn a_child_that_is_started_after_its_parent_was_cancelled_never_runs() {
    let world = World::new().await;
    world.register("child", [Node::effect("work")]).await;
    world
        .register("parent", [Node::sub_workflow("child")])
        .await;
    let slow = world.join(world.cluster.client()).await;
    let start = slow.start("parent", &());
    let parent = start.id();
    let second_row = Fault::delay_request(HOUR)
        .on(WRITE)
        .containing("put_row")
        .nth(2);
    let held = world.cluster.inject(second_row).unwrap();
    let starting = tokio::spawn(start.into_future());
    held.wait_for_hits(1).await;

    let child = child_of(&world, parent).await;
    world.flows.cancel(parent).await.unwrap();
    held.clear();
    starting.await.unwrap().unwrap();
    assert_eq!(world.flows.inspect(child).await.unwrap(), None);
    assert!(world.poll("work").await.is_empty());
    assert_eq!(world.inspect(parent).await.status, Status::Cancelled);
}

#[tokio::test]
async fn a_failed_child_fails_its_parent_and_cancels_its_siblings() {
    let world = World::new().await;
    let pinned = world
        .register("child", [Node::effect("work")])
        .await
        .version();
    world.register("child", [Node::effect("newer")]).await;
    let children = [
        [Node::sub_workflow("child").version(pinned)],
        [Node::sub_workflow("child")],
    ];
    world.register("parent", [Node::fork(children)]).await;
    let parent = world.start("parent", json!({})).await;
    let sibling = world.take("newer").await;
    world
        .flows
        .fail(world.take("work").await.token(), Permanent::new("broken"))
        .await
        .unwrap();
    assert_eq!(world.inspect(parent).await.status, Status::Running);
    let heartbeat = world.flows.heartbeat(sibling.token(), HOUR).await;
    assert_eq!(heartbeat.unwrap(), Report::Obsolete);
    world.flows.fail(sibling.token(), "stopped").await.unwrap();
    assert_eq!(
        world.result(parent).await.0,
        "failed: sub-workflow `child` failed: effect `work`: permanent failure: broken"
    );
    assert_eq!(
        world.inspect(sibling.instance()).await.status,
        Status::Cancelled
    );
}

#[tokio::test]
async fn a_child_that_cannot_start_fails_its_parent() {
    let world = World::new().await;
    world
        .register("parent", [Node::sub_workflow("missing")])
        .await;
    let status = world.result(world.start("parent", json!({})).await).await.0;
    assert_eq!(
        status,
        "failed: sub-workflow `missing` failed: the workflow `missing` is not registered"
    );

    world
        .register("endless", [Node::sub_workflow("endless")])
        .await;
    let status = world
        .result(world.start("endless", json!({})).await)
        .await
        .0;
    assert!(
        status.ends_with("SubWorkflows nest more than 16 levels deep"),
        "{status}"
    );
}
