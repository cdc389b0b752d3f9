//! Eight clients under faults, a lagging replica and crashes.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use futures_util::TryStreamExt;
use whitewater_client::Error;
use whitewater_kv::Batch;

use crate::support::*;

/// `WHITEWATER_KV_INCREMENTS=1000 cargo test -p whitewater-kv --test kv increments` is the full size.
#[tokio::test]
async fn increments_by_eight_clients_add_up() {
    let each: i64 =
        std::env::var("WHITEWATER_KV_INCREMENTS").map_or(30, |count| count.parse().unwrap());
    let cluster = faulty_cluster(awkward()).await;
    let totals_returned = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let totals = totals_returned.clone();
    run_eight_crashing_clients(&cluster, 5..25, move |id, client, stepped| {
        let totals = totals.clone();
        async move {
            let kv = open::<u32>(&client).await;
            // A commit settles whatever this client's last life left in flight.
            let mut done = kv.increment(id.to_string(), 0).await.unwrap();
            while done < each {
                let both = kv
                    .batch()
                    .increment("total", 1)
                    .join(kv.batch().increment(id.to_string(), 1));
                let (total, own) = kv.run(both).await.unwrap();
                done += 1;
                assert_eq!(own, done);
                totals.lock().push(total);
                stepped();
            }
        }
    })
    .await;
    let kv = open::<u32>(&cluster.client()).await;
    assert_eq!(kv.counter("total").await.unwrap(), Some(8 * each));
    let mut totals = totals_returned.lock().clone();
    totals.sort_unstable();
    assert!(
        totals.is_sorted_by(|a, b| a < b),
        "two increments returned one value"
    );
}

#[tokio::test]
async fn transfers_conserve_the_total_in_every_snapshot() {
    const ACCOUNTS: u32 = 12;
    let cluster = faulty_cluster(awkward()).await;
    let kv = open::<u32>(&cluster.client()).await;
    let deposits: Batch<Vec<()>> = (0..ACCOUNTS)
        .map(|n| kv.batch().put(n.to_string(), &10))
        .collect();
    kv.run(deposits).await.unwrap();

    let steps = Arc::new(AtomicU32::new(0));
    run_eight_crashing_clients(&cluster, 2..10, move |_, client, stepped| {
        let steps = steps.clone();
        async move {
            let kv = open::<u32>(&client).await.with_scan_batch(5);
            while let step @ ..160 = steps.fetch_add(1, Ordering::Relaxed) {
                let mut dice = fastrand::Rng::with_seed(step.into());
                let handles = [
                    kv.clone(),
                    kv.with_snapshot_isolation(),
                    kv.possibly_stale(),
                ];
                let (from, to) = (
                    dice.u32(..ACCOUNTS).to_string(),
                    dice.u32(..ACCOUNTS).to_string(),
                );
                let (audit, amount) = (dice.u8(..3) == 0, dice.u32(1..15));
                let transaction = handles[dice.usize(..3)].transaction(async |tx| {
                    if audit {
                        // Checked inside, so that the runs which are thrown away count too.
                        let rows: Vec<_> = tx.scan(..).try_collect().await?;
                        let total: u32 = rows.iter().map(|(_, balance)| balance).sum();
                        assert_eq!(total, 10 * ACCOUNTS);
                        return Ok(());
                    }
                    // An empty account is deleted, so that snapshots must get absence right too.
                    let balance = tx.get(&from).await?.unwrap_or(0);
                    match balance.saturating_sub(amount) {
                        0 => tx.delete(&from).await?,
                        left => tx.put(&from, &left).await?,
                    }
                    tx.put(
                        &to,
                        &(tx.get(&to).await?.unwrap_or(0) + balance.min(amount)),
                    )
                    .await
                });
                transaction.await.unwrap();
                stepped();
            }
        }
    })
    .await;
    assert_eq!(
        all(kv.scan(..))
            .await
            .iter()
            .map(|(_, balance)| balance)
            .sum::<u32>(),
        10 * ACCOUNTS
    );
}

#[tokio::test]
async fn no_write_skew_gets_through() {
    let cluster = faulty_cluster(awkward()).await;
    let rooms = Arc::new([const { AtomicU32::new(0) }; 8]);
    // Each client books each room under a key of its own, if a scan finds the room free.
    run_eight_crashing_clients(&cluster, 1..5, move |id, client, stepped| {
        let rooms = rooms.clone();
        async move {
            let kv = open::<u32>(&client).await;
            while let room @ ..8 = rooms[id].load(Ordering::Relaxed) {
                let transaction = kv.transaction(async |tx| {
                    if tx
                        .scan(format!("{room}/")..format!("{room}0"))
                        .try_next()
                        .await?
                        .is_none()
                    {
                        tx.put(format!("{room}/{id}"), &room).await?;
                    }
                    Ok::<_, Error>(())
                });
                transaction.await.unwrap();
                rooms[id].fetch_add(1, Ordering::Relaxed);
                stepped();
            }
        }
    })
    .await;
    let bookings = all(open::<u32>(&cluster.client()).await.scan(..)).await;
    assert!(
        bookings.iter().map(|(_, room)| *room).eq(0..8),
        "{bookings:?}"
    );
}
