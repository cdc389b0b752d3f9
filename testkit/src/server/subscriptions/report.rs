//! `GET /v1/admin/subscriptions/progress`.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};
use uuid::Uuid;

use super::frontier::Frontier;
use super::members::Lookup;
use super::progress::Progress;
use super::{OWNERSHIP_EPOCH, named};
use crate::server::catalog::{Subscription, SubscriptionSource};
use crate::server::error::Result;
use crate::server::feed::Log;
use crate::server::nodes::NodeId;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

pub(crate) fn progress(state: &mut State, request: &Request) -> Result<Reply> {
    let query: Lookup = request.query()?;
    state.authorize_admin(request)?;
    let subscription = named(state, request, &query.subscription)?;
    let id = subscription.subscription_id;
    let progress = state.subscriptions.get(&id);
    let (members, leases, tick) = progress.map_or((0, 0, 0), |Progress { leases, .. }| {
        (leases.members.len(), leases.by_work.len(), leases.tick)
    });
    let has_quorum = state.nodes.has_quorum(request.node);
    let replica = |node: NodeId| {
        if node != request.node && !(has_quorum && state.nodes.has_quorum(node)) {
            return json!({"node": node.storage_name(), "reachable": false, "error": "the replica did not answer"});
        }
        json!({
            "node": node.storage_name(),
            "reachable": true,
            "committed_sequence": progress.map(|progress| progress.sequence),
            "committed_epoch": progress.map(|_| OWNERSHIP_EPOCH),
            "prepared_pending": false,
            "member_count": members,
            "lease_count": leases,
        })
    };
    let readable = progress.filter(|_| has_quorum);
    Ok(Reply::json(&json!({
        "subscription": subscription.name,
        "subscription_id": id,
        "source": subscription.source,
        "assignment": {
            "owner": state.nodes.owner(id).storage_name(),
            "replicas": NodeId::ALL.map(NodeId::storage_name),
            "ownership_epoch": OWNERSHIP_EPOCH,
        },
        "committed": readable.map(|progress| committed(subscription, progress)),
        "lag": readable.map(|progress| lag(state, subscription, progress)),
        "members": has_quorum.then(|| json!({"member_count": members, "lease_count": leases, "last_tick": tick})),
        "replicas": NodeId::ALL.map(replica),
    })))
}

/// For a Domain source, the frontier shown is that of the Feed which moved last.
fn committed(subscription: &Subscription, progress: &Progress) -> Json {
    let feed_id = match subscription.source {
        SubscriptionSource::Feed(id) => Some(id),
        SubscriptionSource::Domain(_) => progress.latest_feed,
    };
    let mut untouched = Frontier::default();
    untouched.cursor = "domain".to_owned();
    let mut committed = json!(
        feed_id
            .and_then(|id| progress.frontiers.get(&id))
            .unwrap_or(&untouched)
    );
    committed["sequence"] = json!(progress.sequence);
    committed["request_id"] = json!(progress.latest.0);
    committed["ownership_epoch"] = json!(OWNERSHIP_EPOCH);
    committed["tick"] = json!(progress.leases.tick);
    committed
}

fn lag(state: &State, subscription: &Subscription, progress: &Progress) -> Json {
    let mut feeds = progress.frontiers.iter().filter_map(|(id, frontier)| {
        Some((
            id.to_string(),
            feed_lag(state.logs.get(*id)?, frontier.clone()),
        ))
    });
    if let SubscriptionSource::Feed(_) = subscription.source {
        return feeds.next().map_or(Json::Null, |(_, lag)| lag);
    }
    let feeds: Map<_, _> = feeds.collect();
    let behind: u64 = feeds
        .values()
        .filter_map(|lag| lag["records_behind"].as_u64())
        .sum();
    json!({"records_behind": behind, "feeds": feeds})
}

fn feed_lag(log: &Log, mut frontier: Frontier) -> Json {
    let mut behind: BTreeMap<Uuid, u64> = log.ranges().iter().map(|range| (range.id, 0)).collect();
    let counted = frontier.unread(log).map(|unread| {
        unread.for_each(|record| *behind.entry(log.range_of(record.token()).id).or_default() += 1);
    });
    let range = |(id, behind): (&Uuid, &u64)| {
        let lag = match &counted {
            Ok(()) => json!({"behind": behind}),
            Err(error) => json!({"behind": null, "error": error.message}),
        };
        (id.to_string(), lag)
    };
    json!({"records_behind": behind.values().sum::<u64>(), "ranges": Map::from_iter(behind.iter().map(range))})
}
