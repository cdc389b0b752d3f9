//! Generates Rust, OpenAPI, JSON Schema and Markdown from a Whitewater contract.
