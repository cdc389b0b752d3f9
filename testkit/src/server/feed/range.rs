//! The slices of the key space into which a Feed is split.

use foldhash::HashMap;
use uuid::Uuid;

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
    /// The latest sequence accepted from each producer and epoch.
    pub(super) sequences: HashMap<(Uuid, u64), u64>,
}

impl Range {
    pub(super) fn whole() -> Self {
        Self {
            id: Uuid::new_v4(),
            start: 0,
            end: None,
            sequences: HashMap::default(),
        }
    }

    pub fn contains(&self, token: u128) -> bool {
        token >= self.start && self.end.is_none_or(|end| token < end)
    }

    pub(super) fn width(&self) -> u128 {
        self.end.unwrap_or(u128::MAX) - self.start
    }

    /// Keeps the lower half, under the same id, and returns the upper.
    pub(super) fn split_off(&mut self) -> Self {
        let middle = self.start + self.width().div_ceil(2);
        let upper = Self {
            id: Uuid::new_v4(),
            start: middle,
            ..self.clone()
        };
        self.end = Some(middle);
        upper
    }

    pub(super) fn absorb(&mut self, upper: Self) {
        self.end = upper.end;
        for (producer, sequence) in upper.sequences {
            let latest = self.sequences.entry(producer).or_default();
            *latest = sequence.max(*latest);
        }
    }
}
