//! The Schema Registry, in the rows that the official SDKs keep.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whitewater_client::codec::Codecs;
use whitewater_client::schema::registry::{Mode, Registered, Registry, SchemaType, Subject};
use whitewater_client::schema::{self, JsonSchema, Require};
use whitewater_client::wire::Action;
use whitewater_client::{Result, Store, WwCodec};

use crate::shop::{ORDERS, Shop};
use crate::store::fails;

const CENTS: &str = r#"{"type":"object","properties":{"cents":{"type":"integer"}}}"#;

async fn rows(shop: &Shop) -> Store<String, Value> {
    let rows = shop.client.store("whitewater.schema.registry").unwrap();
    rows.declare().await.unwrap();
    rows
}

fn message(resource: &str) -> Subject {
    Subject::message(resource).unwrap()
}

async fn register(registry: &Registry, resource: &str, schema: &str) -> Result<Registered> {
    registry
        .register(&message(resource), SchemaType::Json, schema)
        .await
}

/// Opens a Writer of the orders with `V` as its type, and appends `value`.
async fn append<V: WwCodec>(shop: &Shop, key: &str, value: V) -> Result<()> {
    let feed = shop.client.feed::<String, V>(ORDERS)?;
    feed.writer("typed")
        .await?
        .append((key, &value))
        .await
        .map(drop)
}

