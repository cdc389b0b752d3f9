//! What an operator relies on: metrics, readiness, key rotation and shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use whitewater_client::metrics::Metric;
use whitewater_client::wire::Action;
use whitewater_client::{BoxError, Client, ErrorKind};
use whitewater_testkit::Fault;

use crate::fixture::*;

const WRITER: &str = "shop.orders.ingest";

/// Issues a key that may read and write in `shop`.
async fn issue_key(fixture: &Fixture, name: &str) -> String {
    let admin = fixture.feed.client().admin();
    admin.role("app").declare().await.unwrap();
    admin
        .grant("app", &[Action::Read, Action::Write], "shop.*")
        .await
        .unwrap();
    admin
        .api_key(name, "app")
        .issue()
        .await
        .unwrap()
        .secret()
        .to_owned()
}

#[tokio::test]
async fn a_writers_metrics_count_records_retries_and_its_queue() {
    let fixture = Fixture::start().await;
    let (client, writer) = (
        fixture.feed.client(),
        fixture.feed.writer("ingest").await.unwrap(),
    );
    let value = |metric| client.metrics().get(metric, WRITER).unwrap().value;
    let retries =
        || [Metric::Retries, Metric::Failovers].map(|metric| client.metrics().total(metric));
    let before = retries();

    fixture.inject(Fault::lose_reply().on(APPEND).once());
    let receipt = enqueue(&writer, "a1").await;
    assert!(value(Metric::QueuedBytes) > 0);
    receipt.await.unwrap();
    assert_eq!(retries(), before.map(|count| count + 1));
    fixture.inject(Fault::status(400, "no").on(APPEND).once());
    enqueue(&writer, "a2").await.await.unwrap_err();

    let metrics = [
        Metric::Appended,
        Metric::AppendFailures,
        Metric::AppendTime,
        Metric::QueuedBytes,
    ];
    assert_eq!(metrics.map(value), [1, 1, 2, 0]);
}

#[tokio::test]
async fn readiness_fails_on_a_revoked_key_and_on_a_lost_quorum() {
    let fixture = Fixture::start().await;
    let client = quick(
        fixture
            .cluster
            .client_builder()
            .api_key(issue_key(&fixture, "one").await),
    );
    client.ready("shop").await.unwrap();
    fixture
        .feed
        .client()
        .admin()
        .revoke_api_key("one")
        .await
        .unwrap();
    assert!(client.ready("shop").await.unwrap_err().is_unauthorized());

    let admin = fixture.feed.client();
    admin.ready("missing").await.unwrap();
    fixture.cluster.set_voter(3, false).unwrap();
    fixture.cluster.stop_node(1).await.unwrap();
    fixture.cluster.stop_node(2).await.unwrap();
    assert!(admin.ready("shop").await.unwrap_err().is_unavailable());
    admin.health().await.unwrap();
}

#[tokio::test]
async fn a_key_is_rotated_under_load_with_no_failed_call() {
    let path = std::env::temp_dir().join(format!("whitewater-key-{}", uuid::Uuid::new_v4()));
    for is_file in [false, true] {
        let fixture = Fixture::start().await;
        fixture.feed.writer("ingest").await.unwrap();
        let first = issue_key(&fixture, "key0").await;
        std::fs::write(&path, format!("\u{feff} {first}\r\n")).unwrap();
        let builder = Client::builder().endpoints(fixture.cluster.endpoints());
        let client = quick(if is_file {
            builder.api_key_file(&path)
        } else {
            builder.api_key(first)
        });
        let writer = client.feed(FEED).unwrap().writer("ingest").await.unwrap();

        let is_done = AtomicBool::new(false);
        let load = async |key: &str| {
            while !is_done.load(Relaxed) {
                enqueue(&writer, key).await.await.unwrap();
            }
            enqueue(&writer, key).await.await.unwrap();
        };
        let rotate = async {
            for round in 1..=3 {
                let key = issue_key(&fixture, &format!("key{round}")).await;
                match is_file {
                    true => std::fs::write(&path, key).unwrap(),
                    false => client.set_api_key(key).unwrap(),
                }
                let admin = fixture.feed.client().admin();
                admin
                    .revoke_api_key(format!("key{}", round - 1))
                    .await
                    .unwrap();
            }
            is_done.store(true, Relaxed);
        };
        tokio::join!(load("a"), load("b"), load("c"), rotate);
    }
    std::fs::remove_file(path).unwrap();
}

