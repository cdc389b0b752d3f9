//! `mutate`, `clear` and `replay`, which share a store's one write slot.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::op::Op;
use super::rows::Named;
use super::store::{Entry, Store};
use super::value::{Blob, TypedValue, untag};
use super::{Failure, StoreOptions, declared, named_key, require_manual};
use crate::clock::nanos;
use crate::server::auth::Action;
use crate::server::catalog;
use crate::server::error::Result;
use crate::server::limits::MAX_STORE_MUTATION_BYTES;
use crate::server::memory::Memory;
use crate::server::reply::{POLL_INTERVAL, Reply};
use crate::server::request::Request;
use crate::server::state::State;

/// A write that finds the slot taken tries four times, this far apart.
const BUSY_RETRY_DELAY: Duration = Duration::from_millis(25);
const BUSY_TIMEOUT_MS: u64 = 75;
/// How long past its time a write may hold the slot before its sender is taken to have left.
const ABANDONED_AFTER_NS: i64 = 50_000_000;

/// A write that is prepared and not yet committed.
#[derive(Debug)]
pub(super) struct Slot {
    mutation_id: Uuid,
    op: Op,
    /// When it may commit.
    due_ns: i64,
    /// Only the same write, sent again, will free it.
    stuck: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Write<O> {
    store: String,
    mutation_id: Uuid,
    op: O,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
enum RowOp {
    PutRow {
        key_base64: String,
        payload_base64: String,
        #[serde(default)]
        named: Vec<NamedTuple>,
    },
    DeleteRow {
        key_base64: String,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedTuple {
    name: String,
    values: Vec<TypedValue>,
}

pub(crate) fn mutate(state: &mut State, request: &Request) -> Result<Reply> {
    let body: Write<RowOp> = request.json()?;
    let store = writable(state, request, &body.store)?;
    let op = match body.op {
        RowOp::PutRow {
            key_base64,
            payload_base64,
            named,
        } => {
            let stamp = |tuple: NamedTuple| {
                let unique = named_key(&store, &tuple.name)?.unique;
                Ok(Named::new(&tuple.name, untag(tuple.values)?, unique))
            };
            Op::PutRow {
                key: Blob::from_base64("key_base64", &key_base64)?,
                payload: Blob::from_base64("payload_base64", &payload_base64)?,
                named: named.into_iter().map(stamp).collect::<Result<_>>()?,
            }
        }
        RowOp::DeleteRow { key_base64 } => Op::DeleteRow {
            key: Blob::from_base64("key_base64", &key_base64)?,
        },
    };
    submit(state, request, store.store_id, body.mutation_id, op)
}

pub(crate) fn replay(state: &mut State, request: &Request) -> Result<Reply> {
    let body: Write<Op> = request.json()?;
    let store = writable(state, request, &body.store)?;
    for entry in body.op.rows().into_iter().flat_map(|(.., named)| named) {
        named_key(&store, &entry.name)?;
    }
    submit(state, request, store.store_id, body.mutation_id, body.op)
}

pub(crate) fn clear(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Clear {
        store: String,
        mutation_id: Uuid,
    }
    let body: Clear = request.json()?;
    let store = writable(state, request, &body.store)?;
    submit(
        state,
        request,
        store.store_id,
        body.mutation_id,
        Op::ClearAll,
    )
}

/// Commits the writes that were left halfway, as when their node lost its peers.
pub(crate) fn finish_abandoned_writes(state: &mut State) {
    let options = &state.options.stores;
    let now_ns = state.clock.now_ns();
    for store in state.stores.values_mut() {
        if let Some(slot) = store
            .slot
            .take_if(|slot| !slot.stuck && now_ns - slot.due_ns > ABANDONED_AFTER_NS)
        {
            // Nobody is left to hear of a failure.
            _ = commit(
                store,
                slot,
                options,
                state.clock.now_ns(),
                &mut state.memory,
            );
        }
    }
}

fn writable(state: &State, request: &Request, name: &str) -> Result<catalog::Store> {
    let store = declared(state, request, name, Action::Write)?;
    require_manual(&store)?;
    Ok(store)
}

/// Runs once to take the slot and again to commit, so that other requests can come between.
fn submit(
    state: &mut State,
    request: &Request,
    store_id: Uuid,
    mutation_id: Uuid,
    op: Op,
) -> Result<Reply> {
    let options = &state.options.stores;
    let now_ns = state.clock.now_ns();
    if !state.nodes.has_quorum(request.node) {
        return Err(Failure::NoQuorum.into());
    }
    let store = state.stores.entry(store_id).or_default();
    let receipt = |sequence: u64, deduplicated: bool| {
        Reply::json(&json!({
            "store_id": store_id,
            "mutation_id": mutation_id,
            "sequence": sequence,
            "deduplicated": deduplicated,
        }))
    };
    if let Some(&sequence) = store.sequences.get(&mutation_id) {
        let entry = &store.journal[sequence as usize - 1];
        if entry.op != op {
            return Err(Failure::Conflict.into());
        }
        // A request that has waited was here before the commit: it is the first, merely slow.
        let is_resend = request.waited.is_zero();
        if !is_resend && !entry.applies {
            return Err(Failure::ApplyFailed.into());
        }
        return Ok(receipt(sequence, is_resend));
    }
    let Some(slot) = store.slot.take() else {
        check_size(&op, options)?;
        state.memory.admit(op.footprint())?;
        let stuck = request.commit_half || options.abandoned_writes_stick;
        store.slot = Some(Slot {
            mutation_id,
            op,
            due_ns: now_ns.saturating_add(nanos(options.write_time)),
            stuck,
        });
        if request.commit_half {
            return Err(Failure::AmbiguousCommit.into());
        }
        return Ok(Reply::pending_for(Duration::ZERO));
    };
    let answer = if slot.mutation_id != mutation_id {
        // The whole mutation is measured only once the slot has been found free.
        check_bounds(&op).and_then(|()| reject_while_busy(request, options))
    } else if slot.op != op {
        Err(Failure::Conflict)
    } else if now_ns < slot.due_ns {
        // A test may move the clock, so a long wait is taken in steps.
        let remaining = Duration::from_nanos(slot.due_ns.abs_diff(now_ns));
        Ok(Reply::pending_for(remaining.min(POLL_INTERVAL)))
    } else {
        let sequence = commit(
            store,
            slot,
            options,
            state.clock.now_ns(),
            &mut state.memory,
        )?;
        return Ok(receipt(sequence, false));
    };
    store.slot = Some(slot);
    Ok(answer?)
}

fn reject_while_busy(request: &Request, options: &StoreOptions) -> Result<Reply, Failure> {
    if request.may_wait(BUSY_TIMEOUT_MS) {
        Ok(Reply::pending_for(BUSY_RETRY_DELAY))
    } else if options.rival_conflicts {
        Err(Failure::Conflict)
    } else {
        Err(Failure::NoQuorum)
    }
}

fn check_bounds(op: &Op) -> Result<(), Failure> {
    op.is_well_formed().then_some(()).ok_or(Failure::TooLarge)
}

pub(super) fn check_size(op: &Op, options: &StoreOptions) -> Result<(), Failure> {
    let stored_bytes = op.stored_bytes();
    if options.apply_failures && stored_bytes > 2 * MAX_STORE_MUTATION_BYTES {
        // The replicas' own body limit turns it away before they can say why.
        Err(Failure::NoQuorum)
    } else if stored_bytes > MAX_STORE_MUTATION_BYTES {
        Err(Failure::TooLarge)
    } else {
        check_bounds(op)
    }
}

fn commit(
    store: &mut Store,
    slot: Slot,
    options: &StoreOptions,
    now_ns: i64,
    memory: &mut Memory,
) -> Result<u64, Failure> {
    let applies = !(options.apply_failures && slot.op.fails_to_apply());
    let sequence = store.commit_entry(
        Entry {
            op: slot.op,
            issued_at_ns: now_ns,
            applies,
        },
        memory,
    );
    store.sequences.insert(slot.mutation_id, sequence);
    applies.then_some(sequence).ok_or(Failure::ApplyFailed)
}
