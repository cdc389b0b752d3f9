//! Pipelines against the embedded cluster, real files, PostgreSQL and librdkafka's own cluster.

mod corrections;
mod csv;
mod feeds;
mod files;
mod fixture;
mod follow;
mod guarantees;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_groups;
mod kill;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_changes;
#[cfg(feature = "postgres")]
mod postgres_security;
mod rotation;
mod state;
mod transforms;
mod upgrade;
