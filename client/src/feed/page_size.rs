//! How many records to ask for. The server counts a page in records, and memory in bytes.

use std::time::Duration;

use crate::protocol::RawPage;
use crate::wire::ErrorCode;
use crate::{Error, ErrorKind};

/// Pages are steered towards this size, and on a slow link towards this time.
const TARGET_BYTES: usize = 2 << 20;
const TARGET_TIME: Duration = Duration::from_secs(1);
/// A smaller page takes about one round trip on any link.
const MIN_TARGET_BYTES: usize = 32 << 10;
/// Nothing is known of the records' size, or the link's speed, before the first page.
const INITIAL_RECORDS: usize = 16;
const GROWTH: usize = 8;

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

    /// Takes note of a page, and of how long it took.
    pub fn observe(&mut self, page: &RawPage, elapsed: Duration) {
        self.adjust(page.len(), page.bytes(), elapsed);
    }

    fn adjust(&mut self, records: usize, bytes: usize, elapsed: Duration) {
        let Some(record_bytes) = bytes.checked_div(records) else {
            return;
        };
        let mut target_bytes = TARGET_BYTES;
        if bytes >= MIN_TARGET_BYTES {
            let in_target_time = bytes as f64 * TARGET_TIME.div_duration_f64(elapsed);
            target_bytes = (in_target_time as usize).clamp(MIN_TARGET_BYTES, TARGET_BYTES);
        }
        let growth = if records >= self.current { GROWTH } else { 1 };
        self.current = (self.current * growth)
            .min(target_bytes / record_bytes.max(1))
            .clamp(1, self.max);
    }

    /// Halves the size after a fetch that the size may have made fail. Returns whether to ask
    /// again at once.
    pub fn shrink_after(&mut self, error: &Error) -> bool {
        let (is_too_large, before) = (error.is(ErrorCode::PageTooLarge), self.current);
        if is_too_large || error.kind() == ErrorKind::Transport {
            self.current = before.div_ceil(2);
        }
        is_too_large && before > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes<const N: usize>(record_bytes: [usize; N], bytes_per_second: f64) -> [usize; N] {
        let mut size = PageSize::growing(1000);
        record_bytes.map(|record_bytes| {
            let bytes = size.get() * record_bytes;
            let elapsed = Duration::from_secs_f64(bytes as f64 / bytes_per_second);
            size.adjust(size.get(), bytes, elapsed);
            size.get()
        })
    }

    #[test]
    fn grows_with_full_pages_up_to_the_record_and_byte_bounds() {
        let record_bytes = [100, 100, 100, 16 << 10, 8 << 20];
        assert_eq!(sizes(record_bytes, 1e9), [128, 1000, 1000, 128, 1]);
    }

    #[test]
    fn a_page_takes_about_a_second_on_a_slow_link() {
        assert_eq!(sizes([1000; 3], 250_500.0), [128, 250, 250]);
    }
}
