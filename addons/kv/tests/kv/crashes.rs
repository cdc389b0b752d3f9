//! A client dies at each step of a commit, and its last request arrives late.

use whitewater_kv::{Batch, Kv};
use whitewater_testkit::Fault;

use crate::support::*;

const KEYS: [&str; 3] = ["a", "b", "c"];

async fn put_all(kv: &Kv<String, u32>, prefix: &str, value: u32) {
    let puts = || {
        KEYS.iter()
            .map(|key| kv.batch().put(format!("{prefix}{key}"), &value))
            .collect::<Batch<Vec<()>>>()
    };
    kv.transaction(async |tx| tx.run(puts()).await)
        .await
        .unwrap();
}

async fn values(kv: &Kv<String, u32>) -> Vec<u32> {
    all(kv.scan(..))
        .await
        .into_iter()
        .map(|(_, value)| value)
        .collect()
}

#[tokio::test]
async fn dying_at_any_write_leaves_all_or_nothing_and_a_late_write_sets_nothing_back() {
    // Two writes to open, three rows to retire, and the commit.
    const WRITES: u64 = 6;
    for (nth, was_run) in (1..=WRITES).flat_map(|nth| [(nth, false), (nth, true)]) {
        let (cluster, kv) = start::<u32>().await;
        put_all(&kv, "old/", 1).await;
        for _ in 1..LOG_LENGTH {
            kv.increment("filler", 1).await.unwrap();
        }
        let fault = if was_run {
            Fault::delay_reply(FOREVER)
        } else {
            Fault::delay_request(FOREVER)
        };
        let held = cluster.inject(fault.on(MUTATE).nth(nth)).unwrap();
        let work = async |client| put_all(&open(&client).await, "new/", 2).await;
        assert!(!process(&cluster, held.wait_for_hits(1), work).await);

        // A delayed reply is counted before its request has run.
        let committed = was_run && nth == WRITES;
        while committed && values(&kv).await.len() == 3 {}
        assert_eq!(
            values(&kv).await,
            if committed {
                &[2, 2, 2, 1, 1, 1][..]
            } else {
                &[1, 1, 1]
            }
        );

        put_all(&kv, "old/", 3).await;
        put_all(&kv, "new/", 3).await;
        turn_the_ring(&kv).await;
        let recording = cluster.record();
        held.clear();
        while !was_run && recording.of(MUTATE).is_empty() {
            tokio::task::yield_now().await;
        }
        assert_eq!(
            values(&open(&cluster.client()).await).await,
            [3; 6],
            "write {nth}, run: {was_run}"
        );
    }
}

#[tokio::test]
async fn a_late_write_sets_nothing_back_while_a_large_commit_drains() {
    // Eight moves and a commit, three times over, and then the log shrinks.
    for nth in [1, 8, 9, 10, 20, 23, 24, 25] {
        let (cluster, slow) = start::<u32>().await;
        let other = open::<u32>(&cluster.client()).await;
        let load = async |value| {
            let puts = (0..20).map(|n| other.batch().put(n.to_string(), &value));
            other.run(Batch::from_iter(puts)).await.unwrap();
        };
        load(1).await;
        for _ in 1..LOG_LENGTH {
            slow.increment("n", 1).await.unwrap();
        }
        let hold = Fault::delay_request(FOREVER).on(MUTATE).nth(nth);
        let held = cluster.inject(hold).unwrap();
        let overtake = async {
            held.wait_for_hits(1).await;
            load(2).await;
            for _ in 0..3 {
                turn_the_ring(&other).await;
            }
            held.clear();
        };
        let increments = async {
            for n in 0..6 {
                let total = slow.increment("n", 1).await.unwrap();
                assert_eq!(total, i64::from(LOG_LENGTH) + n, "write {nth}");
            }
        };
        tokio::join!(increments, overtake);
        let reopened = open(&cluster.client()).await;
        assert_eq!(values(&reopened).await, [2; 20], "write {nth}");
    }
}

#[tokio::test]
async fn a_commit_whose_slot_was_reused_before_its_reply_came_is_not_repeated() {
    let (cluster, kv) = start::<u32>().await;
    let other = open::<u32>(&cluster.client()).await;
    cluster
        .inject(Fault::lose_reply().on(MUTATE).once())
        .unwrap();
    let resend = cluster
        .inject(Fault::delay_request(FOREVER).on(MUTATE).nth(2))
        .unwrap();
    let overtake = async {
        resend.wait_for_hits(1).await;
        turn_the_ring(&other).await;
        resend.clear();
    };
    assert_eq!(tokio::join!(kv.increment("n", 1), overtake).0.unwrap(), 1);
    assert_eq!(other.counter("n").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_commit_that_a_dead_client_left_half_done_stops_no_read_and_is_finished_by_the_next() {
    let (cluster, kv) = start::<u32>().await;
    // Its first two writes open the store.
    let half = Fault::commit_half().on(MUTATE).nth(3);
    cluster.inject(half).unwrap();
    let resends = Fault::lose_request().on(MUTATE).nth(4).times(u64::MAX);
    let resends = cluster.inject(resends).unwrap();
    let work = async |client| drop(open::<u32>(&client).await.increment("n", 1).await);
    assert!(!process(&cluster, resends.wait_for_hits(1), work).await);
    resends.clear();

    assert_eq!(kv.counter("n").await.unwrap(), None);
    assert_eq!(kv.increment("n", 10).await.unwrap(), 11);
}
