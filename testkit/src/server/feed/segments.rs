//! A range's history as a row of segments. Retention deletes only whole, sealed ones.

use std::collections::VecDeque;

use super::Record;

#[derive(Clone, Copy, Debug)]
struct Segment {
    /// The position of its first record.
    start: u64,
    bytes: u64,
    newest_ingest_ns: i64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Segments {
    /// Oldest first.
    sealed: VecDeque<Segment>,
    sealed_bytes: u64,
    open: Option<Segment>,
}

impl Segments {
    pub fn push(&mut self, record: &Record, segment_bytes: u64) {
        let bytes = record.frame().len() as u64;
        if let Some(full) = self.open.take_if(|open| open.bytes + bytes > segment_bytes) {
            self.sealed_bytes += full.bytes;
            self.sealed.push_back(full);
        }
        let open = self.open.get_or_insert(Segment {
            start: record.position,
            bytes: 0,
            newest_ingest_ns: 0,
        });
        open.bytes += bytes;
        open.newest_ingest_ns = record.ingest_time_ns;
    }

    /// The position of the oldest record kept.
    pub fn start(&self) -> Option<u64> {
        self.sealed
            .front()
            .or(self.open.as_ref())
            .map(|segment| segment.start)
    }

    /// Drops sealed segments, oldest first, while they are too old or add up to too much. Returns
    /// whether it dropped any.
    pub fn expire(&mut self, older_than_ns: i64, max_bytes: u64) -> bool {
        let before = self.sealed.len();
        while let Some(gone) = self.sealed.pop_front_if(|oldest| {
            oldest.newest_ingest_ns < older_than_ns || self.sealed_bytes > max_bytes
        }) {
            self.sealed_bytes -= gone.bytes;
        }
        self.sealed.len() < before
    }
}
