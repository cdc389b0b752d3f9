//! Decides what to send next, and what each answer means. It does no I/O, and is handed the time.
//!
//! Each key belongs to one lane, and a lane has one request in flight. The server orders nothing
//! between requests, so that is what keeps a key's records in order.

mod batch_size;
mod failures;
#[cfg(test)]
mod tests;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use self::batch_size::BatchSize;
pub(super) use self::failures::Failure;
use super::PendingReceipt;
use super::append::Identity;
use super::batch::{Batch, Entry, Recipient};
use super::failed_keys::FailedKeys;
use super::home::HomeRuntime;
use super::ids::IdPool;
use super::receipt::Ticket;
use crate::protocol::append_reply::{Results, Stored};
use crate::protocol::frames::append;
use crate::runtime::raw::BufferPool;
use crate::runtime::{Backoff, saturating_deadline};
use crate::{Error, ErrorKind, Result, RetryPolicy, Timestamp};

/// Above this pressure the server's advice is a measurement; below it, a constant.
const HIGH_PRESSURE: f64 = 0.75;
/// A server cannot silence a Writer for longer than this with one reply.
const MAX_THROTTLE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub(super) struct BatchLimits {
    pub records: usize,
    pub bytes: usize,
}

pub(super) struct Lane {
    /// Records that can be sent, oldest first.
    queue: VecDeque<Batch>,
    in_flight: Option<InFlight>,
    /// Records reported as ambiguous, which are resent between other batches.
    unsettled: VecDeque<Batch>,
    /// How many were still unsettled when the lane ended.
    never_settled: usize,
    /// The keys that have an unsettled record.
    blocked_keys: HashSet<Vec<u8>>,
    /// Records held back until their key's earlier record is settled.
    held_back: VecDeque<Batch>,
    failed_keys: FailedKeys,

    epoch: u64,
    fenced: Option<Error>,
    phase: Phase,
    next_number: u64,
    ids: IdPool,
    buffers: BufferPool,
    /// Handed on to tickets.
    home: Option<Arc<HomeRuntime>>,

    limits: BatchLimits,
    advised: Option<BatchLimits>,
    batch_size: BatchSize,
    delivery_timeout: Duration,
    /// For how many nanoseconds a batch takes records. It has one deadline, so they must be of
    /// about one age.
    max_batch_age: u64,
    /// The capacity to give the next batch.
    last_batch_len: usize,
    last_progress: Instant,
    last_error: Option<Error>,
    not_before: Instant,
    next_probe: Instant,
    probe_backoff: Backoff,

    outcomes: Vec<(Arc<Ticket>, Outcome)>,
}

struct InFlight {
    batch: Batch,
    /// The batch came from `unsettled`.
    is_probe: bool,
    sent_at: Instant,
    deadline: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// No record is accepted, and the lane ends once each has been reported.
    Draining,
    Aborted,
}

pub(super) enum Step {
    Send(Dispatch),
    /// Wait until this time, or until something changes.
    Wait(Option<Instant>),
    Exit,
}

pub(super) struct Dispatch {
    pub body: Bytes,
    pub records: usize,
    pub epoch: u64,
    /// Whether the body can go as it is, and not only as JSON.
    pub is_stamped: bool,
    pub deadline: Instant,
    pub once: bool,
    /// After a timeout, smaller batches can go in its place.
    pub can_shrink: bool,
}

/// What callers must be told, once the lane's lock is released.
pub(super) enum Outcome {
    Stored(Vec<Entry>, Results),
    AlreadyWritten(Entry),
    Failed(Entry, Error),
    /// The record stays in the lane, and so keeps its share of the buffer.
    Ambiguous(Recipient, Error),
}

impl Lane {
    pub fn new(
        epoch: u64,
        limits: BatchLimits,
        retry: RetryPolicy,
        buffers: BufferPool,
        home: Option<Arc<HomeRuntime>>,
        now: Instant,
    ) -> Self {
        Self {
            queue: VecDeque::new(),
            in_flight: None,
            unsettled: VecDeque::new(),
            never_settled: 0,
            blocked_keys: HashSet::new(),
            held_back: VecDeque::new(),
            epoch,
            fenced: None,
            phase: Phase::Open,
            next_number: 0,
            ids: IdPool::default(),
            buffers,
            home,
            failed_keys: FailedKeys::default(),
            batch_size: BatchSize::new(),
            limits,
            advised: None,
            delivery_timeout: retry.deadline(),
            max_batch_age: u64::try_from(retry.deadline().as_nanos() / 16).unwrap_or(u64::MAX),
            last_batch_len: 0,
            last_progress: now,
            last_error: None,
            not_before: now,
            next_probe: now,
            probe_backoff: retry.backoff(),
            outcomes: Vec::new(),
        }
    }

