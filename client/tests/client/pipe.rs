use std::time::Duration;

use whitewater_client::pipe::{
    Closing, Enrichment, Field, Group, Miss, PaneRow, Pipe, WindowResult,
};
use whitewater_client::wire::{self, ErrorCode};
use whitewater_client::{Append, Bytes, ErrorKind, Name, Record, Start, Timestamp, WwCodec};
use whitewater_testkit::Cluster;

use crate::shop::{ORDERS, Shop, eventually};

const OUT: &str = "shop.out";
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

async fn open() -> (Shop, Pipe) {
    let shop = Shop::on(Cluster::builder().pipe_interval(Duration::from_millis(5))).await;
    shop.declare_feed(OUT).await;
    let pipe = shop.client.pipe("shop.job").unwrap();
    (shop, pipe)
}

async fn output<K: WwCodec, V: WwCodec>(
    shop: &Shop,
    feed: &str,
    at_least: usize,
) -> Vec<Record<K, V>> {
    let history = shop.client.feed::<K, V>(feed).unwrap().history();
    let page = eventually(async || {
        Some(history.page().await.unwrap()).filter(|page| page.len() >= at_least)
    });
    page.await.records().map(Result::unwrap).collect()
}

async fn copies(shop: &Shop, feed: &str, at_least: usize) -> Vec<String> {
    output::<String, String>(shop, feed, at_least)
        .await
        .into_iter()
        .map(|record| record.value)
        .collect()
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_nanos(seconds * 1_000_000_000)
}