#[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
struct Order {
    cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
struct Wordy {
    cents: String,
}

#[tokio::test]
async fn an_official_row_is_read_enforced_and_extended() {
    let shop = Shop::open().await;
    let (rows, registry) = (rows(&shop).await, shop.client.schema_registry());
    let version = |number, text, at| json!({"version": number, "type": "JSON", "definition": text, "created_at_ns": at});
    let mut row = json!({
        "key": "shop.orders|message", "resource": ORDERS, "target": "message", "type": "JSON",
        "compatibility": "BACKWARD", "version": 2, "definition": CENTS, "read_only": false,
        "updated_at_ns": "1800000060000000000", "linked_targets": ["shop.archive|message"],
        "versions": [version(1, r#"{"type":"object"}"#, "1800000000000000000"), version(2, CENTS, "1800000060000000000")],
        "owner": "a newer client",
    });
    rows.put("shop.orders|message", &row).await.unwrap();
    let found = registry.get(&message(ORDERS)).await.unwrap().unwrap();
    assert_eq!((found.version, found.versions.len()), (2, 2));

    for (payload, why) in [
        ("not json", "not JSON"),
        (r#"{"cents":"5"}"#, "/cents"),
        ("", "empty"),
    ] {
        fails(append(&shop, "k", payload.to_owned()).await, why);
    }
    append(&shop, "k", r#"{"cents":5}"#.to_owned())
        .await
        .unwrap();
    assert_eq!(shop.cluster.records(ORDERS).unwrap().len(), 1);

    let requiring = |default: &str| {
        format!(
            r#"{{"type":"object","required":["note"],"properties":{{"note":{{"type":"string"{default}}}}}}}"#
        )
    };
    assert!(fails(register(&registry, ORDERS, &requiring("")).await, "$.note").is_conflict());
    let next = requiring(r#","default":"""#);
    let now = register(&registry, ORDERS, &next).await.unwrap();
    let again = register(&registry, ORDERS, &format!("\u{feff} {next}\r\n")).await;
    assert_eq!(again.unwrap(), now);

    let stamp = |time: whitewater_client::Timestamp| time.as_nanos().to_string();
    let created = stamp(now.versions[2].created_at);
    assert!(created.ends_with("000000"));
    row["versions"]
        .as_array_mut()
        .unwrap()
        .push(version(3, &next, &created));
    (row["version"], row["definition"]) = (json!(3), json!(next));
    row["updated_at_ns"] = json!(stamp(now.updated_at));
    assert_eq!(
        rows.find("shop.orders|message").await.unwrap().unwrap(),
        row
    );

    let copy = rows.find("shop.archive|message").await.unwrap().unwrap();
    (row["key"], row["resource"]) = (json!("shop.archive|message"), json!("shop.archive"));
    (row["read_only"], row["source_key"]) = (json!(true), json!("shop.orders|message"));
    (row["linked_targets"], row["updated_at_ns"]) = (json!([]), copy["updated_at_ns"].clone());
    assert_eq!(copy, row);
}

#[tokio::test]
async fn a_row_needs_only_its_definition_and_a_bad_one_stops_the_writer() {
    let shop = Shop::open().await;
    let rows = rows(&shop).await;
    let row = json!({"definition": r#"{"type":"string","minLength":2,"pattern":"^(?!test-)"}"#, "source_key": null});
    rows.put("shop.orders|key", &row).await.unwrap();
    let listed = shop
        .client
        .schema_registry()
        .list()
        .await
        .unwrap()
        .remove(0);
    assert_eq!(
        (&*listed.resource, &*listed.target, listed.mode),
        (ORDERS, "key", Mode::Backward)
    );
    assert_eq!((listed.version, listed.versions.len()), (1, 1));
    for key in ["order-1", "17"] {
        append(&shop, key, 1).await.unwrap();
    }
    fails(append(&shop, "x", 1).await, "shop.orders|key");

    let outside = json!({"definition": r#"{"$ref":"file:///schemas/order.json"}"#});
    for (row, why) in [
        (json!({}), "is not a schema"),
        (outside, "not a JSON Schema"),
    ] {
        rows.put("shop.orders|key", &row).await.unwrap();
        fails(append(&shop, "order-1", 1).await, why);
    }
}

#[tokio::test]
async fn a_type_is_checked_on_opening_and_values_only_where_it_leaves_doubt() {
    /// Claims to write an `Order`, which shows that no record is looked at.
    #[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
    struct Trusted(#[schemars(with = "Order")] String);

    let shop = Shop::open().await;
    let registry = shop.client.schema_registry();
    register(&registry, ORDERS, CENTS).await.unwrap();
    let wordy = shop.client.feed::<String, Wordy>(ORDERS).unwrap();
    assert!(fails(wordy.writer("wordy").await, "$.cents").is_refused());
    append(&shop, "k", Trusted("unchecked".into()))
        .await
        .unwrap();

    let typed = wordy
        .rebind::<String, Order>()
        .writer("typed")
        .await
        .unwrap();
    let raw = typed.with_codecs(Codecs::<String, String>::inferred());
    fails(raw.append(("k", &"[]".to_owned())).await, "refuses it");

    let positive = r#"{"properties":{"cents":{"type":"integer","minimum":0}}}"#;
    let subject = message(ORDERS);
    registry
        .register(&subject, SchemaType::Json, positive)
        .mode(Mode::None)
        .await
        .unwrap();
    append(&shop, "k", Order { cents: 1 }).await.unwrap();
    fails(append(&shop, "k", Order { cents: -1 }).await, "/cents");
}

#[tokio::test]
async fn a_store_is_held_to_its_schema_and_keeps_the_order_of_writes() {
    let shop = Shop::open().await;
    let raw = shop.client.store::<String, String>("shop.rows").unwrap();
    raw.declare().await.unwrap();
    raw.put("a", &"anything".into()).await.unwrap();
    register(&shop.client.schema_registry(), "shop.rows", CENTS)
        .await
        .unwrap();

    let typed = raw.rebind::<String, Order>();
    let (put, delete) =
        tokio::join!(biased; typed.put("b", &Order { cents: 1 }), typed.delete("b"));
    assert!(put.unwrap().sequence < delete.unwrap().sequence);
    fails(raw.put("a", &"anything".into()).await, "not JSON");
    fails(raw.rebind::<String, Wordy>().declare().await, "$.cents");
}

#[tokio::test]
async fn each_mode_judges_its_own_direction_and_versions() {
    use Mode::*;
    let shop = Shop::open().await;
    let registry = shop.client.schema_registry();
    // Each schema takes the listed letters, and the history is "ab" and then "bc".
    let schema = |letters: &str| json!({"enum": letters.chars().collect::<Vec<_>>()}).to_string();
    let candidates = ["x", "abc", "bcd", "b", "c", "cb"];
    for (number, (mode, accepted)) in [
        (None, &candidates[..]),
        (Backward, &["abc", "bcd", "cb"]),
        (BackwardTransitive, &["abc"]),
        (Forward, &["b", "c", "cb"]),
        (ForwardTransitive, &["b"]),
        (Full, &["cb"]),
        (FullTransitive, &[]),
    ]
    .into_iter()
    .enumerate()
    {
        for candidate in candidates {
            let subject = message(&format!("shop.m{number}{candidate}"));
            let add = |letters| registry.register(&subject, SchemaType::Json, &schema(letters));
            add("ab").mode(None).await.unwrap();
            add("bc").await.unwrap();
            registry.set_mode(&subject, mode).await.unwrap();
            let outcome = add(candidate)
                .await
                .map_err(|error| assert!(error.is_conflict(), "{error}"));
            assert_eq!(
                outcome.is_ok(),
                accepted.contains(&candidate),
                "{mode:?} {candidate}"
            );
        }
    }
}

#[tokio::test]
async fn a_link_follows_its_original_and_overwrites_nothing() {
    let (shop, other) = (Shop::open().await, Shop::open().await);
    let registry = shop.client.schema_registry();
    let [orders, archive, own] = [ORDERS, "shop.archive", "shop.own"].map(message);
    for resource in [ORDERS, "shop.own"] {
        register(&registry, resource, "{}").await.unwrap();
    }
    fails(registry.link(&orders, &own).await, "has another schema");
    registry.link(&orders, &archive).await.unwrap();
    fails(
        register(&registry, "shop.archive", "true").await,
        "read-only copy",
    );
    fails(
        registry.link(&archive, &message("shop.third")).await,
        "read-only copy",
    );
    registry.set_mode(&orders, Mode::Full).await.unwrap();
    assert_eq!(
        registry.get(&archive).await.unwrap().unwrap().mode,
        Mode::Full
    );

    let abroad = other.client.schema_registry();
    registry.replicate(&orders, &abroad, "eu").await.unwrap();
    let copy = abroad.get(&orders).await.unwrap().unwrap();
    assert!(copy.read_only && copy.source_cluster.unwrap() == "eu");

    registry.unlink(&orders, &archive).await.unwrap();
    assert_eq!(registry.get(&archive).await.unwrap(), None);
    registry.link(&orders, &archive).await.unwrap();
    registry.delete(&orders).await.unwrap();
    assert_eq!(registry.list().await.unwrap().len(), 1);
    assert_eq!(register(&registry, ORDERS, "{}").await.unwrap().version, 1);
}

#[tokio::test]
async fn replicas_that_register_at_once_lose_no_version() {
    let shop = Shop::open().await;
    let registrations = (0..5).map(async |number| {
        let registry = shop
            .cluster
            .client_builder()
            .build()
            .unwrap()
            .schema_registry();
        register(
            &registry,
            ORDERS,
            &json!({"title": format!("t{number}")}).to_string(),
        )
        .await
    });
    futures_util::future::try_join_all(registrations)
        .await
        .unwrap();
    let row = shop.client.schema_registry().get(&message(ORDERS)).await;
    let numbers: Vec<_> = row
        .unwrap()
        .unwrap()
        .versions
        .iter()
        .map(|each| each.version)
        .collect();
    assert_eq!(numbers, [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_key_that_may_not_read_the_registry_is_told_both_ways_out() {
    let shop = Shop::open().await;
    rows(&shop).await;
    let admin = shop.client.admin();
    admin
        .wcl("DEFINE STATESTORE shop.rows; CREATE ROLE app")
        .await
        .unwrap();
    admin
        .grant("app", &[Action::Read, Action::Write], "shop.*")
        .await
        .unwrap();
    let key = admin.api_key("app", "app").issue().await.unwrap();
    let client = shop
        .cluster
        .client_builder()
        .api_key(key.secret())
        .build()
        .unwrap();
    let store = client.store::<String, u8>("shop.rows").unwrap();
    fails(store.put("a", &1).await, "skip_checks");
    client.schema_registry().skip_checks();
    store.put("a", &1).await.unwrap();
}

#[tokio::test]
async fn publishing_serves_both_conventions_or_neither() {
    let shop = Shop::open().await;
    let registry = shop.client.schema_registry();
    register(&registry, ORDERS, CENTS).await.unwrap();
    let wordy = shop.client.feed::<String, Wordy>(ORDERS).unwrap();
    fails(wordy.publish_schema().await, "$.cents");
    let described = async || {
        let feed = shop
            .client
            .admin()
            .describe::<whitewater_client::wire::FeedResource>(ORDERS)
            .await;
        feed.unwrap()
            .schema
            .and_then(|schema| schema.value?.definition)
    };
    assert_eq!(described().await, None);

    wordy
        .publish_schema()
        .require(Require::Nothing)
        .await
        .unwrap();
    let row = registry.get(&message(ORDERS)).await.unwrap().unwrap();
    assert_eq!((row.version, row.mode), (2, Mode::Backward));
    assert_eq!(row.definition, schema::to_text::<Wordy>());
    assert_eq!(described().await, Some(row.definition));
    append(&shop, "k", Wordy { cents: "5".into() })
        .await
        .unwrap();
}

#[cfg(feature = "avro")]
#[tokio::test]
async fn an_avro_schema_takes_json_or_a_datum_and_evolves_by_avros_rules() {
    use whitewater_client::codec::Avro;

    let shop = Shop::open().await;
    let (registry, subject) = (shop.client.schema_registry(), message(ORDERS));
    let record = |more: &str| {
        format!(
            r#"{{"type":"record","name":"Order","fields":[{{"name":"cents","type":"long"}}{more}]}}"#
        )
    };
    let add = |text: String| registry.register(&subject, SchemaType::Avro, &text);
    add(record("")).await.unwrap();
    for (payload, is_valid) in [
        (&b"\x80\x01"[..], true),
        (br#"{"cents":1}"#, true),
        (b"\x02\x02", false),
        (b"{}", false),
    ] {
        assert_eq!(
            append(&shop, "k", payload.to_vec()).await.is_ok(),
            is_valid,
            "{payload:?}"
        );
    }
    let feed = shop.client.feed::<String, Order>(ORDERS).unwrap();
    let feed = feed.with_value_codec(Avro::new(&record("")).unwrap());
    let writer = feed.writer("avro").await.unwrap();
    writer.append(("k", &Order { cents: 1 })).await.unwrap();

    assert!(
        add(record(r#",{"name":"n","type":"int"}"#))
            .await
            .unwrap_err()
            .is_conflict()
    );
    add(record(r#",{"name":"n","type":"int","default":0}"#))
        .await
        .unwrap();
    fails(feed.writer("avro").await, "would misread");
    fails(register(&registry, ORDERS, "{}").await, "another language");
}
