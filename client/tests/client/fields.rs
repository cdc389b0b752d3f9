//! Fields that the server extracts: a query gives the right rows, or is refused.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize, Serializer};
use whitewater_client::codec::{Inferred, Json, Lz4};
use whitewater_client::index::Field;
use whitewater_client::store::{FeedKey, Query};
use whitewater_client::wire::{self, Action};
use whitewater_client::{Feed, NamedKey, Store, Timestamp, Value, WwCodec};
use whitewater_testkit::Cluster;

use crate::store::fails;

#[derive(Clone, Copy, Serialize, Deserialize, WwCodec)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Open,
    Paid,
}

/// Stands for a decimal of another crate, which the derive cannot see into.
#[derive(Default, Serialize, Deserialize)]
struct Decimal(String);

#[derive(Serialize, Deserialize, WwCodec)]
struct Buyer {
    #[serde(rename = "zip")]
    #[ww(index)]
    postcode: u32,
}

#[derive(Serialize, Deserialize, WwCodec)]
#[serde(rename_all = "camelCase")]
struct Order {
    #[ww(key)]
    id: String,
    #[ww(index)]
    placed_at: Timestamp,
    #[ww(index)]
    total_cents: i64,
    #[ww(index)]
    stage: Stage,
    #[ww(flatten)]
    buyer: Buyer,
    euros: f64,
    amount: Decimal,
    #[serde(serialize_with = "as_text", skip_deserializing)]
    quoted: i64,
}

fn as_text<S: Serializer>(number: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_nanos(seconds * 1_000_000_000)
}

/// The Feed `shop.orders`, with one order for each number, which is also its key and its time.
async fn orders(numbers: impl IntoIterator<Item = i64>) -> (Cluster, Feed<String, Order>) {
    let cluster = Cluster::start().await.unwrap();
    let feed = cluster.client().feed("shop.orders").unwrap();
    feed.declare().await.unwrap();
    let order = |number: i64| Order {
        id: number.to_string(),
        placed_at: at(number),
        total_cents: number,
        stage: if number < 250 {
            Stage::Open
        } else {
            Stage::Paid
        },
        buyer: Buyer {
            postcode: number as u32,
        },
        euros: 12.5,
        amount: Decimal("12.50".into()),
        quoted: number,
    };
    let orders: Vec<_> = numbers.into_iter().map(order).collect();
    let writer = feed.writer("till").await.unwrap();
    let appends = orders.iter().map(|order| writer.append(order));
    try_join_all(appends).await.unwrap();
    (cluster, feed)
}

async fn fed_store(feed: &Feed<String, Order>) -> Store<String, Order> {
    // In another Domain than its Feed.
    let store = feed.client().store("depot.latest").unwrap();
    store.declare_fed_by(feed).await.unwrap();
    assert!(store.sync().await.unwrap().complete);
    store
}

async fn keys<V: 'static, T>(query: Query<String, V, T>) -> Vec<String> {
    let rows = query.fetch().await.unwrap().rows;
    rows.into_iter().map(|row| row.key).collect()
}

#[tokio::test]
async fn a_fed_store_takes_its_fields_from_the_derive() {
    let (cluster, feed) = orders([100, 200, 300]).await;
    let undeclared = cluster
        .client_builder()
        .build()
        .unwrap()
        .store("depot.latest");
    for store in [fed_store(&feed).await, undeclared.unwrap()] {
        let by_time = || store.get_by(Order::BY_PLACED_AT);
        assert_eq!(keys(by_time().equal(at(200))).await, ["200"]);
        fails(by_time().range(at(250)..).fetch().await, "cannot order");
        let by_total = store.get_by(Order::BY_TOTAL_CENTS).range(250..);
        assert_eq!(keys(by_total).await, ["300"]);
        let by_stage = store.get_by(Order::BY_STAGE).equal(Stage::Open);
        assert_eq!(keys(by_stage).await, ["100", "200"]);
        let by_postcode = store.get_by(Buyer::BY_POSTCODE.flattened()).range(..200);
        assert_eq!(keys(by_postcode).await, ["100"]);
    }
}

