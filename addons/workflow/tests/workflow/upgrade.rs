//! Instances that 0.1.0 started run to their end, under the rules of their own graphs.
//!
//! `rows-0.1.0.jsonl` holds the last write of each row, as that release sent it.

use serde_json::json;
use whitewater_client::wire::StateStoreMutate;
use whitewater_workflow::{Changes, Report, Status, Token};

use crate::support::*;

async fn upgraded() -> World {
    let world = World::new().await;
    for line in include_str!("rows-0.1.0.jsonl").lines() {
        let write: StateStoreMutate = serde_json::from_str(line).unwrap();
        world.cluster.client().call(&write).await.unwrap();
    }
    world
}

#[tokio::test]
async fn an_order_in_mid_fork_completes_as_it_would_have() {
    let world = upgraded().await;
    assert_eq!(all(world.flows.list()).await.len(), 5);
    let id = world.flows.correlated("order", "o-1");
    let context = json!({"lines": [100, 20, 3], "total": 0});
    assert_eq!(
        world
            .flows
            .start("order", &context)
            .correlation_id("o-1")
            .await
            .unwrap(),
        id
    );
    world.flows.signal(id, "go").id("s-1").await.unwrap();
    assert_eq!(world.inspect(id).await.kept_signals, ["go"]);

    let held: Token = "1.572673f1-ba35-8868-822d-c8ce539b2bf7.1.1"
        .parse()
        .unwrap();
    let report = world
        .flows
        .complete(held, Changes::new().set("paid", true))
        .await;
    assert_eq!(report.unwrap(), Report::Accepted);
    // A gated child lets its parent go on.
    world.finish("honest", false).await;
    world.advance(ms(30_000));
    let adds = world.poll("add").await;
    assert_eq!(adds.len(), 2);
    for task in adds {
        if task.index() == Some(2) {
            assert_eq!(
                task.idempotency_key().to_string(),
                "e582b48b-b6d2-82f7-8543-2ed2b879fa20"
            );
        }
        let line = task.context::<serde_json::Value>().unwrap()["line"].clone();
        world
            .flows
            .complete(task.token(), Changes::new().set("total", line))
            .await
            .unwrap();
    }
    world.finish("ship", ()).await;
    // The last element's write wins.
    let expected =
        json!({"lines": [100, 20, 3], "total": 3, "paid": true, "score": 7, "by": "ops"});
    assert_eq!(world.result(id).await, ("completed".into(), expected));
}

#[tokio::test]
async fn a_late_signal_goes_to_the_next_wait() {
    let world = upgraded().await;
    let id = world.flows.correlated("quote", "q-1");
    world.advance(HOUR);
    world.finish("again", true).await;
    world.flows.signal(id, "approve").await.unwrap();
    world.finish("again", false).await;
    assert_eq!(world.result(id).await.0, "completed");
}

#[tokio::test]
async fn a_first_failure_is_final_but_an_operator_can_retry_it() {
    let world = upgraded().await;
    let id = world.flows.correlated("job", "j-1");
    let first = world.take("second").await;
    world.flows.fail(first.token(), "503").await.unwrap();
    assert_eq!(
        world.result(id).await,
        ("failed: effect `second`: 503".into(), json!({}))
    );
    assert!(world.flows.retry(id).await.unwrap());
    assert_eq!(
        world.finish("second", ()).await.idempotency_key(),
        first.idempotency_key()
    );
    assert_eq!(
        world.result(id).await,
        ("completed".into(), json!({"first": 1}))
    );

    let old = world.flows.correlated("job", "failed");
    assert_eq!(
        world.inspect(old).await.status,
        Status::Failed("effect `second`: broken".into())
    );
    let refusal = world.flows.retry(old).await.unwrap_err().to_string();
    assert!(refusal.contains("did not keep its place"), "{refusal}");
    assert!(world.flows.remove(old).await.unwrap());
}
