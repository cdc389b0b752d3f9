//! Workflows through the public API, on the embedded cluster.

mod chaos;
mod children;
mod client;
mod cost;
mod defaults;
mod graph;
mod operator;
mod sagas;
mod schedules;
mod stalls;
mod support;
mod upgrade;
mod worker;
