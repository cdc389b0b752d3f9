//! Reads past the session's position without a session, and waits there for new records.
//!
//! On a Feed that has split, a node remembers where each of its recent pages ended in every range.
//! Reading on from there misses nothing. From any other cursor it scans the whole Feed, and may
//! pass over a record that committed late. So a scan is kept for as long as possible, begins one
//! record early to make its first page end somewhere, and is verified on each new node.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::batch::RecordId;
use super::window::Window;
use crate::feed::FeedRef;
use crate::feed::history::Scan;
use crate::protocol::RawPage;
use crate::runtime::Backoff;
use crate::{Cursor, Result};

/// Half of the requests that a client has in flight. Further consumers poll.
const MAX_LONG_POLLS: usize = 128;
/// A scan that the session has left this far behind is given up.
const MAX_RECORDS_BEHIND: usize = 4096;
/// A scan that is still running this long after the next could have begun was worth its start.
const LASTING_SCAN: Duration = Duration::from_secs(10);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(120);

struct LongPolls(Arc<Semaphore>);

impl Default for LongPolls {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_LONG_POLLS)))
    }
}

/// The last record that either side has brought. A cursor of `None` is the Feed's beginning.
struct Tail {
    cursor: Option<Cursor>,
    /// That record, and the cursor in front of it.
    overlap: Option<(RecordId, Option<Cursor>)>,
}

#[derive(Default)]
struct Run {
    /// It is away while its request is in flight. Dropping the set cancels the request.
    scan: Option<Scan>,
    request: JoinSet<ScanReply>,
    /// Records that the session brought first, which the scan has yet to reach.
    known: HashSet<RecordId>,
    verified_on: Option<usize>,
}

pub(super) type ScanReply = (Scan, Result<RawPage>);

pub(super) struct ReadAhead {
    feed: FeedRef,
    capacity: usize,
    tail: Option<Tail>,
    run: Option<Run>,
    long_poll: Option<OwnedSemaphorePermit>,
    restarts_at: Option<Instant>,
    restart_delays: Backoff,
    /// When the latest request was sent.
    pub asked_at: Instant,
}

impl ReadAhead {
    pub fn new(feed: FeedRef, capacity: usize) -> Self {
        Self {
            feed,
            capacity,
            tail: None,
            run: None,
            long_poll: None,
            restarts_at: None,
            asked_at: Instant::now(),
            restart_delays: Backoff::new(Duration::from_millis(200), MAX_RESTART_DELAY),
        }
    }

    /// The cursor of the last record that was read.
    pub fn tail(&self) -> Option<&Cursor> {
        self.tail.as_ref()?.cursor.as_ref()
    }

    pub fn is_available(&mut self, is_split: bool, must_wait: bool, now: Instant) -> bool {
        let has_start = |tail: &Tail| !is_split || tail.overlap.is_some() || tail.cursor.is_none();
        let may_start = self.tail.as_ref().is_some_and(has_start) && self.restarts_at <= Some(now);
        if must_wait && self.long_poll.is_none() {
            let slots = Arc::clone(&self.feed.client.shared::<LongPolls>().0);
            self.long_poll = slots.try_acquire_owned().ok();
        }
        (self.run.is_some() || may_start) && (!must_wait || self.long_poll.is_some())
    }

    /// Asks for the next page, unless that has been done.
    pub fn request(&mut self, is_split: bool, must_wait: bool, now: Instant) {
        if self.run.is_none()
            && let Some(tail) = &self.tail
        {
            let mut run = Run::default();
            let after = match &tail.overlap {
                Some((id, before)) if is_split => {
                    run.known.insert(*id);
                    self.restarts_at = Some(now + self.restart_delays.next_delay());
                    before
                }
                _ => &tail.cursor,
            };
            run.scan = Some(Scan::new(self.feed.clone(), after.clone(), self.capacity));
            self.run = Some(run);
        }
        if let Some(run) = &mut self.run
            && let Some(mut scan) = run.scan.take()
        {
            self.asked_at = now;
            run.request.spawn(async move {
                let page = scan.fetch(must_wait).await;
                (scan, page)
            });
        }
    }

    pub fn try_reply(&mut self) -> Option<ScanReply> {
        self.run.as_mut()?.request.try_join_next()?.ok()
    }

    /// Waits for the request in flight, or for ever. Cancelling loses nothing.
    pub async fn reply(&mut self) -> ScanReply {
        if let Some(run) = &mut self.run
            && let Some(Ok(reply)) = run.request.join_next().await
        {
            return reply;
        }
        std::future::pending().await
    }

    /// Adds a reply to the window. Returns whether more records are likely waiting.
    pub fn accept(
        &mut self,
        (mut scan, page): ScanReply,
        window: &mut Window,
        is_split: bool,
        now: Instant,
    ) -> Option<bool> {
        let mut run = self.run.take()?;
        let records = match page {
            // The session has had records that this node does not show.
            Ok(records) if records.is_empty() && !run.known.is_empty() => return self.delay(now),
            Ok(records) => records,
            // If it matters, the session meets the same error and reports it.
            Err(error) => {
                tracing::debug!(?error, "the read-ahead failed");
                return self.delay(now);
            }
        };
        let is_full = scan.was_full();
        if !is_split
            || self
                .restarts_at
                .is_some_and(|time| now > time + LASTING_SCAN)
        {
            self.restart_delays.reset();
        }
        if !is_split && records.is_empty() {
            // A node that is cut off from its peers would never show another record.
            scan.try_next_node();
        }
        let (ids, node) = (RecordId::of_each(&records), scan.node());
        let must_verify = is_split && run.verified_on != node;
        let last = ids.last().copied();
        if window.read_ahead(records.clone(), ids, &mut run.known, must_verify, now) {
            run.verified_on = node.filter(|_| is_split);
            self.move_tail(&records, last);
        }
        run.scan = Some(scan);
        self.run = Some(run);
        Some(is_full)
    }

    fn delay(&mut self, now: Instant) -> Option<bool> {
        self.restarts_at = Some(now + self.restart_delays.next_delay());
        None
    }

    /// Takes note of records that the session brought first.
    pub fn skip(&mut self, ids: &[RecordId]) {
        if let Some(run) = &mut self.run {
            run.known.extend(ids);
            if run.known.len() > MAX_RECORDS_BEHIND {
                self.run = None;
            }
        }
    }

    /// The last of these records is the latest that is known.
    pub fn move_tail(&mut self, records: &RawPage, last: Option<RecordId>) {
        let mut cursors = records.iter().rev().map(|record| record.cursor());
        if let Some((cursor, id)) = cursors.next().zip(last) {
            let before = (cursors.next().map(Some)).or(self.tail.take().map(|tail| tail.cursor));
            self.tail = Some(Tail {
                cursor: Some(cursor),
                overlap: before.map(|before| (id, before)),
            });
        }
    }

    /// The session has nothing after this cursor.
    pub fn start_at(&mut self, cursor: Option<Cursor>) {
        let overlap = None;
        self.tail.get_or_insert(Tail { cursor, overlap });
    }

    /// Forgets what was read, until the session brings a record.
    pub fn reset(&mut self) {
        (self.tail, self.run) = (None, None);
    }

    /// As [`reset`](Self::reset), and leaves the long poll to another consumer.
    pub fn close(&mut self) {
        self.reset();
        self.long_poll = None;
    }
}
