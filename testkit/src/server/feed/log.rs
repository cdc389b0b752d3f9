//! A Feed's history.
//!
//! Ingest times rise strictly, so the server's merge of ranges by ingest time is the order of
//! arrival. One list therefore holds every range, and a split or merge moves no record.
//! Retention works range by range, so the positions in the list can have gaps.

use std::cell::LazyCell;
use std::collections::{BTreeSet, VecDeque, vec_deque};

use foldhash::HashMap;
use uuid::Uuid;

use super::positions::Positions;
use super::range::{Range, key_token};
use super::record::{Cursor, NewRecord, Placement, Record};
use super::segments::Segments;
use crate::options::Options;
use crate::server::catalog::Feed;
use crate::server::error::ApiError;
use crate::server::limits::{MAX_METADATA_ENTRIES, MAX_METADATA_NAME_BYTES};
use crate::server::memory::Memory;
use crate::server::nodes::NodeId;
use crate::server::state::State;

/// What a range spends to remember one producer's sequence.
const SEQUENCE_FOOTPRINT: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Logs {
    by_feed: HashMap<Uuid, Log>,
    last_ingest_ns: i64,
}

impl Logs {
    /// Every Feed that was ever created has a log, dropped ones included.
    pub fn get(&self, feed_id: Uuid) -> Option<&Log> {
        self.by_feed.get(&feed_id)
    }

    pub fn get_mut(&mut self, feed_id: Uuid) -> Option<&mut Log> {
        self.by_feed.get_mut(&feed_id)
    }

    pub fn create(&mut self, feed_id: Uuid, options: &Options) {
        self.by_feed.insert(feed_id, Log::new(options));
    }
}

#[derive(Debug)]
pub(crate) struct Log {
    records: VecDeque<Record>,
    end: u64,
    positions: Positions,
    ranges: Vec<Range>,
    segment_bytes: u64,
    gapped_trimmed_reads: bool,
    /// The tokens of the keys that feedback and demand report as hot.
    pub hot_keys: BTreeSet<u128>,
    /// Those among them that a test has flagged.
    pub forced_hot_keys: BTreeSet<u128>,
    /// The splits and merges that were asked for by id, so that a resend repeats nothing.
    pub finished_plans: BTreeSet<Uuid>,
}

/// What is decided about a record before it is known whether it is new.
#[derive(Debug)]
pub(crate) struct Arrival {
    feed_id: Uuid,
    cursor: Cursor,
    ingest_time_ns: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Appended {
    pub cursor: Cursor,
    pub message_id: Uuid,
    pub deduplicated: bool,
    pub hot_key: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum AppendError {
    #[error("Feed does not exist")]
    NoFeed,
    #[error("invalid Active Range state: Cursor already belongs to another position")]
    IdReused,
    #[error("record cannot be encoded: {0}")]
    Unencodable(&'static str),
    #[error("Writer sequence {0} is stale; latest accepted sequence is {1}")]
    StaleSequence(u64, u64),
    #[error("Writer sequence {0} has a gap; expected {1}")]
    SequenceGap(u64, u64),
    #[error(
        "Writer sequence was reused with different record bytes; latest accepted sequence is {0}"
    )]
    SequenceConflict(u64),
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        let conflict = Self::conflict(error.to_string());
        match error {
            AppendError::NoFeed => Self::bad_request(conflict.message),
            AppendError::IdReused | AppendError::Unencodable(_) => conflict,
            AppendError::StaleSequence(..) => conflict.with_code("writer.stale_sequence"),
            AppendError::SequenceGap(..) => conflict.with_code("writer.sequence_gap"),
            AppendError::SequenceConflict(_) => conflict.with_code("writer.sequence_conflict"),
        }
    }
}

impl State {
    pub fn log_of(&self, feed: &Feed) -> Result<&Log, AppendError> {
        self.logs.get(feed.feed_id).ok_or(AppendError::NoFeed)
    }

    /// Gives each record, by its Feed's id and its request's, a cursor and a time from now on.
    pub fn arrivals(&mut self, records: impl Iterator<Item = (Uuid, Uuid)>) -> Vec<Arrival> {
        let (now_ns, last_ns) = (self.now_ns(), &mut self.logs.last_ingest_ns);
        let arrive = |(feed_id, request_id)| {
            *last_ns = now_ns.max(last_ns.saturating_add(1));
            Arrival {
                feed_id,
                cursor: Cursor::new(feed_id, request_id),
                ingest_time_ns: *last_ns,
            }
        };
        let arrivals: Vec<_> = records.map(arrive).collect();
        self.clock.reach(self.logs.last_ingest_ns);
        for run in arrivals.chunk_by(|one, next| one.feed_id == next.feed_id) {
            if let Some(log) = self.logs.get(run[0].feed_id) {
                (log.positions).prefetch(run.iter().map(|each| each.cursor.as_bytes()));
            }
        }
        arrivals
    }

