//! The client, tested through its public API.

mod codec;
mod index;
mod runtime;
#[cfg(feature = "schemars")]
mod schema;
mod store;
mod consumer;
mod failover;
mod fixture;
mod reader;
mod runtime;
#[cfg(feature = "schemars")]
mod schema;
#[cfg(feature = "opentelemetry")]
mod trace_context;
mod transport;
mod writer;
