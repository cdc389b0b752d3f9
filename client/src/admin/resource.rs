//! Ties each resource type to its kind, so that one call serves them all.

use serde::de::DeserializeOwned;

use crate::wire::{self, ResourceKind, ShowKind};

/// What [`Admin::list`](super::Admin::list) can list.
pub trait Listed: DeserializeOwned + Send + Sync {
    /// The server's word for the list.
    const LIST: ShowKind;
}

/// What has a name, by which it can be described, renamed and dropped.
pub trait Resource: Listed {
    /// The server's word for the kind.
    const KIND: ResourceKind;
}

macro_rules! kinds {
    ($($type:ident: $list:ident $(, $kind:ident)?;)+) => {$(
        impl Listed for wire::$type {
            const LIST: ShowKind = ShowKind::$list;
        }
        $(impl Resource for wire::$type {
            const KIND: ResourceKind = ResourceKind::$kind;
        })?
    )+};
}

kinds! {
    DomainResource: Domains, Domain;
    FeedResource: Feeds, Feed;
    WriterResource: Writers, Writer;
    ReaderResource: Readers, Reader;
    SubscriptionResource: Subscriptions, Subscription;
    PipeResource: Pipes, Pipe;
    IndexResource: Indexes, Index;
    StateStoreResource: StateStores, StateStore;
    RoleResource: Roles, Role;
    GrantResource: Grants;
    ApiKeyResource: ApiKeys;
    SchemaAssignment: Schemas;
    HistoryPolicyAssignment: HistoryPolicies;
    LegalHold: LegalHolds;
}
