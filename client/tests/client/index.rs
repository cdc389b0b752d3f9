//! Indexes, against the embedded cluster.

use std::ops::Bound::{Excluded, Included};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use whitewater_client::index::{Field, Query};
use whitewater_client::{ErrorKind, Feed, Index, WwCodec};
use whitewater_testkit::{Cluster, Fault};

use crate::store::{asks_for_more_than_three, awkward, fails, impatient};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    id: String,
    #[ww(metadata)]
    customer: String,
    total: Option<i64>,
}

fn order(id: &str, customer: &str, total: impl Into<Option<i64>>) -> Order {
    Order {
        id: id.into(),
        customer: customer.into(),
        total: total.into(),
    }
}

async fn append(feed: &Feed<String, Order>, orders: &[Order]) {
    let writer = feed.writer("test").await.unwrap();
    try_join_all(orders.iter().map(|order| writer.append(order)))
        .await
        .unwrap();
}

async fn start(orders: &[Order]) -> (Cluster, Feed<String, Order>) {
    let cluster = awkward().stalling_records().start().await.unwrap();
    let feed = cluster.client().feed("shop.orders").unwrap();
    feed.declare().await.unwrap();
    append(&feed, orders).await;
    (cluster, feed)
}

async fn start_with_five() -> (Cluster, Feed<String, Order>) {
    let (a, b, c) = (
        order("a", "ann", 30),
        order("b", "ann", -5),
        order("c", "anya", 30),
    );
    start(&[a, b, c, order("d", "bob", 70), order("e", "bob", None)]).await
}

async fn declare<const N: usize>(
    feed: &Feed<String, Order>,
    name: &str,
    fields: [Field; N],
) -> Index<String, Order> {
    feed.define_index(name, fields).declare().await.unwrap()
}

async fn ids(query: Query<String, Order>) -> String {
    query
        .fetch()
        .await
        .unwrap()
        .rows
        .into_iter()
        .map(|row| row.key)
        .collect()
}

#[tokio::test]
async fn exact_prefix_and_range_queries_find_their_rows_in_order() {
    let (_cluster, feed) = start_with_five().await;
    let index = declare(
        &feed,
        "shop.both",
        [Field::json("customer"), Field::json("total")],
    )
    .await;
    assert_eq!(
        index.exact(("ann", 30)).fetch().await.unwrap().rows[0].value,
        order("a", "ann", 30)
    );
    assert_eq!(ids(index.all()).await, "baced");
    assert_eq!(ids(index.prefix("ann")).await, "ba");
    assert_eq!(ids(index.all().starting_with("an")).await, "bac");
    assert_eq!(ids(index.range("anya"..)).await, "ced");
    assert_eq!(ids(index.prefix("ann").range(..30)).await, "b");
    assert_eq!(ids(index.prefix("ann").range(-5..=30)).await, "ba");
    assert_eq!(ids(index.prefix("bob").range(..100)).await, "d");
    assert_eq!(
        ids(index.prefix("ann").range((Included(30), Excluded(30)))).await,
        ""
    );
    assert_eq!(ids(index.exact(("bob", None::<i64>))).await, "e");

    assert!(
        index
            .prefix("ann")
            .limit(1)
            .fetch()
            .await
            .unwrap()
            .truncated
    );
    assert!(
        !index
            .prefix("ann")
            .limit(2)
            .fetch()
            .await
            .unwrap()
            .truncated
    );
    assert_eq!(
        fails(index.exact("ann").fetch().await, "has 2 fields").kind(),
        ErrorKind::Invalid
    );
}

#[tokio::test]
async fn text_finds_keys_and_metadata_which_the_server_holds_as_bytes() {
    let (_cluster, feed) = start_with_five().await;
    let index = declare(
        &feed,
        "shop.who",
        [Field::metadata("customer"), Field::key()],
    )
    .await;
    assert_eq!(ids(index.exact(("bob", "d"))).await, "d");
    assert_eq!(ids(index.all().starting_with("an")).await, "abc");
    assert_eq!(ids(index.prefix("bob").range("e"..)).await, "e");
    fails(index.prefix(7).fetch().await, "holds bytes");
}

#[tokio::test]
async fn declaring_is_repeatable_and_a_handle_follows_a_new_definition() {
    let (cluster, feed) = start_with_five().await;
    let index = declare(&feed, "shop.idx", [Field::json("customer")]).await;
    let stage = index.describe().await.unwrap().stage;
    assert_eq!(
        declare(&feed, "shop.idx", [Field::json("customer")])
            .await
            .describe()
            .await
            .unwrap()
            .stage,
        stage
    );
    let other = feed.define_index("shop.idx", [Field::key()]);
    assert!(fails(other.declare().await, "another definition").is_conflict());

    let admin = cluster.client().admin();
    admin
        .wcl("DROP INDEX shop.idx; CREATE INDEX shop.idx ON shop.orders FIELDS KEY")
        .await
        .unwrap();
    fails(index.exact("a").fetch().await, "never been built");
    admin.wcl("REBUILD INDEX shop.idx").await.unwrap();
    assert_eq!(ids(index.exact("a")).await, "a");
}

