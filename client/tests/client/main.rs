//! The client, tested through its public API.

mod codec;
mod runtime;
#[cfg(feature = "schemars")]
mod schema;
