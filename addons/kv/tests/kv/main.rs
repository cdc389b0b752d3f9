//! Both layers, tested through their public API against the embedded cluster.

mod batches;
mod chaos;
mod cost;
mod crashes;
mod foreign;
mod kills;
mod linearizability;
mod opening;
mod operations;
mod ranges;
mod registers;
mod replicas;
mod scans;
mod support;
mod transactions;
mod upgrade;
mod watches;