    /// Commits one record, in the order of arrival, and counts it towards the memory limit.
    /// The caller has checked quorum and has asked `memory.admit`.
    pub fn append(
        &mut self,
        record: &NewRecord,
        arrival: &Arrival,
    ) -> Result<Appended, AppendError> {
        check_lengths(record, self.options.limits.max_frame_bytes)?;
        let log = self.logs.get_mut(arrival.feed_id);
        let log = log.ok_or(AppendError::NoFeed)?;
        log.append(record, arrival, &mut self.memory)
    }

    /// The position at which a node's copy of a Feed ends.
    pub fn visible_end(&self, node: NodeId, log: &Log) -> u64 {
        match self.replicated_until(node) {
            Some(time_ns) => log.position_at(time_ns.saturating_add(1)),
            None => log.end(),
        }
    }
}

impl Log {
    fn new(options: &Options) -> Self {
        Self {
            records: VecDeque::new(),
            end: 0,
            positions: Positions::default(),
            ranges: vec![Range::whole()],
            segment_bytes: options.tuning.segment_bytes,
            gapped_trimmed_reads: options.gapped_trimmed_reads,
            hot_keys: BTreeSet::new(),
            forced_hot_keys: BTreeSet::new(),
            finished_plans: BTreeSet::new(),
        }
    }