    /// Fails if the lane takes no records.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        match &self.fenced {
            _ if self.phase != Phase::Open => Err(closed()),
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Gives a frame its request id, and queues it.
    ///
    /// Most records need only `wall_time`, which was read for their event time; `now` is asked
    /// once a batch.
    #[inline]
    pub fn push(
        &mut self,
        frame: &mut [u8],
        identity: Identity,
        cost: u32,
        wall_time: Timestamp,
        now: impl FnOnce() -> Instant,
    ) -> Result<PendingReceipt> {
        self.check_open()?;
        let request_id = match identity {
            Identity::Random => self.ids.next_id()?,
            Identity::Given(id) | Identity::Derived(id) => id,
        };
        append::set_request_id(frame, request_id);
        let is_derived = matches!(identity, Identity::Derived(_));
        if !self.failed_keys.is_empty() {
            self.check_key(frame, is_derived)?;
        }

        let is_recent =
            |since: Timestamp| since.as_nanos().abs_diff(wall_time.as_nanos()) < self.max_batch_age;
        let can_join = self.queue.back().is_some_and(|batch| {
            batch.open_since.is_some_and(is_recent)
                && batch.entries.len() < self.limits.records
                && batch.bytes().len() + frame.len() <= self.limits.bytes
        });
        let batch = match self.queue.back_mut() {
            Some(batch) if can_join => batch,
            _ => {
                let mut batch =
                    Batch::new(self.buffers.take(), Ticket::new(self.home.clone()), now());
                batch.open_since = Some(wall_time);
                batch
                    .entries
                    .reserve(std::mem::take(&mut self.last_batch_len));
                self.queue.push_back_mut(batch)
            }
        };
        let slot = batch.entries.len();
        let entry = Entry {
            frame: 0..0,
            number: self.next_number,
            cost,
            is_derived,
            maybe_stored: false,
            recipient: Recipient::Slot(slot),
        };
        let receipt = PendingReceipt::new(Arc::clone(&batch.ticket), slot);
        batch.push(frame, entry);
        self.next_number += 1;
        Ok(receipt)
    }

    /// What to do now. Nothing may be in flight.
    pub fn step(&mut self, now: Instant, sends_frames: bool) -> Step {
        self.drop_abandoned();
        match self.fenced.clone() {
            _ if self.phase == Phase::Aborted => self.give_up_where(&closed(), |_| true),
            Some(error) => self.give_up_where(&error, |_| true),
            None => self.expire(now),
        }
        let is_drained = self.queue.is_empty() && self.held_back.is_empty();
        if self.phase != Phase::Open && is_drained {
            self.stop_settling();
            return Step::Exit;
        }
        if self.fenced.is_some() {
            return Step::Wait(None);
        }
        if now >= self.not_before
            && let Some((batch, is_probe)) = self.next_batch(now)
        {
            return Step::Send(self.dispatch(batch, is_probe, sends_frames, now));
        }
        let queue_is_due = (!self.queue.is_empty()).then_some(self.not_before);
        let probe_is_due =
            (!self.unsettled.is_empty()).then(|| self.next_probe.max(self.not_before));
        Step::Wait(
            [queue_is_due, probe_is_due, self.next_expiry()]
                .into_iter()
                .flatten()
                .min(),
        )
    }

    fn next_batch(&mut self, now: Instant) -> Option<(Batch, bool)> {
        if now >= self.next_probe
            && let Some(batch) = self.unsettled.pop_front()
        {
            return Some((self.cut_to_size(batch, true), true));
        }
        loop {
            let mut batch = self.queue.pop_front()?;
            if !self.blocked_keys.is_empty() {
                let (held, free) =
                    batch.partition(|_, _, frame| self.blocked_keys.contains(frame.key()));
                self.held_back.extend(non_empty(held));
                batch = free;
            }
            if !batch.entries.is_empty() {
                return Some((self.cut_to_size(batch, false), false));
            }
        }
    }

    /// What of `batch` may go in one request. The rest is put back.
    fn cut_to_size(&mut self, batch: Batch, is_probe: bool) -> Batch {
        let advised = self.advised.unwrap_or(self.limits);
        let max_bytes = advised.bytes.min(self.batch_size.get());
        let fits = batch.entries.len() <= advised.records && batch.bytes().len() <= max_bytes;
        if fits || batch.entries.len() == 1 {
            return batch;
        }
        let entries = batch.entries.iter().take(advised.records);
        let count = entries
            .take_while(|entry| entry.frame.end <= max_bytes)
            .count();
        let (first, rest) = batch.split_at(count.max(1));
        self.requeue(rest, is_probe);
        first
    }

