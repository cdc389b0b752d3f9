use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use whitewater_client::{Error, ErrorKind, Result};
use whitewater_kv::Kv;

use crate::support::*;

type Numbers = Kv<String, u32>;

#[tokio::test]
async fn a_transaction_reads_its_own_writes_and_commits_them_together() {
    let (cluster, kv) = start::<u32>().await;
    kv.put("gone", &1).await.unwrap();
    let outside = open::<u32>(&cluster.client()).await;
    let other = outside.clone();
    let transaction = async move {
        kv.transaction(async |tx| {
            tx.put("a", &2).await?;
            tx.rebind::<String, String>().put("b", &"3".into()).await?;
            assert_eq!(tx.delete_range("c".., 9).await?, 1);
            assert_eq!(tx.increment("n", 2).await? + tx.increment("n", 2).await?, 6);
            assert_eq!(all(tx.scan(..)).await, [("a".into(), 2), ("b".into(), 3)]);
            assert_eq!(all(other.scan(..)).await, [("gone".into(), 1)]);
            tx.get("a").await
        })
        .await
    };
    assert_eq!(tokio::spawn(transaction).await.unwrap().unwrap(), Some(2));
    assert_eq!(
        all(outside.scan(..)).await,
        [("a".into(), 2), ("b".into(), 3)]
    );
}

#[tokio::test]
async fn an_error_or_too_large_a_commit_changes_nothing() {
    let (_cluster, kv) = start::<String>().await;
    let leaked = RefCell::new(None);
    let refused = kv.transaction(async |tx| {
        tx.put("k", &"v".into()).await?;
        fails(tx.transaction(async |_| Ok(())).await, "inside another");
        leaked.replace(Some(tx));
        Err::<(), Box<dyn std::error::Error>>("no".into())
    });
    assert_eq!(refused.await.unwrap_err().to_string(), "no");
    fails(
        leaked.take().unwrap().put("k", &"v".into()).await,
        "has ended",
    );

    let half = "x".repeat(31_000);
    let too_large =
        kv.transaction(async |tx| tokio::try_join!(tx.put("a", &half), tx.put("b", &half)));
    fails(too_large.await, "a commit holds at most");
    assert_eq!(all(kv.scan(..)).await, []);
}

/// Runs `body` in a transaction, with `rival` between its first run and its commit. Counts the runs.
async fn runs_against(
    kv: &Numbers,
    body: impl AsyncFn(&Numbers) -> Result<()>,
    rival: impl AsyncFn(),
) -> u32 {
    let runs = Cell::new(0);
    let transaction = kv.transaction(async |tx| {
        body(&tx).await?;
        if runs.replace(runs.get() + 1) == 0 {
            rival().await;
        }
        Ok::<_, Error>(())
    });
    transaction.await.unwrap();
    runs.get()
}

#[tokio::test]
async fn write_skew_is_refused_unless_snapshot_isolation_is_asked_for() {
    let (cluster, kv) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    // Each doctor goes off call if the other is on.
    let leave = async |tx: &Numbers, me: &str, colleague: &str| match tx.get(colleague).await? {
        Some(_) => tx.delete(me).await,
        None => Ok(()),
    };
    for (handle, left_on_call) in [(kv.clone(), 1), (kv.with_snapshot_isolation(), 0)] {
        kv.run(kv.batch().put("ann", &1).join(kv.batch().put("bob", &1)))
            .await
            .unwrap();
        let bob_leaves = async || {
            other
                .transaction(async |tx| leave(&tx, "bob", "ann").await)
                .await
                .unwrap()
        };
        runs_against(
            &handle,
            async |tx| leave(tx, "ann", "bob").await,
            bob_leaves,
        )
        .await;
        assert_eq!(all(kv.scan(..)).await.len(), left_on_call);
    }
}

#[tokio::test]
async fn a_range_read_conflicts_with_a_write_inside_it_and_with_no_other() {
    let (cluster, kv) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    let count = async |tx: &Numbers| {
        let rows: Vec<_> = tx.scan("b".."d").try_collect().await?;
        tx.put("total", &(rows.len() as u32)).await
    };
    for (key, runs) in [("a", 1), ("d", 1), ("b", 2), ("c", 2)] {
        assert_eq!(
            runs_against(&kv, count, async || other.put(key, &0).await.unwrap()).await,
            runs,
            "{key}"
        );
    }
    assert_eq!(kv.get("total").await.unwrap(), Some(2));
}

#[tokio::test]
async fn snapshot_isolation_loses_no_update() {
    let (cluster, kv) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    let add = async |tx: &Numbers| tx.increment("n", 1).await.map(drop);
    assert_eq!(
        runs_against(&kv.with_snapshot_isolation(), add, async || add(&other)
            .await
            .unwrap())
        .await,
        2
    );
    assert_eq!(kv.counter("n").await.unwrap(), Some(2));
}

#[tokio::test]
async fn a_snapshot_never_shows_a_later_put_or_delete_even_once_the_rows_have_changed() {
    for (later, extra_commits) in [Some(2), None]
        .into_iter()
        .flat_map(|later| (0..7).map(move |n| (later, n)))
    {
        let (cluster, kv) = start::<u32>().await;
        let other = open::<u32>(&cluster.client()).await;
        kv.run(kv.batch().put("a", &1).join(kv.batch().put("b", &1)))
            .await
            .unwrap();
        turn_the_ring(&kv).await;
        let first_run = Cell::new(true);
        let transaction = kv.transaction(async |tx| {
            let a = tx.get("a").await?;
            if first_run.replace(false) {
                let set = |key| kv.batch().compare_and_set(key, Some(&1), later.as_ref());
                let _ = other.run(set("a").join(set("b"))).await?;
                for _ in 0..extra_commits {
                    other.increment("filler", 1).await?;
                    // This follows the log, so that only the rows can betray the snapshot.
                    tx.get(fastrand::u64(..).to_string()).await?;
                }
            }
            // An error that the closure swallows must still make it run again.
            Ok::<_, Error>((a, tx.get("b").await.unwrap_or(Some(99))))
        });
        let (a, b) = transaction.await.unwrap();
        assert_eq!(a, b, "{later:?} and {extra_commits} more commits");
    }
}

