//! StateStores: one journal each, the rows that it gives, and the routes over both.

mod follow;
mod op;
mod options;
mod read;
mod rows;
mod store;
mod value;
mod write;

use foldhash::HashMap;
use http::StatusCode;
use uuid::Uuid;

pub(crate) use follow::{follow_feeds, rebuild, sync};
pub(crate) use op::{Increment, Op, Totals};
pub(crate) use options::StoreOptions;
pub(crate) use read::{
    get_by, iterate, journal_entries, lookup, meets_zero_byte, strict_read_may_wait,
};
pub(crate) use rows::{Match, Named, Rows};
pub(crate) use store::Store;
pub(crate) use value::{Blob, Bound, TypedValue, Value, extract, untag};
pub(crate) use write::{clear, finish_abandoned_writes, mutate, replay};

use super::auth::Action;
use super::catalog;
use super::error::{ApiError, Result};
use super::request::Request;
use super::state::State;

/// The stores that have been used, by id.
pub(crate) type Stores = HashMap<Uuid, Store>;

/// Frees the rows of dropped stores.
pub(crate) fn forget_dropped(state: &mut State) {
    let dropped = state
        .stores
        .extract_if(|id, _| state.catalog.stores.get(*id).is_none());
    for (_, store) in dropped {
        state.memory.release(store.footprint());
    }
}

fn declared(
    state: &State,
    request: &Request,
    name: &str,
    action: Action,
) -> Result<catalog::Store> {
    let caller = state.authenticate(request)?;
    let store = state.catalog_on(request.node).stores.named(name);
    let store = store.ok_or_else(|| {
        ApiError::bad_request(format!("StateStore does not exist: {name}")).after_catalog_wait()
    })?;
    state.permit(caller, action, name)?;
    Ok(store.clone())
}

fn require_manual(store: &catalog::Store) -> Result<()> {
    if store.source == catalog::StoreSource::Manual {
        return Ok(());
    }
    Err(ApiError::bad_request(
        "this applies only to manual StateStores, and this one follows a Feed",
    ))
}

fn named_key<'a>(store: &'a catalog::Store, name: &str) -> Result<&'a catalog::NamedKey> {
    store
        .named_keys
        .iter()
        .find(|key| key.name == name)
        .ok_or_else(|| {
            ApiError::bad_request(format!(
                "StateStore {} does not declare named key {name}",
                store.name
            ))
        })
}

/// The journal's failures that have a code.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    Conflict,
    TooLarge,
    NoQuorum,
    AmbiguousCommit,
    ApplyFailed,
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Conflict => {
                Self::conflict("the request conflicts with the StateStore journal")
                    .with_code("state_store.conflict")
            }
            Failure::TooLarge => Self::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request is outside the StateStore's size limits",
            )
            .with_code("state_store.too_large"),
            Failure::NoQuorum => {
                Self::unavailable("two StateStore replicas did not accept the write")
                    .with_code("state_store.no_quorum")
            }
            Failure::AmbiguousCommit => {
                Self::unavailable("the write's outcome is unknown; resend it unchanged")
                    .with_code("state_store.ambiguous_commit")
            }
            Failure::ApplyFailed => {
                Self::unavailable("the StateStore's row engine refused the operation")
                    .with_code("state_store.apply_failed")
            }
        }
    }
}
