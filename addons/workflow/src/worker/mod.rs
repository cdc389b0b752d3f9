//! Workers: they claim tasks, run handlers and fire timers.

mod attempt;
mod bindings;
mod handlers;
mod offload;
mod run;
mod upkeep;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use whitewater_client::{Error, Result};

use self::bindings::Bindings;
pub use self::handlers::{Bind, Handlers};
use self::run::Shared;
use crate::client::{DEFAULT_LEASE, Workflows, check_lease};
use crate::engine::{Backlog, TaskFilter};

/// A quarter of Tokio's default pool for blocking work, which the handlers share with the program.
const MAX_ABANDONED_THREADS: usize = 128;

/// Options for a [`Worker`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `start`"]
pub struct WorkerBuilder {
    workflows: Workflows,
    handlers: Vec<Handlers>,
    queues: Option<BTreeSet<String>>,
    concurrency: usize,
    lease: Duration,
    poll_interval: Duration,
    registration_wait: Duration,
}

/// Runs handlers in the background until it is [stopped](Self::stop).
///
/// Dropping it is like a crash: its handlers are dropped where they stand, and their tasks are
/// offered again when their leases end.
#[derive(Debug)]
#[must_use = "dropping a worker stops it at once"]
pub struct Worker {
    shared: Arc<Shared>,
    /// Aborts its one task when dropped.
    running: JoinSet<()>,
}

impl Workflows {
    /// Prepares a worker for [`Handlers`], or for a value whose `impl` block has the
    /// [`handlers`](macro@crate::handlers) attribute.
    pub fn worker(&self, handlers: impl Into<Handlers>) -> WorkerBuilder {
        WorkerBuilder {
            workflows: self.clone(),
            handlers: vec![handlers.into()],
            queues: None,
            concurrency: 16,
            lease: DEFAULT_LEASE,
            poll_interval: Duration::from_millis(250),
            registration_wait: Duration::ZERO,
        }
    }
}

impl WorkerBuilder {
    /// Adds more handlers, of the same workflow or of another.
    pub fn handlers(mut self, handlers: impl Into<Handlers>) -> Self {
        self.handlers.push(handlers.into());
        self
    }

    /// Serves only these queues. The default is every queue that has a step with a handler here.
    pub fn queues(self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            queues: Some(queues.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Sets how many handlers may run at once. The default is 16.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self {
            concurrency,
            ..self
        }
    }

    /// Sets how long the tasks of a dead worker stay held. The default is 30 s. A live one sends a
    /// heartbeat every third of it.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets the longest pause between two searches that find nothing. The default is 250 ms.
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self {
            poll_interval,
            ..self
        }
    }

    /// Lets [`start`](Self::start) wait this long for its workflows to be registered.
    pub fn wait_for_registration(self, registration_wait: Duration) -> Self {
        Self {
            registration_wait,
            ..self
        }
    }

    /// Checks the handlers against the registered graphs, and starts the worker.
    ///
    /// A handler that matches no step, or is of the wrong kind, is an error that lists the real
    /// steps. A step with no handler is left to other workers. If cancelled, nothing has started.
    pub async fn start(self) -> Result<Worker> {
        if self.concurrency == 0 || self.poll_interval.is_zero() {
            return Err(Error::invalid(
                "a worker's concurrency and poll interval cannot be zero",
            ));
        }
        let lease = check_lease(self.lease)?;
        let bindings = Bindings::check(
            &self.workflows.0,
            self.handlers,
            self.queues,
            self.registration_wait,
        );
        let bindings = Arc::new(bindings.await?);
        let bound = Arc::clone(&bindings);
        let filter = TaskFilter {
            workflows: Some(bindings.workflows()),
            serves: Arc::new(move |workflow, step| bound.handler(workflow, step).is_some()),
            lease,
        };
        let concurrency = self
            .concurrency
            .min(Semaphore::MAX_PERMITS)
            .try_into()
            .unwrap_or(u32::MAX);
        let shared = Arc::new(Shared {
            workflows: self.workflows,
            bindings,
            filter,
            slots: Arc::new(Semaphore::new(concurrency as usize)),
            concurrency,
            spare_threads: Arc::new(Semaphore::new(MAX_ABANDONED_THREADS)),
            quarantine: Arc::new(Semaphore::new(1)),
            unserved: Vec::new().into(),
            lease: self.lease,
            poll_interval: self.poll_interval,
            stopping: CancellationToken::new(),
            offered: watch::Sender::new(()),
            last_error: None.into(),
        });
        let mut running = JoinSet::new();
        running.spawn(Arc::clone(&shared).run());
        Ok(Worker { shared, running })
    }
}

impl Worker {
    /// The queues that it found when it started. It follows a step that a later version moves.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.shared.bindings.queues.iter().map(String::as_str)
    }

    /// The steps, each with its workflow's version, whose tasks wait while nobody seems to serve
    /// them. This worker has no handler for them, and either the latest version lacks the step or
    /// its oldest task has waited a minute and not moved. It looks every 20 poll intervals.
    pub fn unserved(&self) -> Vec<Backlog> {
        self.shared.unserved.lock().clone()
    }

    /// The latest of its requests to have failed, or step that nobody serves. A worker logs each one and carries on.
    pub fn last_error(&self) -> Option<Error> {
        self.shared.last_error.lock().clone()
    }

    /// Claims no more tasks, and waits until the running ones are finished and recorded, and
    /// no write is left [half done](Workflows::flush).
    ///
    /// Cancelling drops the worker, so a timeout around this call bounds the wait.
    pub async fn stop(mut self) {
        self.shared.stopping.cancel();
        self.running.join_next().await;
    }
}
