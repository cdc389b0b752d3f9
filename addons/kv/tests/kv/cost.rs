//! How many writes a call makes, since those are what a real cluster is slow at.

use futures_util::future::try_join_all;
use whitewater_kv::{Batch, Kv, Registers};
use whitewater_testkit::{Cluster, Fault};

use crate::support::*;

fn writes(cluster: &Cluster) -> u64 {
    cluster.request_count(MUTATE).unwrap()
}

#[tokio::test]
async fn concurrent_transactions_share_their_commits() {
    let cluster = awkward().start().await.unwrap();
    let kv = Kv::open(store::<u32>(&cluster.client())).await.unwrap();
    let keys = Vec::from_iter((0..64).map(|n| n.to_string()));
    let puts: Batch<Vec<()>> = keys.iter().map(|key| kv.batch().put(key, &0)).collect();
    kv.run(puts).await.unwrap();

    let before = writes(&cluster);
    let tasks = keys.iter().map(async |key| {
        for _ in 0..5 {
            kv.transaction(async |tx| tx.put(key, &(tx.get(key).await?.unwrap() + 1)).await)
                .await?;
        }
        whitewater_client::Result::<()>::Ok(())
    });
    try_join_all(tasks).await.unwrap();
    let made = writes(&cluster) - before;
    assert!(made <= 32, "320 transactions made {made} writes");
    assert!(all(kv.scan(..)).await.iter().all(|(_, value)| *value == 5));
}

#[tokio::test]
async fn concurrent_increments_of_one_counter_share_a_commit_and_fail_apart() {
    let (cluster, kv) = start::<u32>().await;
    kv.increment("full", i64::MAX).await.unwrap();
    let before = writes(&cluster);
    let increments = try_join_all((0..64).map(|_| kv.increment("n", 1)));
    let (totals, overflow) = tokio::join!(increments, kv.increment("full", 1));
    assert_eq!(totals.unwrap(), Vec::from_iter(1..=64));
    fails(overflow, "overflow");
    assert_eq!(writes(&cluster) - before, 1);
}

#[tokio::test]
async fn no_put_pays_for_a_whole_load_and_the_log_shrinks_again() {
    let (cluster, kv) = start::<u32>().await;
    let puts: Batch<Vec<()>> = (0..300)
        .map(|n| kv.batch().put(n.to_string(), &n))
        .collect();
    kv.run(puts).await.unwrap();
    for step in 0..100 {
        let before = writes(&cluster);
        kv.put("small", &step).await.unwrap();
        let made = writes(&cluster) - before;
        assert!(made <= 10, "put {step} made {made} writes");
        if step % 20 == 0 {
            let reopened = open::<u32>(&cluster.client()).await;
            assert_eq!(all(reopened.scan(..)).await.len(), 301);
        }
    }
    let rows = all(store::<u32>(&cluster.client()).raw().iterate()).await;
    let count = |name| {
        let prefix = own_key(name);
        rows.iter()
            .filter(|row| row.key.starts_with(&prefix))
            .count()
    };
    assert_eq!((count("data/"), count("log/")), (300, LOG_LENGTH.into()));
}

#[tokio::test]
async fn a_linearizable_read_makes_no_write_and_sees_past_a_lagging_replica() {
    for lagging in 1..=3 {
        let cluster = awkward().start().await.unwrap();
        let open_both = async || {
            let client = cluster.client();
            let registers = client.store::<String, u32>("app.registers").unwrap();
            (
                open::<u32>(&client).await,
                Registers::open(registers).await.unwrap(),
            )
        };
        let (writer, (kv, registers)) = (open_both().await, open_both().await);
        cluster.clock().advance(2 * FOREVER);
        cluster.set_lag(lagging, FOREVER).unwrap();
        writer.0.put("k", &1).await.unwrap();
        writer.1.update("k", |_| Some(1)).await.unwrap();

        let before = writes(&cluster);
        assert_eq!(kv.get("k").await.unwrap(), Some(1));
        assert_eq!(all(kv.scan(..)).await.len(), 1);
        let read = kv.transaction(async |tx| tx.get("absent").await);
        assert_eq!(read.await.unwrap(), None);
        assert_eq!(registers.get("k").await.unwrap().value, Some(1));
        assert_eq!(
            registers.possibly_stale().get("k").await.unwrap().value,
            Some(1)
        );
        assert_eq!(writes(&cluster), before);
    }
}

#[tokio::test]
async fn a_read_takes_a_barrier_when_a_replica_does_not_answer() {
    for silent in 1..=3 {
        let (cluster, writer) = start::<u32>().await;
        let reader = open::<u32>(&cluster.client()).await;
        cluster.clock().advance(2 * FOREVER);
        cluster.set_lag(silent % 3 + 1, FOREVER).unwrap();
        writer.put("k", &1).await.unwrap();
        let lost = Fault::lose_request().on(LOOKUP).node(silent);
        cluster.inject(lost).unwrap();

        let before = writes(&cluster);
        assert_eq!(reader.get("k").await.unwrap(), Some(1));
        assert_eq!(writes(&cluster) - before, 1);
    }
}

#[tokio::test]
async fn a_registers_compare_and_set_is_one_request() {
    let cluster = awkward().start().await.unwrap();
    let registers = Registers::open(store::<u32>(&cluster.client()))
        .await
        .unwrap();
    let version = registers.create("k", &1).await.unwrap().won().unwrap();
    let recording = cluster.record();
    assert!(
        registers
            .compare_and_set("k", version, &2)
            .await
            .unwrap()
            .is_won()
    );
    let requests = [MUTATE, LOOKUP, GET_BY, ITERATE].map(|route| recording.of(route).len());
    assert_eq!(requests, [1, 0, 0, 0]);
}
