//! The parts of a declaration, in the form that the server writes them back.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Active,
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "cursor", rename_all = "snake_case")]
pub(crate) enum Start {
    Beginning,
    Now,
    Cursor(String),
    Timestamp(i64),
}

/// Where in a record a value comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Field {
    Key,
    Metadata {
        name: String,
    },
    Projection {
        extractor: String,
        version: u32,
        field: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NamedKey {
    pub name: String,
    #[serde(default)]
    pub unique: bool,
    pub extractor: Option<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum StoreSource {
    Manual,
    Feed { feed_id: Uuid },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoreStage {
    Declared,
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum SubscriptionSource {
    #[serde(rename = "feed_id")]
    Feed(Uuid),
    #[serde(rename = "domain_id")]
    Domain(Uuid),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExhaustedPolicy {
    pub max_delivery_attempts: u64,
    #[serde(default)]
    pub disposition: Disposition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Disposition {
    #[default]
    Quarantine,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IndexStage {
    Declared,
    Building { generation: u64 },
    Active { generation: u64 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Collation {
    #[default]
    Binary,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Consistency {
    #[default]
    Eventual,
    Strict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PipeStage {
    /// Running.
    Declared,
    Paused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
pub(crate) enum PipeOperation {
    Forward,
    Enrich(Enrich),
    Window(Window),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Enrich {
    pub key: Field,
    #[serde(default)]
    pub freshness: Freshness,
    pub named: Option<String>,
    #[serde(default)]
    pub on_miss: OnMiss,
    pub quarantine_feed_id: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Freshness {
    #[default]
    Latest,
    Strict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnMiss {
    #[default]
    Forward,
    Drop,
    Quarantine,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Window {
    pub window_ns: i64,
    #[serde(default)]
    pub time: WindowTime,
    pub key: Field,
    pub aggregation: Aggregation,
    pub max_late_ns: Option<i64>,
    pub watermark_ns: Option<i64>,
    pub grace_ns: Option<i64>,
    pub expire_ns: Option<i64>,
    pub key_limit: Option<u64>,
    pub byte_limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WindowTime {
    #[default]
    Event,
    Ingest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "aggregation", rename_all = "snake_case")]
pub(crate) enum Aggregation {
    Count,
    Sum { value: Field },
    Average { value: Field },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HistoryPolicy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier_after_ns: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expire_after_ns: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_retained_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Schema {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<SchemaSide>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<SchemaSide>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SchemaSide {
    pub format: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
pub(crate) enum Scope {
    Domain(String),
    Feed(String),
}

impl Scope {
    pub fn name(&self) -> &str {
        let (Self::Domain(name) | Self::Feed(name)) = self;
        name
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Domain(_) => "Domain",
            Self::Feed(_) => "Feed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    #[serde(alias = "space")]
    Domain,
    Feed,
    Writer,
    Reader,
    Subscription,
    Pipe,
    Index,
    StateStore,
    Role,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Listing {
    #[serde(alias = "spaces")]
    Domains,
    Feeds,
    Writers,
    Readers,
    Subscriptions,
    Pipes,
    Indexes,
    StateStores,
    Roles,
    Grants,
    Schemas,
    HistoryPolicies,
    LegalHolds,
    ApiKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Read,
    Write,
    Manage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    #[default]
    Allow,
    Deny,
}
