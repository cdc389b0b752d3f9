//! The pages fetched since the last commit, and which of their records are finished.
//!
//! The server takes an ack only for the latest page. So the consumer fetches ahead for a while,
//! and then lets the application catch up before it commits.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::time::Instant;

use super::control::Control;
use crate::protocol::RawPage;
use crate::wire::limits::READER_PACING_THRESHOLD_MS;
use crate::{Cursor, RawRecord};

const MOST_PAGES: usize = 8;
const MOST_BYTES: usize = 8 << 20;
/// Well below the delay at which the server begins to shrink pages.
const LONGEST_OPEN: Duration = Duration::from_millis(READER_PACING_THRESHOLD_MS as u64 / 3);

/// One page in the application's hands.
pub(super) struct Work {
    pub records: RawPage,
    is_finished: Box<[AtomicBool]>,
    unfinished: AtomicUsize,
    control: Arc<Control>,
}

impl Work {
    /// Each record is finished at most once, by whoever holds it.
    #[inline]
    pub fn finish(&self, index: usize) {
        self.is_finished[index].store(true, Relaxed);
        if self.unfinished.fetch_sub(1, AcqRel) == 1 {
            self.control.progress.notify_one();
        }
    }

    #[inline]
    pub fn is_finished(&self, index: usize) -> bool {
        self.is_finished[index].load(Relaxed)
    }

    fn is_done(&self) -> bool {
        self.unfinished.load(Acquire) == 0
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (usize, RawRecord)> {
        self.records
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.is_finished(*index))
    }
}

#[derive(Default)]
pub(super) struct Window {
    /// The pages that may have unfinished records.
    pages: Vec<Arc<Work>>,
    /// The cursors of the others, whose memory has gone back for the next fetch.
    retired: Cursors,
    fetched_pages: usize,
    fetched_bytes: usize,
    opened: Option<Instant>,
    more_is_waiting: bool,
    /// Finished in a session that was lost before it could commit them. They will come again.
    finished_earlier: HashSet<Cursor>,
    /// How long the application took over the last window.
    pub last_duration: Duration,
}

impl Window {
    /// Adds a page, and gives it back if it has work in it.
    pub fn add(
        &mut self,
        records: RawPage,
        is_full: bool,
        control: &Arc<Control>,
        now: Instant,
    ) -> Option<Arc<Work>> {
        self.more_is_waiting = is_full;
        if records.is_empty() {
            return None;
        }
        let work = Arc::new(Work {
            is_finished: (0..records.len()).map(|_| AtomicBool::new(false)).collect(),
            unfinished: AtomicUsize::new(records.len()),
            control: Arc::clone(control),
            records,
        });
        if !self.finished_earlier.is_empty() {
            let before = self.finished_earlier.len();
            for (index, record) in work.records.iter().enumerate() {
                if self.finished_earlier.remove(&record.cursor()) {
                    work.finish(index);
                }
            }
            // A page with none of them shows that they were committed after all.
            if self.finished_earlier.len() == before {
                self.forget_finished();
            }
        }
        self.opened.get_or_insert(now);
        self.fetched_pages += 1;
        self.fetched_bytes += work.records.bytes();
        self.retire_finished_pages();
        self.pages.push(Arc::clone(&work));
        Some(work)
    }

    fn retire_finished_pages(&mut self) {
        for work in self.pages.extract_if(.., |work| work.is_done()) {
            work.records
                .cursor_texts()
                .for_each(|text| self.retired.push(text));
        }
    }

    /// Whether the next fetch can go now.
    pub fn is_ready(&self, can_fetch_ahead: bool, now: Instant) -> bool {
        let has_room = || {
            self.fetched_pages < MOST_PAGES
                && self.fetched_bytes < MOST_BYTES
                && self.opened.is_none_or(|opened| now < opened + LONGEST_OPEN)
        };
        match self.unfinished_pages() {
            0 => true,
            1 => can_fetch_ahead && self.more_is_waiting && has_room(),
            _ => false,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.unfinished_pages() == 0
    }

    fn unfinished_pages(&self) -> usize {
        self.pages.iter().filter(|work| !work.is_done()).count()
    }

    /// Ends the window, whose records are committed.
    pub fn close(&mut self, now: Instant) {
        self.pages.clear();
        self.retired.clear();
        (self.fetched_pages, self.fetched_bytes) = (0, 0);
        if let Some(opened) = self.opened.take() {
            self.last_duration = now - opened;
        }
    }

    /// Ends the window without a commit, remembering what need not be handled again.
    pub fn abandon(&mut self, now: Instant) {
        self.finished_earlier.extend(self.retired.iter());
        for work in &self.pages {
            let finished = work
                .records
                .iter()
                .enumerate()
                .filter(|(index, _)| work.is_finished(*index));
            self.finished_earlier
                .extend(finished.map(|(_, record)| record.cursor()));
        }
        self.close(now);
    }

    pub fn finished_earlier(&mut self) -> &mut HashSet<Cursor> {
        &mut self.finished_earlier
    }

    /// For when a record that comes again has to be handled again: the position has moved, or a
    /// rival may have handled an earlier record of its key since.
    pub fn forget_finished(&mut self) {
        self.finished_earlier = HashSet::new();
    }
}

/// Cursors end to end. They are kept for every record and seldom read.
#[derive(Default)]
struct Cursors {
    text: Vec<u8>,
    places: Vec<Range<usize>>,
}

impl Cursors {
    fn push(&mut self, text: &[u8]) {
        self.places
            .push(self.text.len()..self.text.len() + text.len());
        self.text.extend_from_slice(text);
    }

    fn iter(&self) -> impl Iterator<Item = Cursor> {
        let text = |place: &Range<usize>| String::from_utf8_lossy(&self.text[place.clone()]);
        self.places
            .iter()
            .map(move |place| Cursor::new(&text(place)))
    }

    fn clear(&mut self) {
        self.text.clear();
        self.places.clear();
    }
}
