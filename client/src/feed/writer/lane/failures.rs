//! What a lane does when a batch is not stored.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{BatchSize, InFlight, Lane, Outcome, closed, non_empty};
use crate::protocol::frames::append::Frame;
use crate::runtime::saturating_deadline;
use crate::wire::ErrorCode;
use crate::writer::batch::{Batch, Entry, Recipient};
use crate::writer::failed_keys::FailedKeys;
use crate::writer::undelivered::{Settlement, Undelivered};
use crate::{Error, ErrorKind, Result};

/// A lane that wakes this long after a deadline was paused.
const PAUSE_THRESHOLD: Duration = Duration::from_secs(1);

/// What a failed request says about its batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::writer) enum Failure {
    /// Retries ran out, or were cut off; more may help.
    Outage,
    /// The batch is fine, and can go again at once: in another form, or under another epoch.
    Resend,
    /// Some record's id is stored with other content. Others may have been stored meanwhile.
    Conflict,
    /// The batch, or some record in it, is too large.
    TooLarge,
    /// No record of the batch can be sent as things stand.
    Refused,
}

impl Failure {
    pub fn of(error: &Error) -> Self {
        if error.is_stale_session() {
            Self::Resend
        } else if error.is_transient() || error.kind() == ErrorKind::Closed {
            Self::Outage
        } else if error.is(ErrorCode::RequestIdConflict) {
            Self::Conflict
        } else if error.is(ErrorCode::BodyTooLarge)
            || error.is(ErrorCode::AppendInvalid)
            || error.kind() == ErrorKind::Invalid
        {
            Self::TooLarge
        } else {
            Self::Refused
        }
    }
}

