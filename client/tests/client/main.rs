//! The client, tested through its public API.

mod admin;
mod codec;
<<<<<<< HEAD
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
=======
mod demand;
mod pipe;
mod runtime;
#[cfg(feature = "schemars")]
mod schema;
mod shop;
mod subscription;
>>>>>>> 8f7ed7d (Test and document administration, Subscriptions, Pipes and demand)
