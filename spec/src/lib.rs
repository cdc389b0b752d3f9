//! The Whitewater wire contract as versioned JSON, and its model.
//!
//! [`builtin`] gives this SDK's contract and [`load`] any other. Both give a [`Contract`] that has
//! been checked, or every [`Mistake`] in it.

mod check;
#[cfg(feature = "diff")]
pub mod diff;
pub mod graph;
pub mod json;
mod load;
mod lookup;
#[cfg(feature = "markdown")]
pub mod markdown;
mod mistake;
pub mod model;
pub mod naming;
mod read;
mod route;
#[cfg(feature = "sync")]
pub mod sync;
mod types;
#[cfg(feature = "upstream")]
pub mod upstream;

pub use load::{
    BUILTIN_FILES, MAIN_FILES, MANIFEST, MAX_CONTRACT_BYTES, Source, builtin, load, load_with,
    parse,
};
pub use mistake::{Mistake, Mistakes, Place};
pub use model::Contract;
pub use read::keys::SCHEMA;
