//! Reading history, and finding a start, when nodes disagree about a Feed's end.

use std::time::Duration;

use futures_util::TryStreamExt;
use whitewater_client::{Append, Feed, RetryPolicy, Start, Timestamp};
use whitewater_testkit::{Cluster, Fault};

use crate::shop::{ORDERS, Shop, payloads};

const FETCH: &str = "reader.temporary_fetch";
const HOUR: Duration = Duration::from_secs(3600);

fn orders(shop: &Shop) -> Feed<String, String> {
    shop.client.feed(ORDERS).unwrap()
}

/// Calls take turns among the nodes, so of this many in a row some begin at each.
const ROUNDS: usize = 6;

#[tokio::test]
async fn a_lagging_node_neither_ends_history_early_nor_moves_now_back() {
    for lagging in [[1, 2], [2, 3], [3, 1]] {
        let builder = Cluster::builder().lagging_replica(lagging[0], HOUR);
        let shop = Shop::on(builder.lagging_replica(lagging[1], HOUR)).await;
        shop.put_each(&["a"]).await;
        shop.cluster.clock().advance(2 * HOUR);
        shop.put_each(&["b", "c"]).await;
        for _ in 0..ROUNDS {
            let all = orders(&shop)
                .history()
                .stream()
                .map_ok(|record| record.value);
            assert_eq!(all.try_collect::<Vec<_>>().await.unwrap(), ["a", "b", "c"]);
            let now = orders(&shop)
                .history()
                .start(Start::Now)
                .page()
                .await
                .unwrap();
            assert_eq!(payloads(&now), [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_follower_leaves_a_node_that_has_lost_its_peers() {
    let shop = Shop::open().await;
    shop.put_each(&["a"]).await;
    // A long poll lasts half of the deadline.
    let policy = RetryPolicy::default().with_deadline(Duration::from_secs(4));
    let client = shop.cluster.client_builder().retry(policy).build().unwrap();
    let recording = shop.cluster.record();
    let feed = client.feed::<String, String>(ORDERS).unwrap();
    let mut records = feed.history().follow().await.unwrap();
    assert_eq!(records.try_next().await.unwrap().unwrap().value, "a");

    let serving = recording.of(FETCH)[0].node;
    shop.cluster.isolate_node(serving).await.unwrap();
    shop.put_each(&["b"]).await;
    let next = tokio::time::timeout(Duration::from_secs(60), records.try_next());
    assert_eq!(next.await.unwrap().unwrap().unwrap().value, "b");
}

#[tokio::test]
async fn a_cursor_that_one_node_has_yet_to_learn_is_not_lost_history() {
    let shop = Shop::open().await;
    let cursor = shop.put("a", "a").await;
    shop.put_each(&["b"]).await;
    let unknown = Fault::status(400, r#"{"error":"Cursor is unknown"}"#);
    shop.cluster.inject(unknown.on(FETCH).once()).unwrap();
    let page = orders(&shop)
        .history()
        .start(Start::After(cursor))
        .page()
        .await;
    assert_eq!(payloads(&page.unwrap()), ["b"]);
}

#[tokio::test]
async fn a_future_time_is_a_start_once_a_record_has_reached_it() {
    let shop = Shop::open().await;
    shop.put_each(&["today"]).await;
    let future = Timestamp::from_nanos(i64::MAX);
    let history = orders(&shop).history().start(Start::At(future));
    assert!(history.page().await.unwrap_err().is_refused());

    let text = "forecast".to_owned();
    shop.writer
        .append(Append::new(&text, &text).event_time(future))
        .await
        .unwrap();
    assert_eq!(payloads(&history.page().await.unwrap()), ["forecast"]);
}
