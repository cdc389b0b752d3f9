//! A consumer as a `Stream`, whose items the application marks as finished.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::batch::RecordState;
use super::dispatcher::{Dispatcher, Inbox};
use super::failure::handler_failed;
use super::scheduler::{Job, Scheduler};
use super::{Consumer, ConsumerHandle};
use crate::{BoxError, Error, ErrorKind, Record, Result};

impl<K: Send + 'static, V: Send + 'static> Consumer<K, V> {
    /// Starts the consumer, and gives its records as a `Stream`.
    ///
    /// Call [`PendingRecord::done`] on each. Cancelling this, or dropping the stream, stops the
    /// consumer, and what was finished is committed in the background.
    pub async fn stream(self) -> Result<Deliveries<K, V>> {
        let handle = self.handle();
        handle.0.is_stream.store(true, Relaxed);
        let state = self.launch().await?.map(|(dispatcher, inbox)| {
            Box::new(StreamState {
                dispatcher,
                inbox,
                scheduler: Scheduler::new(false),
                failed: Arc::default(),
            })
        });
        let items = stream::unfold(state, async |state| {
            let mut state = state?;
            if let Some(record) = state.next().await {
                return Some((Ok(record), Some(state)));
            }
            let control = &state.dispatcher.control;
            // The final commit waits for pending records, whose holder may be waiting for this.
            let outcome = match Arc::strong_count(&state.failed) {
                1 => Box::pin(control.ended()).await,
                _ => control.outcome(),
            };
            outcome.err().map(|error| (Err(error), None))
        });
        Ok(Deliveries {
            items: items.fuse().boxed(),
            handle,
        })
    }
}

/// A consumer's records. An `Err` is what ended the consumer, and is the last item.
///
/// Records may be held and finished in any order, up to 32 MiB of them. Order per key among those
/// that are held at once is the application's to keep.
pub struct Deliveries<K, V> {
    items: BoxStream<'static, Result<PendingRecord<K, V>>>,
    handle: ConsumerHandle,
}

impl<K, V> Deliveries<K, V> {
    /// A handle that stops this consumer, waits for it and shows how it is doing.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }
}

impl<K, V> Stream for Deliveries<K, V> {
    type Item = Result<PendingRecord<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item = self.items.poll_next_unpin(context);
        (self.handle.0.stream_is_waiting).store(item.is_pending(), Relaxed);
        item
    }
}

impl<K, V> fmt::Debug for Deliveries<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Deliveries").field(&self.handle).finish()
    }
}

/// A record in the application's hands.
///
/// Dropping it without [`done`](Self::done) is a failed attempt: the record comes again, ahead of
/// those of its key that the stream has not yet given out.
#[derive(Debug)]
#[must_use = "call `done`, or the record counts as failed"]
pub struct PendingRecord<K, V> {
    record: Record<K, V>,
    completion: Completion,
}

impl<K, V> PendingRecord<K, V> {
    /// Marks the record as finished, so that progress can be committed past it.
    pub fn done(self) {
        self.completion.done();
    }

    /// Marks this attempt as failed, for this reason, which may be a [`Failure`](super::Failure).
    pub fn fail(self, cause: impl Into<BoxError>) {
        self.completion.fail(cause);
    }

    /// Whether work on the record may still begin. It may not once this process has lost its turn,
    /// or while it cannot tell, which matters for a record that has waited in a buffer.
    pub fn is_current(&self) -> bool {
        let job = self.completion.job.as_ref();
        job.is_some_and(|job| job.batch.turn.is_valid())
    }

    /// Separates the record from the duty to finish it.
    pub fn into_parts(self) -> (Record<K, V>, Completion) {
        (self.record, self.completion)
    }
}

impl<K, V> Deref for PendingRecord<K, V> {
    type Target = Record<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.record
    }
}

/// The duty to finish one record. Dropping it is a failed attempt.
#[must_use = "call `done`, or the record counts as failed"]
pub struct Completion {
    job: Option<Job>,
    failed: Arc<FailedJobs>,
}

impl Completion {
    /// Marks the record as finished, so that progress can be committed past it.
    pub fn done(mut self) {
        if let Some(Job { batch, index, .. }) = self.job.take() {
            batch.turn.control.root().handled.fetch_add(1, Relaxed);
            batch.finish(index);
        }
    }

    /// Marks this attempt as failed, for this reason, which may be a [`Failure`](super::Failure).
    pub fn fail(mut self, cause: impl Into<BoxError>) {
        if let Some(job) = self.job.take() {
            self.failed.push(job, handler_failed(cause));
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            let error = Error::new(ErrorKind::Handler, "the record was dropped unfinished");
            self.failed.push(job, error);
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

/// Attempts that have failed, which the stream deals with before it gives out another record.
#[derive(Default)]
struct FailedJobs {
    jobs: Mutex<Vec<(Job, Error)>>,
    /// Spares the usual record a lock.
    has_any: AtomicBool,
    added: Notify,
}

impl FailedJobs {
    fn push(&self, job: Job, error: Error) {
        job.batch.set_state(job.index, RecordState::WAITING);
        let mut jobs = self.jobs.lock();
        jobs.push((job, error));
        self.has_any.store(true, Release);
        self.added.notify_one();
    }

    fn take(&self) -> Vec<(Job, Error)> {
        let mut jobs = self.jobs.lock();
        self.has_any.store(false, Release);
        std::mem::take(&mut jobs)
    }
}

struct StreamState<K, V> {
    dispatcher: Dispatcher<K, V>,
    inbox: Inbox,
    scheduler: Scheduler,
    failed: Arc<FailedJobs>,
}

impl<K: 'static, V: 'static> StreamState<K, V> {
    /// The next record, or `None` once the consumer is stopping.
    async fn next(&mut self) -> Option<PendingRecord<K, V>> {
        while !self.dispatcher.control.is_stopping() {
            if self.failed.has_any.load(Acquire) {
                Box::pin(self.settle_failures()).await;
                continue;
            }
            let handled = self.dispatcher.control.handled.load(Relaxed);
            let Some(job) = self.scheduler.next(handled, Instant::now) else {
                Box::pin(self.wait()).await;
                continue;
            };
            let (batch, index, number) = (&job.batch, job.index, job.attempts.number());
            if !batch.try_start(index, number) && !Box::pin(batch.start(index, number)).await {
                continue;
            }
            match self.dispatcher.decode(batch, index, number) {
                Ok(record) => {
                    let (job, failed) = (Some(job), Arc::clone(&self.failed));
                    let completion = Completion { job, failed };
                    return Some(PendingRecord { record, completion });
                }
                Err(undecodable) => self.failed.push(job, undecodable),
            }
        }
        None
    }

    async fn settle_failures(&mut self) {
        let Dispatcher {
            retries, control, ..
        } = &self.dispatcher;
        for (mut job, error) in self.failed.take() {
            let retry = retries.after_failure(&job.batch, job.index, error, &mut job.attempts);
            if let Some(time) = retry.await {
                self.scheduler
                    .retry(job, time, control.handled.load(Relaxed));
            }
        }
    }

    async fn wait(&mut self) {
        tokio::select! {
            biased;
            () = self.failed.added.notified() => {}
            () = self.inbox.feed(&mut self.scheduler) => {}
        }
    }
}
