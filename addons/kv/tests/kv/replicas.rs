//! Two replicas of a service run the same code at once.

use whitewater_client::{ErrorKind, Result};
use whitewater_kv::{Batch, Kv};
use whitewater_testkit::Fault;

use crate::support::*;

fn put_if_missing(kv: &Kv<String, u32>, keys: impl Iterator<Item = String>) -> Batch<Vec<bool>> {
    let one = |key: String| {
        let ops = kv.batch();
        ops.get(&key).and_then(move |found| match found {
            Some(_) => Batch::ready(false),
            None => ops.put(key, &10).map(|()| true),
        })
    };
    keys.map(one).collect()
}

/// The manual's first example.
async fn stock_and_sell(stock: &Kv<String, u32>) -> Result<Option<i64>> {
    let fruit = ["apples", "pears"].map(String::from);
    stock.run(put_if_missing(stock, fruit.into_iter())).await?;
    let sell = stock.transaction(async |tx| {
        let Some(left @ 1..) = tx.get("apples").await? else {
            return Ok(None);
        };
        tx.put("apples", &(left - 1)).await?;
        Ok(Some(tx.increment("orders", 1).await?))
    });
    sell.await
}

#[tokio::test]
async fn a_batch_whose_read_is_overtaken_does_not_write_what_it_decided_from_that_read() {
    let (cluster, slow) = start::<u32>().await;
    let fast = open::<u32>(&cluster.client()).await;
    let first_commit = Fault::delay_request(FOREVER).containing("put_row");
    let held = cluster.inject(first_commit.on(MUTATE).once()).unwrap();
    let overtake = async {
        held.wait_for_hits(1).await;
        let order = stock_and_sell(&fast).await;
        held.clear();
        order
    };
    let orders = tokio::try_join!(stock_and_sell(&slow), overtake).unwrap();
    assert_eq!(orders, (Some(2), Some(1)));
    assert_eq!(slow.get("apples").await.unwrap(), Some(8));
}

#[tokio::test]
async fn replicas_that_fill_more_than_a_commit_put_each_key_once() {
    let cluster = awkward().start().await.unwrap();
    let fill = async || {
        let kv = Kv::open(store::<u32>(&cluster.client())).await?;
        let keys = (0..200).map(|n| format!("{n:01000}"));
        kv.run(put_if_missing(&kv, keys)).await
    };
    let (first, second) = tokio::try_join!(fill(), fill()).unwrap();
    assert_eq!((first.len(), second.len()), (200, 200));
    assert!(
        first
            .iter()
            .zip(second)
            .all(|(first, second)| *first != second)
    );
}

#[tokio::test]
async fn the_outer_handle_is_refused_inside_a_transaction_before_it_changes_anything() {
    use futures_util::TryStreamExt;
    let (_cluster, kv) = start::<u32>().await;
    let kv = kv.with_deadline(std::time::Duration::from_secs(1));
    let mistaken = kv.transaction(async |tx| {
        tx.increment("n", 1000).await?;
        kv.increment("n", 1).await
    });
    let error = mistaken.await.unwrap_err();
    assert_eq!(kv.counter("n").await.unwrap(), None);
    assert_eq!(error.kind(), ErrorKind::Invalid);

    let others = kv.transaction(async |_| {
        let words = "use the handle that the closure was given";
        fails(kv.rebind::<u32, u32>().get(1).await, words);
        fails(kv.scan(..).try_next().await, words);
        fails(kv.transaction(async |_| Ok(())).await, "inside another");
        Result::<()>::Ok(())
    });
    // A call beside the transaction, in the same task, is not inside it.
    tokio::try_join!(others, kv.put("beside", &1)).unwrap();
}
