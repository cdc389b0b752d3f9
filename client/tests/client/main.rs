//! The client, tested through its public API.

mod codec;
mod index;
mod runtime;
#[cfg(feature = "schemars")]
mod schema;
mod store;