    fn dispatch(
        &mut self,
        mut batch: Batch,
        is_probe: bool,
        is_stamped: bool,
        now: Instant,
    ) -> Dispatch {
        let own_deadline = if is_probe {
            saturating_deadline(now, self.delivery_timeout)
        } else {
            self.queued_deadline(&batch)
        };
        let deadline = self
            .next_expiry()
            .map_or(own_deadline, |expiry| expiry.min(own_deadline));
        let dispatch = Dispatch {
            body: batch.seal(is_stamped.then_some(self.epoch), &self.buffers),
            is_stamped,
            records: batch.entries.len(),
            epoch: self.epoch,
            deadline,
            once: is_probe,
            can_shrink: batch.can_shrink(),
        };
        self.in_flight = Some(InFlight {
            batch,
            is_probe,
            sent_at: now,
            deadline,
        });
        dispatch
    }

    /// The batch in flight is stored. `reply` has one result for each of its records.
    pub fn stored(&mut self, reply: Stored, now: Instant) {
        let Some(InFlight {
            batch,
            is_probe,
            sent_at,
            ..
        }) = self.in_flight.take()
        else {
            return;
        };
        self.batch_size.observe(batch.bytes().len(), now - sent_at);
        self.last_batch_len = batch.entries.len();
        self.outcomes
            .push((batch.ticket, Outcome::Stored(batch.entries, reply.results)));
        self.last_error = None;
        if is_probe {
            self.probe_backoff.reset();
            self.unblock();
        }

        let advice = reply.feedback;
        let is_pressed = advice.pressure > HIGH_PRESSURE;
        // `hot_key` measures a key's share, not load: any Feed with one busy key earns it.
        let pause = match advice.hot_key && !is_pressed {
            true => Duration::ZERO,
            false => Duration::from_millis(advice.retry_after_ms).min(MAX_THROTTLE),
        };
        // Obeying the server must not use up the records' time.
        self.not_before = now + pause;
        self.last_progress = self.not_before;
        self.advised = is_pressed.then(|| BatchLimits {
            records: advice
                .recommended_batch_count
                .try_into()
                .unwrap_or(usize::MAX),
            bytes: advice
                .recommended_batch_bytes
                .try_into()
                .unwrap_or(usize::MAX),
        });
    }

    /// Stops the lane, unless it has moved on from the `epoch` that was refused.
    pub fn fence(&mut self, epoch: u64, error: &Error) {
        if epoch == self.epoch {
            self.fenced
                .get_or_insert_with(|| error.clone().with_ambiguity(false));
        }
    }

    pub fn resume(&mut self, epoch: u64, now: Instant) {
        (self.epoch, self.fenced, self.next_probe) = (epoch, None, now);
    }

    pub fn advance_to(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
    }

    /// Each comes with the ticket of its batch.
    pub fn take_outcomes(&mut self) -> Vec<(Arc<Ticket>, Outcome)> {
        std::mem::take(&mut self.outcomes)
    }

    /// How many records were ever accepted.
    pub fn accepted(&self) -> u64 {
        self.next_number
    }

    /// Every record numbered below this has an outcome, if only an ambiguous one.
    pub fn reported_below(&self) -> u64 {
        let oldest = self
            .unreported()
            .filter_map(|batch| batch.entries.first())
            .map(|e| e.number);
        oldest.min().unwrap_or(self.next_number)
    }

    pub fn unreported_records(&self) -> usize {
        self.unreported().map(|batch| batch.entries.len()).sum()
    }

    pub fn unsettled_records(&self) -> usize {
        let batches = self.unsettled.iter().chain(self.batch_in_flight(true));
        self.never_settled + batches.map(|batch| batch.entries.len()).sum::<usize>()
    }

    fn unreported(&self) -> impl Iterator<Item = &Batch> {
        self.queue
            .iter()
            .chain(&self.held_back)
            .chain(self.batch_in_flight(false))
    }

    fn batch_in_flight(&self, is_probe: bool) -> Option<&Batch> {
        self.in_flight
            .as_ref()
            .filter(|sent| sent.is_probe == is_probe)
            .map(|sent| &sent.batch)
    }

    /// Waiting in a queue that moves is no failure, however slowly it moves.
    fn queued_deadline(&self, batch: &Batch) -> Instant {
        saturating_deadline(batch.opened.max(self.last_progress), self.delivery_timeout)
    }

    fn next_expiry(&self) -> Option<Instant> {
        let queued = self.queue.iter().map(|batch| self.queued_deadline(batch));
        let held = self
            .held_back
            .iter()
            .map(|batch| saturating_deadline(batch.opened, self.delivery_timeout));
        queued.chain(held).min()
    }

    fn requeue(&mut self, batch: Batch, is_probe: bool) {
        let list = if is_probe {
            &mut self.unsettled
        } else {
            &mut self.queue
        };
        if let Some(batch) = non_empty(batch) {
            list.push_front(batch);
        }
    }
}

impl Batch {
    fn can_shrink(&self) -> bool {
        self.entries.len() > 1 && self.bytes().len() > batch_size::MIN_BYTES
    }
}

fn non_empty(batch: Batch) -> Option<Batch> {
    (!batch.entries.is_empty()).then_some(batch)
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the Writer is closed")
}
