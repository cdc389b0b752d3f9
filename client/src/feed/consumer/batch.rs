//! A page of records, shared by the task that commits them and the one that handles them.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use foldhash::fast::FixedState;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::control::Control;
use crate::Name;
use crate::protocol::RawPage;

/// Recognises a record that comes again, without keeping its bytes.
///
/// The key is part of it, since a request id that is reused in another range gives the same
/// message id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RecordId {
    pub message: u64,
    pub key: u64,
}

impl RecordId {
    pub fn of_each(records: &RawPage) -> Box<[Self]> {
        let id = |(message_id, key): (uuid::Uuid, &[u8])| {
            let (high, low) = message_id.as_u64_pair();
            Self {
                message: high ^ low,
                key: FixedState::default().hash_one(key),
            }
        };
        records.ids_and_keys().map(id).collect()
    }
}

/// One unbroken time as the active process. Its records are dropped when it ends.
pub(super) struct Turn {
    pub feed: Name,
    pub fencing_token: u64,
    pub control: Arc<Control>,
    /// Wakes those who wait for the turn to go on or to end.
    pub changed: Notify,
    /// By the coarse clock, which is cheap enough to read for each record.
    valid_until: AtomicU64,
    phase: AtomicU8,
}

/// The coarse clock is at most this far behind.
const CLOCK_RESOLUTION: Duration = Duration::from_millis(16);

#[inline]
fn coarse_now() -> coarsetime::Instant {
    coarsetime::Instant::now_without_cache_update()
}

const SERVING: u8 = 0;
const PAUSED: u8 = 1;
const OVER: u8 = 2;

impl Turn {
    pub fn new(control: &Arc<Control>, feed: Name, fencing_token: u64) -> Arc<Self> {
        Arc::new(Self {
            feed,
            fencing_token,
            control: Arc::clone(control),
            changed: Notify::new(),
            valid_until: AtomicU64::new(0),
            phase: AtomicU8::new(SERVING),
        })
    }

    /// Whether a call may start now. It reads the clock, since the process may have been frozen
    /// at any point before.
    #[inline]
    pub fn allows_calls(&self) -> bool {
        !self.control.is_stopping() && self.is_valid()
    }

    #[inline]
    pub fn is_valid(&self) -> bool {
        self.phase.load(SeqCst) == SERVING
            && coarse_now().as_ticks() < self.valid_until.load(Acquire)
    }

    pub fn extend(&self, until: Instant) {
        // In this order, a freeze between the two readings only shortens the term.
        let (coarse, now) = (coarse_now(), Instant::now());
        let left = until.saturating_duration_since(now + CLOCK_RESOLUTION);
        (self.valid_until).fetch_max(coarse.saturating_add(left.into()).as_ticks(), Release);
        self.changed.notify_waiters();
    }

    /// Starts no more calls, and asks the driver to give way to a standby.
    pub fn pause(&self) {
        let _ = self.phase.compare_exchange(SERVING, PAUSED, SeqCst, SeqCst);
        self.control.progress.notify_one();
    }

    pub fn resume(&self) {
        let _ = self.phase.compare_exchange(PAUSED, SERVING, SeqCst, SeqCst);
        self.changed.notify_waiters();
    }

    pub fn end(&self) {
        self.phase.store(OVER, SeqCst);
        self.control.root().turn_ended.notify_one();
        self.changed.notify_waiters();
    }

    pub fn is_paused(&self) -> bool {
        self.phase.load(SeqCst) == PAUSED
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.phase.load(SeqCst) == OVER
    }

    /// Waits until `holds`. Returns `false` if the turn ends or the consumer stops first.
    pub async fn wait_until(&self, holds: impl Fn() -> bool) -> bool {
        let wait = async {
            loop {
                let changed = self.changed.notified();
                if self.is_over() {
                    return false;
                }
                if holds() {
                    return true;
                }
                changed.await;
            }
        };
        self.control.unless_stopped(wait).await == Some(true)
    }

    /// Returns `false` if the turn ends or the consumer stops first.
    pub async fn sleep_until(&self, time: Instant) -> bool {
        let interrupted = self.wait_until(|| false);
        tokio::time::timeout_at(time, interrupted).await.is_err()
    }
}

