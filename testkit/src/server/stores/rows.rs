//! Rows by key and by named values: the engine under both stores and Indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use serde::{Deserialize, Serialize};

use super::value::{Blob, Bound, Value};

/// A row's tuple under one named key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Named {
    pub name: String,
    pub values: Vec<Value>,
    #[serde(default)]
    pub unique: bool,
}

impl Named {
    pub fn new(name: &str, values: Vec<Value>, unique: bool) -> Self {
        Self {
            name: name.to_owned(),
            values,
            unique,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Row {
    pub payload: Blob,
    /// The sequence of the row's last write.
    pub sequence: u64,
    named: Vec<Named>,
}

/// A row found through a named key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Match<'a> {
    pub values: &'a [Value],
    pub key: &'a Blob,
    pub row: &'a Row,
}

#[derive(Debug, Default)]
pub(crate) struct Rows {
    by_key: BTreeMap<Blob, Row>,
    /// For each named key, its tuples with the keys of their rows.
    postings: BTreeMap<String, BTreeSet<(Vec<Value>, Blob)>>,
    footprint: usize,
}

impl Rows {
    pub fn get(&self, key: &[u8]) -> Option<&Row> {
        self.by_key.get(key)
    }

    /// The rows after a key, in key order.
    pub fn after<'a>(&'a self, key: &[u8]) -> impl Iterator<Item = (&'a Blob, &'a Row)> + use<'a> {
        self.by_key.range::<[u8], _>((Excluded(key), Unbounded))
    }

    pub fn footprint(&self) -> usize {
        self.footprint
    }

    /// Replaces a row. Changes nothing, and returns false, if another row holds one of its
    /// unique tuples.
    pub fn put(&mut self, key: &Blob, payload: Blob, named: &[Named], sequence: u64) -> bool {
        let is_taken = |claim: &Named| {
            claim.unique
                && !claim.values.contains(&Value::Null)
                && self
                    .exact(&claim.name, &claim.values)
                    .any(|holder| holder.key != key)
        };
        if named.iter().any(is_taken) {
            return false;
        }
        self.delete(key);
        for entry in named {
            let postings = self.postings.entry(entry.name.clone()).or_default();
            postings.insert((entry.values.clone(), key.clone()));
        }
        self.footprint += row_footprint(key, &payload, named);
        self.by_key.insert(
            key.clone(),
            Row {
                payload,
                sequence,
                named: named.to_vec(),
            },
        );
        true
    }

    pub fn delete(&mut self, key: &Blob) {
        let Some(row) = self.by_key.remove(key) else {
            return;
        };
        self.footprint -= row_footprint(key, &row.payload, &row.named);
        for entry in row.named {
            if let Some(postings) = self.postings.get_mut(&entry.name) {
                postings.remove(&(entry.values, key.clone()));
            }
        }
    }

    /// The rows whose tuple is `start` or above, by tuple and then key.
    pub fn scan<'a>(
        &'a self,
        name: &str,
        start: Vec<Value>,
    ) -> impl Iterator<Item = Match<'a>> + use<'a> {
        let postings = self
            .postings
            .get(name)
            .map(|postings| postings.range((start, Blob::default())..));
        postings.into_iter().flatten().filter_map(|(values, key)| {
            Some(Match {
                values,
                key,
                row: self.by_key.get(key)?,
            })
        })
    }

    pub fn exact<'a>(
        &'a self,
        name: &str,
        values: &'a [Value],
    ) -> impl Iterator<Item = Match<'a>> + use<'a> {
        self.scan(name, values.to_vec())
            .take_while(move |found| found.values == values)
    }

    /// The rows whose tuple starts with `leading` and has its next part within the bounds.
    pub fn between<'a>(
        &'a self,
        name: &str,
        leading: &'a [Value],
        lower: Option<&Bound>,
        upper: Option<&'a Bound>,
    ) -> impl Iterator<Item = Match<'a>> + use<'a> {
        let start = [leading, &[lower.map_or(Value::Null, Bound::least)]].concat();
        self.scan(name, start).take_while(move |found| {
            let next = found
                .values
                .strip_prefix(leading)
                .and_then(<[Value]>::first);
            next.is_some_and(|next| upper.is_none_or(|upper| upper.admits(next)))
        })
    }
}

/// About what a row costs, with its tuples held in the journal, the row and the postings.
pub(super) fn row_footprint(key: &[u8], payload: &[u8], named: &[Named]) -> usize {
    const PER_ROW: usize = 400;
    const PER_VALUE: usize = 128;
    let values = named.iter().flat_map(|entry| &entry.values);
    let tuples: usize = values
        .map(|value| 3 * (PER_VALUE + value.content().len()))
        .sum();
    PER_ROW + key.len() + payload.len() + tuples
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bounds_agree_with_a_filter_over_every_pair_of_edge_values() {
        let bytes = |bytes: &[u8]| Value::Bytes(bytes.into());
        let text = |text: &str| Value::Text(text.to_owned());
        let mut values = vec![Value::Null, Value::Bool(false), Value::Bool(true)];
        values.extend([i64::MIN, -1, 0, i64::MAX].map(Value::I64));
        values.extend([bytes(b""), bytes(b"\0"), bytes(b"\xff")]);
        values.extend(["", "a", "a\0", "b"].map(text));
        let mut rows = Rows::default();
        for (key, value) in (0..).zip(&values) {
            let named = [Named::new("n", vec![value.clone(), Value::Null], false)];
            rows.put(&vec![key].into(), Blob::default(), &named, 1);
        }
        let bound = |value: &Value, inclusive: bool| -> Bound {
            serde_json::from_value(json!({"value": value, "inclusive": inclusive})).unwrap()
        };
        for (low, lower) in values.iter().enumerate() {
            for (high, upper) in values.iter().enumerate() {
                for inclusive in [true, false] {
                    let (lower, upper) = (bound(lower, inclusive), bound(upper, inclusive));
                    let found = rows.between("n", &[], Some(&lower), Some(&upper));
                    let found: Vec<_> = found.map(|found| usize::from(found.key[0])).collect();
                    let wanted = if inclusive {
                        low..high + 1
                    } else {
                        low + 1..high
                    };
                    assert_eq!(found, Vec::from_iter(wanted), "{lower:?} {upper:?}");
                }
            }
        }
    }
}
