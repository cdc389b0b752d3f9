//! `SHOW`, `DESCRIBE` and `INSPECT PLACEMENT`.

use serde_json::{Value, json};

use super::commit::Done;
use super::policies::{setting, show_all};
use super::*;
use crate::server::nodes::NodeId;
use crate::server::ranges::range_map;
use crate::server::state::State;

pub(super) fn show(state: &State, catalog: &Catalog, listing: Listing) -> Done {
    let data = match listing {
        Listing::Domains => list(&catalog.domains),
        Listing::Feeds => catalog
            .feeds
            .iter()
            .map(|feed| feed_with_schemas(catalog, feed))
            .collect(),
        Listing::Writers => list(&catalog.writers),
        Listing::Readers => list(&catalog.readers),
        Listing::Subscriptions => list(&catalog.subscriptions),
        Listing::Pipes => catalog
            .pipes
            .iter()
            .map(|pipe| placed_pipe(state, pipe))
            .collect(),
        Listing::Indexes => list(&catalog.indexes),
        Listing::StateStores => list(&catalog.stores),
        Listing::Roles => list(&catalog.roles),
        Listing::Grants => json!(Vec::from_iter(catalog.grants.values())),
        Listing::Schemas => show_all(&catalog.schemas),
        Listing::HistoryPolicies => show_all(&catalog.history_policies),
        Listing::LegalHolds => json!(Vec::from_iter(catalog.legal_holds.values())),
        Listing::ApiKeys => catalog.list_api_keys(),
    };
    (format!("showing {listing:?}"), data)
}

pub(super) fn describe(catalog: &Catalog, kind: Kind, name: &str) -> Result<Done, Refusal> {
    let data = match kind {
        Kind::Domain => {
            let domain = catalog.domains.find(name)?;
            let mut data = json!(domain);
            data["history_policy"] = json!(setting(&catalog.history_policies, domain.space_id));
            data["schema"] = json!(setting(&catalog.schemas, domain.space_id));
            data
        }
        Kind::Feed => {
            let feed = catalog.feeds.find(name)?;
            let mut data = feed_with_schemas(catalog, feed);
            data["history_policy"] = json!(setting(&catalog.history_policies, feed.feed_id));
            data["effective_history_policy"] = json!(catalog.effective_history_policy(feed));
            data["legal_hold"] = json!(catalog.legal_holds.get(&feed.feed_id));
            data
        }
        Kind::Subscription => subscription_with_members(catalog, catalog.subscriptions.find(name)?),
        Kind::Writer => json!(catalog.writers.find(name)?),
        Kind::Reader => json!(catalog.readers.find(name)?),
        Kind::Pipe => json!(catalog.pipes.find(name)?),
        Kind::Index => json!(catalog.indexes.find(name)?),
        Kind::StateStore => json!(catalog.stores.find(name)?),
        Kind::Role => json!(catalog.roles.find(name)?),
    };
    Ok((format!("described {kind:?} {name}"), data))
}

pub(super) fn placement(state: &State, catalog: &Catalog, name: &str) -> Result<Done, Refusal> {
    let feed_id = catalog.feeds.find(name)?.feed_id;
    let ranges = state.logs.get(feed_id).map_or(&[][..], |log| log.ranges());
    let assignments = ranges.iter().map(|range| {
        json!({
            "feed_id": feed_id,
            "range_id": range.id,
            "generation": range.generation,
            "owner": state.nodes.owner(feed_id).storage_name(),
            "replicas": NodeId::ALL.map(NodeId::storage_name),
            "ownership_epoch": 1,
        })
    });
    let assignments: Value = assignments.collect();
    let mut data = assignments[0].clone();
    data["range_assignments"] = assignments;
    data["range_map"] = range_map(ranges);
    // Splits and merges take no time here, and nothing moves, so no plan is ever under way.
    data["range_split_plan"] = Value::Null;
    data["range_merge_plan"] = Value::Null;
    data["range_move_plans"] = json!([]);
    data["owner_move_plans"] = json!([]);
    data["commit_proofs"] = json!({});
    Ok((format!("inspected placement for Feed {name}"), data))
}

fn list<T: Resource>(table: &Table<T>) -> Value {
    table.iter().map(|resource| json!(resource)).collect()
}

fn feed_with_schemas(catalog: &Catalog, feed: &Feed) -> Value {
    let mut data = json!(feed);
    data["schema"] = json!(setting(&catalog.schemas, feed.feed_id));
    data["effective_schema"] = json!(catalog.effective_schema(feed));
    data
}

fn placed_pipe(state: &State, pipe: &Pipe) -> Value {
    let mut data = json!(pipe);
    data["compute_owner"] = json!(state.nodes.owner(pipe.pipe_id).storage_name());
    data["compute_epoch"] = json!(1);
    data
}

fn subscription_with_members(catalog: &Catalog, subscription: &Subscription) -> Value {
    let member = |(feed, start): (&Feed, Start)| {
        json!({
            "feed_id": feed.feed_id,
            "state": "active",
            "start": start,
            "attached_revision": feed.revision.max(subscription.revision),
        })
    };
    let mut data = json!(subscription);
    if let SubscriptionSource::Domain(_) = subscription.source {
        data["member_feeds"] = catalog
            .member_feeds(subscription)
            .into_iter()
            .map(member)
            .collect();
    }
    data
}
