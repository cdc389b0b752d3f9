//! The records that this process has read and not yet committed.
//!
//! They come from two sides. The *read-ahead* brings them early, with no session. The Reader or
//! Subscription *delivers* them, and only what it has delivered can be committed. The window keeps
//! them in the order of delivery, so that the delivered and the committable ones are both a prefix.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;
use tokio::time::Instant;

use super::batch::{Batch, RecordId, Turn};
use crate::protocol::RawPage;

/// Nothing more is read while the window holds this much.
const MAX_BYTES: usize = 32 << 20;
/// What an unfinished batch, and each record of it, takes beside the page's bytes.
const BATCH_OVERHEAD: usize = 1024;
const RECORD_OVERHEAD: usize = 200;
/// A page with more records that the read-ahead lacks is from another part of the Feed.
const MAX_MISSED_RECORDS: usize = 64;

#[derive(Clone, Copy)]
struct Slot {
    id: RecordId,
    batch: u32,
    index: u32,
}

impl Slot {
    fn new(id: RecordId, batch: u32, index: usize) -> Self {
        let index = index as u32;
        Self { id, batch, index }
    }
}

pub(super) struct Window {
    pub turn: Arc<Turn>,
    slots: VecDeque<Slot>,
    /// Those with unfinished records, by number. The others' memory has been given back.
    batches: BTreeMap<u32, Arc<Batch>>,
    next_batch: u32,
    batch_bytes: usize,
    delivered: usize,
    finished: usize,
    /// The length of the prefix that an unanswered ack may have committed.
    in_doubt: usize,
    /// The last batch and its number of slots, while it may not be handed out.
    unverified: Option<(u32, usize)>,
    ready: Vec<Arc<Batch>>,
}

/// What a delivered page showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Merge {
    Consistent,
    /// The read-ahead passed over a record, and what followed had not been handed out.
    ReadAheadRejected,
    /// A record that was handed out has overtaken one of its key, or the position has moved. All
    /// must come again, in a new window.
    Diverged,
}

