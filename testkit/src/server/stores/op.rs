//! The journal's operations, their limits, and what each does to the rows.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize};

use super::rows::{Named, Rows, row_footprint};
use super::value::Blob;
use crate::server::limits::{MAX_ACCUMULATE_ROWS, MAX_STORE_KEY_BYTES, MAX_TUPLE_PARTS};

/// The ids, epoch, sequence and time that surround an op in a stored mutation.
const ENVELOPE_BYTES: usize = 245;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Op {
    PutRow {
        key: Blob,
        payload: Blob,
        #[serde(default)]
        named: Vec<Named>,
    },
    DeleteRow {
        key: Blob,
    },
    ClearAll,
    AccumulateRows {
        entries: Vec<Increment>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Increment {
    pub key: Blob,
    pub count_delta: u64,
    /// A request gives 64 bits; a Pipe's page of records can add up to more.
    #[serde(deserialize_with = "widen")]
    pub sum_delta: i128,
    #[serde(default)]
    pub named: Vec<Named>,
}

fn widen<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
    i64::deserialize(deserializer).map(i128::from)
}

/// The payload of an accumulated row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub count: u64,
    pub sum: i128,
}

impl Totals {
    /// A missing row, or a payload of another length, counts as zero.
    pub fn of(rows: &Rows, key: &[u8]) -> Self {
        let decode = || {
            let (count, sum) = rows.get(key)?.payload.split_first_chunk()?;
            Some(Self {
                count: u64::from_le_bytes(*count),
                sum: i128::from_le_bytes(sum.try_into().ok()?),
            })
        };
        decode().unwrap_or_default()
    }
}

impl Op {
    /// Each row that it touches: key, payload and named values.
    pub fn rows(&self) -> Vec<(&[u8], &[u8], &[Named])> {
        match self {
            Self::PutRow {
                key,
                payload,
                named,
            } => vec![(key, payload, named)],
            Self::DeleteRow { key } => vec![(key, &[], &[])],
            Self::ClearAll => Vec::new(),
            Self::AccumulateRows { entries } => entries
                .iter()
                .map(|entry| (&*entry.key, &[][..], &*entry.named))
                .collect(),
        }
    }

    pub fn footprint(&self) -> usize {
        let rows = self
            .rows()
            .into_iter()
            .map(|(key, payload, named)| row_footprint(key, payload, named));
        rows.sum::<usize>().max(row_footprint(&[], &[], &[]))
    }

    /// The size of the mutation as the server stores it, with bytes written as numbers.
    pub(super) fn stored_bytes(&self) -> usize {
        ENVELOPE_BYTES + serde_json::to_vec(self).map_or(0, |json| json.len())
    }

    /// Whether the keys and the number of rows are within their limits.
    pub(super) fn is_well_formed(&self) -> bool {
        let rows = self.rows();
        (*self == Self::ClearAll || (1..=MAX_ACCUMULATE_ROWS).contains(&rows.len()))
            && rows
                .iter()
                .all(|(key, ..)| (1..=MAX_STORE_KEY_BYTES).contains(&key.len()))
    }

    /// Whether the server's row engine would refuse it, which happens only after the commit.
    pub(super) fn fails_to_apply(&self) -> bool {
        self.rows().into_iter().any(|(key, _, named)| {
            let mut names = BTreeSet::new();
            named.iter().any(|entry| {
                // A posting holds the tuple and the row's key within one engine key.
                let tuple_bytes: usize =
                    entry.values.iter().map(|value| value.content().len()).sum();
                !names.insert(&entry.name)
                    || !(1..=MAX_TUPLE_PARTS).contains(&entry.values.len())
                    || key.len() + tuple_bytes >= MAX_STORE_KEY_BYTES
            })
        })
    }

    pub(super) fn apply(&self, rows: &mut Rows, sequence: u64) {
        match self {
            // A put that loses a unique key is ignored, and nobody is told.
            Self::PutRow {
                key,
                payload,
                named,
            } => _ = rows.put(key, payload.clone(), named, sequence),
            Self::DeleteRow { key } => rows.delete(key),
            Self::ClearAll => *rows = Rows::default(),
            Self::AccumulateRows { entries } => {
                let mut counted = BTreeSet::new();
                for entry in entries.iter().filter(|entry| counted.insert(&entry.key)) {
                    let before = Totals::of(rows, &entry.key);
                    let count = before.count.saturating_add(entry.count_delta).to_le_bytes();
                    let sum = before.sum.saturating_add(entry.sum_delta).to_le_bytes();
                    rows.put(
                        &entry.key,
                        [&count[..], &sum].concat().into(),
                        &entry.named,
                        sequence,
                    );
                }
            }
        }
    }
}
