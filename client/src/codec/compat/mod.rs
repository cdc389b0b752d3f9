//! Compares two JSON Schemas: whether a reader takes all that a writer may write.

mod bounds;
mod compare;
mod object;
mod report;
mod shape;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

pub(crate) use self::compare::findings;
pub use self::report::{Compatibility, Finding, FindingKind};

/// The keyword under which a schema of what a type reads keeps the schema of what it writes.
pub(crate) const WRITES: &str = "x-writes";

pub(crate) fn written_by<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    settings.into_generator().into_root_schema_for::<T>()
}

/// What `reader` meets in the records of `writer`.
pub(crate) fn reading(writer: &Value, reader: &Value) -> Vec<Finding> {
    findings(writer.get(WRITES).unwrap_or(writer), reader)
}
