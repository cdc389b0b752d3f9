//! Chooses the next record to hand out, so that a slow or failing key holds up no other.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::Instant;

use super::batch::{Batch, Turn};
use super::retry::Attempts;

/// When this many records in a row have failed, the cause is an outage and not the records. New
/// ones then wait and keep their attempts, but for one probe in each round of retries.
const MAX_FAILURE_STREAK: usize = 64;

/// One record to handle.
pub(super) struct Job {
    pub batch: Arc<Batch>,
    pub index: usize,
    pub attempts: Attempts,
    order: u64,
}

impl Job {
    fn key(&self) -> u64 {
        self.batch.ids[self.index].key
    }
}

/// The records of a key that is busy, or waits for a retry.
#[derive(Default)]
struct KeyQueue {
    jobs: VecDeque<Job>,
    is_running: bool,
    retry_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Scheduler {
    /// Whether a key's next record waits until the last is [`finished`](Self::finished).
    is_exclusive: bool,
    /// Those that jobs may belong to: one of each driver.
    turns: Vec<Arc<Turn>>,
    fresh: Option<(Arc<Batch>, usize)>,
    next_order: u64,
    keys: HashMap<u64, KeyQueue>,
    ready_keys: VecDeque<u64>,
    retries: BinaryHeap<Reverse<(Instant, u64)>>,
    failure_streak: usize,
    retries_since_probe: usize,
    /// The consumer's count of handled records at the last failure.
    handled: u64,
}

impl Scheduler {
    pub fn new(is_exclusive: bool) -> Self {
        Self {
            is_exclusive,
            ..Self::default()
        }
    }

    pub fn wants_batch(&self) -> bool {
        self.fresh.is_none()
    }

    pub fn add(&mut self, batch: Arc<Batch>) {
        self.drop_ended_turns();
        if !self.turns.iter().any(|turn| Arc::ptr_eq(turn, &batch.turn)) {
            self.turns.push(Arc::clone(&batch.turn));
        }
        self.fresh = Some((batch, 0));
    }

    pub fn next_retry_at(&self) -> Option<Instant> {
        self.retries.peek().map(|Reverse((time, _))| *time)
    }

    /// The next record that may start. `handled` counts the consumer's successes so far.
    #[inline]
    pub fn next(&mut self, handled: u64, now: impl FnOnce() -> Instant) -> Option<Job> {
        self.drop_ended_turns();
        if !self.retries.is_empty() {
            self.wake_keys(now());
        }
        if let Some(job) = self.next_queued() {
            return Some(job);
        }
        let is_outage = self.handled == handled
            && self.failure_streak.min(self.retries.len()) >= MAX_FAILURE_STREAK;
        if is_outage && self.retries_since_probe < MAX_FAILURE_STREAK {
            return None;
        }
        let job = self.next_fresh()?;
        self.retries_since_probe = 0;
        Some(job)
    }

    /// Calls that are still running keep their keys busy, for the records that come again.
    #[inline]
    fn drop_ended_turns(&mut self) {
        if self.turns.extract_if(.., |turn| turn.is_over()).count() == 0 {
            return;
        }
        self.fresh.take_if(|(batch, _)| batch.turn.is_over());
        self.keys.retain(|key, queue| {
            if queue
                .jobs
                .front()
                .is_some_and(|job| job.batch.turn.is_over())
            {
                queue.retry_at = None;
                self.ready_keys.push_back(*key);
            }
            queue.jobs.retain(|job| !job.batch.turn.is_over());
            queue.is_running || !queue.jobs.is_empty()
        });
        let is_awaited = |key| {
            self.keys
                .get(&key)
                .is_some_and(|queue| queue.retry_at.is_some())
        };
        self.retries.retain(|Reverse((_, key))| is_awaited(*key));
    }

    fn wake_keys(&mut self, now: Instant) {
        while let Some(&Reverse((time, key))) = self.retries.peek().filter(|next| next.0.0 <= now) {
            self.retries.pop();
            if let Some(queue) = self.keys.get_mut(&key)
                && queue.retry_at.take_if(|at| *at == time).is_some()
            {
                self.ready_keys.push_back(key);
                self.retries_since_probe += 1;
            }
        }
    }

    #[inline]
    fn next_queued(&mut self) -> Option<Job> {
        while let Some(key) = self.ready_keys.pop_front() {
            let is_ready = |queue: &&mut KeyQueue| !queue.is_running && queue.retry_at.is_none();
            let Some(queue) = self.keys.get_mut(&key).filter(is_ready) else {
                continue;
            };
            let job = queue.jobs.pop_front();
            if self.is_exclusive && job.is_some() {
                queue.is_running = true;
            } else if queue.jobs.is_empty() {
                self.keys.remove(&key);
            } else {
                self.ready_keys.push_front(key);
            }
            if job.is_some() {
                return job;
            }
        }
        None
    }

