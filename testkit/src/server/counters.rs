//! What one node has served since it started.

use foldhash::HashMap;
use uuid::Uuid;

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub requests_total: u64,
    pub feeds: HashMap<Uuid, FeedCounters>,
    pub readers: HashMap<Uuid, ReaderCounters>,
}

impl Counters {
    pub fn feed(&mut self, feed_id: Uuid) -> &mut FeedCounters {
        self.feeds.entry(feed_id).or_default()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FeedCounters {
    pub appended_records: u64,
    pub appended_bytes: u64,
    pub read_pages: u64,
    pub records_read: u64,
    pub read_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ReaderCounters {
    pub requests: u64,
    pub opens: u64,
    pub fetches: u64,
    pub fetch_records: u64,
    pub acks: u64,
    pub closes: u64,
    pub last_op: &'static str,
    pub last_op_at_ns: i64,
}
