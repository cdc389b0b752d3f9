//! Feed-sourced stores, which turn each record into a put on its key.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::value::{Value, extract};
use super::write::check_size;
use super::{Failure, Named, Op, declared};
use crate::server::auth::Action;
use crate::server::catalog::{self, StoreSource};
use crate::server::error::{ApiError, Result};
use crate::server::feed::Record;
use crate::server::limits::MAX_STORE_SYNC_RECORDS;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// How far the owner trails the Feed when nobody calls `sync`.
const FOLLOW_DELAY_NS: i64 = 250_000_000;

/// How far a store has read its Feed.
#[derive(Debug, Default)]
pub(super) struct Following {
    /// The position and the cursor of the last record applied.
    frontier: Option<(u64, String)>,
    /// The token of the latest rebuild, which a retry repeats.
    rebuild_token: Option<Uuid>,
}

pub(crate) fn sync(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sync {
        store: String,
    }
    let body: Sync = request.json()?;
    let (store, feed_id) = feed_sourced(state, request, &body.store)?;
    answer_pass(state, &store, feed_id, MAX_STORE_SYNC_RECORDS)
}

pub(crate) fn rebuild(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rebuild {
        store: String,
        token: Option<Uuid>,
    }
    let body: Rebuild = request.json()?;
    let (store, feed_id) = feed_sourced(state, request, &body.store)?;
    let following = &mut state.stores.entry(store.store_id).or_default().following;
    if body.token.is_some() && body.token == following.rebuild_token {
        return answer_pass(state, &store, feed_id, 0);
    }
    *following = Following {
        frontier: None,
        rebuild_token: body.token,
    };
    answer_pass(state, &store, feed_id, MAX_STORE_SYNC_RECORDS)
}

/// The owner's background pass over every Feed-sourced store.
pub(crate) fn follow_feeds(state: &mut State) {
    let until_ns = state.now_ns().saturating_sub(FOLLOW_DELAY_NS);
    let due = state.catalog.stores.iter().filter_map(|store| {
        let StoreSource::Feed { feed_id } = store.source else {
            return None;
        };
        let frontier = state
            .stores
            .get(&store.store_id)
            .and_then(|store| store.following.frontier.as_ref());
        let log = state.logs.get(feed_id)?;
        let next = frontier.map_or(0, |(position, _)| position + 1);
        let records = Some(log.between(next, log.position_at(until_ns)).len())
            .filter(|records| *records > 0)?;
        Some((store.clone(), feed_id, records))
    });
    for (store, feed_id, records) in Vec::from_iter(due) {
        // A stalled store shows its reason to whoever calls `sync`.
        _ = pass(state, &store, feed_id, records);
    }
}

fn feed_sourced(state: &State, request: &Request, name: &str) -> Result<(catalog::Store, Uuid)> {
    let store = declared(state, request, name, Action::Write)?;
    let StoreSource::Feed { feed_id } = store.source else {
        return Err(ApiError::bad_request(
            "this applies only to Feed-derived StateStores, and this one is manual",
        ));
    };
    if !state.nodes.has_quorum(request.node) {
        return Err(Failure::NoQuorum.into());
    }
    Ok((store, feed_id))
}

fn answer_pass(
    state: &mut State,
    store: &catalog::Store,
    feed_id: Uuid,
    limit: usize,
) -> Result<Reply> {
    let (applied, complete) = pass(state, store, feed_id, limit)?;
    let frontier = &state
        .stores
        .entry(store.store_id)
        .or_default()
        .following
        .frontier;
    Ok(Reply::json(&json!({
        "store_id": store.store_id,
        "applied": applied,
        "frontier": frontier.as_ref().map(|(_, cursor)| cursor),
        "complete": complete,
    })))
}

/// Applies up to `limit` records. Returns how many, and whether that reached the Feed's end.
fn pass(
    state: &mut State,
    declared: &catalog::Store,
    feed_id: Uuid,
    limit: usize,
) -> Result<(usize, bool)> {
    let gone = || {
        ApiError::conflict("the source Feed or the history after the StateStore's frontier is gone")
    };
    let log = state
        .catalog
        .feeds
        .get(feed_id)
        .and(state.logs.get(feed_id))
        .ok_or_else(gone)?;
    let store = state.stores.entry(declared.store_id).or_default();
    let next = match &store.following.frontier {
        Some((position, _))
            if log
                .ranges()
                .iter()
                .any(|range| range.deleted_until > position + 1) =>
        {
            return Err(gone());
        }
        Some((position, _)) => log.get(*position).ok_or_else(gone)?.position + 1,
        None => 0,
    };
    let unread = log.between(next, log.end());
    let (applied, complete) = (unread.len().min(limit), unread.len() <= limit);
    for record in unread.take(limit) {
        let op = put_of(declared, record);
        if state.options.stores.stalling_records {
            check_size(&op, &state.options.stores)?;
        }
        state.memory.admit(op.footprint())?;
        store.commit(op, state.clock.now_ns(), &mut state.memory);
        store.following.frontier = Some((record.position, record.cursor.as_str().to_owned()));
    }
    Ok((applied, complete))
}

fn put_of(store: &catalog::Store, record: &Record) -> Op {
    let named = store.named_keys.iter().map(|key| {
        let value = key
            .extractor
            .as_ref()
            .and_then(|field| extract(field, record).ok());
        Named::new(&key.name, vec![value.unwrap_or(Value::Null)], key.unique)
    });
    Op::PutRow {
        key: record.key().into(),
        payload: record.payload().into(),
        named: named.collect(),
    }
}
