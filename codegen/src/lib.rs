//! Generates Rust, OpenAPI, JSON Schema and Markdown from a Whitewater contract.

mod build;
#[cfg(feature = "export")]
pub mod export;
mod rust;

pub use build::{BuildError, build, write_rust};
#[cfg(feature = "pretty")]
pub use rust::rust;
