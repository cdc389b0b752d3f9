//! Finds the latest record under each cursor, by the cursor's first characters.

use foldhash::HashMap;

const MAX_RECENT: usize = 1024;

/// An insert into a large table is a cache miss. Entries gather in a small table and move over in
/// bulk, so that the misses overlap.
#[derive(Debug, Default)]
pub(super) struct Positions {
    recent: HashMap<[u8; 16], u64>,
    older: HashMap<[u8; 16], u64>,
}

impl Positions {
    pub fn get(&self, cursor: &[u8]) -> Option<u64> {
        let prefix = cursor.first_chunk::<16>()?;
        let recent = self.recent.get(prefix);
        recent.or_else(|| self.older.get(prefix)).copied()
    }

    /// Brings what [`get`](Self::get) will read into cache, with the misses overlapping.
    pub fn prefetch<'a>(&self, cursors: impl Iterator<Item = &'a [u8]>) {
        let prefixes = cursors.filter_map(<[u8]>::first_chunk::<16>);
        let known = prefixes.filter(|prefix| self.older.contains_key(*prefix));
        std::hint::black_box(known.count());
    }

    pub fn insert(&mut self, cursor: &[u8], position: u64) {
        if let Some(prefix) = cursor.first_chunk() {
            self.recent.insert(*prefix, position);
        }
        if self.recent.len() >= MAX_RECENT {
            self.older.extend(self.recent.drain());
        }
    }

    /// Forgets a cursor, unless a later record has it too.
    pub fn remove(&mut self, cursor: &[u8], position: u64) {
        if let Some(prefix) = cursor.first_chunk::<16>()
            && self.get(cursor) == Some(position)
        {
            self.recent.remove(prefix);
            self.older.remove(prefix);
        }
    }

    pub fn shrink_to(&mut self, capacity: usize) {
        self.older.shrink_to(capacity);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_position_wins_wherever_an_earlier_one_lies() {
        let cursor = |number: u64| format!("{number:016}").into_bytes();
        for others in [0, MAX_RECENT as u64 - 1, 3 * MAX_RECENT as u64] {
            let mut positions = Positions::default();
            (0..=others).for_each(|number| positions.insert(&cursor(number), number));
            positions.insert(&cursor(0), others + 1);
            positions.remove(&cursor(0), 0);
            assert_eq!(positions.get(&cursor(0)), Some(others + 1));
            assert!((1..=others).all(|number| positions.get(&cursor(number)) == Some(number)));
            positions.remove(&cursor(0), others + 1);
            assert_eq!(positions.get(&cursor(0)), None);
        }
    }
}
