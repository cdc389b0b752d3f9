use whitewater_kv::{Batch, Kv};

use crate::support::*;

fn get_or_put(kv: &Kv<String, u32>) -> Batch<Vec<u32>> {
    let one = |n: u32| {
        let ops = kv.batch();
        ops.get(n.to_string()).and_then(move |found| match found {
            Some(value) => Batch::ready(value),
            None => ops.put(n.to_string(), &n).map(move |()| n),
        })
    };
    (0..100).map(one).collect()
}

#[tokio::test]
async fn get_or_put_of_a_hundred_keys_takes_two_rounds_and_then_one() {
    let (cluster, kv) = start::<u32>().await;
    // Reads of rows, and writes as the cluster saw them.
    let run = async || {
        let recording = cluster.record();
        let batch = get_or_put(&kv).join(get_or_put(&kv));
        assert!(recording.exchanges().is_empty());
        let ((values, again), rounds) = kv.run_counting_rounds(batch).await.unwrap();
        assert!(values == again && values.into_iter().eq(0..100));
        let commits = recording
            .of(MUTATE)
            .into_iter()
            .filter(|write| write.json().unwrap()["op"]["kind"] == "put_row");
        let lookups = recording.of(LOOKUP).into_iter();
        let lookups = lookups.filter(|lookup| !is_probe(&lookup.body));
        (rounds, lookups.count(), commits.count())
    };
    assert_eq!(run().await, (2, 100, 1));
    for _ in 0..4 {
        turn_the_ring(&kv).await;
    }
    assert_eq!(run().await, (1, 100, 0));
}

#[tokio::test]
async fn the_reads_of_a_round_are_in_flight_together() {
    let (cluster, kv) = start::<u32>().await;
    let held = cluster
        .inject(
            whitewater_testkit::Fault::delay_request(FOREVER)
                .on(LOOKUP)
                .when(|body| !is_probe(body)),
        )
        .unwrap();
    let release = async {
        held.wait_for_hits(20).await;
        held.clear();
    };
    let gets: Batch<Vec<_>> = (0..20).map(|n| kv.batch().get(n.to_string())).collect();
    assert_eq!(tokio::join!(kv.run(gets), release).0.unwrap(), [None; 20]);
}

#[tokio::test]
async fn a_round_keeps_its_order_and_is_split_only_when_too_large() {
    let (cluster, kv) = start::<String>().await;
    let ops = kv.batch();
    let in_order = ops
        .get("k")
        .join(ops.put("k", &"v".into()))
        .join(ops.get("k"));
    assert_eq!(
        kv.run(in_order).await.unwrap(),
        ((None, ()), Some("v".into()))
    );

    let before = cluster.request_count(MUTATE).unwrap();
    let puts: Batch<Vec<()>> = (0..5)
        .map(|n| ops.put(n.to_string(), &"x".repeat(25_000)))
        .collect();
    assert_eq!(kv.run_counting_rounds(puts).await.unwrap().1, 1);
    assert_eq!(cluster.request_count(MUTATE).unwrap() - before, 3);
    assert_eq!(all(kv.scan(.."9")).await.len(), 5);
}

#[tokio::test]
async fn a_round_that_fails_leaves_nothing_even_inside_a_transaction() {
    let (_cluster, kv) = start::<u32>().await;
    kv.increment("full", i64::MAX).await.unwrap();
    let doomed = || {
        kv.batch()
            .put("k", &1)
            .join(kv.batch().increment("full", 1))
    };
    fails(kv.run(doomed()).await, "overflow");
    let transaction = kv.transaction(async |tx| {
        fails(tx.run(doomed()).await, "overflow");
        tx.run(get_or_put(&tx)).await
    });
    transaction.await.unwrap();
    assert_eq!(
        (kv.get("k").await.unwrap(), kv.get("99").await.unwrap()),
        (None, Some(99))
    );
}

#[tokio::test]
async fn width_is_unlimited_and_depth_is_refused_before_the_stack_ends() {
    let (_cluster, kv) = start::<u32>().await;
    let wide: Batch<Vec<_>> = (0..50_000).map(|_| kv.batch().get("k")).collect();
    assert_eq!(kv.run(wide).await.unwrap().len(), 50_000);

    let nested = |depth| {
        (0..depth).fold(kv.batch().increment("n", 0), |batch, _| {
            batch.map(|n| n + 1)
        })
    };
    assert_eq!(kv.run(nested(256)).await.unwrap(), 256);
    fails(kv.run(nested(100_000)).await, "nested 256 deep");

    fn count_to(ops: whitewater_kv::Batches<String, u32>, end: i64) -> Batch<i64> {
        ops.increment("loop", 1).and_then(move |n| match n < end {
            true => count_to(ops, end),
            false => Batch::ready(n),
        })
    }
    let recursion = kv.run_counting_rounds(count_to(kv.batch(), 2000)).await;
    assert_eq!(recursion.unwrap(), (2000, 2000));
}

#[tokio::test]
async fn a_chain_that_fails_or_that_no_commit_holds_changes_nothing() {
    let (_cluster, kv) = start::<String>().await;
    let (ops, half) = (kv.batch(), "x".repeat(31_000));
    let second = ops.put("b", &half);
    let too_large = ops.put("a", &half).and_then(|()| second);
    fails(kv.run(too_large).await, "a commit holds at most");

    let refusal = |()| Batch::<()>::failed(whitewater_client::Error::invalid("sold out"));
    fails(
        kv.run(ops.put("a", &half).and_then(refusal)).await,
        "sold out",
    );
    assert_eq!(all(kv.scan(..)).await, []);
}

#[tokio::test]
async fn a_delete_range_shares_its_rounds_commit_where_that_fits() {
    let cluster = awkward().start().await.unwrap();
    let kv = Kv::open(store::<String>(&cluster.client())).await.unwrap();
    let ops = kv.batch();
    for (value_bytes, commits) in [(10, 1), (50_000, 2)] {
        let long_key = |n| format!("old/{n:02000}");
        let puts: Batch<Vec<()>> = (0..10).map(|n| ops.put(long_key(n), &"".into())).collect();
        kv.run(puts).await.unwrap();

        let before = cluster.request_count(MUTATE).unwrap();
        let round = ops
            .put("a", &"x".repeat(value_bytes))
            .join(ops.delete_range("o".., 99))
            .join(ops.put("b", &"y".into()));
        assert_eq!(kv.run(round).await.unwrap(), (((), 10), ()));
        assert_eq!(cluster.request_count(MUTATE).unwrap() - before, commits);
        assert_eq!(all(kv.scan(..)).await.len(), 2);
    }
}
