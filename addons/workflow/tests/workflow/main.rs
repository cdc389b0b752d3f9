//! Workflows through the public API, on the embedded cluster.

mod chaos;
mod children;
mod client;
mod cost;
mod graph;
mod stalls;
mod support;
mod worker;