    /// The position that the next record will get.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn get(&self, position: u64) -> Option<&Record> {
        self.records
            .get(self.index_of(position))
            .filter(|record| record.position == position)
    }

    /// The kept records from `start` up to `end`, over all ranges. Both are clamped.
    pub fn between(&self, start: u64, end: u64) -> vec_deque::Iter<'_, Record> {
        self.records
            .range(self.index_of(start.min(end))..self.index_of(end))
    }

    /// Fails where the server cannot read a range from its beginning.
    pub fn require_beginning(&self, range: &Range) -> Result<(), ApiError> {
        if self.gapped_trimmed_reads && range.deleted > 0 {
            return Err(ApiError::unavailable(
                "the replica returned a gapped committed range",
            ));
        }
        Ok(())
    }

    /// How many ranges keep a record before this position.
    pub fn ranges_begun(&self, position: u64) -> usize {
        self.ranges
            .iter()
            .filter(|range| range.keeps_before(position))
            .count()
    }

    /// The kept record with this cursor.
    pub fn find(&self, cursor: &str) -> Option<&Record> {
        self.with_cursor(cursor.as_bytes()).next()
    }

    /// The position of the first record ingested at or after a time.
    pub fn position_at(&self, ingest_time_ns: i64) -> u64 {
        let earlier = |record: &Record| record.ingest_time_ns < ingest_time_ns;
        let found = self.records.get(self.records.partition_point(earlier));
        found.map_or(self.end, |record| record.position)
    }

    /// The ranges in key order. There is always at least one.
    pub fn ranges(&self) -> &[Range] {
        &self.ranges
    }

    pub fn range_of(&self, token: u128) -> &Range {
        &self.ranges[self.range_index(token)]
    }

    /// How many kept records of each range come at or after a position.
    pub fn counts_from(&self, position: u64) -> Vec<u64> {
        let records = self.between(position, self.end);
        if self.ranges.len() == 1 {
            return vec![records.len() as u64];
        }
        let mut counts = vec![0; self.ranges.len()];
        for record in records {
            counts[self.range_index(record.token())] += 1;
        }
        counts
    }

    /// Cuts the range that contains a token, which must not be its start.
    pub fn split(&mut self, at: u128, memory: &mut Memory) {
        let index = self.range_index(at);
        let upper = self.ranges[index].split_off(at);
        memory.add(upper.sequences.len() * SEQUENCE_FOOTPRINT);
        self.ranges.insert(index + 1, upper);
        self.copy_history(index..index + 2);
    }

    /// Joins the range at this index with the next, which must exist.
    pub fn merge(&mut self, index: usize) {
        let upper = self.ranges.remove(index + 1);
        self.ranges[index].absorb(upper);
        self.copy_history(index..index + 1);
    }

    /// Deletes each range's sealed segments that are too old, or that exceed its size.
    pub fn expire(&mut self, memory: &mut Memory, older_than_ns: i64, max_bytes: u64) {
        let trimmed = self.ranges.iter_mut().filter_map(|range| {
            range
                .segments
                .expire(older_than_ns, max_bytes)
                .then(|| range.segments.start())?
        });
        let Some(until) = trimmed.max() else { return };
        let mut kept = Vec::new();
        while let Some(record) = self.records.pop_front_if(|record| record.position < until) {
            let index = if self.ranges.len() == 1 {
                0
            } else {
                self.range_index(record.token())
            };
            let range = &mut self.ranges[index];
            if range.keeps_before(record.position + 1) {
                kept.push(record);
                continue;
            }
            range.deleted += 1;
            range.deleted_until = range.deleted_until.max(record.position + 1);
            memory.release(record.footprint());
            self.positions
                .remove(record.cursor.as_bytes(), record.position);
        }
        for record in kept.into_iter().rev() {
            self.records.push_front(record);
        }
        if self.records.len() < self.records.capacity() / 4 {
            self.records.shrink_to(self.records.len() * 2);
            self.positions.shrink_to(self.records.len() * 2);
        }
    }

    /// Deletes every record.
    pub fn erase(&mut self, memory: &mut Memory) {
        memory.release(
            std::mem::take(&mut self.records)
                .iter()
                .map(Record::footprint)
                .sum(),
        );
        self.positions = Positions::default();
        self.copy_history(0..self.ranges.len());
    }

    /// Lays out anew the segments of the ranges at these indexes.
    fn copy_history(&mut self, indexes: std::ops::Range<usize>) {
        let ranges = &mut self.ranges[indexes];
        for range in &mut *ranges {
            (range.segments, range.committed) = (Segments::default(), range.deleted);
        }
        for record in &self.records {
            if let Some(range) = ranges
                .iter_mut()
                .find(|range| range.contains(record.token()))
            {
                range.segments.push(record, self.segment_bytes);
                range.committed += 1;
            }
        }
    }

    /// The index of the first kept record at or after a position.
    fn index_of(&self, position: u64) -> usize {
        let len = self.records.len() as u64;
        let from_end = self.end.saturating_sub(position);
        // Right unless retention has left a gap after the position.
        let guess = len.saturating_sub(from_end) as usize;
        match self.records.get(guess) {
            Some(record) if record.position < position => self
                .records
                .partition_point(|record| record.position < position),
            _ => guess,
        }
    }

    fn range_index(&self, token: u128) -> usize {
        self.ranges.partition_point(|range| range.start <= token) - 1
    }

    /// The records under a cursor, latest first: one, unless an id was reused across ranges.
    fn with_cursor<'a>(&'a self, cursor: &[u8]) -> impl Iterator<Item = &'a Record> + use<'a> {
        let latest = (self.positions.get(cursor))
            .and_then(|position| self.get(position))
            .filter(|record| record.cursor.as_bytes() == cursor);
        std::iter::successors(latest, |record| self.get(record.previous_with_cursor?))
    }

    fn append(
        &mut self,
        new: &NewRecord,
        arrival: &Arrival,
        memory: &mut Memory,
    ) -> Result<Appended, AppendError> {
        let cursor = arrival.cursor;
        let token = LazyCell::new(|| key_token(new.key));
        let range = match self.ranges.len() {
            1 => 0,
            _ => self.range_index(*token),
        };
        let mut same_cursor = self.with_cursor(cursor.as_bytes()).peekable();
        let previous_with_cursor = same_cursor.peek().map(|record| record.position);
        let landed = match same_cursor.find(|record| self.ranges[range].contains(record.token())) {
            Some(record) if record.matches(new) => Some(record.message_id),
            Some(_) => return Err(AppendError::IdReused),
            None => None,
        };
        drop(same_cursor);
        let hot_key = !self.hot_keys.is_empty() && self.hot_keys.contains(&token);
        let receipt = |message_id| Appended {
            cursor,
            message_id,
            deduplicated: landed.is_some(),
            hot_key,
        };
        if let Some(message_id) = landed {
            // The owner has already picked a number for the retry, and it stays unused.
            if new.sequence.is_none() {
                self.next_sequence(range, new, memory)?;
            }
            return Ok(receipt(message_id));
        }

        let place = Placement {
            position: self.end(),
            cursor,
            sequence: self.next_sequence(range, new, memory)?,
            ingest_time_ns: arrival.ingest_time_ns,
            previous_with_cursor,
        };
        let record = Record::new(new, place);
        let receipt = receipt(record.message_id);
        self.positions.insert(cursor.as_bytes(), record.position);
        self.ranges[range]
            .segments
            .push(&record, self.segment_bytes);
        self.ranges[range].committed += 1;
        self.end += 1;
        memory.add(record.footprint());
        self.records.push_back(record);
        Ok(receipt)
    }

    fn next_sequence(
        &mut self,
        range: usize,
        new: &NewRecord,
        memory: &mut Memory,
    ) -> Result<u64, AppendError> {
        let sequences = &mut self.ranges[range].sequences;
        let producer = (new.producer_id, new.epoch);
        let Some(latest) = sequences.get_mut(&producer) else {
            let first = new.sequence.unwrap_or(1);
            sequences.insert(producer, first);
            memory.add(SEQUENCE_FOOTPRINT);
            return Ok(first);
        };
        let expected = latest.saturating_add(1);
        match new.sequence.unwrap_or(expected) {
            given if given < *latest => Err(AppendError::StaleSequence(given, *latest)),
            given if given == *latest => Err(AppendError::SequenceConflict(given)),
            given if given > expected => Err(AppendError::SequenceGap(given, expected)),
            given => {
                *latest = given;
                Ok(given)
            }
        }
    }
}

fn check_lengths(record: &NewRecord, max_frame_bytes: usize) -> Result<(), AppendError> {
    let problem = if record.metadata.len() > MAX_METADATA_ENTRIES {
        "too many metadata entries"
    } else if record
        .metadata
        .keys()
        .any(|name| name.len() > MAX_METADATA_NAME_BYTES)
    {
        "a metadata name is too long"
    } else if record.frame_len() > max_frame_bytes.min(u32::MAX as usize) {
        "the frame is too large"
    } else {
        return Ok(());
    };
    Err(AppendError::Unencodable(problem))
}
