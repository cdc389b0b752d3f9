//! Tests of what is generated from a contract.

mod docs;
mod rust;