#[tokio::test]
async fn a_provider_that_fails_or_has_no_better_key_ends_the_call() {
    let fixture = Fixture::start().await;
    let builder = || Client::builder().endpoints(fixture.cluster.endpoints());
    let missing = quick(builder().api_key_file("no-such-file"));
    let error = missing.ready("shop").await.unwrap_err();
    assert!(
        format!("{error:?}").contains("cannot read no-such-file"),
        "{error:?}"
    );

    let wrong = quick(builder().api_key_provider(async || Ok("wrong".to_owned())));
    assert!(wrong.ready("shop").await.unwrap_err().is_unauthorized());
}

#[tokio::test]
async fn shutdown_ends_consumers_and_then_what_their_handlers_wrote_to() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let client = fixture.feed.client().clone();
    let store = client.store::<String, String>("shop.seen").unwrap();
    store.declare().await.unwrap();
    let copies = client.feed::<String, String>("shop.copies").unwrap();
    copies.declare().await.unwrap();
    let writer = copies.writer("billing").await.unwrap();
    fixture.inject(Fault::delay_request(100 * MILLISECOND).on(APPEND));
    fixture.inject(Fault::delay_request(100 * MILLISECOND).on("state_store.mutate"));

    let has_begun = Arc::new(AtomicBool::new(false));
    let consumer = fixture.feed.consumer("billing").run(async |record| {
        has_begun.store(true, Relaxed);
        tokio::time::sleep(200 * MILLISECOND).await;
        drop(enqueue(&writer, &record.value).await);
        let put = store.put("a", &record.value).into_future();
        drop(tokio::time::timeout(MILLISECOND, put).await);
        Ok::<_, BoxError>(())
    });
    let shutdown = async {
        eventually("the handler", || has_begun.load(Relaxed)).await;
        client.shutdown(Duration::MAX).await.unwrap();
        assert_eq!(fixture.acknowledged("billing"), 1);
        assert_eq!(fixture.cluster.records("shop.copies").unwrap().len(), 1);
        assert_eq!(store.find("a").await.unwrap().as_deref(), Some("a1"));
    };
    tokio::join!(consumer, shutdown).0.unwrap();
    let refused = writer.append((&"a".to_owned(), &"a2".to_owned())).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_consumers_metrics_count_records_failures_time_and_lag() {
    let fixture = Fixture::start().await;
    fixture.write(["a1", "b1", "c1"]).await;
    let consumer = fixture
        .feed
        .consumer("billing")
        .attempts(2)
        .dead_letter("shop.rejected");
    let handle = consumer.handle();
    let task = tokio::spawn(consumer.run(async move |record| {
        tokio::time::sleep(MILLISECOND).await;
        if record.value == "b1" {
            Err("no")
        } else {
            Ok(())
        }
    }));
    handle.caught_up().await.unwrap();
    handle.stop();
    task.await.unwrap().unwrap();
    fixture.write(["a2"]).await;
    handle.lag().await.unwrap();

    let snapshot = fixture.feed.client().metrics();
    let sample = |metric| snapshot.get(metric, "shop.orders.billing").unwrap();
    let metrics = [
        Metric::Handled,
        Metric::HandlerFailures,
        Metric::DeadLettered,
        Metric::HandlerTime,
        Metric::Lag,
    ];
    assert_eq!(metrics.map(|metric| sample(metric).value), [2, 2, 1, 4, 1]);
    assert!(!sample(Metric::HandlerTime).time.is_zero());
}

#[tokio::test]
async fn letters_go_back_to_a_consumer_whose_key_may_not_manage() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let admin = fixture.feed.client();
    let first = fixture
        .feed
        .consumer("billing")
        .attempts(1)
        .dead_letter("shop.rejected");
    let (handle, task) = (first.handle(), tokio::spawn(first.run(async |_| Err("no"))));
    handle.caught_up().await.unwrap();
    handle.stop();
    task.await.unwrap().unwrap();
    assert_eq!(admin.redrive("shop.rejected").await.unwrap().sent, 1);

    let client = quick(
        fixture
            .cluster
            .client_builder()
            .api_key(issue_key(&fixture, "app").await),
    );
    let (feed, seen) = (client.feed::<String, String>(FEED).unwrap(), Log::new());
    let (log, consumer) = (
        seen.clone(),
        feed.consumer("billing").dead_letter("shop.rejected"),
    );
    tokio::spawn(consumer.run(async move |record| {
        log.push(record.value);
        Ok::<_, BoxError>(())
    }));
    eventually("the letter", || seen.get() == ["a1"]).await;
}
