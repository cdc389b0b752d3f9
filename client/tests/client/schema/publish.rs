use serde::{Deserialize, Serialize};
use whitewater_client::schema::{self, JsonSchema, Published, Require};
use whitewater_client::wire::{self, RecordSchema, SchemaSide};
use whitewater_client::{ErrorKind, Feed, Name, WwCodec};
use whitewater_testkit::Cluster;

#[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
struct First {
    total: u32,
}

#[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
struct Noted {
    total: u32,
    note: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
struct Wider {
    total: u64,
}

async fn declared(cluster: &Cluster) -> Feed<String, First> {
    let feed = cluster.client().feed("shop.orders").unwrap();
    feed.declare().await.unwrap();
    feed
}

async fn set(feed: &Feed<String, First>, scope: impl Into<wire::Scope>, schema: RecordSchema) {
    let command = wire::CommandSetSchema::new(scope, schema);
    feed.client().command(command).await.unwrap();
}

async fn own_schema(feed: &Feed<String, First>) -> RecordSchema {
    let describe = wire::CommandDescribe::new(wire::ResourceKind::Feed, feed.name());
    let described: wire::FeedResource = feed.client().command_as(describe).await.unwrap();
    described.schema.unwrap()
}

#[tokio::test]
async fn compatible_schemas_replace_each_other_and_keep_the_key_side() {
    let cluster = Cluster::start().await.unwrap();
    let feed = declared(&cluster).await;
    let keys = RecordSchema::new().with_key(SchemaSide::new("text"));
    set(&feed, wire::ScopeFeed::new(feed.name()), keys.clone()).await;

    assert_eq!(feed.publish_schema().await.unwrap(), Published::Created);
    assert_eq!(feed.publish_schema().await.unwrap(), Published::Unchanged);
    let noted = feed.rebind::<String, Noted>();
    assert_eq!(noted.publish_schema().await.unwrap(), Published::Replaced);

    let values = SchemaSide::new("jsonschema")
        .with_subject("Noted")
        .with_definition(schema::to_text::<Noted>());
    assert_eq!(own_schema(&feed).await, keys.with_value(values));
}

#[tokio::test]
async fn an_incompatible_schema_is_refused_unless_allowed() {
    let cluster = Cluster::start().await.unwrap();
    let feed = declared(&cluster).await;
    feed.publish_schema().await.unwrap();
    let before = own_schema(&feed).await;

    let text = feed.rebind::<String, String>().publish_schema().await;
    crate::store::fails(text, "does not write JSON");

    let wider = feed.rebind::<String, Wider>();
    let error = wider.publish_schema().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(error.to_string().contains("$.total"), "{error}");
    wider
        .publish_schema()
        .require(Require::OldReadsNew)
        .await
        .unwrap_err();
    assert_eq!(own_schema(&feed).await, before);

    wider
        .publish_schema()
        .require(Require::NewReadsOld)
        .await
        .unwrap();
    feed.publish_schema()
        .require(Require::NewReadsOld)
        .await
        .unwrap_err();
    feed.publish_schema()
        .require(Require::OldReadsNew)
        .await
        .unwrap();
    assert_eq!(own_schema(&feed).await, before);
}

#[tokio::test]
async fn a_domains_schema_is_respected_but_not_copied() {
    let cluster = Cluster::start().await.unwrap();
    let feed = declared(&cluster).await;
    for (values, cause) in [
        (
            SchemaSide::new("avro").with_definition("{}"),
            "it is `avro`",
        ),
        (
            SchemaSide::new("jsonschema").with_definition("{"),
            "not a JSON Schema",
        ),
        (
            SchemaSide::new("jsonschema").with_definition(schema::to_text::<Wider>()),
            "$.total",
        ),
    ] {
        let schema = RecordSchema::new()
            .with_key(SchemaSide::new("text"))
            .with_value(values);
        set(
            &feed,
            wire::ScopeDomain::new(Name::new("shop").unwrap()),
            schema,
        )
        .await;
        let error = feed.publish_schema().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let forced = feed.publish_schema().require(Require::Nothing).await;
    assert_eq!(forced.unwrap(), Published::Created);
    assert_eq!(own_schema(&feed).await.key, None);
}

#[tokio::test]
async fn a_change_only_to_what_is_written_is_refused() {
    #[derive(Serialize, Deserialize, JsonSchema, WwCodec)]
    struct First {
        #[serde(rename(serialize = "sum"))]
        total: u32,
    }
    let cluster = Cluster::start().await.unwrap();
    let feed = declared(&cluster).await;
    feed.publish_schema().await.unwrap();
    let renamed = feed.rebind::<String, First>();
    let error = renamed.publish_schema().await.unwrap_err();
    assert!(error.to_string().contains("$.total"), "{error}");
}