/// Where one record stands. A running one also carries the low bits of its attempt number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RecordState(u8);

impl RecordState {
    pub const WAITING: Self = Self(0);
    pub const RETRYING: Self = Self(1);
    pub const FINISHED: Self = Self(2);
    const RUNNING_BIT: u8 = 0x80;

    pub fn running(attempt: u32) -> Self {
        Self(Self::RUNNING_BIT | attempt as u8)
    }

    pub fn is_running(self) -> bool {
        self.0 & Self::RUNNING_BIT != 0
    }
}

pub(super) struct Batch {
    pub records: RawPage,
    pub ids: Box<[RecordId]>,
    pub turn: Arc<Turn>,
    pub arrived_at: Instant,
    states: Box<[AtomicU8]>,
    unfinished: AtomicUsize,
    /// Whether several tasks may finish its records.
    is_shared: bool,
}

impl Batch {
    pub fn new(records: RawPage, ids: Box<[RecordId]>, turn: &Arc<Turn>, now: Instant) -> Self {
        let waiting = |_| AtomicU8::new(RecordState::WAITING.0);
        Self {
            states: ids.iter().map(waiting).collect(),
            unfinished: AtomicUsize::new(ids.len()),
            is_shared: turn.control.root().is_stream.load(Relaxed),
            turn: Arc::clone(turn),
            arrived_at: now,
            records,
            ids,
        }
    }

    /// Leaves out a record that an earlier batch already has.
    pub fn exclude(&mut self, index: usize) {
        *self.states[index].get_mut() = RecordState::FINISHED.0;
        *self.unfinished.get_mut() -= 1;
    }

    /// Marks a record as running, if a call may start now.
    ///
    /// The mark comes first, so that a driver which pauses the turn and then sees no running
    /// record knows that none will start.
    #[inline]
    pub fn try_start(&self, index: usize, attempt: u32) -> bool {
        self.states[index].store(RecordState::running(attempt).0, SeqCst);
        let may_start = self.turn.allows_calls();
        if !may_start {
            self.set_state(index, RecordState::WAITING);
        }
        may_start
    }

    /// As [`try_start`](Self::try_start), waiting for the turn to be renewed or resumed.
    pub async fn start(&self, index: usize, attempt: u32) -> bool {
        self.turn
            .wait_until(|| self.try_start(index, attempt))
            .await
    }

    /// Each record is finished at most once, by whoever holds it.
    #[inline]
    pub fn finish(&self, index: usize) {
        self.set_state(index, RecordState::FINISHED);
        let before = if self.is_shared {
            self.unfinished.fetch_sub(1, AcqRel)
        } else {
            let before = self.unfinished.load(Relaxed);
            self.unfinished.store(before - 1, Release);
            before
        };
        if before == 1 {
            self.turn.control.progress.notify_one();
        }
    }

    #[inline]
    pub fn set_state(&self, index: usize, state: RecordState) {
        self.states[index].store(state.0, Release);
    }

    #[inline]
    pub fn state(&self, index: usize) -> RecordState {
        RecordState(self.states[index].load(SeqCst))
    }

    #[inline]
    pub fn is_finished(&self, index: usize) -> bool {
        self.states[index].load(Relaxed) == RecordState::FINISHED.0
    }

    pub fn is_done(&self) -> bool {
        self.unfinished.load(Acquire) == 0
    }

    pub fn has_running_call(&self) -> bool {
        (0..self.ids.len()).any(|index| self.state(index).is_running())
    }
}

#[cfg(test)]
pub(super) fn any_turn() -> Arc<Turn> {
    Turn::new(&Arc::default(), Name::new("shop.orders").unwrap(), 1)
}

/// Ids for tests, from words such as `a1`: a key and a number.
#[cfg(test)]
pub(super) fn ids(records: &str) -> Box<[RecordId]> {
    let id = |word: &str| RecordId {
        key: word.as_bytes()[0].into(),
        message: word[1..].parse().unwrap(),
    };
    records.split_whitespace().map(id).collect()
}
