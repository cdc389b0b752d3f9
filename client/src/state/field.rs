//! The parts of a record that the server can index, and how a query's values are matched to them.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use crate::codec::{Class, Form, Found, RecordType, Term};
use crate::{Error, Result, Value, wire};

/// The only extractor that the server can evaluate, though it accepts other names.
const JSON_EXTRACTOR: (&str, u32) = ("json", 1);

pub(super) const INTEGER_TIME_HINT: &str = "to find rows by time, keep the time in an integer field, \
     such as milliseconds since the epoch";

/// A part of a Feed's records, as Indexes, Feed-sourced stores and Pipes take it.
///
/// `#[derive(WwCodec)]` makes one for each field, such as `Order::FIELD_TOTAL`, under the name that
/// serde gives it.
#[derive(Clone, Debug)]
pub struct Field {
    source: Source,
    /// The form of the type whose derive made this field.
    owner: Option<fn() -> Form>,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    Json(Cow<'static, str>),
    Other(wire::FieldSpec),
}

/// What a query does with a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Equality,
    Order,
}

impl Field {
    /// The record's key, as bytes.
    pub fn key() -> Self {
        Self::from_spec(wire::FieldSpec::Key)
    }

    /// The metadata entry called `name`, as bytes, or null if there is none.
    pub fn metadata(name: &str) -> Self {
        Self::from_spec(wire::FieldSpecMetadata::new(name).into())
    }

    /// The text, integer or boolean at a dotted `path` of a JSON payload. Anything else is null,
    /// floats included.
    pub fn json(path: &str) -> Self {
        Self {
            source: Source::Json(path.to_owned().into()),
            owner: None,
        }
    }

    #[doc(hidden)]
    pub const fn derived(path: &'static str, owner: fn() -> Form) -> Self {
        Self {
            source: Source::Json(Cow::Borrowed(path)),
            owner: Some(owner),
        }
    }

    pub(super) fn from_spec(spec: wire::FieldSpec) -> Self {
        match spec {
            wire::FieldSpec::Projection(json)
                if (&*json.extractor, json.version) == JSON_EXTRACTOR =>
            {
                Self::json(&json.field)
            }
            other => Self {
                source: Source::Other(other),
                owner: None,
            },
        }
    }

    fn is_key(&self) -> bool {
        self.source == Source::Other(wire::FieldSpec::Key)
    }

    pub(super) fn holds_bytes(&self) -> bool {
        self.is_key() || matches!(self.source, Source::Other(wire::FieldSpec::Metadata(_)))
    }

    pub(super) fn json_path(&self) -> Option<&str> {
        match &self.source {
            Source::Json(path) => Some(path),
            Source::Other(_) => None,
        }
    }

    /// What records of this type have in the field. It fails where the server would take the field
    /// for null in all of them, and gives `None` if the type lacks it.
    pub(super) fn form(&self, record: &RecordType) -> Result<Option<Form>> {
        let payload = match (record.payload, self.owner) {
            (Some(Form::Any), Some(owner)) => owner(),
            (payload, _) => payload.unwrap_or(Form::Any),
        };
        match (self.json_path()).map_or(Found::Form(Form::Any), |path| payload.at(path)) {
            Found::Form(Form::Other(what)) => Err(self.unextractable(what)),
            Found::Form(form) => Ok(Some(form)),
            Found::Renamed(name) => Err(self.refusal(format_args!(
                "uses a Rust name, which the payload has as {name:?}; use the type's `FIELD_` constant"
            ))),
            Found::Missing => Ok(None),
        }
    }

    pub(super) fn unextractable(&self, what: impl fmt::Display) -> Error {
        self.refusal(format_args!(
            "holds {what}, and the server reads only text, booleans and integers that fit `i64`; \
             keep an amount as an integer of a fixed unit, such as cents"
        ))
    }

    pub(super) fn refusal(&self, why: impl fmt::Display) -> Error {
        Error::invalid(format!("the field {self} {why}"))
    }