#[tokio::test]
async fn a_key_that_cannot_describe_a_fed_store_is_refused_a_time() {
    let (cluster, feed) = orders([200]).await;
    fed_store(&feed).await;
    let admin = feed.client().admin();
    admin.role("app").declare().await.unwrap();
    let granted = admin.grant("app", &[Action::Read], "depot.latest").await;
    granted.unwrap();
    let key = admin.api_key("app", "app").issue().await.unwrap();
    let client = cluster
        .client_builder()
        .api_key(key.secret())
        .build()
        .unwrap();
    let store = client.store::<String, Order>("depot.latest").unwrap();
    assert_eq!(
        keys(store.get_by(Order::BY_TOTAL_CENTS).equal(200)).await,
        ["200"]
    );
    fails(
        store.find_by(Order::BY_PLACED_AT, at(200)).await,
        "describe the store",
    );
}

#[tokio::test]
async fn a_fed_store_pages_by_the_values_that_the_server_holds() {
    let (_cluster, feed) = orders(0..1100).await;
    let rows = fed_store(&feed).await.get_by(Order::BY_PLACED_AT).stream();
    let mut totals: Vec<_> =
        (rows.map_ok(|row| row.value.total_cents).try_collect().await).unwrap();
    totals.sort();
    assert_eq!(totals, Vec::from_iter(0..1100));
}

#[tokio::test]
async fn an_open_range_stays_within_its_kind() {
    const MIXED: NamedKey<String, Value> = NamedKey::new("mixed", false);
    let cluster = Cluster::start().await.unwrap();
    let store = cluster
        .client()
        .store::<String, String>("shop.rows")
        .unwrap();
    store.declare_with_keys(&[MIXED.def()]).await.unwrap();
    let values = [Value::Bool(true), Value::I64(5), Value::Text("x".into())];
    for (key, value) in ["bool", "integer", "text"].into_iter().zip(values) {
        let write = store.write().named("mixed", value);
        write.put(key, &String::new()).await.unwrap();
    }
    let query = || store.get_by(MIXED);
    assert_eq!(keys(query().range(Value::I64(1)..)).await, ["integer"]);
    assert_eq!(keys(query().range(..Value::I64(9))).await, ["integer"]);
    assert_eq!(
        keys(query().range(..Value::Text("z".into()))).await,
        ["text"]
    );
    assert_eq!(keys(query().range(..)).await.len(), 3);
    fails(
        query().range(Value::Null..).fetch().await,
        "null is in no range",
    );
}

#[tokio::test]
async fn an_index_matches_a_value_to_the_form_of_its_field() {
    let (_cluster, feed) = orders([100, 200]).await;
    let index = async |name: &str, field| feed.define_index(name, [field]).declare().await.unwrap();
    let count = async |query: whitewater_client::index::Query<_, _>| {
        query.fetch().await.unwrap().rows.len()
    };

    let by_time = index("shop.bytime", Order::FIELD_PLACED_AT).await;
    assert_eq!(count(by_time.exact(at(200))).await, 1);
    fails(by_time.range(at(150)..).fetch().await, "cannot order");

    fails(by_time.range("15"..).fetch().await, "cannot order");

    let by_total = index("shop.bytotal", Order::FIELD_TOTAL_CENTS).await;
    assert_eq!(count(by_total.range(150..)).await, 1);
    fails(by_total.exact("200").fetch().await, "integers only");
    fails(by_total.exact(at(200)).fetch().await, "not known to hold");

    let by_stage = index("shop.bystage", Order::FIELD_STAGE).await;
    assert_eq!(count(by_stage.exact(Stage::Open)).await, 2);
    fails(by_stage.range(Stage::Open..).fetch().await, "as Rust does");

    fails(by_stage.exact(1).fetch().await, "query it with one");

    let by_quoted = index("shop.byquoted", Order::FIELD_QUOTED).await;
    assert_eq!(count(by_quoted.exact("200")).await, 1);
    fails(by_quoted.exact(200).fetch().await, "serializer of its own");

    let quoted_keys = feed.with_key_codec::<String>(Json);
    let by_key = quoted_keys.define_index("shop.bykey", [Field::key()]);
    fails(
        by_key.declare().await.unwrap().exact("200").fetch().await,
        "not plain text",
    );
}

