//! Compare-and-set, counters and transactions on Whitewater StateStores.
//!
//! A StateStore has only blind puts, but it lets each mutation id be won once. This crate builds
//! two layers on that, and a store holds one or the other:
//!
//! - [`Registers`]: rows with compare-and-set, at one write each, and named keys.
//! - [`Kv`]: an ordered key-value store with counters, transactions, [`Batch`]es and [`Watch`]es.

mod arbiter;
mod kv;
mod opening;
mod read_index;
pub mod register;
mod row;
mod single_flight;
mod sortable;
mod spawned;

pub use arbiter::Cas;
pub use kv::{Batch, Batches, Change, Kv, KvBuilder, MAX_COMMIT_BYTES, MAX_KEY_BYTES, Watch};
pub use register::{Registers, Version, Versioned};
