//! Contracts for your own payloads: snapshot a type's JSON Schema, check a change
//! to it in both directions, and publish it on a Feed.
//!
//! The check reads a schema as serde would use it: a type writes only the fields
//! that it declares, and reads a union as the first case that fits.

mod publish;
#[cfg(feature = "registry")]
pub mod registry;

pub use publish::{PublishSchema, Published, Require};
pub use schemars::{JsonSchema, Schema};

use schemars::generate::SchemaSettings;

use crate::codec::compat::{self, WRITES, written_by};
pub use crate::codec::compat::{Compatibility, Finding, FindingKind};
use crate::{Error, ErrorKind, Result};

/// The JSON Schema (draft 2020-12) of the records that `T` reads.
///
/// If `T` writes anything else, as with `#[serde(skip_deserializing)]`, the schema
/// of that is under the keyword `x-writes`.
pub fn of<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft2020_12().for_deserialize();
    let mut reads = settings.into_generator().into_root_schema_for::<T>();
    let writes = written_by::<T>();
    if !compat::findings(writes.as_value(), reads.as_value()).is_empty() {
        reads.insert(WRITES.to_owned(), writes.to_value());
    }
    reads
}

fn reading(writer: &Schema, reader: &Schema) -> Vec<Finding> {
    compat::reading(writer.as_value(), reader.as_value())
}

/// Whether each of two schemas reads the records of the other.
pub fn check(old: &Schema, new: &Schema) -> Compatibility {
    Compatibility {
        backward: reading(old, new),
        forward: reading(new, old),
    }
}

/// [`check`] against a type, which also knows that `New` always writes a field
/// that has `#[serde(default)]`.
pub fn check_type<New: JsonSchema>(old: &Schema) -> Compatibility {
    Compatibility {
        backward: reading(old, &of::<New>()),
        forward: reading(&written_by::<New>(), old),
    }
}

/// The schema of `T` as indented JSON, with its keys in a fixed order.
pub fn to_text<T: JsonSchema>() -> String {
    let mut schema = of::<T>().to_value();
    // Otherwise the order would depend on whether any crate turns on `preserve_order`.
    schema.sort_all_objects();
    format!("{schema:#}")
}

/// Reads a schema back from the text of a file that
/// [`assert_schema_snapshot!`](crate::assert_schema_snapshot) wrote.
pub fn from_snapshot(snapshot: &str) -> Result<Schema> {
    let invalid = |why| Error::new(ErrorKind::Invalid, format!("not a schema snapshot: {why}"));
    let snapshot = snapshot.replace("\r\n", "\n");
    let lines: Vec<_> = snapshot.split(['\n', '\r']).collect();
    let header_end = lines.iter().rposition(|line| line.trim() == "---");
    let header_end = header_end.ok_or_else(|| invalid("no header ends in `---`".to_owned()))?;
    // The header is blanked, not cut, so that an error gives the line in the file.
    let body = lines.iter().enumerate();
    let body: Vec<_> = body
        .map(|(number, line)| if number > header_end { line } else { "" })
        .collect();
    serde_json::from_str(&body.join("\n"))
        .map_err(|error| invalid(error.to_string()).with_source(error))
}

/// Snapshots a type's JSON Schema with insta, which must be a dev-dependency.
///
/// The snapshot is named after the test, or after a second argument.
#[macro_export]
macro_rules! assert_schema_snapshot {
    ($ty:ty $(, $name:expr)? $(,)?) => {
        ::insta::assert_snapshot!($($name,)? $crate::schema::to_text::<$ty>())
    };
}
