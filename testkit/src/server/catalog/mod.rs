//! The control plane's catalog: every declared resource, and the commands that change them.

mod access;
mod command;
mod commit;
mod declare;
mod history;
mod inspect;
mod lifecycle;
mod names;
mod parts;
mod pipes;
mod policies;
mod refusal;
mod resources;
mod statement;
mod table;

use std::collections::BTreeMap;

use uuid::Uuid;

pub(crate) use command::Command;
pub(crate) use commit::{CONTROL_PLANE_UNAVAILABLE, Change, Executed, Outcome, Outcomes};
pub(crate) use history::CatalogHistory;
pub(crate) use parts::*;
pub(crate) use policies::FORMATS;
pub(crate) use refusal::{Refusal, ensure};
pub(crate) use resources::*;
pub(crate) use statement::{Statement, Work};
pub(crate) use table::Table;

use policies::Assignment;

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    /// Rises with every change.
    pub revision: u64,
    pub domains: Table<Domain>,
    pub feeds: Table<Feed>,
    pub writers: Table<Writer>,
    pub readers: Table<Reader>,
    pub subscriptions: Table<Subscription>,
    pub stores: Table<Store>,
    pub indexes: Table<Index>,
    pub pipes: Table<Pipe>,
    /// By the id of the Domain or Feed.
    pub history_policies: BTreeMap<Uuid, Assignment<HistoryPolicy>>,
    pub legal_holds: BTreeMap<Uuid, LegalHold>,
    schemas: BTreeMap<Uuid, Assignment<Schema>>,
    roles: Table<Role>,
    grants: BTreeMap<Uuid, Grant>,
    api_keys: Table<ApiKey>,
    revoked_api_keys: Vec<ApiKey>,
}

impl Catalog {
    /// The Feeds that a Subscription reads, each with where it starts. A Feed created later under
    /// a Domain source starts at its beginning.
    pub fn member_feeds(&self, subscription: &Subscription) -> Vec<(&Feed, Start)> {
        let members: Vec<_> = match subscription.source {
            SubscriptionSource::Feed(id) => self.feeds.get(id).into_iter().collect(),
            SubscriptionSource::Domain(id) => self
                .feeds
                .iter()
                .filter(|feed| feed.space_id == id)
                .collect(),
        };
        let start = |feed: &Feed| match feed.revision < subscription.revision {
            true => subscription.start.clone(),
            false => Start::Beginning,
        };
        members
            .into_iter()
            .map(|feed| (feed, start(feed)))
            .collect()
    }
}
