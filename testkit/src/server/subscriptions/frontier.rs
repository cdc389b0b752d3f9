//! A Subscription's place in one Feed, and the pages that follow it.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::Serialize;
use uuid::Uuid;

use super::{CursorLists, conflict};
use crate::server::catalog::Start;
use crate::server::error::{ApiError, Result};
use crate::server::feed::{Log, Range, Record};
use crate::server::limits::{MAX_DEFERRED_RECORDS, MAX_QUARANTINED_RECORDS};

/// For each range, the cursor of the last record passed; empty at its start.
pub(super) type Positions = BTreeMap<Uuid, String>;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Frontier {
    pub(super) cursor: String,
    pub(super) positions: Positions,
    pub(super) quarantined: CursorLists,
    pub(super) skipped: CursorLists,
    pub(super) deferred: CursorLists,
    /// Every record before this position has been passed, so a scan can begin here.
    #[serde(skip)]
    settled: u64,
    /// An ack has filed a cursor under a range that does not hold its record.
    #[serde(skip)]
    pub(super) is_misplaced: bool,
}

/// The records after a frontier.
#[derive(Debug)]
pub(crate) struct Page<'a> {
    pub records: Vec<&'a Record>,
    pub(super) positions: Positions,
    /// The ingest time of the next record, if a delivery delay holds it back.
    pub(super) held_ingest_ns: Option<i64>,
}

impl Page<'_> {
    pub(super) fn cursor(&self) -> Option<String> {
        self.records
            .last()
            .map(|record| record.cursor.as_str().to_owned())
    }
}

impl Frontier {
    pub(super) fn starting_at(log: &Log, start: &Start) -> Result<Self> {
        let cursor = match start {
            Start::Beginning => "beginning".to_owned(),
            Start::Now => log
                .between(0, log.end())
                .next_back()
                .map_or("now", |last| last.cursor.as_str())
                .to_owned(),
            Start::Timestamp(time_ns) => format!("timestamp:{time_ns}"),
            Start::Cursor(cursor) => cursor.clone(),
        };
        let mut frontier = Self::default();
        frontier.seek(log, start, cursor)?;
        Ok(frontier)
    }

    pub(super) fn seek(&mut self, log: &Log, to: &Start, marker: String) -> Result<()> {
        let next = match to {
            Start::Beginning => 0,
            Start::Now => log.end(),
            Start::Timestamp(time_ns) => log.position_at(*time_ns),
            Start::Cursor(cursor) => position_after(log, cursor)?,
        };
        self.place_before(log, next);
        self.cursor = marker;
        self.deferred.clear();
        self.is_misplaced = false;
        Ok(())
    }

    /// Takes an acknowledgement's word for where the frontier is, be that forwards or backwards.
    pub(super) fn replace(&mut self, log: &Log, cursor: String, positions: Positions) {
        for (range, new) in &positions {
            let new = position_after(log, new).unwrap_or(0);
            let old = self
                .positions
                .get(range)
                .and_then(|old| position_after(log, old).ok());
            if old.is_none_or(|old| new < old) {
                self.settled = self.settled.min(new);
            }
        }
        self.cursor = cursor;
        self.positions = positions;
    }

    /// Moves past a page.
    pub fn pass(&mut self, page: &Page) {
        if let Some(cursor) = page.cursor() {
            self.cursor = cursor;
            self.positions.clone_from(&page.positions);
        }
    }

    pub(super) fn has_foreign_cursor(&self, log: &Log) -> bool {
        let is_foreign = |(range, cursor): (&Uuid, &String)| {
            log.find(cursor)
                .is_some_and(|record| log.range_of(record.token()).id != *range)
        };
        self.positions.iter().any(is_foreign)
    }

    /// Moves to a Feed's new ranges, before the oldest record that was unread in the old ones. A
    /// frontier that could not be read before is left as it is.
    pub(super) fn translate(&mut self, log: &Log, before: &[Range]) {
        let Ok(next) = self.next_by_range(log, before) else {
            return;
        };
        let is_unread = |record: &&Record| {
            before
                .iter()
                .any(|range| range.contains(record.token()) && record.position >= next[&range.id])
        };
        let unread = log.between(self.settled, log.end()).find(is_unread);
        self.place_before(log, unread.map_or(log.end(), |record| record.position));
    }

