//! The client, tested through its public API.

mod admin;
mod codec;
mod consumer;
mod demand;
mod domain;
mod fields;
mod fixture;
mod history;
mod index;
mod layers;
mod network;
mod operations;
mod pipe;
mod reader;
#[cfg(feature = "schemars")]
mod schema;
mod shop;
mod stale_nodes;
mod store;
mod subscription;
#[cfg(feature = "rustls")]
mod tls;
#[cfg(feature = "opentelemetry")]
mod trace_context;
mod transport;
mod writer;
mod writer_service;
