//! The keys of each object of the format. The JSON Schema is where they are stated.

use std::sync::LazyLock;

use crate::json::Node;

/// The JSON Schema that a contract's manifest and its area files both follow.
pub const SCHEMA: &str = include_str!("../../contract.schema.json");

static PARSED: LazyLock<Option<Node>> = LazyLock::new(|| Node::parse(&"".into(), SCHEMA).ok());

/// The properties of one of the schema's `$defs`.
pub(super) fn of(definition: &str) -> Vec<&'static str> {
    let properties = || {
        PARSED
            .as_ref()?
            .get("$defs")?
            .get(definition)?
            .get("properties")?
            .entries()
    };
    let properties = properties().unwrap_or_default().iter();
    properties.map(|entry| entry.key.as_str()).collect()
}
