//! Both layers, tested through their public API against the embedded cluster.

mod batches;
mod chaos;
mod crashes;
mod foreign;
mod linearizability;
mod opening;
mod operations;
mod registers;
mod support;
mod transactions;
