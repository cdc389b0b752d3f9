//! What a consumer's driver, its handlers and its handles share.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::State;
use super::meter::Meter;
use super::source::Position;
use crate::{Error, ErrorKind, Result};

pub(super) type OnError = Arc<dyn Fn(&Error) + Send + Sync>;

tokio::task_local! {
    /// The consumer whose handler is running.
    static HANDLING: Arc<Control>;
}

#[derive(Default)]
pub(super) struct Control {
    /// Set for a second driver of the same consumer. It has a turn and a queue of its own, and
    /// shares the rest.
    parent: Option<Arc<Control>>,
    child: OnceLock<Weak<Control>>,
    /// Wakes the handlers' task when a turn of either driver ends.
    pub turn_ended: Notify,
    stop: CancellationToken,
    /// Mirrors `stop`, whose own check takes a lock, for the check before each record.
    is_stopping: AtomicBool,
    /// The handlers' task is gone, so no record that is marked as running really is.
    pub calls_are_cancelled: AtomicBool,
    pub is_stream: AtomicBool,
    /// The application has asked its stream for a record, and has got none yet.
    pub stream_is_waiting: AtomicBool,
    /// Batches that the driver has sent and the handlers' task has not yet taken.
    pub queued_batches: AtomicUsize,
    /// Wakes the driver when a batch is taken or finished, or something is asked of it.
    pub progress: Notify,
    pub status: watch::Sender<Status>,
    pub position: OnceLock<Position>,
    pub meter: OnceLock<Meter>,
    pub handled: AtomicU64,
    pub retried: AtomicU64,
    pub failed: AtomicU64,
    pub dead_lettered: AtomicU64,
    pub on_error: Mutex<Option<OnError>>,
    pub last_error: Mutex<Option<Error>>,
    fatal_error: Mutex<Option<Error>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Status {
    pub state: State,
    pub caught_up_at: Option<Instant>,
    /// When somebody last began to wait for the consumer to catch up.
    pub awaited_at: Option<Instant>,
}

impl Control {
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.stop.cancel();
        if let Some(child) = self.living_child() {
            child.stop();
        }
    }

    pub fn child(self: &Arc<Self>) -> Arc<Self> {
        let child = Arc::new(Self {
            parent: Some(Arc::clone(self)),
            ..Self::default()
        });
        self.child.get_or_init(|| Arc::downgrade(&child));
        if self.is_stopping() {
            child.stop();
        }
        child
    }

    pub fn living_child(&self) -> Option<Arc<Self>> {
        self.child.get()?.upgrade()
    }

    #[inline]
    pub fn root(&self) -> &Self {
        self.parent.as_deref().unwrap_or(self)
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

    pub fn report(&self, error: &Error) {
        *self.root().last_error.lock() = Some(error.clone());
        let callback = self.root().on_error.lock().clone();
        match callback {
            Some(callback) => error.report_to(&*callback),
            None => tracing::warn!(?error, "a consumer met an error"),
        }
    }

    pub fn state(&self) -> State {
        self.status.borrow().state
    }

    pub fn set_state(&self, state: State) {
        self.status.send_modify(|status| status.state = state);
    }

    pub fn note_caught_up(&self, time: Instant) {
        (self.status)
            .send_modify(|status| status.caught_up_at = status.caught_up_at.max(Some(time)));
    }

    pub async fn as_handler<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        HANDLING.scope(Arc::clone(self), work).await
    }

    pub fn is_inside_handler(self: &Arc<Self>) -> bool {
        HANDLING.try_with(|running| Arc::ptr_eq(running, self)) == Ok(true)
    }

    /// Waits until `holds`, or the consumer has ended. Returns whether it holds.
    pub async fn wait_for(&self, holds: impl Fn(&Status) -> bool) -> bool {
        let mut changes = self.status.subscribe();
        let status = changes.wait_for(|status| holds(status) || status.state == State::Ended);
        status.await.is_ok_and(|status| holds(&status))
    }

    pub async fn ended(&self) -> Result<()> {
        self.wait_for(|_| false).await;
        self.outcome()
    }

    pub fn outcome(&self) -> Result<()> {
        self.fatal_error.lock().clone().map_or(Ok(()), Err)
    }
}

/// Owned by whatever runs the consumer, which has ended once this is dropped.
#[derive(Default)]
pub(super) struct Lifetime(pub Arc<Control>);

impl Drop for Lifetime {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(Error::new(
                ErrorKind::Handler,
                "the consumer's task, or the task that owned it, panicked",
            ));
        }
        self.0.stop();
        self.0.publish_counts();
        self.0.set_state(State::Ended);
    }
}
