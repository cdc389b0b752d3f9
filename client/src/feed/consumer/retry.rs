//! What becomes of a record after a failed attempt.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::{Batch, RecordId, RecordState};
use super::control::Control;
use super::dead_letter::DeadLetters;
use super::driver::CONFIRMATIONS;
use super::failure::Blame;
use super::settings::{OnFailure, Settings};
use super::takeover::Timing;
use crate::runtime::{Backoff, saturating_deadline};
use crate::{Error, ErrorKind, Name, RawRecord, Result, RetryPolicy};

const MAX_REMEMBERED_TIMEOUTS: usize = 4096;

/// The attempts that one record, or one page, has had.
#[derive(Default)]
pub(super) struct Attempts(Option<Box<Failed>>);

struct Failed {
    made: u32,
    /// Those that count towards the limit.
    counted: u32,
    is_postponed: bool,
    delays: Backoff,
}

impl Attempts {
    /// How many have failed.
    #[inline]
    pub fn made(&self) -> u32 {
        self.0.as_ref().map_or(0, |failed| failed.made)
    }

    /// Whether the handler has asked for a later attempt, which is no sign of an outage.
    pub fn is_postponed(&self) -> bool {
        self.0.as_ref().is_some_and(|failed| failed.is_postponed)
    }

    /// The number of the next one.
    #[inline]
    pub fn number(&self) -> u32 {
        self.made().saturating_add(1)
    }
}

enum Destination {
    Stop,
    Skip,
    DeadLetters(DeadLetters),
}

pub(super) struct Retries {
    control: Arc<Control>,
    destination: Destination,
    max_attempts: u32,
    backoff: RetryPolicy,
    timing: Timing,
    pub handler_timeout: Duration,
    /// These outlast a turn, or replicas would pass a record that always hangs to and fro for ever.
    timeouts: Mutex<HashMap<RecordId, u32>>,
}

impl Retries {
    pub async fn new(settings: &Settings, consumer: &Name, control: &Arc<Control>) -> Result<Self> {
        let destination = match &settings.on_failure {
            OnFailure::Stop => Destination::Stop,
            OnFailure::Skip => Destination::Skip,
            OnFailure::DeadLetter(feed) => {
                Destination::DeadLetters(DeadLetters::open(&settings.feed, consumer, feed).await?)
            }
        };
        Ok(Self {
            control: Arc::clone(control),
            destination,
            max_attempts: settings.attempts,
            backoff: settings.backoff,
            timing: Timing::new(settings.takeover_after, settings.idle_poll),
            handler_timeout: settings.handler_timeout(),
            timeouts: Mutex::default(),
        })
    }

    /// Reports a failed attempt at the record or page that begins at `index`. Returns when to try
    /// again, or `None` if that was the last.
    pub fn judge(
        &self,
        batch: &Batch,
        index: usize,
        error: &Error,
        attempts: &mut Attempts,
    ) -> Option<Instant> {
        self.control.report(error);
        let failed = attempts.0.get_or_insert_with(|| {
            Box::new(Failed {
                made: 0,
                counted: 0,
                is_postponed: false,
                delays: self.backoff.backoff(),
            })
        });
        failed.made = failed.made.saturating_add(1);
        let timeouts = match error.kind() {
            ErrorKind::TimedOut => self.count_timeout(batch.ids[index]),
            _ => 0,
        };
        let delay = match Blame::of(error) {
            // Whoever has the turn now will try it.
            _ if batch.turn.is_over() => Duration::ZERO,
            Blame::Rejected => return None,
            Blame::RetryAfter(delay) => {
                failed.is_postponed = true;
                delay
            }
            Blame::Cluster => failed.delays.next_delay(),
            Blame::Record => {
                failed.counted = failed.counted.saturating_add(1).max(timeouts);
                if failed.counted >= self.max_attempts {
                    return None;
                }
                failed.delays.next_delay()
            }
        };
        if self.handler_timeout.saturating_mul(timeouts) >= self.timing.takeover_after {
            batch.turn.pause();
        }
        self.control.retried.fetch_add(1, Relaxed);
        batch.set_state(index, RecordState::RETRYING);
        Some(saturating_deadline(Instant::now(), delay))
    }

    fn count_timeout(&self, id: RecordId) -> u32 {
        let mut timeouts = self.timeouts.lock();
        if timeouts.len() >= MAX_REMEMBERED_TIMEOUTS {
            timeouts.clear();
        }
        *timeouts
            .entry(id)
            .and_modify(|count| *count += 1)
            .or_insert(1)
    }

    /// Deals with a record's failed attempt, and returns when to try again. Otherwise the record
    /// is finished, or the turn or the consumer is ending.
    pub async fn after_failure(
        &self,
        batch: &Batch,
        index: usize,
        error: Error,
        attempts: &mut Attempts,
    ) -> Option<Instant> {
        let record = batch.records.record(index);
        let error = match error.record() {
            Some(_) => error,
            None => error.with_record(record.clone()),
        };
        if let Some(time) = self.judge(batch, index, &error, attempts) {
            return Some(time);
        }
        let is_finished = match &self.destination {
            Destination::Skip => {
                tracing::info!(cursor = %record.cursor(), "skipped a record");
                true
            }
            Destination::Stop => {
                self.control.failed.fetch_add(1, Relaxed);
                self.control.fail(error);
                false
            }
            Destination::DeadLetters(letters) => {
                self.write_dead_letter(letters, batch, &record, &error)
                    .await
            }
        };
        if is_finished {
            self.control.failed.fetch_add(1, Relaxed);
            batch.finish(index);
        } else {
            batch.set_state(index, RecordState::RETRYING);
        }
        None
    }

    async fn write_dead_letter(
        &self,
        letters: &DeadLetters,
        batch: &Batch,
        record: &RawRecord,
        error: &Error,
    ) -> bool {
        let (mut delays, mut refusals, mut refused_since) = (self.backoff.backoff(), 0, None);
        loop {
            let Err(unwritten) = letters.write(&batch.turn.feed, record, error).await else {
                tracing::info!(cursor = %record.cursor(), "dead-lettered a record");
                self.control.dead_lettered.fetch_add(1, Relaxed);
                return true;
            };
            let unwritten = (unwritten.with_context("the dead letter")).with_record(record.clone());
            self.control.report(&unwritten);
            let now = Instant::now();
            if unwritten.is_refused() {
                refusals += 1;
                let refused_for = now - *refused_since.get_or_insert(now);
                if refusals >= CONFIRMATIONS && refused_for >= self.timing.refusal_grace() {
                    self.control.fail(unwritten);
                }
            } else {
                (refusals, refused_since) = (0, None);
            }
            let retry_at = saturating_deadline(now, delays.next_delay());
            if !batch.turn.sleep_until(retry_at).await {
                return false;
            }
        }
    }
}