#[tokio::test]
async fn a_field_that_the_server_cannot_extract_is_refused_before_anything_is_created() {
    let (_cluster, feed) = orders([]).await;
    let (client, key) = (feed.client(), NamedKey::<Order, i64>::new("k", false));
    let store = client.store::<String, Order>("shop.latest").unwrap();
    let pipe = client.pipe("shop.job").unwrap();
    let window = |group| {
        let window = pipe.consume(&feed).window(Duration::from_secs(1), group);
        window.store("shop.panes")
    };
    for (field, why) in [
        (Field::json("total_cents"), "totalCents"),
        (Field::json("buyer.postcode"), "zip"),
        (Field::json("typo"), "not in the payload's type"),
        (Order::FIELD_EUROS, "a float"),
        (Order::FIELD_BUYER, "an object"),
    ] {
        let index = feed.define_index("shop.bad", [field.clone()]);
        fails(index.declare().await, why);
        let keys = [FeedKey::new(key, field.clone())];
        fails(store.declare_from_feed(&feed, keys).await, why);
        fails(window(field).declare().await, why);
    }
    for field in [
        Order::FIELD_AMOUNT,
        Order::FIELD_PLACED_AT,
        Order::FIELD_QUOTED,
    ] {
        let summed = window(Field::key()).sum(field);
        fails(summed.declare().await, "not known to hold an integer");
    }
    let by_name = pipe
        .consume("shop.orders")
        .window(Duration::from_secs(1), Field::key());
    let by_name = by_name.store("shop.panes").sum(Order::FIELD_EUROS);
    fails(by_name.declare().await, "a float");
    let compressed = feed.with_value_codec(Inferred.then(Lz4::new()));
    let index = compressed.define_index("shop.bad", [Order::FIELD_ID]);
    fails(index.declare().await, "another format");

    let shop = client.domain("shop").unwrap();
    let made = [
        shop.indexes().await,
        shop.stores().await,
        shop.subscriptions().await,
    ];
    assert!(made.into_iter().all(|names| names.unwrap().is_empty()));
    let good = window(Order::FIELD_STAGE).sum(Order::FIELD_TOTAL_CENTS);
    good.declare().await.unwrap();
}

#[tokio::test]
async fn the_feeds_records_show_what_no_type_does() {
    let (_cluster, feed) = orders([100]).await;
    let pipe = feed.client().pipe("shop.job").unwrap();
    for (path, why) in [
        ("euros", "holds 12.5 in the record"),
        ("amount", "holds text in"),
    ] {
        let window = pipe
            .consume("shop.orders")
            .window(Duration::from_secs(1), Field::key());
        fails(window.store("shop.panes").sum(path).declare().await, why);
    }
    // A type that reads only a part of each record does not rule out the rest.
    let partial = feed.rebind::<String, Buyer>();
    let index = partial.define_index("shop.bytotal", [Field::json("totalCents")]);
    index.declare().await.unwrap();
}

#[tokio::test]
async fn what_was_declared_on_a_bad_field_opens_and_refuses_only_its_queries() {
    let (_cluster, feed) = orders([100]).await;
    let script = "CREATE INDEX shop.old ON shop.orders FIELDS JSON 'total_cents';
        DEFINE STATESTORE shop.latest FROM FEED shop.orders KEYS total_cents = JSON 'total_cents'";
    feed.client().admin().wcl(script).await.unwrap();
    let field = Field::json("total_cents");
    let index = feed
        .define_index("shop.old", [field.clone()])
        .declare()
        .await;
    fails(index.unwrap().exact(100).fetch().await, "totalCents");

    let store = feed.client().store::<String, Order>("shop.latest").unwrap();
    let keys = [FeedKey::new(Order::BY_TOTAL_CENTS, field)];
    store.declare_from_feed(&feed, keys).await.unwrap();
    store.sync().await.unwrap();
    assert!(store.find("100").await.unwrap().is_some());
    fails(
        store.find_by(Order::BY_TOTAL_CENTS, 100).await,
        "totalCents",
    );
}

