//! Eight clients whose tasks share commits, under faults, a lagging replica and crashes.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use futures_util::{TryStreamExt, future::join_all};
use whitewater_client::Result;
use whitewater_kv::{Batch, Kv};
use whitewater_testkit::Cluster;

use crate::support::*;

/// How many tasks of one client run at once.
const TASKS: usize = 2;

/// `WHITEWATER_KV_INCREMENTS=1000 cargo test -p whitewater-kv --test kv increments` is the full size.
#[tokio::test]
async fn increments_by_eight_clients_add_up() {
    let each: i64 =
        std::env::var("WHITEWATER_KV_INCREMENTS").map_or(30, |count| count.parse().unwrap());
    let cluster = faulty_cluster(Cluster::builder().worst_case()).await;
    let totals_returned = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let totals = totals_returned.clone();
    run_eight_crashing_clients(&cluster, 5..25, move |id, client, stepped| {
        let totals = totals.clone();
        async move {
            let kv = open::<u32>(&client).await;
            join_all((0..TASKS).map(async |task| {
                let name = format!("{id}/{task}");
                // A commit settles whatever this client's last life left in flight.
                let mut done = kv.increment(&name, 0).await.unwrap();
                while done < each / TASKS as i64 {
                    let ops = kv.batch();
                    let both = ops.increment("total", 1).join(ops.increment(&name, 1));
                    let (total, own) = kv.run(both).await.unwrap();
                    done += 1;
                    assert_eq!(own, done);
                    totals.lock().push(total);
                    stepped();
                }
            }))
            .await;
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

pub struct Bank<'a>(pub &'a Kv<String, u32>);

impl Bank<'_> {
    const ACCOUNTS: u32 = 12;

    pub async fn open_accounts(&self) {
        let deposits = (0..Self::ACCOUNTS).map(|n| self.0.batch().put(format!("bank/{n}"), &10));
        self.0.run(Batch::from_iter(deposits)).await.unwrap();
    }

    pub async fn audit(&self) -> Result<()> {
        let rows = self.0.with_scan_batch(5).scan("bank/".."bank0");
        let total = rows.try_fold(0, async |total, (_, balance)| Ok(total + balance));
        assert_eq!(total.await?, 10 * Self::ACCOUNTS);
        Ok(())
    }

    pub async fn transfer_or_audit(&self, seed: u64) {
        let (kv, mut dice) = (self.0, fastrand::Rng::with_seed(seed));
        let handles = [
            kv.clone(),
            kv.with_snapshot_isolation(),
            kv.possibly_stale(),
        ];
        let [from, to] = [(); 2].map(|()| format!("bank/{}", dice.u32(..Self::ACCOUNTS)));
        let (audit, amount) = (dice.u8(..3) == 0, dice.u32(1..15));
        let transaction = handles[dice.usize(..3)].transaction(async |tx| {
            if audit {
                // Checked inside, so that the runs which are thrown away count too.
                return Bank(&tx).audit().await;
            }
            // An empty account is deleted, so that snapshots must get absence right too.
            let balance = tx.get(&from).await?.unwrap_or(0);
            match balance.saturating_sub(amount) {
                0 => tx.delete(&from).await?,
                left => tx.put(&from, &left).await?,
            }
            let received = tx.get(&to).await?.unwrap_or(0) + balance.min(amount);
            tx.put(&to, &received).await
        });
        transaction.await.unwrap();
    }
}

#[tokio::test]
async fn transfers_conserve_the_total_in_every_snapshot() {
    let cluster = faulty_cluster(Cluster::builder().worst_case()).await;
    let kv = open::<u32>(&cluster.client()).await;
    Bank(&kv).open_accounts().await;

    let steps = Arc::new(AtomicU32::new(0));
    run_eight_crashing_clients(&cluster, 3..12, move |_, client, stepped| {
        let steps = steps.clone();
        async move {
            let kv = open::<u32>(&client).await;
            join_all((0..TASKS).map(async |_| {
                while let step @ ..160 = steps.fetch_add(1, Ordering::Relaxed) {
                    Bank(&kv).transfer_or_audit(step.into()).await;
                    stepped();
                }
            }))
            .await;
        }
    })
    .await;
    Bank(&kv).audit().await.unwrap();
}

/// Books the room under a key of the guest's own, if a scan finds it free.
pub async fn book_if_free(kv: &Kv<String, u32>, room: u32, guest: u32) {
    let transaction = kv.transaction(async |tx| {
        let mut bookings = tx.scan(format!("room/{room:04}/")..format!("room/{room:04}0"));
        match bookings.try_next().await? {
            Some(_) => Ok(()),
            None => tx.put(format!("room/{room:04}/{guest}"), &room).await,
        }
    });
    transaction.await.unwrap();
}

pub async fn rooms_booked_once_each(kv: &Kv<String, u32>) -> usize {
    let bookings = all(kv.scan("room/".."room0")).await;
    let mut rooms = bookings.iter().zip(0..);
    assert!(rooms.all(|((_, room), n)| *room == n), "{bookings:?}");
    bookings.len()
}

#[tokio::test]
async fn no_write_skew_gets_through() {
    let cluster = faulty_cluster(Cluster::builder().worst_case()).await;
    let rooms = Arc::new([const { AtomicU32::new(0) }; 8]);
    run_eight_crashing_clients(&cluster, 1..5, move |id, client, stepped| {
        let rooms = rooms.clone();
        async move {
            let kv = open::<u32>(&client).await;
            while let room @ ..8 = rooms[id].load(Ordering::Relaxed) {
                let guests = (0..TASKS).map(|task| (TASKS * id + task) as u32);
                join_all(guests.map(|guest| book_if_free(&kv, room, guest))).await;
                rooms[id].fetch_add(1, Ordering::Relaxed);
                stepped();
            }
        }
    })
    .await;
    let kv = open::<u32>(&cluster.client()).await;
    assert_eq!(rooms_booked_once_each(&kv).await, 8);
}
