//! How many records a node grants a named Reader's next page.

use crate::server::limits::{MIN_PACED_PAGE_RECORDS, READER_PACING_THRESHOLD_MS};

const RETRY_AFTER_MS: u64 = 50;

/// One node's opinion of one Reader. It hears only of the fetches and acks that it serves.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pacer {
    /// `None` until the grant is first cut.
    reduced_grant: Option<usize>,
    healthy_pages: u32,
    last_page_full: bool,
    delivered_at_ns: Option<i64>,
    slow: bool,
    unacknowledged_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub records: usize,
    pub retry_after_ms: u64,
}

impl Pacer {
    pub(super) fn grant(&mut self, capacity: usize, pressure: f64, byte_budget: usize) -> Grant {
        let exhausted = self.unacknowledged_bytes >= byte_budget;
        let pressed = self.slow || pressure >= 0.75 || exhausted;
        let mut records = self.reduced_grant.unwrap_or(capacity).min(capacity);
        if pressed {
            records = records.div_ceil(2).max(MIN_PACED_PAGE_RECORDS);
            self.healthy_pages = 0;
        } else if self.last_page_full {
            self.healthy_pages = (self.healthy_pages + 1) % 3;
            if self.healthy_pages == 0 {
                records += (records / 8).max(1);
            }
        } else {
            self.healthy_pages = 0;
        }
        self.reduced_grant = (records < capacity).then_some(records);
        Grant {
            records: if exhausted { 0 } else { records.min(capacity) },
            retry_after_ms: if pressed { RETRY_AFTER_MS } else { 0 },
        }
    }

    pub(super) fn delivered(&mut self, bytes: usize, full: bool, now_ns: i64) {
        self.last_page_full = full;
        if bytes > 0 {
            self.unacknowledged_bytes += bytes;
            self.delivered_at_ns = Some(now_ns);
        }
    }

    pub(super) fn acknowledged(&mut self, now_ns: i64) {
        if let Some(then) = self.delivered_at_ns {
            self.slow = now_ns.saturating_sub(then) > READER_PACING_THRESHOLD_MS as i64 * 1_000_000;
        }
        self.settle();
    }

    /// Nothing is outstanding any more, though this node may not have seen why.
    pub(super) fn settle(&mut self) {
        self.delivered_at_ns = None;
        self.unacknowledged_bytes = 0;
    }
}
