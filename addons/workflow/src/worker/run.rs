//! A worker's loops.

use std::any::Any;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use whitewater_client::{BoxError, Error};

use super::bindings::Bindings;
use crate::client::{Report, Workflows};
use crate::engine::{Committed, Finder, Interest};
use crate::machine::{Event, Outcome};
use crate::task::{Failure, Task};

/// How many steps of one instance run in a row before their slot is given up to other instances.
const LONGEST_RUN: usize = 16;

#[derive(Debug)]
pub(super) struct Shared {
    pub workflows: Workflows,
    pub bindings: Arc<Bindings>,
    pub interest: Interest,
    pub concurrency: usize,
    pub lease: Duration,
    pub poll_interval: Duration,
    pub stopping: watch::Sender<bool>,
    /// Cuts a pause between polls short, when this worker has itself put tasks on offer.
    pub offered: Notify,
    pub last_error: Mutex<Option<Error>>,
}

impl Shared {
    /// Runs until it has been stopped and its tasks are done. Dropping it drops them.
    pub async fn run(self: Arc<Self>) {
        tokio::select! {
            () = self.run_tasks() => {}
            never = self.fire_timers() => match never {},
        }
    }

    async fn run_tasks(self: &Arc<Self>) {
        let engine = &self.workflows.0;
        let mut finder = Finder::new(engine, self.interest.clone());
        let mut running = JoinSet::new();
        let mut stopping = self.stopping.subscribe();
        while !*stopping.borrow_and_update() {
            while running.try_join_next().is_some() {}
            let room = self.concurrency - running.len();
            if room == 0 {
                running.join_next().await;
                continue;
            }
            let claimed = self
                .noted(finder.claim(engine, room).await)
                .unwrap_or_default();
            for task in claimed.iter().flat_map(Task::claimed_in) {
                running.spawn(Arc::clone(self).run_from(task));
            }
            if claimed.is_empty() {
                tokio::select! {
                    () = self.pause() => {}
                    () = self.offered.notified() => {}
                    _ = stopping.changed() => {}
                }
            }
        }
        while running.join_next().await.is_some() {}
    }

    async fn fire_timers(&self) -> Infallible {
        loop {
            match self.noted(self.workflows.0.fire_timers().await) {
                Some(true) => self.offered.notify_one(),
                _ => self.pause().await,
            }
        }
    }

    /// Runs a task and its successors. The write that records one result also claims the next task.
    async fn run_from(self: Arc<Self>, mut task: Task) {
        for steps in 1..=LONGEST_RUN {
            let result = tokio::select! {
                result = self.handle(&task) => result.map_err(Failure::from),
                never = self.keep_alive(&task) => match never {},
            };
            let goes_on = steps < LONGEST_RUN && !*self.stopping.borrow();
            let Some(committed) = self.record(&task, &result, goes_on).await else {
                return;
            };
            let state = &committed.transition.state;
            if committed.transition.takes_duties || state.offers().next().is_some() {
                self.offered.notify_one();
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
        run.catch_unwind()
            .await
            .unwrap_or_else(|panic| Err(panicked(&*panic)))
    }

    async fn keep_alive(&self, task: &Task) -> Infallible {
        while !task.is_obsolete() {
            sleep(self.lease / 3).await;
            if self.noted(self.workflows.heartbeat(task.token(), self.lease).await)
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
        let then = goes_on.then(|| self.interest.claim(1));
        let mut backoff = engine.backoff(Some(self.lease), Duration::from_secs(1));
        while !task.is_obsolete() {
            match self.noted(engine.apply(task.instance(), event, then).await) {
                Some(applied) => return applied.committed(),
                None if backoff.wait().await => {}
                None => break,
            }
        }
        None
    }

    /// Jitter keeps workers from polling in step.
    async fn pause(&self) {
        let half = self.poll_interval / 2;
        sleep(half.saturating_add(half.mul_f64(fastrand::f64()))).await;
    }

    fn noted<T>(&self, result: Result<T, Error>) -> Option<T> {
        let note = |error| {
            tracing::warn!(?error, "a workflow worker's request failed; it carries on");
            *self.last_error.lock() = Some(error);
        };
        result.map_err(note).ok()
    }
}

fn panicked(payload: &(dyn Any + Send)) -> BoxError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", text.unwrap_or("no message")).into()
}
