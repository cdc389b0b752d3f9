//! The typed values of named keys and Indexes, and how they are taken from records.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize, Serializer};

use crate::server::catalog::Field;
use crate::server::error::{ApiError, Result};
use crate::server::feed::Record;

/// Bytes that the journal and the rows share. In JSON, an array of numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "Vec<u8>")]
pub(crate) struct Blob(Arc<[u8]>);

impl Blob {
    pub fn from_base64(field: &str, text: &str) -> Result<Self> {
        let bytes = STANDARD.decode(text);
        bytes
            .map(Self::from)
            .map_err(|_| ApiError::bad_request(format!("{field} is not valid base64")))
    }

    pub fn to_base64(&self) -> String {
        STANDARD.encode(&self.0)
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<&[u8]> for Blob {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Blob {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// The variants are in sort order, and serialize in the journal's form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    I64(i64),
    Bytes(Blob),
    Text(String),
}

impl Value {
    /// The bytes of a text or bytes value; empty for the other kinds.
    pub fn content(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
            _ => &[],
        }
    }

    /// The least value above this one.
    fn successor(&self) -> Self {
        match self {
            Self::Null => Self::Bool(false),
            Self::Bool(false) => Self::Bool(true),
            Self::Bool(true) => Self::I64(i64::MIN),
            Self::I64(number) => number
                .checked_add(1)
                .map_or(Self::Bytes(Blob::default()), Self::I64),
            Self::Bytes(bytes) => Self::Bytes([bytes, &[0][..]].concat().into()),
            Self::Text(text) => Self::Text(format!("{text}\0")),
        }
    }
}

/// A value in the form that requests use.
#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum TypedValue {
    Null,
    Bool { value: bool },
    I64 { value: i64 },
    Bytes { value_base64: String },
    Text { value: String },
}

impl TypedValue {
    fn untag(self) -> Result<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool { value } => Value::Bool(value),
            Self::I64 { value } => Value::I64(value),
            Self::Bytes { value_base64 } => {
                Value::Bytes(Blob::from_base64("value_base64", &value_base64)?)
            }
            Self::Text { value } => Value::Text(value),
        })
    }
}

pub(crate) fn untag(tuple: Vec<TypedValue>) -> Result<Vec<Value>> {
    tuple.into_iter().map(TypedValue::untag).collect()
}

/// One end of a range.
#[derive(Debug, Deserialize)]
pub(crate) struct Bound<V = Value> {
    pub value: V,
    inclusive: Option<bool>,
}

impl Bound<TypedValue> {
    pub fn untag(self) -> Result<Bound> {
        Ok(Bound {
            value: self.value.untag()?,
            inclusive: self.inclusive,
        })
    }
}

impl Bound {
    /// As a lower bound, the least value that it admits.
    pub fn least(&self) -> Value {
        match self.inclusive {
            Some(false) => self.value.successor(),
            _ => self.value.clone(),
        }
    }

    /// As an upper bound, whether it admits a value.
    pub fn admits(&self, value: &Value) -> bool {
        *value < self.value || (*value == self.value && self.inclusive != Some(false))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unextractable {
    NotJson,
    /// The catalog accepts any extractor, but only `json`, version 1, can be evaluated.
    UnknownExtractor,
}

impl Unextractable {
    /// Whether no record at all could give this field a value.
    pub fn is_permanent(self) -> bool {
        self == Self::UnknownExtractor
    }
}

pub(crate) fn extract(field: &Field, record: &Record) -> Result<Value, Unextractable> {
    match field {
        Field::Key => Ok(Value::Bytes(record.key().into())),
        Field::Metadata { name } => {
            let entry = record.metadata().find(|(found, _)| found == name);
            Ok(entry.map_or(Value::Null, |(_, bytes)| Value::Bytes(bytes.into())))
        }
        Field::Projection {
            extractor,
            version: 1,
            field,
        } if extractor == "json" => {
            let document: serde_json::Value =
                serde_json::from_slice(record.payload()).map_err(|_| Unextractable::NotJson)?;
            Ok(
                match field
                    .split('.')
                    .try_fold(&document, |object, name| object.get(name))
                {
                    Some(serde_json::Value::Bool(flag)) => Value::Bool(*flag),
                    Some(serde_json::Value::Number(number)) => {
                        number.as_i64().map_or(Value::Null, Value::I64)
                    }
                    Some(serde_json::Value::String(text)) => Value::Text(text.clone()),
                    _ => Value::Null,
                },
            )
        }
        Field::Projection { .. } => Err(Unextractable::UnknownExtractor),
    }
}