async fn sell(shop: &Shop, region: &str, cents: i64, seconds: i64) {
    let (key, payload) = (
        region.to_owned(),
        format!(r#"{{"region":"{region}","cents":{cents}}}"#),
    );
    shop.writer
        .append(Append::new(&key, &payload).event_time(at(seconds)))
        .await
        .unwrap();
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// The store `shop.buyers`, in which `ann` has a row and `bob` an empty one.
async fn buyers(shop: &Shop) {
    shop.client
        .admin()
        .wcl("DEFINE STATESTORE shop.buyers KEYS email")
        .await
        .unwrap();
    for (key, payload) in [("ann", "Ann Lee"), ("bob", "")] {
        let email = wire::NamedValues::new(
            "email",
            vec![wire::TypedValueText::new(format!("{key}@x")).into()],
        );
        let put = wire::StoreOpPutRow::new(Bytes::from(key), Bytes::from(payload))
            .with_named(vec![email]);
        shop.client
            .call(&wire::StateStoreMutate::new(name("shop.buyers"), put))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_forward_pipe_copies_pauses_and_resumes() {
    let (shop, pipe) = open().await;
    shop.put_each(&["a"]).await;
    let declared = pipe.consume(ORDERS).forward(OUT).declare().await.unwrap();
    assert_eq!(copies(&shop, OUT, 1).await, ["a"]);
    assert_eq!(shop.client.pipes().await.unwrap(), [declared]);

    pipe.pause().await.unwrap();
    shop.put_each(&["b"]).await;
    shop.cluster.clock().advance(SECOND);
    assert_eq!(
        pipe.describe().await.unwrap().stage,
        wire::PipeStage::Paused
    );
    assert_eq!(pipe.lag().await.unwrap(), Some(1));
    pipe.resume().await.unwrap();
    assert_eq!(copies(&shop, OUT, 2).await, ["a", "b"]);
    let activity = pipe.activity().await.unwrap();
    assert_eq!(
        (activity.count("outputs"), activity.text("last_error")),
        (2, None)
    );
}

#[tokio::test]
async fn a_pipe_can_start_at_a_cursor() {
    let (shop, pipe) = open().await;
    let first = shop.put("k", "a").await;
    shop.put("k", "b").await;
    pipe.consume_from(ORDERS, Start::After(first))
        .forward(OUT)
        .create()
        .await
        .unwrap();
    assert_eq!(copies(&shop, OUT, 1).await, ["b"]);
}

#[tokio::test]
async fn a_dropped_pipe_frees_its_name_and_its_successor_goes_on() {
    let (shop, pipe) = open().await;
    shop.declare_feed("shop.other").await;
    shop.put_each(&["a"]).await;
    pipe.consume(ORDERS).forward(OUT).declare().await.unwrap();
    copies(&shop, OUT, 1).await;

    let changed = pipe.consume(ORDERS).forward("shop.other");
    assert!(changed.declare().await.unwrap_err().is_conflict());
    pipe.drop().await.unwrap();
    assert!(pipe.describe().await.unwrap_err().is(ErrorCode::NotFound));
    shop.put_each(&["b"]).await;
    changed.declare().await.unwrap();
    assert_eq!(copies(&shop, "shop.other", 1).await, ["b"]);
}

#[tokio::test]
async fn declaring_checks_the_whole_definition() {
    let (shop, pipe) = open().await;
    shop.declare_feed("shop.other").await;
    let window = |feed, width| {
        pipe.consume(feed)
            .window(width, Field::key())
            .emit_to(OUT, Closing::Watermark(SECOND))
    };
    let first = window(ORDERS, MINUTE).declare().await.unwrap();
    assert_eq!(window(ORDERS, MINUTE).declare().await.unwrap(), first);
    for other in [
        window(ORDERS, SECOND),
        window(ORDERS, MINUTE).sum("cents"),
        window(ORDERS, MINUTE).store("shop.elsewhere"),
        window("shop.other", MINUTE),
    ] {
        assert!(
            other.declare().await.unwrap_err().is_conflict(),
            "{other:?}"
        );
    }
}

#[tokio::test]
async fn two_pipes_share_neither_a_subscription_nor_a_windows_store() {
    let (shop, pipe) = open().await;
    let second = shop.client.pipe("shop.second").unwrap();
    pipe.consume(ORDERS)
        .window(MINUTE, Field::key())
        .store("shop.panes")
        .declare()
        .await
        .unwrap();

    let same_input = second
        .consume_subscription("shop.job.from.shop.orders")
        .forward(OUT);
    let same_store = second
        .consume(ORDERS)
        .window(SECOND, Field::key())
        .store("shop.panes");
    for error in [
        same_input.declare().await.unwrap_err(),
        same_store.declare().await.unwrap_err(),
    ] {
        assert!(
            error.is_conflict() && error.message().contains("shop.job"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_bad_definition_creates_nothing() {
    let (shop, pipe) = open().await;
    buyers(&shop).await;
    let window = |width| pipe.consume(ORDERS).window(width, Field::key());
    let emitting = |width| window(width).emit_to(OUT, Closing::WallClock(MINUTE));
    for bad in [
        window(MINUTE),
        emitting(Duration::ZERO),
        emitting(Duration::MAX),
        emitting(MINUTE).by_ingest_time(),
        emitting(MINUTE).expire_after(MINUTE),
        emitting(MINUTE).max_groups(513),
    ] {
        assert_eq!(
            bad.declare().await.unwrap_err().kind(),
            ErrorKind::Invalid,
            "{bad:?}"
        );
    }
    let no_such_key = pipe
        .consume(ORDERS)
        .enrich("shop.buyers", Field::key(), OUT)
        .by_named_key("phone");
    assert_eq!(
        no_such_key.declare().await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    assert!(
        pipe.consume(ORDERS)
            .forward("shop.typo")
            .declare()
            .await
            .unwrap_err()
            .is(ErrorCode::NotFound)
    );

    let admin = shop.client.admin();
    assert_eq!(
        admin.list::<wire::SubscriptionResource>().await.unwrap(),
        []
    );
    assert_eq!(
        admin
            .list::<wire::StateStoreResource>()
            .await
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test]
async fn enrichment_tells_a_row_from_an_empty_row_and_from_a_miss() {
    let (shop, pipe) = open().await;
    buyers(&shop).await;
    shop.put_each(&["ann", "bob", "eve"]).await;
    pipe.consume(ORDERS)
        .enrich("shop.buyers", Field::key(), OUT)
        .strict()
        .declare()
        .await
        .unwrap();

    let enriched = output::<String, String>(&shop, OUT, 3).await;
    let found: Vec<_> = enriched
        .iter()
        .map(|record| Enrichment::of(&record.raw).unwrap().unwrap())
        .collect();
    let rows: Vec<_> = found
        .iter()
        .map(|found| found.decode::<String>().unwrap())
        .collect();
    assert_eq!(rows, [Some("Ann Lee".into()), Some(String::new()), None]);
    assert_eq!(found[0].store_sequence, 2);
    assert_eq!(
        Enrichment::of(&output::<String, String>(&shop, ORDERS, 1).await[0].raw).unwrap(),
        None
    );
}

#[tokio::test]
async fn a_miss_on_a_named_key_is_quarantined() {
    let (shop, pipe) = open().await;
    buyers(&shop).await;
    shop.declare_feed("shop.unknown").await;
    shop.put_each(&[r#"{"email":"ann@x"}"#, r#"{"email":"eve@x"}"#])
        .await;
    let enrich = (pipe
        .consume(ORDERS)
        .enrich("shop.buyers", Field::json("email"), OUT))
    .by_named_key("email")
    .on_miss(Miss::Quarantine("shop.unknown".into()));
    assert_eq!(
        enrich.declare().await.unwrap(),
        enrich.declare().await.unwrap()
    );

    let missed = output::<String, String>(&shop, "shop.unknown", 1)
        .await
        .remove(0);
    assert!(Enrichment::of(&missed.raw).unwrap().unwrap().is_quarantined);
    assert_eq!(copies(&shop, OUT, 1).await, [r#"{"email":"ann@x"}"#]);
}

#[tokio::test]
async fn a_windows_results_are_as_wide_as_was_asked() {
    let (shop, pipe) = open().await;
    for (region, cents, seconds) in [
        ("north", 5, 600),
        ("south", 1, 610),
        ("north", 10, 659),
        ("north", 99, 700),
    ] {
        sell(&shop, region, cents, seconds).await;
    }
    let window = pipe
        .consume(ORDERS)
        .window(MINUTE, Field::json("region"))
        .average("cents");
    window
        .emit_to(OUT, Closing::Watermark(SECOND))
        .declare()
        .await
        .unwrap();

    let results = output::<Group, WindowResult>(&shop, OUT, 2).await;
    let totals: Vec<_> = results
        .iter()
        .map(|r| (r.key.clone(), r.value.count, r.value.sum, r.value.average))
        .collect();
    let text = |group: &str| Group::Text(group.into());
    assert_eq!(
        totals,
        [
            (text("north"), 2, Some(15), Some(7.5)),
            (text("south"), 1, Some(1), Some(1.0))
        ]
    );
    assert_eq!(
        (results[0].value.start, results[0].value.end),
        (at(600), at(660))
    );
}

#[tokio::test]
async fn the_wall_clock_closes_a_span_grouped_by_key() {
    let (shop, pipe) = open().await;
    let window = pipe.consume(ORDERS).window(MINUTE, Field::key());
    window
        .emit_to(OUT, Closing::WallClock(10 * MINUTE))
        .declare()
        .await
        .unwrap();
    shop.put("north", "now").await;
    sell(&shop, "north", 1, 0).await;
    shop.cluster.clock().advance(12 * MINUTE);

    let result = output::<Group, WindowResult>(&shop, OUT, 1).await.remove(0);
    assert_eq!(
        (result.key.as_str(), result.value.count, result.value.sum),
        (Some("north"), 1, None)
    );
    assert_eq!(pipe.activity().await.unwrap().count("records_refused"), 1);
}

#[tokio::test]
async fn open_spans_can_be_read_from_the_store() {
    let (shop, pipe) = open().await;
    sell(&shop, "north", -4, 125).await;
    pipe.consume(ORDERS)
        .window(MINUTE, Field::key())
        .sum("cents")
        .store("shop.panes")
        .declare()
        .await
        .unwrap();

    let iterate = wire::StateStoreIterate::new(name("shop.panes"));
    let pane = eventually(async || {
        let rows = shop.client.call(&iterate).await.unwrap().rows;
        rows.iter()
            .find_map(|row| PaneRow::decode(&row.key_base64, &row.payload_base64))
    })
    .await;
    assert_eq!(
        (pane.group.as_str(), pane.span, pane.count, pane.sum),
        (Some("north"), Some(2), 1, -4)
    );
}

#[tokio::test]
async fn a_failing_pipe_shows_in_its_activity() {
    let (shop, pipe) = open().await;
    buyers(&shop).await;
    pipe.consume(ORDERS)
        .enrich("shop.buyers", Field::key(), OUT)
        .declare()
        .await
        .unwrap();
    shop.client
        .admin()
        .drop::<wire::StateStoreResource>("shop.buyers")
        .await
        .unwrap();
    shop.put_each(&["ann"]).await;

    let failing = eventually(async || {
        Some(pipe.activity().await.unwrap()).filter(|it| it.count("failed") > 0)
    });
    assert!(failing.await.text("last_error").is_some());
    assert_eq!(pipe.lag().await.unwrap(), Some(1));
}

#[tokio::test]
async fn the_lag_of_a_pipe_on_a_domain_leaves_out_its_own_output() {
    let (shop, pipe) = open().await;
    let everything = shop
        .client
        .subscription::<Bytes, Bytes>("shop.all")
        .unwrap();
    everything.on_domain("shop").declare().await.unwrap();
    pipe.consume_subscription("shop.all")
        .forward(OUT)
        .declare()
        .await
        .unwrap();
    shop.put_each(&["a"]).await;
    assert_eq!(copies(&shop, OUT, 1).await, ["a"]);
    assert_eq!(pipe.lag().await.unwrap(), Some(0));
}

#[tokio::test]
async fn a_domains_open_spans_are_those_of_its_pipes_on_every_node() {
    let (shop, _) = open().await;
    sell(&shop, "north", 1, 0).await;
    for number in 0..12 {
        let pipe = shop.client.pipe(format!("shop.job{number}")).unwrap();
        let window = pipe
            .consume(ORDERS)
            .window(MINUTE, Field::key())
            .max_groups(9);
        window
            .store(format!("shop.spans{number}"))
            .declare()
            .await
            .unwrap();
    }
    shop.cluster.clock().advance(SECOND);
    let total = shop.client.demand().pipes().await.unwrap().total().unwrap();
    assert_eq!(total.domains["shop"].count("pane_rows"), 12);
}

#[tokio::test]
async fn a_pipe_writes_to_another_domain_and_a_timeout_names_its_rate() {
    let shop = Shop::open().await;
    shop.declare_feed("depot.archive").await;
    let pipe = crate::store::impatient(&shop.cluster)
        .pipe("depot.copy")
        .unwrap();
    let appends = (0..2000).map(|_| shop.put("k", "v"));
    futures_util::future::join_all(appends).await;
    pipe.consume(ORDERS)
        .forward("depot.archive")
        .declare()
        .await
        .unwrap();
    crate::store::fails(pipe.caught_up().await, "64 records a second");

    shop.cluster.clock().advance(MINUTE);
    let pipe = shop.client.pipe("depot.copy").unwrap();
    pipe.caught_up().await.unwrap();
    assert_eq!(shop.cluster.records("depot.archive").unwrap().len(), 2000);
}
