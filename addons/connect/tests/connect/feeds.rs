use serde::{Deserialize, Serialize};
use whitewater_client::{Append, Feed, RetryPolicy, Timestamp, Uuid, WwCodec};
use whitewater_connect::{FeedSink, FeedSource, Pipeline, StoreSink};
use whitewater_testkit::Fault;

use crate::fixture::*;

fn source(feed: &Feed<String, String>, reader: &str) -> FeedSource<String, String> {
    FeedSource::reader(feed, reader).until_caught_up()
}

#[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    id: String,
    #[ww(metadata)]
    region: String,
    #[ww(unique)]
    coupon: Option<String>,
}

fn order(id: &str, coupon: Option<&str>) -> Order {
    Order {
        id: id.to_owned(),
        region: "eu".to_owned(),
        coupon: coupon.map(str::to_owned),
    }
}

#[tokio::test]
async fn key_metadata_and_event_time_carry_across() {
    let shop = Shop::start().await;
    let (input, output) = (shop.feed("shop.in").await, shop.feed("shop.out").await);
    let (key, value) = ("k1".to_owned(), "o1".to_owned());
    let record = (Append::new(&key, &value).event_time(Timestamp::from_nanos(77)))
        .metadata("trace", "t9")
        .metadata("region", "stale")
        .metadata("secret", "s");
    input
        .writer("w")
        .await
        .unwrap()
        .append(record)
        .await
        .unwrap();

    let pipeline = pipeline();
    (pipeline
        .source(source(&input, "r"))
        .map(|id| order(&id, None)))
    .edit(|event| {
        event.remove_metadata("secret");
        event.set_metadata("stage", "two");
    })
    .sink(FeedSink::new(&output.rebind()));
    run(pipeline).await.unwrap();

    let stored = &shop.cluster.records("shop.out").unwrap()[0];
    assert_eq!((&*stored.key, stored.event_time_ns), (&b"k1"[..], 77));
    assert_eq!(
        format!("{:?}", stored.metadata),
        r#"{"region": b"eu", "stage": b"two", "trace": b"t9"}"#
    );
}

#[tokio::test]
async fn a_replay_writes_nothing_twice_and_no_copy_is_taken_for_another() {
    let shop = Shop::start().await;
    let (input, output) = (
        shop.feed_of("shop.in", 0..3).await,
        shop.feed("shop.out").await,
    );
    let copy = async |name: &str, readers: [&str; 2]| {
        let pipeline = Pipeline::new(name).unwrap();
        let [first, second] = readers.map(|reader| pipeline.source(source(&input, reader)));
        let (left, right) = first.merge(second).flat_map(|n| [n.clone(), n]).tee();
        left.sink(FeedSink::new(&output));
        right.sink(FeedSink::new(&output));
        run(pipeline).await.unwrap();
        shop.payloads("shop.out").len()
    };
    assert_eq!(copy("one", ["a", "b"]).await, 3 * 8);
    assert_eq!(copy("one", ["c", "d"]).await, 3 * 8);
    assert_eq!(copy("two", ["e", "f"]).await, 3 * 16);
}

#[tokio::test]
async fn a_reader_and_a_subscription_commit_up_to_a_bad_record() {
    let shop = Shop::start().await;
    let feed = shop.feed_of("shop.in", ["1", "2", "x", "4"]).await;
    let (numbers, bad) = (
        feed.rebind::<String, u32>(),
        shop.cluster.records("shop.in").unwrap(),
    );

    let error = drain(FeedSource::reader(&numbers, "r")).await.unwrap_err();
    assert_mentions(&error.to_string(), &[&bad[2].cursor, "shop.in"]);
    assert_eq!(drain(source(&feed, "r")).await.unwrap(), ["x", "4"]);
    assert_eq!(shop.cluster.acknowledged("shop.in.r").unwrap(), 4);

    let error = drain(FeedSource::subscription(&numbers, "s"))
        .await
        .unwrap_err();
    assert_mentions(&error.to_string(), &[&bad[2].cursor]);
    let rest = FeedSource::subscription(&feed, "s").until_caught_up();
    assert_eq!(drain(rest).await.unwrap(), ["x", "4"]);
}

#[tokio::test]
async fn an_outage_past_the_clients_deadline_is_outlasted_and_nothing_is_committed_meanwhile() {
    let shop = Shop::start().await;
    let input = shop.feed_of("shop.in", 0..50).await;
    shop.feed("shop.out").await;
    let retry = RetryPolicy::default().with_deadline(200 * MILLISECOND);
    let hasty = shop.cluster.client_builder().retry(retry).build().unwrap();
    let lost = Fault::lose_reply().on("writer.append_batch");
    let outage = shop.cluster.inject(lost).unwrap();

    let (pipeline, errors) = watched_pipeline();
    let sink = FeedSink::new(&hasty.feed("shop.out").unwrap());
    pipeline.source(source(&input, "r")).sink(sink);
    let running = tokio::spawn(run(pipeline));
    eventually("many tries", async || outage.hits() >= 8).await;
    eventually("a report", async || errors.len() > 0).await;
    assert_mentions(&errors.get()[0], &["shop.out has not answered"]);
    assert_eq!(shop.cluster.acknowledged("shop.in.r").unwrap(), 0);

    outage.clear();
    running.await.unwrap().unwrap();
    assert_eq!(shop.payloads("shop.out"), texts(0..50));
    assert_eq!(shop.cluster.acknowledged("shop.in.r").unwrap(), 50);
}

