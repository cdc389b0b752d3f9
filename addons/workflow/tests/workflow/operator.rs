//! Looking at instances, and mending them.

use serde_json::json;
use whitewater_client::wire::StateStoreResource;
use whitewater_workflow::{Changes, Node, Status, StatusKind, Waiting, Workflows};

use crate::support::*;

#[tokio::test]
async fn a_failed_instance_shows_its_place_and_history_and_goes_on_under_the_same_key() {
    let world = World::new().await;
    world
        .register("w", [Node::step("charge"), Node::effect("ship")])
        .await;
    let id = world.start("w", json!({})).await;
    world
        .finish("charge", Changes::new().set("paid", true))
        .await;
    world
        .flows
        .fail(world.take("ship").await.token(), "503")
        .await
        .unwrap();
    world.advance(ms(200));
    let failed = world.refuse("ship").await;
    let diagram = world.inspect(id).await.to_mermaid();
    assert_eq!(
        Vec::from_iter(diagram.lines().filter(|line| line.ends_with(":::here"))),
        [r#"    n1[/"ship"/]:::here"#]
    );

    assert!(world.flows.retry(id).await.unwrap());
    assert!(!world.flows.retry(id).await.unwrap());
    assert_eq!(
        world.finish("ship", ()).await.idempotency_key(),
        failed.idempotency_key()
    );
    let instance = world.inspect(id).await;
    let history = Vec::from_iter(instance.history.entries.iter().map(ToString::to_string));
    let expected = [
        "started",
        "claimed `charge`, attempt 1",
        "completed `charge`, attempt 1",
        "claimed `ship`, attempt 1",
        "failed `ship`, attempt 1: 503",
        "claimed `ship`, attempt 2",
        "failed `ship`, attempt 2: permanent failure: no",
        "stopping: failed: effect `ship`: permanent failure: no",
        "ended: failed",
        "retried",
        "claimed `ship`, attempt 3",
        "completed `ship`, attempt 3",
        "ended: completed",
    ];
    assert_eq!(history, expected);
    let json = serde_json::to_value(&instance).unwrap();
    assert_eq!(
        (&json["status"], &json["context"]),
        (&json!("completed"), &json!({"paid": true}))
    );
    assert_eq!(
        json["history"]["entries"][3]["idempotency_key"],
        failed.idempotency_key().to_string()
    );
    assert!(world.flows.retry(id).await.unwrap_err().is_conflict());
}

#[tokio::test]
async fn a_retry_reaches_the_failed_child_and_its_cancelled_sibling() {
    let world = World::new().await;
    world.register("a", [Node::effect("a")]).await;
    world
        .register("b", [Node::effect("b1"), Node::effect("b2")])
        .await;
    world
        .register(
            "w",
            [Node::fork([
                [Node::sub_workflow("a")],
                [Node::sub_workflow("b")],
            ])],
        )
        .await;
    let id = world.start("w", json!({})).await;
    world.finish("b1", ()).await;
    let mut keys = Vec::new();
    for _ in 0..2 {
        let failed = world.refuse("a").await;
        keys.push(failed.idempotency_key());
        assert_eq!(world.inspect(id).await.status.kind(), StatusKind::Failed);
        let refusal = world.flows.retry(failed.instance()).await.unwrap_err();
        assert!(
            refusal
                .to_string()
                .contains(&format!("through its parent {id}")),
            "{refusal}"
        );
        assert!(world.flows.retry(id).await.unwrap());
    }
    assert_eq!(keys, [world.finish("a", ()).await.idempotency_key(); 2]);
    assert!(world.poll("b1").await.is_empty());
    world.finish("b2", ()).await;
    assert_eq!(world.result(id).await.0, "completed");
}

#[tokio::test]
async fn a_report_from_before_a_retry_does_not_fail_the_parent_again() {
    let world = World::new().await;
    world.register("child", [Node::effect("a")]).await;
    world.register("w", [Node::sub_workflow("child")]).await;
    let id = world.start("w", json!({})).await;
    let child = world.take("a").await;
    // The child's failure is stored, but not that it was reported, nor that it was retried.
    world
        .cluster
        .inject(on_writes_of(child.instance(), refusal().nth(2)))
        .unwrap();
    world
        .flows
        .fail(child.token(), whitewater_workflow::Permanent::new("no"))
        .await
        .unwrap();
    world.advance(ms(1_000));
    world
        .cluster
        .inject(on_writes_of(child.instance(), refusal().once()))
        .unwrap();
    assert!(world.flows.retry(id).await.unwrap());
    world.advance(ms(4_000));
    assert!(world.poll("a").await.is_empty());
    assert_eq!(world.inspect(id).await.status, Status::Running);
    world.advance(ms(1_000));
    world.finish("a", ()).await;
    assert_eq!(world.result(id).await.0, "completed");
}

#[tokio::test]
async fn a_child_that_could_not_start_is_started_by_a_retry() {
    let world = World::new().await;
    world.register("w", [Node::sub_workflow("late")]).await;
    let id = world.start("w", json!({})).await;
    world.register("late", [Node::effect("a")]).await;
    assert!(world.flows.retry(id).await.unwrap());
    world.finish("a", ()).await;
    assert_eq!(world.result(id).await.0, "completed");
}

#[tokio::test]
async fn ended_instances_are_removed_by_hand_by_age_and_by_their_graphs_retention() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    world
        .register_graph(graph("brief", [Node::effect("b")]).retention(2 * HOUR))
        .await;
    let start = world.flows.start("w", &()).correlation_id("o-1");
    let id = start.send().await.unwrap();
    assert!(world.flows.remove(id).await.unwrap_err().is_conflict());
    world.finish("a", ()).await;
    assert!(world.flows.remove(id).await.unwrap() && !world.flows.remove(id).await.unwrap());
    assert!(
        start
            .send()
            .await
            .unwrap_err()
            .message()
            .contains("been removed")
    );

    world.start("brief", json!({})).await;
    world.finish("b", ()).await;
    for _ in 0..2 {
        world.advance(HOUR / 2);
        world.start("w", json!({})).await;
        world.finish("a", ()).await;
    }
    let running = world.start("w", json!({})).await;
    let remove = |age| world.flows.list().workflow("w").remove_ended(age);
    assert_eq!(
        (
            remove(HOUR / 2).await.unwrap(),
            remove(ms(0)).await.unwrap()
        ),
        (1, 1)
    );
    assert_eq!(all(world.flows.list()).await.len(), 2);
    world.advance(HOUR);
    world.poll("b").await;
    assert_eq!(
        Vec::from_iter(all(world.flows.list()).await.iter().map(|left| left.id)),
        [running]
    );
}

