//! Scans and transactions that outlast the log, and ranges larger than a commit.

use std::cell::Cell;

use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::Error;
use whitewater_kv::{Batch, Kv};

use crate::support::*;

async fn put_all(kv: &Kv<String, u32>, value: u32) {
    let puts = ["a", "c", "e"].map(|key| kv.batch().put(key, &value));
    kv.run(Batch::from_iter(puts)).await.unwrap();
    turn_the_ring(kv).await;
}

#[tokio::test]
async fn a_scan_survives_any_number_of_commits_to_other_keys() {
    let (cluster, kv) = start::<u32>().await;
    put_all(&kv, 1).await;
    let mut scan = kv.with_scan_batch(1).scan(.."x");
    assert_eq!(scan.try_next().await.unwrap(), Some(("a".into(), 1)));
    let other = open::<u32>(&cluster.client()).await;
    for n in 0..80 {
        other.put(format!("x{n}"), &n).await.unwrap();
    }
    assert_eq!(all(scan).await, [("c".into(), 1), ("e".into(), 1)]);
}

#[tokio::test]
async fn a_transaction_is_rerun_only_if_a_commit_that_has_left_the_log_wrote_its_key() {
    let (cluster, kv) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    put_all(&kv, 1).await;
    for (rivals_key, expected_runs) in [("x", 1), ("a", 2)] {
        let runs = Cell::new(0);
        let transaction = kv.transaction(async |tx| {
            tx.get("a").await?;
            if runs.replace(runs.get() + 1) == 0 {
                other.put(rivals_key, &2).await?;
                turn_the_ring(&other).await;
            }
            assert_eq!(tx.get("absent").await?, None);
            tx.put("c", &2).await?;
            Ok::<_, Error>(())
        });
        transaction.await.unwrap();
        assert_eq!(runs.get(), expected_runs, "{rivals_key}");
    }
}

#[tokio::test]
async fn a_scan_keeps_its_snapshot_while_its_own_keys_are_replaced_deleted_and_added() {
    for (key, later) in [("c", Some(2)), ("c", None), ("d", Some(2))] {
        let (_cluster, kv) = start::<u32>().await;
        put_all(&kv, 1).await;
        let mut scan = kv.with_scan_batch(1).scan(..);
        assert_eq!(scan.try_next().await.unwrap(), Some(("a".into(), 1)));
        match later {
            Some(value) => kv.put(key, &value).await.unwrap(),
            None => kv.delete(key).await.unwrap(),
        }
        turn_the_ring(&kv).await;
        assert_eq!(all(scan).await, [("c".into(), 1), ("e".into(), 1)]);
    }
}

#[tokio::test]
async fn without_a_journal_a_scan_that_outlasts_the_log_fails_or_resumes() {
    let cluster = awkward().without_store_journal().start().await.unwrap();
    let kv = open::<u32>(&cluster.client()).await.with_scan_batch(1);
    put_all(&kv, 1).await;
    let mut scans = [kv.scan(..), kv.with_resuming_scans().scan(..)];
    for scan in &mut scans {
        assert_eq!(scan.try_next().await.unwrap(), Some(("a".into(), 1)));
    }
    let [mut strict, resuming] = scans;
    put_all(&kv, 2).await;
    fails(strict.next().await.unwrap(), "too old");
    assert_eq!(all(resuming).await, [("c".into(), 2), ("e".into(), 2)]);
}

#[tokio::test]
async fn delete_range_takes_any_number_of_keys() {
    let (_cluster, kv) = start::<u32>().await;
    let key = |n: u32| format!("{n:050}");
    let puts: Batch<Vec<()>> = (0..3000).map(|n| kv.batch().put(key(n), &n)).collect();
    kv.run(puts).await.unwrap();

    let inside = kv.transaction(async |tx| tx.delete_range(.., usize::MAX).await);
    fails(inside.await, "a commit holds at most");
    assert_eq!(kv.delete_range(key(1).., 1500).await.unwrap(), 1500);
    let rest = kv.batch().delete_range(key(1)..key(2999), usize::MAX);
    let chain = kv.batch().increment("n", 1).and_then(Batch::ready);
    assert_eq!(kv.run(chain.join(rest)).await.unwrap(), (1, 1498));
    assert_eq!(all(kv.scan(..)).await, [(key(0), 0), (key(2999), 2999)]);
}
