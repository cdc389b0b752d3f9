//! Pipelines against the embedded cluster, real files, PostgreSQL and librdkafka's own cluster.

mod corrections;
mod feeds;
mod files;
mod fixture;
mod guarantees;
#[cfg(feature = "kafka")]
mod kafka;
mod kill;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_security;
mod state;
mod transforms;
