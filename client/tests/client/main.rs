//! The client, tested through its public API.

mod codec;
#[cfg(feature = "schemars")]
mod schema;
