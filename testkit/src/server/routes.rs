//! Which handler serves which operation, and the work that runs between requests.

use uuid::Uuid;

use super::error::Result;
use super::feed::Range;
use super::nodes::NodeId;
use super::reply::Reply;
use super::request::Request;
use super::state::State;
use super::{admin, demand, feed, indexes, pipes, records, status, stores, subscriptions};

pub(crate) type Handler = fn(&mut State, &Request) -> Result<Reply>;

/// Handlers by operation id. Methods, paths and body limits come from the contract.
pub(crate) const HANDLERS: &[(&str, Handler)] = &[
    ("health", status::health),
    ("admin.control_plane", status::control_plane),
    ("admin.wcl", admin::wcl),
    ("admin.commands", admin::commands),
    ("writer.append", records::writer_append),
    ("writer.append_batch", records::writer_append_batch),
    ("feed.append", records::feed_append),
    ("feed.records", records::feed_records),
    ("reader.temporary_fetch", records::temporary_fetch),
    ("reader.open", records::reader_open),
    ("reader.fetch", records::reader_fetch),
    ("reader.ack", records::reader_ack),
    ("reader.close", records::reader_close),
    ("reader.frontier", records::reader_frontier),
    ("state_store.mutate", stores::mutate),
    ("state_store.clear", stores::clear),
    ("state_store.replay", stores::replay),
    ("state_store.lookup", stores::lookup),
    ("state_store.get_by", stores::get_by),
    ("state_store.iterate", stores::iterate),
    ("state_store.journal_entries", stores::journal_entries),
    ("state_store.sync", stores::sync),
    ("state_store.rebuild", stores::rebuild),
    ("index.query", indexes::query),
    ("subscription.member.join", subscriptions::join),
    ("subscription.member.claim", subscriptions::claim),
    ("subscription.member.renew", subscriptions::renew),
    ("subscription.member.release", subscriptions::release),
    ("subscription.member.transfer", subscriptions::transfer),
    ("subscription.member.fetch", subscriptions::fetch),
    ("subscription.member.ack", subscriptions::ack),
    ("subscription.member.state", subscriptions::member_state),
    ("subscription.seek", subscriptions::seek),
    ("admin.subscriptions.progress", subscriptions::progress),
    ("admin.demand.feeds", demand::feeds),
    ("admin.demand.readers", demand::readers),
    ("admin.demand.subscriptions", demand::subscriptions),
    ("admin.demand.indexes", demand::indexes),
    ("admin.demand.pipes", demand::pipes),
    ("admin.demand.hot_keys", demand::hot_keys),
    ("admin.diagnostics.explain", demand::explain),
    ("node.metrics", demand::metrics),
    ("cluster.members", demand::members),
];

/// Routes that the server has and the contract leaves out: method, path and handler id.
pub(crate) const OTHER_ROUTES: &[(&str, &str, &str)] =
    &[("POST", "/v1/control/execute", "admin.wcl")];

/// Run in order before each request and on a timer, while there is a majority.
/// Each must be cheap when it has nothing to do.
pub(crate) const BACKGROUND: &[fn(&mut State)] = &[
    stores::forget_dropped,
    stores::finish_abandoned_writes,
    stores::follow_feeds,
    subscriptions::forget_dropped,
    pipes::drive_due,
    indexes::follow_feeds,
    demand::detect_hot_keys,
    |state| state.background_ran_ns = state.now_ns(),
    feed::enforce_retention,
];

/// Run when a node stops, to forget what it kept in memory only.
pub(crate) const ON_STOP: &[fn(&mut State, NodeId)] = &[demand::forget_node];

/// Run after a Feed has split or merged, with the ranges that it had before.
pub(crate) const ON_RESHAPE: &[fn(&mut State, Uuid, &[Range])] = &[records::fence_readers];
