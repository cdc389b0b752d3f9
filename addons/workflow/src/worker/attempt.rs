//! Runs one attempt: its handler, its heartbeats, and the watch for a reason to interrupt it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;
use whitewater_client::Result;
use whitewater_client::runtime::{Backoff, panic_message};

use super::offload::offload;
use super::run::Shared;
use crate::client::Report;
use crate::engine::{Applied, Committed};
use crate::machine::{Event, FailureKind, Outcome, Standing};
use crate::task::{Failure, Task};
use crate::text::conflict;

/// How many steps of one instance run in a row before their slot is given up to other instances.
const MAX_CONSECUTIVE_STEPS: usize = 16;
const HEARTBEATS_PER_LEASE: u32 = 3;
/// The longest pause between two looks at a running task's instance, in poll intervals.
const MAX_POLLS_PER_LOOK: u32 = 8;
/// Well within the time that a worker has to report a timeout.
const WAIT_AFTER_TIMEOUT: Duration = Duration::from_secs(1);

enum Interruption {
    TimedOut,
    Unwanted(Standing),
}

impl Shared {
    /// Runs a task and its successors. The write that records one result also claims the next task.
    pub async fn run_from(&self, mut task: Task, slot: OwnedSemaphorePermit) {
        for steps in 1..=MAX_CONSECUTIVE_STEPS {
            let dropped = CancellationToken::new();
            let result = match self.attempt(&task, dropped.clone().drop_guard()).await {
                Ok(result) => result,
                Err(interruption) => {
                    self.release(slot, &dropped);
                    return self
                        .report_interruption(&task, interruption, &dropped)
                        .await;
                }
            };
            let goes_on = steps < MAX_CONSECUTIVE_STEPS
                && !self.stopping.is_cancelled()
                && self.quarantine.available_permits() > 0;
            let committed = self.record(&task, &result, goes_on).await;
            let Some(next) = committed.iter().flat_map(Task::claimed_in).next() else {
                return;
            };
            task = next;
        }
    }

    async fn attempt(
        &self,
        task: &Task,
        guard: DropGuard,
    ) -> Result<Result<Outcome, Failure>, Interruption> {
        let mut handler = std::pin::pin!(self.handle(task, guard));
        let interruption = tokio::select! {
            biased;
            result = &mut handler => return Ok(result),
            () = sleep(task.step().timeout.unwrap_or(Duration::MAX)) => Interruption::TimedOut,
            standing = self.until_unwanted(task) => Interruption::Unwanted(standing),
            never = self.keep_alive(task) => never,
        };
        task.mark_obsolete();
        // A handler that watches for this gets a moment to tidy up. It has not done its work, so its
        // result is dropped. After a timeout there is no such moment: the next attempt may begin.
        if let Interruption::Unwanted(_) = interruption {
            let _ = timeout(self.poll_interval, handler).await;
        }
        Err(interruption)
    }

    /// `guard` lives as long as the handler's future does.
    async fn handle(&self, task: &Task, guard: DropGuard) -> Result<Outcome, Failure> {
        let (workflow, step) = (task.workflow().name(), task.step());
        let Some(handler) = self.bindings.handler(workflow, step) else {
            return Err(Failure::transient(
                "the worker claimed a step that it has no handler for",
            ));
        };
        let span = tracing::info_span!("step", workflow, step = step.name, instance = %task.instance(), attempt = task.attempt());
        let (run, task) = (Arc::clone(&handler.run), task.clone());
        let running = async move {
            let _guard = guard;
            run(task).await
        };
        offload(running.instrument(span))
            .await
            .unwrap_or_else(|error| {
                Err(Failure::transient(match error.try_into_panic() {
                    Ok(panic) => format!("the handler panicked: {}", panic_message(&*panic)),
                    Err(error) => error.to_string(),
                }))
            })
    }

    async fn keep_alive(&self, task: &Task) -> ! {
        loop {
            sleep(self.lease / HEARTBEATS_PER_LEASE).await;
            let report = self.workflows.heartbeat(task.token(), self.lease).await;
            if self.ok_or_log(report) == Some(Report::Obsolete) {
                pending::<()>().await;
            }
        }
    }

    /// Reads cost no write, so they can be more frequent than heartbeats.
    async fn until_unwanted(&self, task: &Task) -> Standing {
        let mut pauses = Backoff::new(
            self.poll_interval,
            self.poll_interval.saturating_mul(MAX_POLLS_PER_LOOK),
        );
        loop {
            pauses.wait().await;
            match self.ok_or_log(self.standing(task).await) {
                None | Some(Standing::Wanted) => {}
                Some(Standing::Finishing) => {
                    sleep(self.lease / HEARTBEATS_PER_LEASE).await;
                    return Standing::Finishing;
                }
                Some(standing) => return standing,
            }
        }
    }

