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
use super::feed::{Log, Logs, Range};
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

    /// Acknowledging a page from before a split or merge always blocks a Subscription, until a seek
    /// or an ack that names the present ranges. With this, such an ack blocks it too if it keeps a
    /// cursor that has moved to another range.
    pub fn stale_acks_strand_subscriptions(mut self) -> Self {
        self.options.strict_range_positions = true;
        self
    }
}

/// Frees the progress of dropped Subscriptions.
pub(crate) fn forget_dropped(state: &mut State) {
    state
        .subscriptions
        .retain(|id, _| state.catalog.subscriptions.get(*id).is_some());
}

/// Carries every frontier in a Feed over to its new ranges.
pub(crate) fn follow_reshape(state: &mut State, feed_id: Uuid, before: &[Range]) {
    let Some(log) = state.logs.get(feed_id) else {
        return;
    };
    for progress in state.subscriptions.values_mut() {
        if let Some(frontier) = progress.frontiers.get_mut(&feed_id) {
            frontier.translate(log, before);
        }
    }
}

fn named<'a>(state: &'a State, request: &Request, name: &str) -> Result<&'a Subscription> {
    let subscription = state.catalog_on(request.node).subscriptions.named(name);
    subscription.ok_or_else(|| {
        ApiError::bad_request("Subscription does not exist or is not active").after_catalog_wait()
    })
}

/// The Subscription, once the caller may act on its source and the node has a majority.
fn declared(state: &State, request: &Request, name: &str, action: Action) -> Result<Subscription> {
    let caller = state.authenticate(request)?;
    let subscription = named(state, request, name)?;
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
