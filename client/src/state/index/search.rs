//! What a query asks for, how that is sent, and what remains of it after a full page. No I/O.

use std::ops::Bound::{Excluded, Included, Unbounded};

use bytes::Bytes;

use super::Field;
use crate::state::values::{self, ValueRange};
use crate::wire::{self, IndexMode};
use crate::{Error, ErrorKind, Name, Result, Value};

/// Values for the first fields, and a condition on the next.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Search {
    pub leading: Vec<Value>,
    pub next: Next,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Next {
    /// There must be no next field.
    Nothing,
    Anything,
    StartsWith(String),
    Within(ValueRange),
}

impl Search {
    /// Gives each value the kind that its field holds, and each range both of its ends.
    pub fn resolve(&self, index: &wire::IndexResource) -> Result<Self> {
        let mut fields = index.fields.iter().cloned().map(Field);
        let wrong_count = || {
            let given = self.leading.len()
                + usize::from(matches!(self.next, Next::StartsWith(_) | Next::Within(_)));
            Error::invalid(format!(
                "the Index {} has {} fields, and the query is on {given}",
                index.name,
                index.fields.len()
            ))
        };
        let leading = self
            .leading
            .iter()
            .map(|value| fields.next().ok_or_else(wrong_count)?.accept(value.clone()));
        let leading = leading.collect::<Result<_>>()?;
        let next = match (&self.next, fields.next()) {
            (Next::Nothing | Next::Anything, None) => Next::Nothing,
            (Next::Nothing, Some(_)) | (_, None) => return Err(wrong_count()),
            (Next::Anything, _) => Next::Anything,
            (Next::StartsWith(start), Some(field)) => {
                match field.accept(Value::Text(start.clone()))? {
                    Value::Bytes(start) => Next::Within(bytes_starting_with(start)),
                    _ => self.next.clone(),
                }
            }
            (Next::Within((lower, upper)), Some(field)) => {
                let accept = |bound: &std::ops::Bound<Value>| match bound.clone() {
                    Included(value) => field.accept(value).map(Included),
                    Excluded(value) => field.accept(value).map(Excluded),
                    Unbounded => Ok(Unbounded),
                };
                Next::Within(closed((accept(lower)?, accept(upper)?)))
            }
        };
        Ok(Self { leading, next })
    }

    /// The request for a search that was [resolved](Self::resolve), unless nothing can match.
    pub fn request(&self, index: &Name) -> Option<wire::IndexQuery> {
        let request = |mode| wire::IndexQuery::new(index.clone(), mode);
        let leading = values::to_wire(&self.leading);
        Some(match &self.next {
            Next::Nothing => request(IndexMode::Exact).with_values(leading),
            Next::Anything => request(IndexMode::Prefix).with_leading(leading),
            Next::StartsWith(start) => request(IndexMode::Prefix)
                .with_leading(leading)
                .with_partial_text(start.as_str()),
            Next::Within(range) if values::is_empty(range) => return None,
            Next::Within((lower, upper)) => request(IndexMode::Range)
                .with_leading(leading)
                .with_lower(values::to_wire_bound(lower)?)
                .with_upper(values::to_wire_bound(upper)?),
        })
    }

    /// Cuts a full page back to the rows that are sure to be complete, and gives the searches that
    /// find the rest, last first.
    pub fn remainder(
        &self,
        index: &wire::IndexResource,
        rows: &mut Vec<wire::IndexRow>,
    ) -> Result<Vec<Self>> {
        let cannot_page = |why: String| {
            Error::new(
                ErrorKind::Unsupported,
                format!("cannot page through {}: {why}", index.name),
            )
        };
        let Some(field) = index.fields.get(self.leading.len()).cloned().map(Field) else {
            return Err(cannot_page(format!(
                "{} rows or more are equal in every field; add KEY as a last field",
                rows.len()
            )));
        };
        let range = match &self.next {
            Next::Within(range) => range.clone(),
            Next::StartsWith(start) => (
                Included(Value::Text(start.clone())),
                Included(last_text(start)),
            ),
            Next::Nothing | Next::Anything => (Included(Value::Null), Included(last_text(""))),
        };
        let found = rows
            .iter()
            .map(|row| field.extract(&row.key_base64.0, &row.payload_base64))
            .collect::<Option<Vec<_>>>();
        let (before, last) = found
            .and_then(|found| values::last_run(found, &range))
            .ok_or_else(|| {
                cannot_page(format!(
                    "its rows do not show their {field}; query one value of it at a time"
                ))
            })?;
        rows.truncate(before);

        let from = |lower| Self {
            leading: self.leading.clone(),
            next: Next::Within((lower, range.1.clone())),
        };
        if before > 0 {
            return Ok(vec![from(Included(last))]);
        }
        // The whole page is one value, so the next field must tell its rows apart.
        let leading = [&self.leading[..], std::slice::from_ref(&last)].concat();
        let next = if leading.len() < index.fields.len() {
            Next::Anything
        } else {
            Next::Nothing
        };
        Ok(vec![from(Excluded(last)), Self { leading, next }])
    }
}

/// The server needs both ends. An open one stops where the other's kind does, so that `..7` finds
/// integers and not nulls.
fn closed((lower, upper): ValueRange) -> ValueRange {
    let (min, max) = match (&lower, &upper) {
        (Included(value) | Excluded(value), _) | (_, Included(value) | Excluded(value)) => {
            whole_kind(value)
        }
        _ => (Excluded(Value::Null), Included(last_text(""))),
    };
    (
        if lower == Unbounded { min } else { lower },
        if upper == Unbounded { max } else { upper },
    )
}

fn whole_kind(value: &Value) -> ValueRange {
    let first_text = || Value::Text(String::new());
    match value {
        Value::Null => (Included(Value::Null), Included(Value::Null)),
        Value::Bool(_) => (Included(Value::Bool(false)), Included(Value::Bool(true))),
        Value::I64(_) => (
            Included(Value::I64(i64::MIN)),
            Included(Value::I64(i64::MAX)),
        ),
        Value::Bytes(_) => (Included(Value::Bytes(Bytes::new())), Excluded(first_text())),
        Value::Text(_) => (Included(first_text()), Included(last_text(""))),
    }
}

/// Text has no greatest value. Only a long run of the last noncharacter of Unicode passes this one.
fn last_text(start: &str) -> Value {
    Value::Text(start.chars().chain([char::MAX; 16]).collect())
}

/// `start` is UTF-8, so its last byte has a successor.
fn bytes_starting_with(start: Bytes) -> ValueRange {
    let end = start
        .split_last()
        .map(|(last, rest)| Value::Bytes([rest, &[last + 1]].concat().into()));
    closed((
        Included(Value::Bytes(start)),
        end.map_or(Unbounded, Excluded),
    ))
}
