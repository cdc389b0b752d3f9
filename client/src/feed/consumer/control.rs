//! What a consumer's fetching task, its handlers and its handles share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

pub(super) type OnError = Arc<dyn Fn(&Error) + Send + Sync>;

tokio::task_local! {
    /// The consumer whose handler is running.
    static HANDLING: Arc<Control>;
}

#[derive(Default)]
pub(super) struct Control {
    stop: CancellationToken,
    /// Mirrors `stop`, whose own check takes a lock, for the check before each record.
    is_stopping: AtomicBool,
    /// How many records the application has in hand.
    in_hand: AtomicUsize,
    /// Wakes the fetching task when a page is finished, or the last record is let go.
    pub progress: Notify,
    pub is_standing_by: AtomicBool,
    pub caught_up_at: Mutex<Option<Instant>>,
    pub on_error: Mutex<Option<OnError>>,
    last_error: Mutex<Option<Error>>,
    fatal_error: Mutex<Option<Error>>,
    has_ended: watch::Sender<bool>,
}

impl Control {
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.stop.cancel();
    }

    /// Stops the consumer, which then ends with the first such error.
    pub fn fail(&self, error: Error) {
        self.fatal_error.lock().get_or_insert(error);
        self.stop();
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Runs `work`, unless or until the consumer is told to stop.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            output = work => Some(output),
        }
    }

    /// Returns `false` if the consumer is told to stop meanwhile.
    pub async fn pause(&self, duration: Duration) -> bool {
        self.unless_stopped(tokio::time::sleep(duration))
            .await
            .is_some()
    }

    pub fn report(&self, error: &Error) {
        *self.last_error.lock() = Some(error.clone());
        let callback = self.on_error.lock().clone();
        match callback {
            Some(callback) => error.report_to(&*callback),
            None => tracing::warn!(?error, "a consumer met an error"),
        }
    }

    /// Holds the final commit back until the guard is dropped. Fails once stopping.
    pub fn take_in_hand(self: &Arc<Self>) -> Option<InHand> {
        self.in_hand.fetch_add(1, SeqCst);
        let guard = InHand(Arc::clone(self));
        (!self.is_stopping()).then_some(guard)
    }

    pub fn has_records_in_hand(&self) -> bool {
        self.in_hand.load(SeqCst) > 0
    }

    pub async fn as_handler<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        HANDLING.scope(Arc::clone(self), work).await
    }

    pub async fn ended(&self) -> Result<()> {
        // The sender lives in `self`, so this cannot fail.
        let _ = self
            .has_ended
            .subscribe()
            .wait_for(|has_ended| *has_ended)
            .await;
        self.outcome()
    }

    pub fn outcome(&self) -> Result<()> {
        self.fatal_error.lock().clone().map_or(Ok(()), Err)
    }
}

pub(super) struct InHand(Arc<Control>);

impl Drop for InHand {
    fn drop(&mut self) {
        if self.0.in_hand.fetch_sub(1, SeqCst) == 1 && self.0.is_stopping() {
            self.0.progress.notify_one();
        }
    }
}

/// Owned by whatever runs the consumer, which has ended once this is dropped.
#[derive(Default)]
pub(super) struct Lifetime(pub Arc<Control>);

impl Drop for Lifetime {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(Error::new(
                crate::ErrorKind::Handler,
                "the consumer's task, or the task that owned it, panicked",
            ));
        }
        self.0.stop();
        self.0.has_ended.send_replace(true);
    }
}

/// Watches and stops a [`Consumer`](crate::Consumer) from any task, its own handler included.
#[derive(Clone)]
pub struct ConsumerHandle(pub(super) Arc<Control>);

impl ConsumerHandle {
    /// Asks the consumer to stop. It hands out no further record, waits for those in hand, commits
    /// what was finished, and lets another process take over.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Waits until the consumer has ended, and gives the error that ended it, if any.
    ///
    /// Inside the consumer's own handler it returns at once, as the consumer is waiting for that
    /// handler. Cancelling only ends the wait.
    pub async fn stopped(&self) -> Result<()> {
        if HANDLING
            .try_with(|running| Arc::ptr_eq(running, &self.0))
            .unwrap_or(false)
        {
            return self.0.outcome();
        }
        self.0.ended().await
    }

    /// The latest error that the consumer met, whether or not it has recovered since.
    pub fn last_error(&self) -> Option<Error> {
        self.0.last_error.lock().clone()
    }

    /// The latest moment at which the Feed was seen to hold nothing that is not committed. It
    /// stands still during an outage, and while standing by.
    pub fn caught_up_at(&self) -> Option<Instant> {
        *self.0.caught_up_at.lock()
    }

    /// Whether another process is the active one, and this one waits to take over.
    pub fn is_standing_by(&self) -> bool {
        self.0.is_standing_by.load(Relaxed)
    }
}

impl fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerHandle")
            .field("is_stopping", &self.0.is_stopping())
            .finish()
    }
}
