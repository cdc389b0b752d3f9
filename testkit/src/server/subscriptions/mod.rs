//! Subscriptions: a shared frontier for each source Feed, members, and their leases.

mod ack;
mod fetch;
mod frontier;
mod leases;
mod members;
mod progress;
mod report;
mod seek;

use std::collections::BTreeMap;

use foldhash::HashMap;
use uuid::Uuid;

pub(crate) use ack::ack;
pub(crate) use fetch::fetch;
pub(crate) use frontier::{Frontier, Page};
pub(crate) use members::{claim, join, member_state, release, renew, transfer};
pub(crate) use progress::Progress;
pub(crate) use report::progress;
pub(crate) use seek::seek;

use super::auth::Action;
use super::catalog::{Subscription, SubscriptionSource};
use super::demand::Telemetry;
use super::error::{ApiError, Result};
use super::feed::{Log, Logs};
use super::request::Request;
use super::state::State;
use crate::ClusterBuilder;

/// The progress of each Subscription that a member or a Pipe has started, by id.
pub(crate) type Subscriptions = HashMap<Uuid, Progress>;

/// Cursors by range id.
type CursorLists = BTreeMap<Uuid, Vec<String>>;

/// Progress never changes hands in a way that a client could see.
const OWNERSHIP_EPOCH: u64 = 1;

impl ClusterBuilder {
    /// Older server: a claim's `key_window` is ignored.
    pub fn without_key_windows(mut self) -> Self {
        self.options.no_key_windows = true;
        self
    }

    /// Acknowledging a Subscription page that was fetched before a split or merge leaves the
    /// Subscription answering 409 `conflict` until a seek. By default its positions carry over.
    pub fn stale_acks_strand_subscriptions(mut self) -> Self {
        self.options.stale_acks_strand = true;
        self
    }
}

/// Frees the progress of dropped Subscriptions.
pub(crate) fn forget_dropped(state: &mut State) {
    state
        .subscriptions
        .retain(|id, _| state.catalog.subscriptions.get(*id).is_some());
}

fn named<'a>(state: &'a State, name: &str) -> Result<&'a Subscription> {
    let subscription = state.catalog.subscriptions.named(name);
    subscription.ok_or_else(|| {
        ApiError::bad_request("Subscription does not exist or is not active").after_catalog_wait()
    })
}

/// The Subscription, once the caller may act on its source and the node has a majority.
fn declared(state: &State, request: &Request, name: &str, action: Action) -> Result<Subscription> {
    let caller = state.authenticate(request)?;
    let subscription = named(state, name)?;
    let source = match subscription.source {
        SubscriptionSource::Feed(id) => state.catalog.feeds.get(id).map(|feed| feed.name.clone()),
        SubscriptionSource::Domain(id) => state
            .catalog
            .domains
            .get(id)
            .map(|domain| format!("{}.*", domain.name)),
    };
    state.permit(caller, action, source.as_deref().unwrap_or(name))?;
    state
        .require_quorum(request)
        .map_err(|error| error.with_code("no_quorum"))?;
    Ok(subscription.clone())
}

/// The source Feed that a request's `feed`, a name or an id, selects.
fn source_feed(state: &State, subscription: &Subscription, feed: Option<&str>) -> Result<Uuid> {
    let feeds = &state.catalog.feeds;
    let chosen = feed.map(|feed| feeds.named(feed).or_else(|| feeds.get(feed.parse().ok()?)));
    match (subscription.source, chosen) {
        (SubscriptionSource::Feed(id), None) => Ok(id),
        (SubscriptionSource::Feed(id), Some(Some(feed))) if feed.feed_id == id => Ok(id),
        (SubscriptionSource::Feed(_), _) => Err(ApiError::bad_request(
            "feed is not the Subscription's source",
        )),
        (_, None) => Err(ApiError::bad_request(
            "feed is required, since the Subscription's source is a Domain",
        )),
        (_, Some(None)) => Err(ApiError::bad_request(
            "Subscription member Feed does not exist",
        )),
        (SubscriptionSource::Domain(id), Some(Some(feed))) if feed.space_id == id => {
            Ok(feed.feed_id)
        }
        _ => Err(conflict("feed is not in the Subscription's Domain")),
    }
}

fn log_of(logs: &Logs, feed_id: Uuid) -> Result<&Log> {
    logs.get(feed_id)
        .ok_or_else(|| ApiError::bad_request("Feed does not exist"))
}

fn conflict(message: &str) -> ApiError {
    ApiError::conflict(message).with_code("conflict")
}

/// Counts a served request in the node's demand.
fn count<'a>(
    state: &'a mut State,
    request: &Request,
    subscription_id: Uuid,
    (verb, counter): (&'static str, &'static str),
) -> &'a mut Telemetry {
    let members = state
        .subscriptions
        .get(&subscription_id)
        .map_or(0, |progress| progress.leases.members.len());
    state
        .demand
        .telemetry(request.node, subscription_id)
        .add("requests", 1)
        .add(counter, 1)
        .set("members_active", members)
        .set("last_op", verb)
        .set("last_op_at_ns", state.clock.now_ns())
}