    /// Up to `limit` records and `max_bytes`, of those ingested no later than `due_ns`.
    pub fn page<'a>(
        &mut self,
        log: &'a Log,
        limit: usize,
        max_bytes: usize,
        due_ns: i64,
    ) -> Result<Page<'a>> {
        let unread = self.unread(log)?;
        let mut page = Page {
            records: Vec::new(),
            positions: self.positions.clone(),
            held_ingest_ns: None,
        };
        let mut bytes = 0;
        for record in unread {
            if record.ingest_time_ns > due_ns {
                page.held_ingest_ns = Some(record.ingest_time_ns);
                break;
            }
            bytes += record.page_bytes();
            if bytes > max_bytes && page.records.is_empty() {
                return Err(ApiError::unavailable(
                    "the next record exceeds the Subscription fetch byte budget",
                ));
            }
            if bytes > max_bytes || page.records.len() == limit {
                break;
            }
            record.cursor.as_str().clone_into(
                page.positions
                    .entry(log.range_of(record.token()).id)
                    .or_default(),
            );
            page.records.push(record);
        }
        Ok(page)
    }

    /// Every record that has not been passed, in order.
    pub(super) fn unread<'a>(
        &mut self,
        log: &'a Log,
    ) -> Result<impl Iterator<Item = &'a Record> + use<'a>> {
        let next = self.next_by_range(log, log.ranges())?;
        let mut unbegun = log.ranges().iter().filter(|range| next[&range.id] == 0);
        unbegun.try_for_each(|range| log.require_beginning(range))?;
        let is_unread = move |record: &&Record| {
            next.get(&log.range_of(record.token()).id)
                .is_some_and(|next| record.position >= *next)
        };
        let mut unread = log
            .between(self.settled, log.end())
            .filter(is_unread)
            .peekable();
        self.settled = unread.peek().map_or(log.end(), |record| record.position);
        Ok(unread)
    }

    /// Refuses a frontier whose lists have outgrown the server's record.
    pub(super) fn check_lists(&self) -> Result<()> {
        const MAX_RECORD_BYTES: usize = 256 << 10;
        let lists = [
            (&self.quarantined, MAX_QUARANTINED_RECORDS),
            (&self.skipped, MAX_QUARANTINED_RECORDS),
            (&self.deferred, MAX_DEFERRED_RECORDS),
        ];
        let cursors = lists.iter().flat_map(|(list, _)| list.values().flatten());
        let json_bytes: usize = cursors.map(|cursor| cursor.len() + r#""","#.len()).sum();
        if json_bytes > MAX_RECORD_BYTES || lists.iter().any(|(list, max)| total(list) > *max) {
            return Err(
                ApiError::conflict("the Subscription's progress record is full")
                    .with_code("too_large"),
            );
        }
        Ok(())
    }

    /// For each of these ranges, the position after its cursor.
    fn next_by_range(&self, log: &Log, ranges: &[Range]) -> Result<BTreeMap<Uuid, u64>> {
        if !ranges
            .iter()
            .all(|range| self.positions.contains_key(&range.id))
        {
            return Err(conflict(
                "Subscription frontier does not cover a current Active Range; reconcile progress",
            ));
        } else if self.positions.len() > ranges.len() {
            return Err(conflict(
                "Subscription frontier predates an Active Range change; reconcile progress",
            ));
        } else if self.is_misplaced {
            return Err(unknown_cursor());
        }
        let next = |(range, cursor): (&Uuid, &String)| Ok((*range, position_after(log, cursor)?));
        self.positions.iter().map(next).collect()
    }

    fn place_before(&mut self, log: &Log, next: u64) {
        let last_in = |range: &Range| {
            let last = log
                .between(0, next)
                .rfind(|record| range.contains(record.token()));
            (
                range.id,
                last.map_or("", |record| record.cursor.as_str()).to_owned(),
            )
        };
        self.positions = log.ranges().iter().map(last_in).collect();
        self.settled = next;
    }
}

fn position_after(log: &Log, cursor: &str) -> Result<u64> {
    if cursor.is_empty() {
        return Ok(0);
    }
    Ok(log.find(cursor).ok_or_else(unknown_cursor)?.position + 1)
}

fn unknown_cursor() -> ApiError {
    ApiError::bad_request("Cursor is unknown or not committed")
}

pub(super) fn lists_of(log: &Log, records: &[&Record]) -> CursorLists {
    let mut lists = CursorLists::new();
    for record in records {
        lists
            .entry(log.range_of(record.token()).id)
            .or_default()
            .push(record.cursor.as_str().to_owned());
    }
    lists
}

pub(super) fn total(lists: &CursorLists) -> usize {
    lists.values().map(Vec::len).sum()
}

/// Every cursor of the lists. A cursor is the same whichever range it is filed under.
pub(super) fn cursor_set(lists: &CursorLists) -> HashSet<&String> {
    lists.values().flatten().collect()
}

pub(super) fn add(lists: &mut CursorLists, added: &CursorLists) {
    let mut known: HashSet<_> = lists.values().flatten().cloned().collect();
    for (range, cursors) in added {
        for cursor in cursors
            .iter()
            .filter(|cursor| known.insert((*cursor).clone()))
        {
            lists.entry(*range).or_default().push(cursor.clone());
        }
    }
}

pub(super) fn remove(lists: &mut CursorLists, removed: &CursorLists) {
    let removed = cursor_set(removed);
    lists.retain(|_, cursors| {
        cursors.retain(|cursor| !removed.contains(cursor));
        !cursors.is_empty()
    });
}