#[tokio::test]
async fn an_enrich_pipe_that_would_miss_every_row_is_refused() {
    let (_cluster, feed) = orders([100]).await;
    let client = feed.client();
    client.admin().feed("shop.out").declare().await.unwrap();
    let rows = client.store::<String, Order>("shop.rows").unwrap();
    rows.declare().await.unwrap();
    let page = feed.history().page().await.unwrap();
    let order = page.records().next().unwrap().unwrap().value;
    rows.save(&order).await.unwrap();
    for (field, key) in [
        (Field::key(), "stage"),
        (Order::FIELD_TOTAL_CENTS, "stage"),
        (Order::FIELD_PLACED_AT, "placed_at"),
    ] {
        let source = client.pipe("shop.job").unwrap().consume(&feed);
        let enrich = source
            .enrich("shop.rows", field, "shop.out")
            .by_named_key(key);
        fails(enrich.declare().await, "every lookup would miss");
    }
}

#[tokio::test]
async fn an_enums_fields_lie_where_its_tagging_puts_them() {
    #[derive(Serialize, Deserialize, WwCodec)]
    #[serde(tag = "t", content = "c", rename_all_fields = "UPPERCASE")]
    enum Adjacent {
        A { total: i64 },
        B { total: i64 },
    }
    #[derive(Serialize, Deserialize, WwCodec)]
    enum External {
        A {
            #[ww(index)]
            total: i64,
            only: u8,
        },
        B {
            #[ww(index)]
            total: i64,
        },
    }
    let spec = |path| wire::FieldSpec::from(Field::json(path));
    assert_eq!(
        wire::FieldSpec::from(Adjacent::FIELD_TOTAL),
        spec("c.TOTAL")
    );
    assert_eq!(wire::FieldSpec::from(External::FIELD_ONLY), spec("A.only"));

    let (_cluster, feed) = orders([]).await;
    let tags = feed.rebind::<String, Adjacent>();
    let by_tag = tags.define_index("shop.bytag", [Field::json("t")]);
    by_tag.declare().await.unwrap();
    let store = feed
        .client()
        .store::<String, External>("shop.latest")
        .unwrap();
    fails(
        store.declare_fed_by(&feed.rebind()).await,
        "different places",
    );
}

#[tokio::test]
async fn a_value_that_serde_rewrites_is_not_sent_as_it_is() {
    #[derive(Clone, Serialize, Deserialize, WwCodec)]
    #[serde(into = "String")]
    struct Sku(u32);

    impl From<Sku> for String {
        fn from(sku: Sku) -> Self {
            format!("SKU-{}", sku.0)
        }
    }
    #[derive(Serialize, Deserialize, WwCodec)]
    struct Item {
        #[ww(index)]
        sku: Sku,
        #[serde(with = "uuid::serde::simple")]
        id: uuid::Uuid,
    }
    let (_cluster, feed) = orders([]).await;
    let items = feed.rebind::<String, Item>();
    let store = feed.client().store("shop.items").unwrap();
    fails(store.declare_fed_by(&items).await, "serializer of its own");
    let index = items.define_index("shop.both", [Item::FIELD_SKU, Item::FIELD_ID]);
    let index = index.declare().await.unwrap();
    fails(index.prefix(Sku(7)).fetch().await, "serializer of its own");
    fails(
        index.exact(("SKU-7", uuid::Uuid::nil())).fetch().await,
        "serializer of its own",
    );
}