#[tokio::test]
async fn endless_conflicts_end_at_the_deadline() {
    let (cluster, kv) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    let hurried = kv.with_deadline(Duration::from_millis(200));
    let transaction = hurried.transaction(async |tx| {
        tx.increment("n", 1000).await?;
        other.increment("n", -1).await
    });
    let error = fails(transaction.await, "this write was not made");
    assert_eq!(
        (error.kind(), error.is_ambiguous()),
        (ErrorKind::TimedOut, false)
    );
    assert!(kv.counter("n").await.unwrap() < Some(0));
}

#[tokio::test]
async fn a_client_that_commits_without_pause_does_not_starve_another() {
    let (cluster, busy) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    let without_pause = async {
        loop {
            busy.increment("n", 1).await.unwrap();
        }
    };
    let ten = async {
        for _ in 0..10 {
            other
                .transaction(async |tx| tx.increment("n", 1).await)
                .await
                .unwrap();
        }
    };
    tokio::select! {
        () = without_pause => {}
        () = ten => {}
    }
}

#[tokio::test]
async fn transactions_that_share_a_commit_are_checked_against_each_other() {
    let (_cluster, kv) = start::<u32>().await;
    for doctor in ["ann", "bob"] {
        kv.put(doctor, &1).await.unwrap();
    }
    let leave = async |me: &str, colleague: &str| {
        let transaction = kv.transaction(async |tx| match tx.get(colleague).await? {
            Some(_) => tx.delete(me).await,
            None => Ok(()),
        });
        transaction.await
    };
    tokio::try_join!(leave("ann", "bob"), leave("bob", "ann")).unwrap();
    assert_eq!(all(kv.scan(..)).await.len(), 1);

    let adds = (0..20).map(|_| kv.transaction(async |tx| tx.increment("n", 1).await));
    futures_util::future::try_join_all(adds).await.unwrap();
    assert_eq!(kv.counter("n").await.unwrap(), Some(20));
}

#[tokio::test]
async fn a_queued_write_that_is_dropped_or_passes_its_deadline_is_never_made() {
    let (cluster, kv) = start::<u32>().await;
    let hold = whitewater_testkit::Fault::delay_request(FOREVER).on(MUTATE);
    let held = cluster.inject(hold.once()).unwrap();
    let behind = async {
        held.wait_for_hits(1).await;
        assert!(futures_util::FutureExt::now_or_never(kv.put("dropped", &1)).is_none());
        let late = kv.with_deadline(Duration::ZERO).put("late", &1).await;
        assert!(!fails(late, "this write was not made").is_ambiguous());
        held.clear();
    };
    tokio::join!(kv.put("first", &1), behind).0.unwrap();
    kv.put("last", &1).await.unwrap();
    let both = [("first".into(), 1), ("last".into(), 1)];
    assert_eq!(all(kv.scan(..)).await, both);
}

/// While the body of each loop runs, the calls that its stream has begun are not polled.
async fn call_inside_loops_over_calls(kv: &Numbers) -> Result<()> {
    let mut totals = stream::iter(0..4).map(|_| kv.increment("n", 1)).buffered(4);
    while let Some(total) = totals.try_next().await? {
        kv.put(format!("a{total}"), &0).await?;
    }
    let mut rows = stream::select(kv.scan("a".."b"), kv.scan("a".."b"));
    while rows.try_next().await?.is_some() {
        kv.increment("rows", 1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_call_that_is_not_being_polled_holds_up_no_other() {
    let (_cluster, kv) = start::<u32>().await;
    let both = async {
        call_inside_loops_over_calls(&kv).await?;
        kv.transaction(async |tx| {
            let mut gets = stream::iter(["x", "y"]).map(|key| tx.get(key)).buffered(2);
            while gets.try_next().await?.is_some() {
                call_inside_loops_over_calls(&tx).await?;
            }
            Ok::<_, Error>(())
        })
        .await
    };
    let ended = tokio::time::timeout(Duration::from_secs(120), both).await;
    ended.expect("a deadlock").unwrap();
    assert_eq!(
        all(kv.scan_counters(..)).await,
        [("n".into(), 12), ("rows".into(), 2 * (4 + 8 + 12))]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn joined_calls_keep_their_order_and_a_dropped_one_leaves_nothing() {
    let (cluster, kv) = start::<u32>().await;
    let transaction = kv.transaction(async |tx| {
        let increments = (0..20).map(|_| tx.increment("n", 1));
        let totals = futures_util::future::try_join_all(increments).await?;
        assert!(totals.into_iter().eq(1..=20));

        let stall = whitewater_testkit::Fault::delay_request(FOREVER).on(GET_BY);
        let held = cluster.inject(stall.once()).unwrap();
        let round = tx
            .batch()
            .put("k", &1)
            .join(tx.batch().delete_range("x".., 1));
        tokio::select! {
            _ = tx.run(round) => panic!("the range was not read"),
            () = held.wait_for_hits(1) => Ok::<_, Error>(()),
        }
    });
    transaction.await.unwrap();
    assert_eq!(kv.counter("n").await.unwrap(), Some(20));
    assert_eq!(kv.get("k").await.unwrap(), None);
}
