//! Choosing the records of a page, and answering with them.

use serde::Serialize;
use uuid::Uuid;

use super::FRAMES;
use crate::server::auth::Action;
use crate::server::catalog::Feed;
use crate::server::error::{ApiError, Result};
use crate::server::feed::{Log, Record, Source, write_frame_page, write_json, write_json_records};
use crate::server::limits::EVENT_TIME_SCAN_RECORDS;
use crate::server::reply::{JSON, Reply};
use crate::server::request::Request;
use crate::server::state::State;

/// How many pages' last cursors a node remembers.
const CACHED_PAGES: usize = 4096;

pub(crate) fn feed_for<'a>(
    state: &'a State,
    request: &Request,
    action: Action,
    name: &str,
) -> Result<&'a Feed> {
    state.authorize(request, action, name)?;
    let feed = state.catalog_on(request.node).feeds.named(name);
    feed.ok_or_else(|| ApiError::bad_request("Feed does not exist").after_catalog_wait())
}

pub(super) fn unknown_cursor() -> ApiError {
    ApiError::bad_request("Cursor is unknown, uncommitted, or belongs to another Feed")
}

/// A Feed as the node that took the request has it.
pub(super) struct View<'a> {
    state: &'a State,
    request: &'a Request,
    feed: &'a Feed,
    pub log: &'a Log,
    pub end: u64,
}

#[derive(Debug, Default)]
pub(super) struct Page<'a> {
    pub records: Vec<&'a Record>,
    pub bytes: usize,
}

/// What a served page adds to its node's counters.
#[derive(Clone, Copy, Debug)]
pub(super) struct Served {
    feed_id: Uuid,
    /// The position after the page, if the node is to remember it.
    resume_at: Option<u64>,
    pub records: usize,
    pub bytes: usize,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, request: &'a Request, feed: &'a Feed) -> Result<Self> {
        let log = state.log_of(feed)?;
        Ok(Self {
            state,
            request,
            feed,
            log,
            end: state.visible_end(request.node, log),
        })
    }

    pub fn is_split(&self) -> bool {
        self.log.ranges().len() > 1
    }

    /// The position after a cursor, or of the beginning.
    pub fn position_after(&self, cursor: Option<&str>) -> Result<u64> {
        match cursor {
            Some(cursor) => Ok(self.log.find(cursor).ok_or_else(unknown_cursor)?.position + 1),
            None => self.require_beginning().map(|()| 0),
        }
    }

    fn require_beginning(&self) -> Result<()> {
        self.log
            .ranges()
            .iter()
            .try_for_each(|range| self.log.require_beginning(range))
    }

    /// Up to `limit` records from a position. Only a merge of ranges stops at the byte budget, and
    /// it rescans the Feed unless the position is the end of a recent page.
    pub fn page_from(&self, position: u64, limit: usize, merging: bool) -> Result<Page<'a>> {
        let recent_pages = &self.state.nodes[self.request.node].recent_pages;
        if merging && !recent_pages.contains(&(self.feed.feed_id, position)) {
            self.require_beginning()?;
        }
        self.collect(self.log.between(position, self.end).take(limit), merging)
    }

    /// Those of the Feed's first records whose event time is at or after a threshold.
    pub fn page_from_event_time(&self, threshold_ns: i64, limit: usize) -> Result<Page<'a>> {
        self.require_scannable()?;
        let scanned = self.log.between(self.position_after(None)?, self.end);
        let kept = scanned
            .take(EVENT_TIME_SCAN_RECORDS)
            .filter(|record| record.event_time_ns >= threshold_ns);
        self.collect(kept.take(limit), false)
    }

    /// Some reads load the whole Feed, and the server refuses them on a long one.
    pub fn require_scannable(&self) -> Result<()> {
        let max = self.state.options.limits.max_logical_read_frames;
        if self.log.between(0, self.end).len() > max {
            return Err(ApiError::unavailable(format!(
                "Feed history exceeds the {max} records that bounded Feed reads scan"
            )));
        }
        Ok(())
    }

    pub fn served(&self, page: &Page) -> Served {
        Served {
            feed_id: self.feed.feed_id,
            resume_at: page
                .records
                .last()
                .filter(|_| self.is_split())
                .map(|last| last.position + 1),
            records: page.records.len(),
            bytes: page.bytes,
        }
    }

    /// The page in frames, if the request asks for them and this server has them.
    pub fn frames(&self, page: &Page, page_cursor: Option<&str>) -> Option<Reply> {
        let options = &self.state.options;
        (self.request.accepts(FRAMES) && !options.json_only).then(|| {
            let mut out = Vec::new();
            write_frame_page(&mut out, page.records.iter().copied(), page_cursor, options);
            Reply::streamed(FRAMES, out)
        })
    }

    /// The page as a bare JSON array.
    pub fn json_array(&self, page: &Page) -> Reply {
        let mut out = Vec::new();
        self.write_records(&mut out, page);
        Reply::bytes(JSON, out)
    }

    /// One record as a bare JSON object.
    pub fn json_record(&self, record: &Record) -> Reply {
        let mut array = Vec::new();
        write_json_records(&mut array, [record].into_iter(), &Source::of(self.feed));
        Reply::bytes(JSON, array[1..array.len() - 1].to_vec())
    }

    /// The page as the `records` of a JSON object whose other fields are those of `rest`.
    pub fn json_object(&self, page: &Page, rest: &impl Serialize) -> Reply {
        let mut out = br#"{"records":"#.to_vec();
        self.write_records(&mut out, page);
        let opening_brace = out.len();
        write_json(&mut out, rest);
        out[opening_brace] = b',';
        Reply::bytes(JSON, out)
    }

    fn write_records(&self, out: &mut Vec<u8>, page: &Page) {
        write_json_records(out, page.records.iter().copied(), &Source::of(self.feed));
    }

    fn collect(
        &self,
        records: impl Iterator<Item = &'a Record>,
        merging: bool,
    ) -> Result<Page<'a>> {
        let budget = self.state.options.limits.max_committed_read_bytes;
        let mut page = Page::default();
        page.records.reserve(records.size_hint().0);
        for record in records {
            if page.bytes + record.page_bytes() > budget {
                if merging && !page.records.is_empty() {
                    break;
                }
                return Err(ApiError::unavailable(format!(
                    "the page exceeds the byte budget of {budget}; lower the limit"
                )));
            }
            page.bytes += record.page_bytes();
            page.records.push(record);
        }
        Ok(page)
    }
}

impl<'a> Page<'a> {
    pub fn last_cursor(&self) -> Option<&'a str> {
        self.records.last().map(|record| record.cursor.as_str())
    }
}

impl Served {
    pub fn count(self, state: &mut State, request: &Request) {
        let node = &mut state.nodes[request.node];
        if let Some(position) = self.resume_at {
            node.recent_pages.push_front((self.feed_id, position));
            node.recent_pages.truncate(CACHED_PAGES);
        }
        let counters = node.counters.feed(self.feed_id);
        counters.read_pages += 1;
        counters.records_read += self.records as u64;
        counters.read_bytes += self.bytes as u64;
    }
}
