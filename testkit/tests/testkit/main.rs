//! Integration tests of the embedded cluster and the conformance runner.

mod access;
mod appends;
mod catalog;
mod contract;
mod declarations;
mod derived;
mod faults;
mod lag;
mod network;
mod nodes;
mod ranges;
mod raw;
mod readers;
mod reads;
mod retention;
mod search;
mod transport;
