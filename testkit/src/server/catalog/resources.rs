//! The catalog's resources. Each serializes as the server's reply shows it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use uuid::Uuid;

use super::parts::{
    Action, Collation, Consistency, Effect, ExhaustedPolicy, Field, IndexStage, NamedKey,
    PipeOperation, PipeStage, Start, Status, StoreSource, StoreStage, SubscriptionSource,
};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Domain {
    pub space_id: Uuid,
    pub name: String,
    pub status: Status,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Feed {
    pub feed_id: Uuid,
    pub name: String,
    pub space_id: Uuid,
    pub storage_name: String,
    pub encrypted: bool,
    pub erased_at_ns: Option<i64>,
    pub status: Status,
    pub created_at_ns: i64,
    /// The catalog revision that created it.
    #[serde(skip)]
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Writer {
    pub writer_id: Uuid,
    pub name: String,
    pub feed_id: Uuid,
    pub session_epoch: u64,
    pub session_active: bool,
    pub next_sequence: u64,
    pub range_next_sequences: BTreeMap<Uuid, u64>,
    pub status: Status,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Reader {
    pub reader_id: Uuid,
    pub name: String,
    pub feed_id: Uuid,
    pub start: Start,
    #[serde(rename = "acknowledged_cursor")]
    pub acknowledged: Option<Mark>,
    #[serde(rename = "delivered_cursor")]
    pub delivered: Option<Mark>,
    pub last_delivery: Option<Delivery>,
    pub session_epoch: u64,
    pub session_capacity: usize,
    pub session_active: bool,
    pub status: Status,
    pub created_at_ns: i64,
    /// Whether it follows several ranges, and so hands out `rf1_` tokens.
    #[serde(skip)]
    pub tracks_ranges: bool,
    /// The id of the last fetch that committed an `ack_cursor`.
    #[serde(skip)]
    pub acknowledged_by: Option<Uuid>,
}

/// A Reader's place in its Feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub(crate) struct Mark {
    /// A record's cursor or an `rf1_` token.
    pub cursor: String,
    /// The position that follows it. Unknown for a cursor that a command supplied.
    #[serde(skip)]
    pub next: Option<u64>,
    /// For an `rf1_` token, how many ranges have a kept record before it. Fewer means that
    /// retention has deleted one of the records that it stands on.
    #[serde(skip)]
    pub ranges_begun: usize,
}

/// What a Reader needs to repeat its latest non-empty fetch.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Delivery {
    pub request_id: Uuid,
    #[serde(rename = "previous_cursor")]
    pub previous: Option<Mark>,
    pub limit: usize,
    pub retry_after_ms: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Subscription {
    pub subscription_id: Uuid,
    pub name: String,
    pub space_id: Uuid,
    #[serde(flatten)]
    pub source: SubscriptionSource,
    pub start: Start,
    pub delivery_delay_ns: Option<i64>,
    pub exhausted_policy: Option<ExhaustedPolicy>,
    pub stage: &'static str,
    pub status: Status,
    pub created_at_ns: i64,
    /// The catalog revision that created it.
    #[serde(skip)]
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Store {
    pub store_id: Uuid,
    pub name: String,
    pub space_id: Uuid,
    pub source: StoreSource,
    pub named_keys: Vec<NamedKey>,
    pub stage: StoreStage,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Index {
    pub index_id: Uuid,
    pub name: String,
    pub space_id: Uuid,
    pub feed_id: Uuid,
    pub fields: Vec<Field>,
    pub unique: bool,
    pub collation: Collation,
    pub consistency: Consistency,
    pub applied_cursor: Option<String>,
    pub stage: IndexStage,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Pipe {
    pub pipe_id: Uuid,
    pub name: String,
    pub space_id: Uuid,
    pub subscription_id: Uuid,
    pub operation: PipeOperation,
    /// For a window, the Feed that it emits to.
    pub output_feed_id: Option<Uuid>,
    /// For enrich, the store that it reads.
    pub output_store_id: Option<Uuid>,
    pub stage: PipeStage,
    pub status: Status,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Role {
    pub role_id: Uuid,
    pub name: String,
    pub status: Status,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Grant {
    pub grant_id: Uuid,
    pub role_id: Uuid,
    pub namespace: String,
    pub actions: BTreeSet<Action>,
    pub effect: Effect,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ApiKey {
    pub key_id: Uuid,
    pub name: String,
    pub digest: String,
    pub role_id: Uuid,
    pub expires_at_ns: Option<i64>,
    pub revoked_at_ns: Option<i64>,
    pub status: Status,
    pub created_at_ns: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct LegalHold {
    pub feed_id: Uuid,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub set_at_ns: i64,
}

/// What [`Table`](super::Table) needs to know of a resource.
pub(crate) trait Resource: Serialize {
    /// The word for it in messages.
    const KIND: &'static str;

    fn id(&self) -> Uuid;
    fn name(&self) -> &str;
    fn set_name(&mut self, name: String);
    fn is_live(&self) -> bool;
    fn mark_dropped(&mut self);
}

macro_rules! resource {
    ($type:ident, $kind:literal, $id:ident $(, $state:ident = $dropped:path)?) => {
        impl Resource for $type {
            const KIND: &'static str = $kind;

            fn id(&self) -> Uuid {
                self.$id
            }

            fn name(&self) -> &str {
                &self.name
            }

            fn set_name(&mut self, name: String) {
                self.name = name;
            }

            fn is_live(&self) -> bool {
                true $(&& self.$state != $dropped)?
            }

            fn mark_dropped(&mut self) {
                $(self.$state = $dropped;)?
            }
        }
    };
}

resource!(Domain, "Domain", space_id, status = Status::Dropped);
resource!(Feed, "Feed", feed_id, status = Status::Dropped);
resource!(Writer, "Writer", writer_id, status = Status::Dropped);
resource!(Reader, "Reader", reader_id, status = Status::Dropped);
resource!(
    Subscription,
    "Subscription",
    subscription_id,
    status = Status::Dropped
);
resource!(Store, "StateStore", store_id, stage = StoreStage::Dropped);
resource!(Pipe, "Pipe", pipe_id, status = Status::Dropped);
resource!(Role, "Role", role_id, status = Status::Dropped);
resource!(ApiKey, "API key", key_id, status = Status::Dropped);
// A dropped Index is removed outright, which frees its name.
resource!(Index, "Index", index_id);
