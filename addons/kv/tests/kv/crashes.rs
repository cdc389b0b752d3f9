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
    // Two writes to open, a barrier, three rows to retire, and the commit.
    const WRITES: u64 = 7;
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
async fn a_slot_stuck_by_a_dead_client_is_a_clear_error_at_the_deadline() {
    let (cluster, _) = start::<u32>().await;
    let kv = open::<u32>(&with_deadline(cluster.client_builder(), 2)).await;
    cluster
        .inject(Fault::commit_half().on(MUTATE).once())
        .unwrap();
    let resend = cluster.inject(Fault::lose_request().on(MUTATE)).unwrap();
    let work = async |client| drop(store::<u32>(&client).delete("x").await);
    process(&cluster, resend.wait_for_hits(1), work).await;
    resend.clear();

    let transaction = kv.transaction(async |tx| tx.put("k", &1).await);
    assert!(!fails(transaction.await, "a write left half done").is_ambiguous());
    assert_eq!(kv.possibly_stale().get("k").await.unwrap(), None);
}
