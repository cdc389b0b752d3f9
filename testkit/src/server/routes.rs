//! Which handler serves which operation, and the work that runs between requests.

use uuid::Uuid;

use super::error::Result;
use super::feed::Range;
use super::limits::{MAX_BATCH_BODY_BYTES, MAX_BODY_BYTES};
use super::nodes::NodeId;
use super::reply::Reply;
use super::request::Request;
use super::state::State;
use super::{admin, demand, feed, indexes, pipes, ranges, records, status, stores, subscriptions};

pub(crate) type Handler = fn(&mut State, &Request) -> Result<Reply>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// The contract's id, by which tests name it.
    pub operation: &'static str,
    pub handler: Handler,
    pub max_body_bytes: usize,
    pub read_only: bool,
}

impl Route {
    const fn post(path: &'static str, operation: &'static str, handler: Handler) -> Self {
        Self {
            method: "POST",
            path,
            operation,
            handler,
            max_body_bytes: MAX_BODY_BYTES,
            read_only: false,
        }
    }

    /// A POST that changes nothing.
    const fn query(path: &'static str, operation: &'static str, handler: Handler) -> Self {
        Self {
            read_only: true,
            ..Self::post(path, operation, handler)
        }
    }

    const fn get(path: &'static str, operation: &'static str, handler: Handler) -> Self {
        Self {
            method: "GET",
            ..Self::query(path, operation, handler)
        }
    }

    const fn with_body_limit(self, max_body_bytes: usize) -> Self {
        Self {
            max_body_bytes,
            ..self
        }
    }
}

#[rustfmt::skip]
pub(crate) const ROUTES: &[Route] = &[
    Route::get("/health", "health", status::health),
    Route::get("/v1/admin/control-plane", "admin.control_plane", status::control_plane),
    Route::post("/v1/admin/wcl", "admin.wcl", admin::wcl),
    Route::post("/v1/control/execute", "admin.wcl", admin::wcl),
    Route::post("/v1/admin/commands", "admin.commands", admin::commands),
    Route::post("/v1/writers/append", "writer.append", records::writer_append),
    Route::post("/v1/writers/append-batch", "writer.append_batch", records::writer_append_batch).with_body_limit(MAX_BATCH_BODY_BYTES),
    Route::post("/v1/feeds/append", "feed.append", records::feed_append),
    Route::get("/v1/feeds/records", "feed.records", records::feed_records),
    Route::get("/v1/feeds/records/search", "feed.search", records::search),
    Route::get("/v1/feeds/records/lookup", "feed.lookup", records::lookup),
    Route::query("/v1/readers/temporary/fetch", "reader.temporary_fetch", records::temporary_fetch),
    Route::post("/v1/readers/open", "reader.open", records::reader_open),
    Route::post("/v1/readers/fetch", "reader.fetch", records::reader_fetch),
    Route::post("/v1/readers/ack", "reader.ack", records::reader_ack),
    Route::post("/v1/readers/close", "reader.close", records::reader_close),
    Route::query("/v1/readers/frontier", "reader.frontier", records::reader_frontier),
    Route::post("/v1/state-stores/mutate", "state_store.mutate", stores::mutate),
    Route::post("/v1/state-stores/clear", "state_store.clear", stores::clear),
    Route::post("/v1/state-stores/replay", "state_store.replay", stores::replay),
    Route::query("/v1/state-stores/lookup", "state_store.lookup", stores::lookup),
    Route::query("/v1/state-stores/get-by", "state_store.get_by", stores::get_by),
    Route::query("/v1/state-stores/iterate", "state_store.iterate", stores::iterate),
    Route::query("/v1/state-stores/journal-entries", "state_store.journal_entries", stores::journal_entries),
    Route::post("/v1/state-stores/sync", "state_store.sync", stores::sync),
    Route::post("/v1/state-stores/rebuild", "state_store.rebuild", stores::rebuild),
    Route::query("/v1/indexes/query", "index.query", indexes::query),
    Route::post("/v1/subscriptions/members/join", "subscription.member.join", subscriptions::join),
    Route::post("/v1/subscriptions/members/claim", "subscription.member.claim", subscriptions::claim),
    Route::post("/v1/subscriptions/members/renew", "subscription.member.renew", subscriptions::renew),
    Route::post("/v1/subscriptions/members/release", "subscription.member.release", subscriptions::release),
    Route::post("/v1/subscriptions/members/transfer", "subscription.member.transfer", subscriptions::transfer),
    Route::post("/v1/subscriptions/members/fetch", "subscription.member.fetch", subscriptions::fetch),
    Route::post("/v1/subscriptions/members/ack", "subscription.member.ack", subscriptions::ack),
    Route::get("/v1/subscriptions/members/state", "subscription.member.state", subscriptions::member_state),
    Route::post("/v1/subscriptions/seek", "subscription.seek", subscriptions::seek),
    Route::get("/v1/admin/subscriptions/progress", "admin.subscriptions.progress", subscriptions::progress),
    Route::get("/v1/admin/demand/feeds", "admin.demand.feeds", demand::feeds),
    Route::get("/v1/admin/demand/readers", "admin.demand.readers", demand::readers),
    Route::get("/v1/admin/demand/subscriptions", "admin.demand.subscriptions", demand::subscriptions),
    Route::get("/v1/admin/demand/indexes", "admin.demand.indexes", demand::indexes),
    Route::get("/v1/admin/demand/pipes", "admin.demand.pipes", demand::pipes),
    Route::get("/v1/admin/demand/hot-keys", "admin.demand.hot_keys", demand::hot_keys),
    Route::query("/v1/admin/diagnostics/explain", "admin.diagnostics.explain", demand::explain),
    Route::get("/v1/node/metrics", "node.metrics", demand::metrics),
    Route::get("/v1/cluster/members", "cluster.members", demand::members),
    Route::post("/v1/admin/ranges/split", "admin.ranges.split", ranges::split),
    Route::post("/v1/admin/ranges/merge", "admin.ranges.merge", ranges::merge),
    Route::post("/v1/admin/ranges/abandon", "admin.ranges.abandon", ranges::abandon),
];

/// Run in order before each request and on a timer, while there is a majority.
/// Each must be cheap when it has nothing to do.
pub(crate) const BACKGROUND: &[fn(&mut State)] = &[
    stores::forget_dropped,
    stores::finish_abandoned_writes,
    stores::follow_feeds,
    subscriptions::forget_dropped,
    pipes::drive_due,
    indexes::follow_feeds,
    demand::sample_load,
    |state| state.background_ran_ns = state.now_ns(),
    feed::enforce_retention,
];

/// Run when a node stops, to forget what it kept in memory only.
pub(crate) const ON_STOP: &[fn(&mut State, NodeId)] = &[demand::forget_node];

/// Run after a Feed has split or merged, with the ranges that it had before.
pub(crate) const ON_RESHAPE: &[fn(&mut State, Uuid, &[Range])] =
    &[records::fence_readers, subscriptions::follow_reshape];