#[tokio::test]
async fn a_signal_can_start_its_instance() {
    let world = World::new().await;
    world
        .register(
            "cart",
            [Node::await_signal("add"), Node::await_signal("add")],
        )
        .await;
    let other = world.join(world.cluster.client()).await;
    let add = |flows: &Workflows, item: &str| {
        let start = flows
            .start("cart", &json!({"first": item}))
            .correlation_id("c-1");
        start
            .signal("add")
            .id(item)
            .payload(&json!({item: true}))
            .into_future()
    };
    let typo = other.start("cart", &()).signal("ad").await.unwrap_err();
    assert!(typo.is_refused() && all(other.list()).await.is_empty());
    let (a, b) = tokio::join!(add(&world.flows, "a"), add(&other, "b"));
    a.and(b).and(add(&other, "a").await).unwrap();
    let (status, context) = world.result(other.correlated("cart", "c-1")).await;
    assert_eq!(
        (status.as_str(), &context["a"], &context["b"]),
        ("completed", &json!(true), &json!(true))
    );
}

#[tokio::test]
async fn a_step_and_an_operator_learn_the_number_to_aim_a_signal_at() {
    let world = World::new().await;
    let wait = Node::await_signal("approve").timeout(HOUR).escalate([]);
    world
        .register("w", [Node::do_while([Node::effect("ask"), wait], "again")])
        .await;
    let id = world.start("w", json!({})).await;
    let first = world.finish("ask", ()).await.next_wait("approve").unwrap();
    world.advance(HOUR);
    world.finish("again", true).await;
    let second = world.finish("ask", ()).await.next_wait("approve");
    std::assert_matches!(world.inspect(id).await.waiting[..], [Waiting::Signal { number, .. }] if number == second);
    assert!(
        world
            .flows
            .signal(id, "approve")
            .for_wait(first)
            .await
            .unwrap_err()
            .is_conflict()
    );
    world
        .flows
        .signal(id, "approve")
        .for_wait(second.unwrap())
        .await
        .unwrap();
    world.take("again").await;
}

#[tokio::test]
async fn opening_what_must_exist_creates_nothing() {
    let world = World::new().await;
    let client = world.cluster.client();
    let open = |domain| Workflows::builder(&client, domain).existing().open();
    assert!(
        open("shpo")
            .await
            .unwrap_err()
            .message()
            .starts_with("shpo has no workflows")
    );
    open("shop").await.unwrap();
    assert_eq!(
        client
            .admin()
            .list::<StateStoreResource>()
            .await
            .unwrap()
            .len(),
        3
    );
}