impl Window {
    pub fn new(turn: Arc<Turn>) -> Self {
        Self {
            turn,
            slots: VecDeque::new(),
            batches: BTreeMap::new(),
            next_batch: 0,
            batch_bytes: 0,
            delivered: 0,
            finished: 0,
            in_doubt: 0,
            unverified: None,
            ready: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// How many of the first records the next ack would commit.
    pub fn delivered(&self) -> usize {
        self.delivered
    }

    /// How many of the first records were finished at the last [`refresh`](Self::refresh).
    pub fn finished(&self) -> usize {
        self.finished
    }

    /// How many records come before those that wait to be verified, if any do.
    pub fn before_unverified(&self) -> Option<usize> {
        self.unverified.map(|(_, slots)| self.len() - slots)
    }

    /// Whether every record that was handed out is finished.
    pub fn is_finished(&self) -> bool {
        self.finished == self.before_unverified().unwrap_or(self.len())
    }

    pub fn is_full(&self) -> bool {
        self.batch_bytes + self.len() * size_of::<Slot>() >= MAX_BYTES
    }

    pub fn unfinished_batches(&self) -> impl ExactSizeIterator<Item = &Arc<Batch>> {
        self.batches.values()
    }

    pub fn oldest_unfinished(&self) -> Option<(&Batch, usize)> {
        let slot = self
            .slots
            .get(self.finished)
            .filter(|_| !self.is_finished())?;
        Some((self.batches.get(&slot.batch)?, slot.index as usize))
    }

    /// The batches to hand out, since the last call.
    pub fn take_ready(&mut self) -> impl Iterator<Item = Arc<Batch>> {
        self.ready.drain(..)
    }

    /// Takes note of what the handlers have finished.
    pub fn refresh(&mut self) {
        for (_, batch) in self.batches.extract_if(.., |_, batch| batch.is_done()) {
            self.batch_bytes -= memory_of(&batch);
        }
        if self.batches.is_empty() {
            self.finished = self.len();
        }
        let mut current = None;
        let is_finished = |slot: &&Slot| {
            if current.is_none_or(|(number, _)| number != slot.batch) {
                current = Some((slot.batch, self.batches.get(&slot.batch)));
            }
            let batch = current.and_then(|(_, batch)| batch);
            batch.is_none_or(|batch| batch.is_finished(slot.index as usize))
        };
        self.finished += (self.slots.range(self.finished..))
            .take_while(is_finished)
            .count();
    }

    /// Adds a page of the read-ahead, less the records that are `known`. With `must_verify` it is
    /// held back until a delivered page reaches it without showing a gap.
    ///
    /// Returns whether any record was new.
    pub fn read_ahead(
        &mut self,
        records: RawPage,
        ids: Box<[RecordId]>,
        known: &mut HashSet<RecordId>,
        must_verify: bool,
        now: Instant,
    ) -> bool {
        let mut held = HashSet::default();
        if must_verify {
            held.extend(self.slots.iter().map(|slot| slot.id));
        }
        let (mut batch, before) = (Batch::new(records, ids, &self.turn, now), self.len());
        for index in 0..batch.ids.len() {
            let id = batch.ids[index];
            if known.remove(&id) || held.contains(&id) {
                batch.exclude(index);
            } else {
                self.slots.push_back(Slot::new(id, self.next_batch, index));
            }
        }
        let added = self.len() - before;
        if must_verify && added > 0 {
            self.unverified = Some((self.next_batch, added));
        }
        self.add(batch, !must_verify);
        added > 0
    }

    /// Adds a page of the Reader or Subscription, which follows those delivered so far. The
    /// records that are new to the window are also given to `new`.
    pub fn deliver(
        &mut self,
        records: RawPage,
        ids: Box<[RecordId]>,
        mut new: impl FnMut(&[RecordId]),
        now: Instant,
    ) -> Merge {
        self.settle_doubt(&ids);
        let mut batch = Batch::new(records, ids, &self.turn, now);
        let (mut merge, mut missed) = (Merge::Consistent, 0);
        let mut index = 0;
        while index < batch.ids.len() && self.delivered < self.len() {
            let (id, place) = (batch.ids[index], self.delivered);
            if self.move_to(place, id) {
                batch.exclude(index);
            } else {
                if self.drop_unverified() {
                    merge = Merge::ReadAheadRejected;
                }
                missed += 1;
                let mut later = self.slots.range(place..);
                if missed > MAX_MISSED_RECORDS || later.any(|slot| slot.id.key == id.key) {
                    return Merge::Diverged;
                }
                self.finished = self.finished.min(place);
                self.slots
                    .insert(place, Slot::new(id, self.next_batch, index));
                new(&[id]);
            }
            (index, self.delivered) = (index + 1, place + 1);
        }
        let (rest, number) = (&batch.ids[index..], self.next_batch);
        let slot = |(offset, id): (usize, &RecordId)| Slot::new(*id, number, index + offset);
        self.slots.extend(rest.iter().enumerate().map(slot));
        self.delivered += rest.len();
        new(rest);
        self.add(batch, true);
        merge
    }

    /// Brings an undelivered record forward. Two reads may interleave ranges differently.
    fn move_to(&mut self, place: usize, id: RecordId) -> bool {
        let Some(offset) = self.slots.range(place..).position(|slot| slot.id == id) else {
            return false;
        };
        if offset > 0 {
            (place..place + offset)
                .rev()
                .for_each(|at| self.slots.swap(at, at + 1));
            self.finished = self.finished.min(place);
        }
        let number = self.slots[place].batch;
        if self
            .unverified
            .take_if(|(held, _)| *held == number)
            .is_some()
        {
            self.ready.extend(self.batches.get(&number).cloned());
        }
        true
    }

    fn drop_unverified(&mut self) -> bool {
        let Some((number, slots)) = self.unverified.take() else {
            return false;
        };
        self.slots.truncate(self.len() - slots);
        self.batch_bytes -= self.batches.remove(&number).map_or(0, |b| memory_of(&b));
        true
    }

    fn add(&mut self, batch: Batch, is_ready: bool) {
        if batch.is_done() {
            return;
        }
        let batch = Arc::new(batch);
        self.batch_bytes += memory_of(&batch);
        self.ready.extend(is_ready.then(|| Arc::clone(&batch)));
        self.batches.insert(self.next_batch, batch);
        self.next_batch = self.next_batch.wrapping_add(1);
    }

    /// The next page will begin at the last commit.
    pub fn rewind(&mut self) {
        self.delivered = 0;
    }

    /// An ack is about to be sent.
    pub fn begin_commit(&mut self) {
        self.in_doubt = self.delivered;
    }

    /// The ack was answered. Returns how many records it committed.
    pub fn end_commit(&mut self, is_committed: bool) -> usize {
        let count = std::mem::take(&mut self.in_doubt) * usize::from(is_committed);
        self.slots.drain(..count);
        self.delivered = self.delivered.saturating_sub(count);
        self.finished = self.finished.saturating_sub(count);
        count
    }

    /// The first page after an unanswered ack repeats its records, unless it counted.
    fn settle_doubt(&mut self, page: &[RecordId]) {
        if self.in_doubt > 0 {
            let doubted = self.slots.range(..self.in_doubt);
            let doubted: HashSet<_> = doubted.map(|slot| slot.id).collect();
            self.end_commit(!page.iter().any(|id| doubted.contains(id)));
        }
    }
}

fn memory_of(batch: &Batch) -> usize {
    BATCH_OVERHEAD + batch.records.bytes() + batch.ids.len() * RECORD_OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::super::batch::{any_turn, ids};
    use super::*;

    /// The same steps in words such as `a1`.
    impl Window {
        pub fn empty() -> Self {
            Self::new(any_turn())
        }

        pub fn scanned(&mut self, records: &str, must_verify: bool, now: Instant) {
            let known = &mut HashSet::default();
            self.read_ahead(RawPage::default(), ids(records), known, must_verify, now);
        }

        pub fn fetched(&mut self, records: &str, now: Instant) -> Merge {
            self.deliver(RawPage::default(), ids(records), |_| {}, now)
        }

        pub fn handled(&mut self, records: &str) {
            for slot in self.slots.iter().filter(|s| ids(records).contains(&s.id)) {
                self.batches[&slot.batch].finish(slot.index as usize);
            }
            self.refresh();
        }

        fn handed_out(&mut self) -> Box<[RecordId]> {
            let unfinished = |batch: Arc<Batch>| {
                let indexes = (0..batch.ids.len()).filter(|index| !batch.is_finished(*index));
                Vec::from_iter(indexes.map(|index| batch.ids[index]))
            };
            self.take_ready().flat_map(unfinished).collect()
        }
    }

    #[test]
    fn a_record_is_handed_out_once_whichever_side_brings_it_first() {
        let (mut window, now) = (Window::empty(), Instant::now());
        window.scanned("a1 b2", false, now);
        assert_eq!(window.fetched("a1 b2 c3", now), Merge::Consistent);
        let known = &mut ids("c3").into_iter().collect();
        window.read_ahead(RawPage::default(), ids("c3 d4"), known, false, now);
        assert_eq!(window.handed_out(), ids("a1 b2 c3 d4"));
        assert_eq!((window.len(), window.delivered()), (4, 3));
    }

    #[test]
    fn only_a_prefix_counts_as_finished_and_in_the_order_of_delivery() {
        let (mut window, now) = (Window::empty(), Instant::now());
        window.scanned("a1 b2 c3 d4", false, now);
        window.handled("a1 b2 d4");
        assert_eq!(window.finished(), 2);
        assert_eq!(window.fetched("a1 c3", now), Merge::Consistent);
        window.refresh();
        assert_eq!(window.finished(), 1);
    }

    #[test]
    fn a_missed_record_is_handed_out_unless_its_key_has_gone_ahead() {
        let (mut window, now) = (Window::empty(), Instant::now());
        window.scanned("a1 b4", false, now);
        window.handled("a1 b4");
        drop(window.handed_out());
        assert_eq!(window.fetched("a1 a2", now), Merge::Consistent);
        window.refresh();
        assert_eq!((window.handed_out(), window.finished()), (ids("a2"), 1));
        assert_eq!(window.fetched("b3", now), Merge::Diverged);
    }

    #[test]
    fn an_unverified_page_waits_for_a_delivery_that_shows_no_gap() {
        let (mut window, now) = (Window::empty(), Instant::now());
        window.scanned("a2 a3", true, now);
        assert_eq!(window.handed_out(), ids(""));
        assert_eq!(window.fetched("a1", now), Merge::ReadAheadRejected);
        assert_eq!((window.handed_out(), window.len()), (ids("a1"), 1));

        window.scanned("a1 a2 a3", true, now);
        assert_eq!(window.before_unverified(), Some(1));
        assert_eq!(window.fetched("a2", now), Merge::Consistent);
        assert_eq!(window.handed_out(), ids("a2 a3"));
    }

    #[test]
    fn the_next_page_tells_whether_an_unanswered_ack_counted() {
        for (next_page, left) in [("a1", 2), ("a2", 1)] {
            let (mut window, now) = (Window::empty(), Instant::now());
            window.fetched("a1", now);
            window.scanned("a2", false, now);
            window.handled("a1");
            window.begin_commit();
            window.rewind();
            assert_eq!(window.fetched(next_page, now), Merge::Consistent);
            assert_eq!((window.len(), window.delivered()), (left, 1));
        }
    }

    #[test]
    fn finished_records_behind_a_slow_one_give_their_memory_back() {
        let (mut window, now) = (Window::empty(), Instant::now());
        let page: String = (0..10_000).map(|number| format!("a{number} ")).collect();
        while !window.is_full() {
            window.scanned(&page, false, now);
        }
        for batch in Vec::from_iter(window.take_ready().skip(1)) {
            (0..batch.ids.len()).for_each(|index| batch.finish(index));
        }
        window.refresh();
        assert_eq!((window.is_full(), window.finished()), (false, 0));
    }
}
