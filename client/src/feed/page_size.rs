//! How many records to ask for. The server counts a page in records, and memory in bytes.

use crate::protocol::RawPage;

/// Pages are steered towards this size.
const TARGET_BYTES: usize = 2 << 20;
/// Nothing is known of the records' size, or the handler's speed, before the first page.
const INITIAL_RECORDS: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct PageSize {
    max: usize,
    current: usize,
}

impl PageSize {
    /// Begins small, and grows to `max` as far as the records' size allows.
    pub fn growing(max: usize) -> Self {
        Self {
            max,
            current: INITIAL_RECORDS.min(max),
        }
    }

    /// Begins at `max`, for a caller who asked for that many.
    pub fn full(max: usize) -> Self {
        Self { max, current: max }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn observe(&mut self, page: &RawPage) {
        self.adjust(page.len(), page.bytes());
    }

    fn adjust(&mut self, records: usize, bytes: usize) {
        if let Some(record_bytes) = bytes.checked_div(records) {
            let grown = if records >= self.current {
                self.current * 4
            } else {
                self.current
            };
            self.current = grown
                .min(TARGET_BYTES / record_bytes.max(1))
                .min(self.max)
                .max(1);
        }
    }

    /// Halves the size after the server found a page too large. Returns `false` if it cannot.
    pub fn shrink(&mut self) -> bool {
        let can_shrink = self.current > 1;
        self.current = self.current.div_ceil(2);
        can_shrink
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_with_full_pages_up_to_the_record_and_byte_bounds() {
        let mut size = PageSize::growing(1000);
        let sizes = [100, 100, 100, 16 << 10, 8 << 20].map(|record_bytes| {
            size.adjust(size.get(), size.get() * record_bytes);
            size.get()
        });
        assert_eq!(sizes, [256, 1000, 1000, 128, 1]);
        assert!(!size.shrink());
    }
}
