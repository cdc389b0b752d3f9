//! Typed values and their ranges, as Stores and Indexes send them.

use std::ops::{Bound, RangeBounds};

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
    let (Bound::Included(value) | Bound::Excluded(value)) = bound else {
        return None;
    };
    Some(wire::TypedBound::new(value.clone()).with_inclusive(matches!(bound, Bound::Included(_))))
}

pub(crate) type ValueRange = (Bound<Value>, Bound<Value>);

/// The server refuses such a range, where Rust finds nothing in it.
pub(crate) fn is_empty(range: &ValueRange) -> bool {
    match range {
        (Bound::Included(low), Bound::Included(high)) => low > high,
        (
            Bound::Included(low) | Bound::Excluded(low),
            Bound::Included(high) | Bound::Excluded(high),
        ) => low >= high,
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
