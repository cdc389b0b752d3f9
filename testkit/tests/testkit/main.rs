//! Integration tests of the embedded cluster and the conformance runner.

mod access;
mod appends;
mod catalog;
mod declarations;
mod derived;
mod faults;
mod nodes;
mod raw;
mod readers;
mod reads;
mod transport;
