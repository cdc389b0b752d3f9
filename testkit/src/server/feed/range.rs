//! The slices of the key space into which a Feed is split.

use foldhash::HashMap;
use uuid::Uuid;

use super::segments::Segments;

/// Where a key falls: the first 16 bytes of its BLAKE3 hash.
pub(crate) fn key_token(key: &[u8]) -> u128 {
    super::record::leading_u128(&blake3::hash(key))
}

#[derive(Clone, Debug)]
pub(crate) struct Range {
    pub id: Uuid,
    pub start: u128,
    /// Exclusive; `None` for the last range.
    pub end: Option<u128>,
    /// Rises with each split or merge that changes it.
    pub generation: u64,
    /// How many records it has taken, deleted ones included.
    pub committed: u64,
    /// How many of those retention has deleted.
    pub deleted: u64,
    /// The position that follows the newest deleted record.
    pub deleted_until: u64,
    pub(super) segments: Segments,
    /// The latest sequence accepted from each producer and epoch.
    pub(super) sequences: HashMap<(Uuid, u64), u64>,
}

impl Range {
    pub(super) fn whole() -> Self {
        Self {
            id: Uuid::new_v4(),
            start: 0,
            end: None,
            generation: 1,
            committed: 0,
            deleted: 0,
            deleted_until: 0,
            segments: Segments::default(),
            sequences: HashMap::default(),
        }
    }

    pub fn contains(&self, token: u128) -> bool {
        token >= self.start && self.end.is_none_or(|end| token < end)
    }

    pub fn width(&self) -> u128 {
        self.end.unwrap_or(u128::MAX) - self.start
    }

    /// Whether it keeps a record before this position.
    pub fn keeps_before(&self, position: u64) -> bool {
        self.segments.start().is_some_and(|start| start < position)
    }

    /// Keeps the tokens below `at`, under the same id, and returns the rest.
    pub(super) fn split_off(&mut self, at: u128) -> Self {
        self.generation += 1;
        let upper = Self {
            id: Uuid::new_v4(),
            start: at,
            deleted: 0,
            ..self.clone()
        };
        self.end = Some(at);
        upper
    }

    pub(super) fn absorb(&mut self, upper: Self) {
        self.end = upper.end;
        self.generation = self.generation.max(upper.generation) + 1;
        self.deleted += upper.deleted;
        self.deleted_until = self.deleted_until.max(upper.deleted_until);
        for (producer, sequence) in upper.sequences {
            let latest = self.sequences.entry(producer).or_default();
            *latest = sequence.max(*latest);
        }
    }
}
