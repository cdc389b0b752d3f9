//! What all tasks of one pipeline share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;
use whitewater_client::runtime::{Backoff, panic_message};
use whitewater_client::{BoxError, Bytes, Error, ErrorKind, Name, Result};

use crate::identity::Digest;
use crate::{BadEvent, Event};

pub(crate) type Task = BoxFuture<'static, Result<()>>;

pub(crate) struct Control {
    pub name: Name,
    pub name_digest: Digest,
    pub settings: Mutex<Settings>,
    pub source_count: AtomicU64,
    pub finished_events: AtomicU64,
    pub written_events: AtomicU64,
    pub replayed_events: AtomicU64,
    pub bad_events: AtomicU64,
    /// Whether a source gives its events other ids than version 0.1.0 did.
    pub has_former_ids: AtomicBool,
    tasks: mpsc::UnboundedSender<Task>,
    stop: CancellationToken,
    /// How many [`WaitingGuard`]s there are.
    waiting: watch::Sender<usize>,
    error: OnceLock<Error>,
    /// Reported only if there is no `error`, since a failing task drops its events first.
    dropped_event: OnceLock<Error>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub policy: Policy,
    pub on_bad_event: Arc<dyn Fn(&BadEvent) + Send + Sync>,
    pub on_error: Arc<dyn Fn(&Error) + Send + Sync>,
    pub drain_timeout: Duration,
}

#[derive(Clone)]
pub(crate) enum Policy {
    Stop,
    Skip,
    /// A queued letter is unfinished, so its source's window bounds this queue.
    DeadLetter(Name, mpsc::UnboundedSender<Event<Bytes, Bytes>>),
}

/// While this lives, a source is waiting for its events to be finished.
pub(crate) struct WaitingGuard(watch::Sender<usize>);

impl Drop for WaitingGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Control {
    pub fn new(name: Name, tasks: mpsc::UnboundedSender<Task>) -> Self {
        let settings = Settings {
            policy: Policy::Stop,
            on_bad_event: Arc::new(|bad| tracing::warn!(error = ?bad.error, "a bad event")),
            on_error: Arc::new(|error| tracing::warn!(?error, "a pipeline met an error")),
            drain_timeout: Duration::from_secs(30),
        };
        Self {
            name_digest: Digest::FORMAT_1.then(name.as_str().as_bytes()),
            name,
            settings: Mutex::new(settings),
            source_count: AtomicU64::new(0),
            finished_events: AtomicU64::new(0),
            written_events: AtomicU64::new(0),
            replayed_events: AtomicU64::new(0),
            has_former_ids: AtomicBool::new(false),
            bad_events: AtomicU64::new(0),
            tasks,
            stop: CancellationToken::new(),
            waiting: watch::Sender::new(0),
            error: OnceLock::new(),
            dropped_event: OnceLock::new(),
        }
    }

    /// Adds a task, which starts when the pipeline runs.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        // Once the pipeline has ended, there is nothing left for a task to do.
        let _ = self.tasks.send(Box::pin(task));
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Stops the pipeline, which then ends with the first such error.
    pub fn fail(&self, error: Error) {
        self.error.get_or_init(|| error);
        self.stop();
    }

    pub fn note_dropped_event(&self, error: impl FnOnce() -> Error) {
        self.dropped_event.get_or_init(error);
        self.stop();
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    pub fn wait_on_sinks(&self) -> WaitingGuard {
        self.waiting.send_modify(|count| *count += 1);
        WaitingGuard(self.waiting.clone())
    }

    /// Returns when a source is waiting for its events to be finished.
    pub async fn sinks_awaited(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.waiting.subscribe().wait_for(|count| *count > 0).await;
    }

    pub fn outcome(&self) -> Result<()> {
        let error = self.error.get().or(self.dropped_event.get());
        error.cloned().map_or(Ok(()), Err)
    }

    /// Tells the application of an error that the pipeline is retrying.
    pub fn report(&self, error: &Error) {
        let callback = Arc::clone(&self.settings.lock().on_error);
        error.report_to(&*callback);
    }

    /// Runs `attempt` until it succeeds, or fails for another reason than an outage.
    pub async fn retry_outages<T, Attempt>(&self, mut attempt: impl FnMut() -> Attempt) -> Result<T>
    where
        Attempt: Future<Output = Result<T>>,
    {
        let mut backoff = outage_backoff();
        loop {
            match attempt().await {
                Err(error) if is_outage(&error) => self.report(&error),
                outcome => return outcome,
            }
            backoff.wait().await;
        }
    }
}

pub(crate) fn outage_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(20), Duration::from_secs(2))
}

pub(crate) fn is_outage(error: &Error) -> bool {
    error.is_transient() || matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Ambiguous)
}

/// Calls the application's code, and turns its panic into an error.
#[inline]
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(panicked)
}

pub(crate) fn refused(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Handler, "the event was refused").with_source(cause)
}

#[cold]
pub(crate) fn panicked(panic: Box<dyn std::any::Any + Send>) -> Error {
    let text = panic_message(&*panic);
    Error::new(ErrorKind::Handler, format!("a panic: {text}"))
}

pub(crate) fn task_failed(error: JoinError) -> Error {
    let cancelled = |_| Error::new(ErrorKind::Closed, "the runtime is shutting down");
    error.try_into_panic().map_or_else(cancelled, panicked)
}

/// Runs `work` on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(task_failed)?
}