    #[inline]
    fn next_fresh(&mut self) -> Option<Job> {
        let (batch, next) = self.fresh.as_mut()?;
        while *next < batch.ids.len() {
            let index = std::mem::replace(next, *next + 1);
            if batch.is_finished(index) {
                continue;
            }
            self.next_order += 1;
            let job = Job {
                batch: Arc::clone(batch),
                index,
                attempts: Attempts::default(),
                order: self.next_order,
            };
            if let Some(queue) = self.keys.get_mut(&job.key()) {
                queue.jobs.push_back(job);
                continue;
            }
            if self.is_exclusive {
                self.keys.entry(job.key()).or_default().is_running = true;
            }
            return Some(job);
        }
        self.fresh = None;
        None
    }

    /// The job will not be tried again, so its key's next one may start.
    pub fn finished(&mut self, job: &Job) {
        let key = job.key();
        match self.keys.get_mut(&key) {
            Some(queue) if !queue.jobs.is_empty() => {
                queue.is_running = false;
                self.ready_keys.push_back(key);
            }
            _ => drop(self.keys.remove(&key)),
        }
    }

    /// Holds the job, and the later ones of its key, back until `time`.
    pub fn retry(&mut self, job: Job, time: Instant, handled: u64) {
        if job.batch.turn.is_over() {
            return self.finished(&job);
        }
        if std::mem::replace(&mut self.handled, handled) != handled {
            self.failure_streak = 0;
        }
        self.failure_streak +=
            usize::from(job.attempts.made() <= 1 && !job.attempts.is_postponed());
        let key = job.key();
        let queue = self.keys.entry(key).or_default();
        let place = queue.jobs.partition_point(|other| other.order < job.order);
        queue.jobs.insert(place, job);
        queue.is_running = false;
        if queue.retry_at < Some(time) {
            queue.retry_at = Some(time);
            self.retries.push(Reverse((time, key)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::batch::{any_turn, ids};
    use super::*;
    use crate::protocol::RawPage;

    const SECOND: Duration = Duration::from_secs(1);

    fn batch(records: &str) -> Arc<Batch> {
        let turn = any_turn();
        Arc::new(Batch::new(
            RawPage::default(),
            ids(records),
            &turn,
            Instant::now(),
        ))
    }

    fn start_all(scheduler: &mut Scheduler, handled: u64, now: Instant) -> Vec<Job> {
        std::iter::from_fn(|| scheduler.next(handled, || now)).collect()
    }

    fn numbers(jobs: &[Job]) -> Vec<u64> {
        Vec::from_iter(jobs.iter().map(|job| job.batch.ids[job.index].message))
    }

    #[test]
    fn a_key_runs_one_record_at_a_time_and_its_retry_comes_first() {
        let (mut scheduler, now) = (Scheduler::new(true), Instant::now());
        scheduler.add(batch("a1 a2 b3 b4"));
        let mut jobs = start_all(&mut scheduler, 0, now);
        assert_eq!(numbers(&jobs), [1, 3]);
        scheduler.retry(jobs.remove(0), now + SECOND, 0);
        scheduler.finished(&jobs[0]);
        assert_eq!(numbers(&start_all(&mut scheduler, 0, now)), [4]);
        assert_eq!(numbers(&start_all(&mut scheduler, 0, now + SECOND)), [1]);
    }

    #[test]
    fn a_streams_failed_records_come_again_in_order_and_ahead_of_their_key() {
        let (mut scheduler, now) = (Scheduler::new(false), Instant::now());
        scheduler.add(batch("a1 a2 a3 b4"));
        let [first, second] = [(); 2].map(|()| scheduler.next(0, || now).unwrap());
        scheduler.retry(second, now + SECOND, 0);
        scheduler.retry(first, now + 2 * SECOND, 0);
        assert_eq!(numbers(&start_all(&mut scheduler, 0, now + SECOND)), [4]);
        let later = start_all(&mut scheduler, 0, now + 2 * SECOND);
        assert_eq!(numbers(&later), [1, 2, 3]);
    }

    #[test]
    fn an_outage_uses_up_the_attempts_of_few_records() {
        let (mut scheduler, now) = (Scheduler::new(true), Instant::now());
        let records: String = ('0'..='z').map(|key| format!("{key}1 ")).collect();
        scheduler.add(batch(&records));
        let mut failed = 0;
        while let Some(job) = scheduler.next(0, || now) {
            scheduler.retry(job, now + SECOND, 0);
            failed += 1;
        }
        assert_eq!(failed, MAX_FAILURE_STREAK);
        assert_eq!(start_all(&mut scheduler, 1, now).len(), 11);
    }

    #[test]
    fn a_new_turn_waits_only_for_the_calls_that_still_run() {
        let (mut scheduler, now, old) = (Scheduler::new(true), Instant::now(), batch("a1 a2 b3"));
        scheduler.add(Arc::clone(&old));
        let mut jobs = start_all(&mut scheduler, 0, now);
        scheduler.retry(jobs.remove(1), now + SECOND, 0);
        old.turn.end();
        scheduler.add(batch("a1 a2 b3"));
        assert_eq!(numbers(&start_all(&mut scheduler, 0, now)), [3]);
        scheduler.finished(&jobs[0]);
        assert_eq!(numbers(&start_all(&mut scheduler, 0, now)), [1]);
    }
}