#[tokio::test]
async fn a_missing_feed_is_named_and_no_policy_skips_past_it() {
    let (shop, scratch) = (Shop::start().await, Scratch::with_lines([1]));
    let missing = shop.client.feed::<u32, u32>("shop.missing").unwrap();
    let pipeline = pipeline().skip_bad_events();
    let keyed = pipeline.source(scratch.numbers()).key_by(|n| n.value);
    keyed.sink(FeedSink::new(&missing));
    assert_mentions(&failure(pipeline).await, &["shop.missing", "declared"]);
    assert_eq!(scratch.rest().await, [1]);

    let error = drain(FeedSource::reader(&missing, "r")).await.unwrap_err();
    assert_mentions(&error.to_string(), &["shop.missing"]);
}

#[tokio::test]
async fn a_store_takes_the_last_value_of_each_key_through_an_outage() {
    let (shop, scratch) = (
        Shop::start().await,
        Scratch::with_lines(["a x", "b x", "a y"]),
    );
    let store = shop.client.store::<String, Order>("shop.orders").unwrap();
    store.declare().await.unwrap();
    let retry = RetryPolicy::default().with_deadline(500 * MILLISECOND);
    let hasty = shop.cluster.client_builder().retry(retry).build().unwrap();
    let outage = shop.cluster.inject(Fault::lose_request()).unwrap();

    let (pipeline, errors) = watched_pipeline();
    let pipeline = pipeline.skip_bad_events();
    (pipeline.source(scratch.text()))
        .map(|line| order(&line[..1], Some(&line[2..])))
        .keyed()
        .sink(StoreSink::new(&hasty.store("shop.orders").unwrap()));
    let running = tokio::spawn(run(pipeline));
    eventually("a report", async || errors.len() > 0).await;
    outage.clear();

    assert_eq!(running.await.unwrap().unwrap().bad_events, 1);
    store.barrier().await.unwrap();
    assert_eq!(store.find("a").await.unwrap(), Some(order("a", Some("y"))));
    assert_eq!(store.find("b").await.unwrap(), None);
}

#[tokio::test]
async fn a_source_cannot_be_its_own_dead_letter_feed() {
    let shop = Shop::start().await;
    let feed = shop.feed("shop.in").await;
    let pipeline = pipeline().dead_letter(&feed);
    pipeline.source(source(&feed, "r")).discard();
    assert_mentions(&failure(pipeline).await, &["shop.in cannot be both"]);
}

#[tokio::test]
async fn records_of_two_ranges_that_share_a_cursor_have_ids_of_their_own() {
    let shop = Shop::start().await;
    let (input, output) = (shop.feed("shop.in").await, shop.feed("shop.out").await);
    shop.cluster.split_feed("shop.in").unwrap();
    let writer = input.writer("w").await.unwrap();
    for key in texts(0..8) {
        let record = Append::new(&key, &key).derived_id(Uuid::from_u128(7));
        writer.append(record).await.unwrap();
    }
    let stored = shop.cluster.records("shop.in").unwrap();
    assert_eq!((stored.len(), &stored[0].cursor), (2, &stored[1].cursor));

    let pipeline = pipeline();
    let merged = pipeline
        .source(source(&input, "r"))
        .key_by(|_| "k".to_owned());
    merged.sink(FeedSink::new(&output));
    run(pipeline).await.unwrap();
    assert_eq!(shop.payloads("shop.out").len(), 2);
}

#[tokio::test]
async fn the_summary_counts_replayed_events_apart_from_written_ones() {
    let (shop, scratch) = (Shop::start().await, Scratch::new());
    let feed = shop.feed("shop.lines").await;
    for (lines, expected) in [(4, (4, 3, 0)), (6, (6, 2, 3))] {
        scratch.write_lines(0..lines);
        let pipeline = pipeline();
        let lines = pipeline.source(whitewater_connect::FileSource::lines([scratch.path("in")]));
        let kept = lines.filter(|line| line.value != "0");
        kept.key_by(|_| "k".to_owned()).sink(FeedSink::new(&feed));
        let summary = run(pipeline).await.unwrap();
        assert_eq!(
            (summary.events, summary.written, summary.replayed),
            expected
        );
    }
}