    async fn standing(&self, task: &Task) -> Result<Standing> {
        let (id, attempt) = (task.instance(), task.token().attempt);
        let shard = self.workflows.0.shard(id);
        // To a replica that lacks the claim, it looks void.
        for registers in [&shard.stale, &shard.latest] {
            let standing = registers
                .get(&id.0)
                .await?
                .value
                .map(|state| state.standing(attempt));
            if let Some(standing) = standing.filter(|standing| *standing != Standing::Void) {
                return Ok(standing);
            }
        }
        Ok(Standing::Void)
    }

    /// Frees an interrupted handler's slot, unless too many such handlers still block threads: they
    /// would use up the pool, and then every task would be claimed and never polled.
    fn release(&self, slot: OwnedSemaphorePermit, dropped: &CancellationToken) {
        if dropped.is_cancelled() {
            return;
        }
        let spare = Arc::clone(&self.spare_threads).try_acquire_owned().map_err(|_| {
            conflict("too many interrupted handlers are still blocking threads, so further ones keep their slots")
        });
        let (permit, dropped) = (self.ok_or_log(spare).unwrap_or(slot), dropped.clone());
        tokio::spawn(async move {
            dropped.cancelled().await;
            drop(permit);
        });
    }

    /// The report lets compensations begin, so it waits for a handler that is blocking its thread,
    /// until the attempt's timeout.
    async fn report_interruption(
        &self,
        task: &Task,
        interruption: Interruption,
        dropped: &CancellationToken,
    ) {
        let error = match interruption {
            Interruption::Unwanted(Standing::Void) => return,
            Interruption::TimedOut => {
                let _ = timeout(WAIT_AFTER_TIMEOUT, dropped.cancelled()).await;
                task.step().timeout_error()
            }
            Interruption::Unwanted(_) => {
                dropped
                    .run_until_cancelled(self.hold_while_stopping(task))
                    .await;
                "interrupted, as its branch was stopping".into()
            }
        };
        if !dropped.is_cancelled() {
            tracing::warn!(instance = %task.instance(), step = task.step().name, "a handler is still blocking its thread after its timeout");
        }
        self.record(task, &Err(Failure::transient(error)), false)
            .await;
    }

    async fn hold_while_stopping(&self, task: &Task) {
        let event = Event::StillStopping {
            attempt: task.token().attempt,
            lease: self.filter.lease,
        };
        sleep(self.poll_interval).await;
        while !matches!(
            self.ok_or_log(self.workflows.0.apply(task.instance(), event, None).await),
            Some(Applied::Unchanged | Applied::NoInstance)
        ) {
            tracing::warn!(instance = %task.instance(), step = task.step().name, "an instance waits for an interrupted handler that is blocking its thread");
            sleep(self.lease / HEARTBEATS_PER_LEASE).await;
        }
    }

    /// Keeps trying for as long as a lease. After that another worker will have run the task again.
    async fn record(
        &self,
        task: &Task,
        result: &Result<Outcome, Failure>,
        goes_on: bool,
    ) -> Option<Committed> {
        let (engine, id) = (&self.workflows.0, task.instance());
        let event = match result {
            Ok(outcome) => Event::Complete {
                attempt: task.token().attempt,
                outcome,
            },
            Err(failure) => {
                let (step, attempt, error) = (&task.step().name, task.attempt(), &failure.text);
                match failure.kind {
                    FailureKind::Undecodable => {
                        tracing::error!(instance = %id, step, error, "an instance is blocked until a deploy mends its handler")
                    }
                    _ => tracing::warn!(instance = %id, step, attempt, error, "an attempt failed"),
                }
                failure.event(task.token())
            }
        };
        let then = goes_on.then(|| self.filter.claim(1));
        let mut backoff = engine.backoff(Some(self.lease), Duration::from_secs(1));
        let committed = loop {
            match self.ok_or_log(engine.apply(id, event, then).await) {
                Some(applied) => break applied.committed()?,
                None if backoff.wait().await => {}
                None => return None,
            }
        };
        if committed.transition.delivers_outbox
            || committed.transition.state.offers().next().is_some()
        {
            self.offered.send_replace(());
        }
        Some(committed)
    }
}