#[tokio::test]
async fn a_strict_query_waits_for_the_feed_and_a_unique_index_lists_the_first() {
    let (cluster, feed) = start(&[order("z", "ann", 30)]).await;
    append(&feed, &[order("a", "bob", 30)]).await;
    let index = feed
        .define_index("shop.total", [Field::json("total")])
        .unique()
        .declare()
        .await
        .unwrap();
    assert_eq!(ids(index.exact(30)).await, "z");

    let behind = Fault::status(409, r#"{"error":"behind","code":"index_behind"}"#);
    cluster.inject(behind.on("index.query").times(2)).unwrap();
    append(&feed, &[order("f", "cy", 1)]).await;
    let page = index.exact(1).strict().fetch().await.unwrap();
    assert_eq!((page.rows.len(), page.behind), (1, false));
}

#[tokio::test]
async fn a_build_that_stalls_on_a_payload_says_why() {
    let (cluster, feed) = start_with_five().await;
    declare(&feed, "shop.total", [Field::json("total")]).await;
    let text = feed
        .rebind::<String, String>()
        .writer("text")
        .await
        .unwrap();
    text.append(("x", &"not json".to_owned())).await.unwrap();
    let index = impatient(&cluster).index::<String, Order>("shop.total");
    fails(index.unwrap().rebuild().await, "not JSON");
    let another = feed.define_index("shop.another", [Field::json("total")]);
    fails(another.declare().await, "has payloads that are not JSON");
}

#[tokio::test]
async fn a_frozen_index_never_passes_for_current_and_its_timeouts_name_the_cause() {
    let cluster = Cluster::builder().freezing_indexes().start().await.unwrap();
    let feed = cluster.client().feed("shop.orders").unwrap();
    feed.declare().await.unwrap();
    declare(&feed, "shop.total", [Order::FIELD_TOTAL]).await;
    // By then an Index has frozen in all but a vanishing share of runs.
    let orders: Vec<_> = (0..8000).map(|n| order(&n.to_string(), "c", n)).collect();
    append(&feed, &orders).await;

    let index = impatient(&cluster)
        .index::<String, Order>("shop.total")
        .unwrap();
    let page = index.range(7000..).fetch().await.unwrap();
    assert!(page.behind && page.rows.len() < 1000);
    let all = |query: Query<_, _>| query.stream().try_collect::<Vec<_>>();
    assert!(all(index.all().allow_behind()).await.unwrap().len() < 8000);
    fails(all(index.all()).await, "after a few hundred records");
    fails(index.rebuild().await, "after a few hundred records");
}

#[tokio::test]
async fn a_stream_passes_the_page_limit_wherever_a_field_tells_rows_apart() {
    let customer = |n| {
        if (100..1200).contains(&n) {
            "many".into()
        } else {
            format!("m{n:04}")
        }
    };
    let mut orders: Vec<_> = (0..1300)
        .map(|n| order(&format!("{n:04}"), &customer(n), n % 3))
        .collect();
    orders.push(order("last", "my", 0));
    let (_cluster, feed) = start(&orders).await;
    orders.sort_by(|a, b| (&a.customer, &a.id).cmp(&(&b.customer, &b.id)));
    let stream = |query: Query<String, Order>| {
        query
            .stream()
            .map_ok(|row| row.value)
            .try_collect::<Vec<_>>()
    };

    let index = declare(&feed, "shop.paged", [Field::json("customer"), Field::key()]).await;
    assert_eq!(
        stream(index.all().starting_with("m")).await.unwrap(),
        orders
    );

    let tied = declare(&feed, "shop.tied", [Field::json("customer")]).await;
    fails(stream(tied.exact("many")).await, "add KEY as a last field");
    let hidden = declare(&feed, "shop.hidden", [Field::metadata("customer")]).await;
    fails(stream(hidden.all()).await, "do not show their METADATA");
}

#[tokio::test]
async fn a_result_too_large_for_the_server_is_fetched_in_smaller_ones() {
    let (cluster, feed) = start_with_five().await;
    let index = declare(&feed, "shop.total", [Field::json("total")]).await;
    let too_large = Fault::status(400, r#"{"error":"too large"}"#).on("index.query");
    cluster
        .inject(too_large.when(asks_for_more_than_three))
        .unwrap();
    assert!(index.all().fetch().await.unwrap().truncated);
    let all: String = index
        .all()
        .stream()
        .map_ok(|row| row.key)
        .try_collect()
        .await
        .unwrap();
    assert_eq!(all, "ebacd");
}
