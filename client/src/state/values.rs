//! Typed values and their ranges, as Stores and Indexes send them.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use crate::codec::Term;
use crate::wire::{self, limits};
use crate::{Error, Result, Value};

impl From<Value> for wire::TypedValue {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => wire::TypedValueBool::new(flag).into(),
            Value::I64(number) => wire::TypedValueI64::new(number).into(),
            Value::Bytes(bytes) => wire::TypedValueBytes::new(bytes).into(),
            Value::Text(text) => wire::TypedValueText::new(text).into(),
        }
    }
}

pub(super) fn from_journal(value: wire::JournalValue) -> Option<Value> {
    Some(match value {
        wire::JournalValue::Null => Value::Null,
        wire::JournalValue::Bool(flag) => Value::Bool(flag),
        wire::JournalValue::I64(number) => Value::I64(number),
        wire::JournalValue::Bytes(bytes) => Value::Bytes(bytes.0),
        wire::JournalValue::Text(text) => Value::Text(text),
        _ => return None,
    })
}

pub(crate) fn to_wire(tuple: &[Value]) -> Vec<wire::TypedValue> {
    tuple.iter().cloned().map(Into::into).collect()
}

pub(crate) fn to_wire_bound(bound: &Bound<Value>) -> Option<wire::TypedBound> {
    let (Included(value) | Excluded(value)) = bound else {
        return None;
    };
    Some(wire::TypedBound::new(value.clone()).with_inclusive(matches!(bound, Included(_))))
}

pub(crate) type ValueRange = (Bound<Value>, Bound<Value>);

pub(crate) type TermRange = (Bound<Term>, Bound<Term>);

/// The range with each end as `accept` gives it. An open end stops where the other's kind does, so
/// that `..7` finds integers only. Text is the last kind, and so stays open.
pub(crate) fn resolve_range(
    (lower, upper): &TermRange,
    accept: impl Fn(&Term) -> Result<Value>,
) -> Result<ValueRange> {
    let value = |term: &Term| match term {
        Term {
            value: Value::Null, ..
        } => Err(Error::invalid(
            "a null is in no range, so it cannot bound one",
        )),
        Term {
            is_ordered: false,
            value,
            ..
        } => Err(Error::invalid(format!(
            "{value:?} cannot bound a range, since the server does not sort its type as Rust does; \
             query each value by itself"
        ))),
        _ => accept(term),
    };
    let resolve = |bound: &Bound<Term>| match bound {
        Included(term) => value(term).map(Included),
        Excluded(term) => value(term).map(Excluded),
        Unbounded => Ok(Unbounded),
    };
    Ok(within_kind((resolve(lower)?, resolve(upper)?)))
}

pub(crate) fn within_kind((lower, upper): ValueRange) -> ValueRange {
    let (min, max) = match (&lower, &upper) {
        (Included(value) | Excluded(value), _) | (_, Included(value) | Excluded(value)) => {
            whole_kind(value)
        }
        _ => (Excluded(Value::Null), Unbounded),
    };
    let or = |bound, open| if bound == Unbounded { open } else { bound };
    (or(lower, min), or(upper, max))
}

pub(crate) fn whole_kind(value: &Value) -> ValueRange {
    let first_text = || Value::Text(String::new());
    match value {
        Value::Null => (Included(Value::Null), Included(Value::Null)),
        Value::Bool(_) => (Included(Value::Bool(false)), Included(Value::Bool(true))),
        Value::I64(_) => (
            Included(Value::I64(i64::MIN)),
            Included(Value::I64(i64::MAX)),
        ),
        Value::Bytes(_) => (
            Included(Value::Bytes(Default::default())),
            Excluded(first_text()),
        ),
        Value::Text(_) => (Included(first_text()), Unbounded),
    }
}

/// The server refuses such a range, where Rust finds nothing in it.
pub(crate) fn is_empty(range: &ValueRange) -> bool {
    match range {
        (Included(low), Included(high)) => low > high,
        (Included(low) | Excluded(low), Included(high) | Excluded(high)) => low >= high,
        _ => false,
    }
}

pub(crate) fn check_limit(limit: usize) -> Result<()> {
    if !(1..=limits::MAX_QUERY_ROWS).contains(&limit) {
        let max = limits::MAX_QUERY_ROWS;
        return Err(Error::invalid(format!(
            "a page has 1 to {max} rows, not {limit}"
        )));
    }
    Ok(())
}

/// Splits a full page where its last run of equal values begins, since more of that run may
/// follow. Gives the number of rows before the run, and its value.
///
/// The server does not return the values that it sorted by, so `values` were worked out from the
/// rows. If they are not in order and in `range`, they are not the server's, and this gives `None`.
pub(crate) fn last_run(mut values: Vec<Value>, range: &ValueRange) -> Option<(usize, Value)> {
    if !values.is_sorted() || !values.iter().all(|value| range.contains(value)) {
        return None;
    }
    let last = values.pop()?;
    Some((values.partition_point(|value| *value < last), last))
}
