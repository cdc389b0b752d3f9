//! Ties each resource type to its kind, so that one call serves them all.

use serde::de::DeserializeOwned;

use super::{Client, declare, parse_name};
use crate::Result;
use crate::wire::{self, ResourceKind, ShowKind};

/// What [`Admin::list`](crate::admin::Admin::list) can list.
pub trait Listed: DeserializeOwned + Send + Sync {
    /// The server's word for the list.
    const LIST: ShowKind;
}

/// What has a name, by which it can be described, renamed and dropped.
pub trait Resource: Listed {
    /// The server's word for the kind.
    const KIND: ResourceKind;
}

impl Client {
    pub(crate) async fn describe<R: Resource>(&self, name: impl AsRef<str>) -> Result<R> {
        self.command_as(wire::CommandDescribe::new(R::KIND, parse_name(name)?))
            .await
    }

    pub(crate) async fn find<R: Resource>(&self, name: impl AsRef<str>) -> Result<Option<R>> {
        declare::describe(self, R::KIND, &parse_name(name)?).await
    }

    pub(crate) async fn list<R: Listed>(&self) -> Result<Vec<R>> {
        self.command_as(wire::CommandShow::new(R::LIST)).await
    }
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
    ApiKeySummary: ApiKeys;
    SchemaAssignment: Schemas;
    HistoryPolicyAssignment: HistoryPolicies;
    LegalHold: LegalHolds;
}
