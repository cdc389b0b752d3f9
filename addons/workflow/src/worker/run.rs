//! A worker's loops.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use whitewater_client::runtime::panic_message;
use whitewater_client::{BoxError, Error};

use super::bindings::Bindings;
use crate::client::{Report, Workflows};
use crate::engine::{Committed, Offer, Scan, Shard, TaskFilter};
use crate::machine::{Event, Outcome};
use crate::task::{Failure, Task};

/// How many steps of one instance run in a row before their slot is given up to other instances.
const MAX_CONSECUTIVE_STEPS: usize = 16;

#[derive(Debug)]
pub(super) struct Shared {
    pub workflows: Workflows,
    pub bindings: Arc<Bindings>,
    pub filter: TaskFilter,
    /// One for each handler that may run.
    pub slots: Arc<Semaphore>,
    pub lease: Duration,
    pub poll_interval: Duration,
    pub stopping: CancellationToken,
    /// Cuts a pause between polls short, when this worker has itself put tasks on offer.
    pub offered: watch::Sender<()>,
    pub last_error: Mutex<Option<Error>>,
}

impl Shared {
    /// Runs until it has been stopped and its tasks are done. Dropping it drops them.
    ///
    /// Each store has loops of its own, so that one that takes no writes does not hold up the rest.
    pub async fn run(self: Arc<Self>) {
        let engine = &self.workflows.0;
        tokio::join!(
            join_all(engine.shards.iter().map(|shard| self.run_tasks(shard))),
            join_all(engine.shards.iter().map(|shard| self.fire_timers(shard))),
        );
        self.ok_or_log(engine.flush().await);
    }

    /// Makes one claim at a time, as the store takes one write at a time.
    async fn run_tasks(self: &Arc<Self>, shard: &Shard) {
        let engine = &self.workflows.0;
        let (mut scan, mut running) = (Scan::default(), JoinSet::new());
        let (mut missed, mut failing) = (false, false);
        while !self.stopping.is_cancelled() {
            while running.try_join_next().is_some() {}
            let mut offered = self.offered.subscribe();
            let page = scan.next(engine, shard, &self.filter).await;
            let offers = self.ok_or_log(page).unwrap_or_default();
            let before = running.len();
            for &Offer { id, tasks, .. } in &offers {
                // A claim holds its slots until it fails, which may take the client's whole deadline.
                let Some(mut slots) = self.take_slots(if failing { 1 } else { tasks }).await else {
                    break;
                };
                let claim = self.filter.claim(slots.num_permits());
                let applied = self.ok_or_log(engine.apply(id, claim, None).await);
                failing = applied.is_none();
                let committed = applied.and_then(|applied| applied.committed());
                for task in committed.iter().flat_map(Task::claimed_in) {
                    let (this, slot) = (Arc::clone(self), slots.split(1));
                    running.spawn(async move {
                        let _slot = slot;
                        this.run_from(task).await;
                    });
                }
            }
            // Rivals may have taken a whole page while this worker was busy, and left more behind it.
            let claimed = running.len() > before;
            if offers.is_empty() || (!claimed && missed) {
                tokio::select! {
                    () = self.pause() => {}
                    _ = offered.changed() => {}
                }
            }
            missed = !claimed;
        }
        while running.join_next().await.is_some() {}
    }

    /// Waits for one slot, and takes up to `wanted` if they are free. A stop gives none.
    async fn take_slots(&self, wanted: usize) -> Option<OwnedSemaphorePermit> {
        let mut slots = tokio::select! {
            biased;
            () = self.stopping.cancelled() => return None,
            slot = Arc::clone(&self.slots).acquire_owned() => slot.ok()?,
        };
        while slots.num_permits() < wanted
            && let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned()
        {
            slots.merge(slot);
        }
        Some(slots)
    }

    async fn fire_timers(&self, shard: &Shard) {
        while !self.stopping.is_cancelled() {
            if self.ok_or_log(self.workflows.0.fire_timers(shard).await) == Some(true) {
                self.offered.send_replace(());
            } else {
                self.pause().await;
            }
        }
    }

    /// Runs a task and its successors. The write that records one result also claims the next task.
    async fn run_from(&self, mut task: Task) {
        for steps in 1..=MAX_CONSECUTIVE_STEPS {
            let result = tokio::select! {
                result = self.handle(&task) => result.map_err(Failure::from),
                never = self.keep_alive(&task) => never,
            };
            let goes_on = steps < MAX_CONSECUTIVE_STEPS && !self.stopping.is_cancelled();
            let Some(committed) = self.record(&task, &result, goes_on).await else {
                return;
            };
            let state = &committed.transition.state;
            if committed.transition.delivers_outbox || state.offers().next().is_some() {
                self.offered.send_replace(());
            }
            let Some(next) = Task::claimed_in(&committed).next() else {
                return;
            };
            task = next;
        }
    }

    async fn handle(&self, task: &Task) -> Result<Outcome, BoxError> {
        let handler = self.bindings.handler(task.workflow().name(), task.step());
        let handler = handler.ok_or("the worker claimed a step that it has no handler for")?;
        let run = AssertUnwindSafe(async { (handler.run)(task.clone()).await });
        run.catch_unwind().await.unwrap_or_else(|panic| {
            Err(format!("the handler panicked: {}", panic_message(&*panic)).into())
        })
    }

    async fn keep_alive(&self, task: &Task) -> ! {
        while !task.is_obsolete() {
            sleep(self.lease / 3).await;
            if self.ok_or_log(self.workflows.heartbeat(task.token(), self.lease).await)
                == Some(Report::Obsolete)
            {
                task.mark_obsolete();
            }
        }
        std::future::pending().await
    }

    /// Keeps trying for as long as a lease. After that another worker will have run the task again.
    async fn record(
        &self,
        task: &Task,
        result: &Result<Outcome, Failure>,
        goes_on: bool,
    ) -> Option<Committed> {
        let engine = &self.workflows.0;
        let event = match result {
            Ok(outcome) => Event::Complete {
                attempt: task.token().attempt,
                outcome,
            },
            Err(failure) => failure.event(task.token()),
        };
        let then = goes_on.then(|| self.filter.claim(1));
        let mut backoff = engine.backoff(Some(self.lease), Duration::from_secs(1));
        while !task.is_obsolete() {
            match self.ok_or_log(engine.apply(task.instance(), event, then).await) {
                Some(applied) => return applied.committed(),
                None if backoff.wait().await => {}
                None => break,
            }
        }
        None
    }

    /// Jitter keeps workers from polling in step. A stop ends the pause.
    async fn pause(&self) {
        let half = self.poll_interval / 2;
        let pause = half.saturating_add(half.mul_f64(fastrand::f64()));
        let _ = tokio::time::timeout(pause, self.stopping.cancelled()).await;
    }

    fn ok_or_log<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.note(error)).ok()
    }

    fn note(&self, error: Error) {
        tracing::warn!(?error, "a workflow worker's request failed; it carries on");
        *self.last_error.lock() = Some(error);
    }
}
