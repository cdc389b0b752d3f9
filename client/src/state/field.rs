//! The parts of a record that the server can index.

use std::fmt;

use bytes::Bytes;

use crate::{Error, Result, Value, wire};

/// The only extractor that the server can evaluate, though it accepts other names.
const JSON_EXTRACTOR: (&str, u32) = ("json", 1);

/// A part of a Feed's records, as Indexes, Feed-sourced stores and Pipes take it.
#[derive(Clone, Debug, PartialEq)]
pub struct Field(pub(crate) wire::FieldSpec);

impl Field {
    /// The record's key, as bytes.
    pub fn key() -> Self {
        Self(wire::FieldSpec::Key)
    }

    /// The metadata entry called `name`, as bytes, or null if there is none.
    pub fn metadata(name: &str) -> Self {
        Self(wire::FieldSpecMetadata::new(name).into())
    }

    /// The text, integer or boolean at a dotted `path` of a JSON payload. Anything else is null,
    /// floats included.
    pub fn json(path: &str) -> Self {
        Self(wire::FieldSpecProjection::new(JSON_EXTRACTOR.0, JSON_EXTRACTOR.1, path).into())
    }

    pub(crate) fn holds_bytes(&self) -> bool {
        matches!(self.0, wire::FieldSpec::Key | wire::FieldSpec::Metadata(_))
    }

    /// `value` in the kind that this field holds. The server would just match nothing.
    pub(super) fn accept(&self, value: Value) -> Result<Value> {
        let holds_bytes = self.holds_bytes();
        match value {
            Value::Text(text) if holds_bytes => Ok(Value::Bytes(text.into())),
            Value::Bool(_) | Value::I64(_) if holds_bytes => Err(Error::invalid(format!(
                "the field {self} holds bytes; query it with bytes or text"
            ))),
            Value::Bytes(_) if self.json_path().is_some() => Err(Error::invalid(format!(
                "the field {self} holds text, integers and booleans, never bytes"
            ))),
            value => Ok(value),
        }
    }

    /// What the server indexed for this row, where a row shows that. It has no metadata.
    pub(super) fn extract(&self, key: &Bytes, payload: &[u8]) -> Option<Value> {
        if self.0 == wire::FieldSpec::Key {
            return Some(Value::Bytes(key.clone()));
        }
        let path = self.json_path()?;
        let document: serde_json::Value = serde_json::from_slice(payload).ok()?;
        Some(
            match path
                .split('.')
                .try_fold(&document, |object, name| object.get(name))
            {
                Some(serde_json::Value::String(text)) => Value::Text(text.clone()),
                Some(serde_json::Value::Bool(flag)) => Value::Bool(*flag),
                found => found
                    .and_then(serde_json::Value::as_i64)
                    .map_or(Value::Null, Value::I64),
            },
        )
    }

    fn json_path(&self) -> Option<&str> {
        match &self.0 {
            wire::FieldSpec::Projection(json) if json.extractor == JSON_EXTRACTOR.0 => {
                Some(&json.field)
            }
            _ => None,
        }
    }
}

impl From<Field> for wire::FieldSpec {
    fn from(field: Field) -> Self {
        field.0
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0, self.json_path()) {
            (_, Some(path)) => write!(f, "JSON {path:?}"),
            (wire::FieldSpec::Key, _) => f.write_str("KEY"),
            (wire::FieldSpec::Metadata(entry), _) => write!(f, "METADATA {:?}", entry.name),
            (other, _) => write!(f, "{other:?}"),
        }
    }
}