    /// `term` as the server holds it in this field. The server would answer any other form of it
    /// with the wrong rows.
    pub(super) fn accept(
        &self,
        record: &RecordType,
        term: &Term,
        comparison: Comparison,
    ) -> Result<Value> {
        let refuse = |why: &str| Err(self.refusal(why));
        let Term { value, class, .. } = term.clone();
        if self.holds_bytes() {
            return match value {
                Value::Null | Value::Bytes(_) => Ok(value),
                Value::Text(_) if self.is_key() && !record.has_plain_keys => refuse(
                    "holds each key as its codec wrote it, which is not plain text; query it with \
                     those bytes",
                ),
                Value::Text(text) if matches!(class, Class::Plain | Class::Uuid) => {
                    Ok(Value::Bytes(text.into()))
                }
                _ => refuse("holds bytes; query it with bytes or plain text"),
            };
        }
        match (self.form(record)?.unwrap_or(Form::Any), &value) {
            (_, Value::Null) => Ok(value),
            (_, Value::Bytes(_)) if self.json_path().is_some() => {
                refuse("holds text, integers and booleans, never bytes")
            }
            (Form::Timestamp | Form::ForeignTime, _) if comparison == Comparison::Order => {
                refuse(&format!(
                    "holds a time as text, which the server cannot order; {INTEGER_TIME_HINT}"
                ))
            }
            (Form::Timestamp, Value::I64(nanos)) => Ok(Value::Text(nanos.to_string())),
            _ if class.is_time() => refuse(
                "is not known to hold a `Timestamp`; query it with the integer or text that the \
                 JSON has",
            ),
            (Form::Custom { was_number }, _)
                if class != Class::Plain || was_number && !matches!(value, Value::Text(_)) =>
            {
                refuse("has a serializer of its own; query it with the text that the JSON has")
            }
            (Form::Variant, Value::Bool(_) | Value::I64(_)) if class != Class::Variant => {
                refuse("holds an enum's variants; query it with one")
            }
            (Form::Bool, Value::I64(_) | Value::Text(_)) => refuse("holds booleans only"),
            (Form::Integer, Value::Bool(_) | Value::Text(_)) => refuse("holds integers only"),
            (Form::Text | Form::Timestamp | Form::ForeignTime, Value::Bool(_) | Value::I64(_)) => {
                refuse("holds text only")
            }
            _ => Ok(value),
        }
    }

    /// What the server indexed for this row, where a row shows that. It has no metadata.
    pub(super) fn extract(&self, key: &Bytes, payload: &[u8]) -> Option<Value> {
        if self.is_key() {
            return Some(Value::Bytes(key.clone()));
        }
        let member = self.member_of(payload)?;
        Some(Value::from_json(member).unwrap_or(Value::Null))
    }

    /// The JSON in this field, which is null if it is missing, or `None` if there is no JSON.
    pub(super) fn member_of(&self, payload: &[u8]) -> Option<serde_json::Value> {
        let mut steps = self.json_path()?.split('.');
        let document: serde_json::Value = serde_json::from_slice(payload).ok()?;
        let found = steps.try_fold(&document, |object, name| object.get(name));
        Some(found.cloned().unwrap_or_default())
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

/// As [`Field::json`].
impl<S: AsRef<str> + ?Sized> From<&S> for Field {
    fn from(path: &S) -> Self {
        Self::json(path.as_ref())
    }
}

impl From<Field> for wire::FieldSpec {
    fn from(field: Field) -> Self {
        match field.source {
            Source::Json(path) => {
                wire::FieldSpecProjection::new(JSON_EXTRACTOR.0, JSON_EXTRACTOR.1, &*path).into()
            }
            Source::Other(spec) => spec,
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Json(path) => write!(f, "JSON {path:?}"),
            Source::Other(wire::FieldSpec::Key) => f.write_str("KEY"),
            Source::Other(wire::FieldSpec::Metadata(entry)) => {
                write!(f, "METADATA {:?}", entry.name)
            }
            Source::Other(other) => write!(f, "{other:?}"),
        }
    }
}
