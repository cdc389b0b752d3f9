//! What a query asks for, how that is sent, and what remains of it after a full page. No I/O.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use bytes::Bytes;

use super::Field;
use crate::codec::{RecordType, Term};
use crate::state::field::Comparison;
use crate::state::values::{self, ValueRange};
use crate::wire::{self, IndexMode};
use crate::{Error, ErrorKind, Name, Result, Value};

/// Values for the first fields, and a condition on the next.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Search<T = Value> {
    pub leading: Vec<T>,
    pub next: Next<T>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Next<T = Value> {
    /// There must be no next field.
    Nothing,
    Anything,
    StartsWith(String),
    Within((Bound<T>, Bound<T>)),
}

impl Search<Term> {
    /// Gives each value the kind that its field holds, and each range both of its ends.
    pub fn resolve(&self, index: &wire::IndexResource, record: &RecordType) -> Result<Search> {
        let mut fields = index.fields.iter().cloned().map(Field::from_spec);
        let wrong_count = || {
            let given = self.leading.len()
                + usize::from(matches!(self.next, Next::StartsWith(_) | Next::Within(_)));
            Error::invalid(format!(
                "the Index {} has {} fields, and the query is on {given}",
                index.name,
                index.fields.len()
            ))
        };
        let leading = self.leading.iter().map(|term| {
            fields
                .next()
                .ok_or_else(wrong_count)?
                .accept(record, term, Comparison::Equality)
        });
        let leading = leading.collect::<Result<_>>()?;
        let next = match (&self.next, fields.next()) {
            (Next::Nothing | Next::Anything, None) => Next::Nothing,
            (Next::Nothing, Some(_)) | (_, None) => return Err(wrong_count()),
            (Next::Anything, _) => Next::Anything,
            (Next::StartsWith(start), Some(field)) => {
                match field.accept(record, &Term::of(start), Comparison::Equality)? {
                    Value::Bytes(start) => Next::Within(bytes_starting_with(start)),
                    _ => Next::StartsWith(start.clone()),
                }
            }
            (Next::Within(range), Some(field)) => {
                // `..` has no value by which to find that the field is always null.
                field.form(record)?;
                let accept = |term: &Term| field.accept(record, term, Comparison::Order);
                Next::Within(match values::resolve_range(range, accept)? {
                    // The server needs both ends.
                    (lower, Unbounded) => (lower, Included(last_text(""))),
                    closed => closed,
                })
            }
        };
        Ok(Search { leading, next })
    }
}

impl Search {
    /// The request for this search, unless nothing can match.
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
        let Some(field) = index
            .fields
            .get(self.leading.len())
            .cloned()
            .map(Field::from_spec)
        else {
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

/// Text has no greatest value. Only a long run of the last noncharacter of Unicode passes this one.
fn last_text(start: &str) -> Value {
    Value::Text(start.chars().chain([char::MAX; 16]).collect())
}

/// `start` is UTF-8, so its last byte has a successor.
fn bytes_starting_with(start: Bytes) -> ValueRange {
    let end = start
        .split_last()
        .map(|(last, rest)| Value::Bytes([rest, &[last + 1]].concat().into()));
    values::within_kind((
        Included(Value::Bytes(start)),
        end.map_or(Unbounded, Excluded),
    ))
}
