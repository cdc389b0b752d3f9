//! Tests of the contract's model, its readers and its tools.

mod diff;
mod files;
mod import;
mod mangled;
mod mistakes;
mod support;
mod sync;