impl Lane {
    /// The batch in flight failed with `error`.
    pub fn failed(&mut self, failure: Failure, error: &Error, now: Instant) {
        let Some(InFlight {
            mut batch,
            is_probe,
            deadline,
            ..
        }) = self.in_flight.take()
        else {
            return;
        };
        if error.is_ambiguous() || failure == Failure::Conflict {
            batch
                .entries
                .iter_mut()
                .for_each(|entry| entry.maybe_stored = true);
        }
        match failure {
            Failure::Resend => self.requeue(batch, is_probe),
            // The link may have become slow.
            Failure::Outage if error.0.is_timeout() && batch.can_shrink() => {
                self.batch_size = BatchSize::new();
                self.last_error = Some(error.clone());
                self.requeue(batch, is_probe);
            }
            // The server does not say which record it means, so halving has to find it.
            Failure::Conflict | Failure::TooLarge if batch.entries.len() > 1 => {
                let half = batch.entries.len() / 2;
                // Keys are checked here, so this server takes fewer records than the contract says.
                if error.is(ErrorCode::AppendInvalid) {
                    self.limits.records = self.limits.records.min(half);
                }
                let (first, second) = batch.split_at(half);
                self.requeue(second, is_probe);
                self.requeue(first, is_probe);
                self.last_progress = now;
            }
            Failure::Conflict | Failure::TooLarge => {
                if failure == Failure::Conflict
                    && batch.entries.iter().all(|entry| entry.is_derived)
                {
                    for entry in std::mem::take(&mut batch.entries) {
                        self.report(&batch, Outcome::AlreadyWritten(entry));
                    }
                } else {
                    self.fail_with_successors(batch, error);
                }
                self.last_progress = now;
                self.unblock();
            }
            Failure::Outage | Failure::Refused if is_probe => {
                let asked = error
                    .0
                    .retry_after()
                    .unwrap_or_default()
                    .min(self.delivery_timeout);
                self.next_probe =
                    saturating_deadline(now, self.probe_backoff.next_delay().max(asked));
                self.requeue(batch, true);
            }
            Failure::Outage => {
                self.last_error = Some(error.clone());
                self.not_before = deadline;
                self.requeue(batch, false);
            }
            Failure::Refused => {
                let unsent = self.give_up(batch, error);
                self.fail_successors(&unsent, error);
            }
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let Some(expiry) = self.next_expiry().filter(|expiry| *expiry <= now) else {
            return;
        };
        // Records that waited out a pause of the process have yet to have their attempt.
        if self.last_error.is_none() && now > expiry + PAUSE_THRESHOLD {
            self.last_progress = now;
        }
        let timeout = self.delivery_timeout;
        let timed_out =
            |reason| Error::new(ErrorKind::TimedOut, format!("{reason} for {timeout:?}"));
        let is_old = |since: Instant| saturating_deadline(since, timeout) <= now;

        let held = take_where(&mut self.held_back, |batch| is_old(batch.opened));
        self.give_up_all(
            held,
            &timed_out("an earlier record of its key stayed unsettled"),
        );
        if is_old(self.last_progress) {
            let cause = self
                .last_error
                .clone()
                .unwrap_or_else(|| timed_out("nothing could be sent"));
            self.give_up_where(&cause, |batch| is_old(batch.opened));
        }
    }

    pub(super) fn give_up_where(&mut self, cause: &Error, is_due: impl Fn(&Batch) -> bool) {
        let mut due = take_where(&mut self.held_back, &is_due);
        due.extend(take_where(&mut self.queue, &is_due));
        self.give_up_all(due, cause);
    }

    fn give_up_all(&mut self, batches: Vec<Batch>, cause: &Error) {
        let unsent = batches
            .into_iter()
            .flat_map(|batch| self.give_up(batch, cause))
            .collect();
        self.fail_successors(&unsent, cause);
    }

    /// Reports a batch's records. Those that may be stored stay, and block their keys. Returns
    /// the keys of the others.
    fn give_up(&mut self, batch: Batch, cause: &Error) -> HashSet<Vec<u8>> {
        let (mut ambiguous, unsent) = batch.partition(|_, entry, _| entry.maybe_stored);
        self.blocked_keys.extend(ambiguous.keys().map(Vec::from));
        for index in 0..ambiguous.entries.len() {
            let settlement = Settlement::new(self.home.clone());
            let mut record = to_undelivered(&ambiguous, &ambiguous.entries[index]);
            record.settlement = Some(Arc::clone(&settlement));
            let caller = std::mem::replace(
                &mut ambiguous.entries[index].recipient,
                Recipient::Late(settlement),
            );
            let error = cause.clone().with_ambiguity(true).with_undelivered(record);
            self.report(&ambiguous, Outcome::Ambiguous(caller, error));
        }
        // A failure that nobody awaits is told of when its ticket is dropped, so let that go.
        ambiguous.ticket = Arc::default();
        self.unsettled.extend(non_empty(ambiguous));

        let keys = unsent.keys().map(Vec::from).collect();
        self.fail(unsent, &cause.clone().with_ambiguity(false));
        keys
    }

    fn fail_with_successors(&mut self, batch: Batch, cause: &Error) {
        let keys = batch.keys().map(Vec::from).collect();
        self.fail(batch, &cause.clone().with_ambiguity(false));
        self.fail_successors_in(&keys, cause, |lane| &mut lane.unsettled);
        self.fail_successors(&keys, cause);
    }

    /// Storing a record after an earlier one of its key has failed would break the key's order.
    fn fail_successors(&mut self, keys: &HashSet<Vec<u8>>, cause: &Error) {
        self.fail_successors_in(keys, cause, |lane| &mut lane.held_back);
        self.fail_successors_in(keys, cause, |lane| &mut lane.queue);
    }

    /// None of these is stored: a range stores its part of a batch in order, and stops at a fault.
    fn fail_successors_in(
        &mut self,
        keys: &HashSet<Vec<u8>>,
        cause: &Error,
        list: fn(&mut Self) -> &mut VecDeque<Batch>,
    ) {
        if keys.is_empty() {
            return;
        }
        let error = predecessor_failed(cause.clone());
        for batch in std::mem::take(list(self)) {
            if !batch.keys().any(|key| keys.contains(key)) {
                list(self).push_back(batch);
                continue;
            }
            let (successors, others) = batch.partition(|_, _, frame| keys.contains(frame.key()));
            self.fail(successors, &error);
            list(self).extend(non_empty(others));
        }
    }

    fn fail(&mut self, mut batch: Batch, error: &Error) {
        for entry in std::mem::take(&mut batch.entries) {
            let mut record = to_undelivered(&batch, &entry);
            // The caller of an unsettled record has already been told.
            if let Recipient::Slot(_) = entry.recipient {
                record.key_failure = Some(self.failed_keys.insert(record.key(), error));
            }
            let error = error.clone().with_undelivered(record);
            self.report(&batch, Outcome::Failed(entry, error));
        }
    }

    /// Refuses a record whose key has a failure that the caller has not seen.
    #[cold]
    pub(super) fn check_key(&mut self, frame: &[u8], is_derived: bool) -> Result<()> {
        match self.failed_keys.refusal(Frame(frame).key()) {
            Some(cause) => {
                Err(predecessor_failed(cause).with_undelivered(Undelivered::new(frame, is_derived)))
            }
            None => Ok(()),
        }
    }

    /// The caller has learned of every failure so far.
    pub fn reopen_failed_keys(&mut self) {
        self.failed_keys = FailedKeys::default();
    }

    fn report(&mut self, batch: &Batch, outcome: Outcome) {
        self.outcomes.push((Arc::clone(&batch.ticket), outcome));
    }

    pub(super) fn drop_abandoned(&mut self) {
        let is_abandoned = |entry: &Entry| match &entry.recipient {
            Recipient::Late(settlement) => settlement.is_abandoned(),
            Recipient::Slot(..) => false,
        };
        if !self
            .unsettled
            .iter()
            .flat_map(|batch| &batch.entries)
            .any(is_abandoned)
        {
            return;
        }
        let error = Error::new(ErrorKind::Ambiguous, "the record was abandoned");
        for batch in std::mem::take(&mut self.unsettled) {
            let (abandoned, kept) = batch.partition(|_, entry, _| is_abandoned(entry));
            self.fail(abandoned, &error);
            self.unsettled.extend(non_empty(kept));
        }
        self.unblock();
    }

    pub(super) fn stop_settling(&mut self) {
        for batch in std::mem::take(&mut self.unsettled) {
            self.never_settled += batch.entries.len();
            self.fail(batch, &closed().with_ambiguity(true));
        }
    }

    /// Lets held records try again, after some unsettled ones have left.
    pub(super) fn unblock(&mut self) {
        self.blocked_keys = self
            .unsettled
            .iter()
            .flat_map(Batch::keys)
            .map(Vec::from)
            .collect();
        while let Some(batch) = self.held_back.pop_back() {
            self.queue.push_front(batch);
        }
    }
}

fn take_where(list: &mut VecDeque<Batch>, is_taken: impl Fn(&Batch) -> bool) -> Vec<Batch> {
    let (taken, kept): (Vec<_>, Vec<_>) = list.drain(..).partition(is_taken);
    list.extend(kept);
    taken
}

fn to_undelivered(batch: &Batch, entry: &Entry) -> Undelivered {
    Undelivered::new(batch.frame(entry).0, entry.is_derived)
}

fn predecessor_failed(cause: Error) -> Error {
    Error::new(
        ErrorKind::PredecessorFailed,
        "an earlier record of its key failed",
    )
    .with_source(cause)
}
