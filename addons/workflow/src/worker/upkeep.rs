//! What a worker does besides running tasks: timers, schedules, and the watch for stuck instances.

use futures_util::TryStreamExt;
use whitewater_client::Result;

use super::run::Shared;
use crate::engine::{Backlog, Shard};
use crate::machine::Event;
use crate::text::conflict;
use crate::time::{Millis, from_timestamp};

const POLLS_PER_BACKLOG_CHECK: u32 = 20;
/// How long a task waits for other workers before it is reported.
const USUAL_WAIT: Millis = 60_000;

impl Shared {
    pub async fn fire_timers(&self, shard: &Shard) {
        while !self.stopping.is_cancelled() {
            self.offer_or_pause(self.workflows.0.fire_timers(shard).await)
                .await;
        }
    }

    pub async fn fire_schedules(&self) {
        while !self.stopping.is_cancelled() {
            self.offer_or_pause(self.workflows.fire_schedules().await)
                .await;
        }
    }

    async fn offer_or_pause(&self, fired: Result<bool>) {
        if self.ok_or_log(fired) == Some(true) {
            self.offered.send_replace(());
        } else {
            self.pause().await;
        }
    }

    /// This worker may be the deploy that blocked instances are waiting for.
    pub async fn unblock(&self) -> Result<()> {
        for workflow in self.bindings.workflows() {
            let mut blocked = self.workflows.list().workflow(workflow).blocked().states();
            while let Some((id, _)) = blocked.try_next().await? {
                self.workflows.0.apply(id, Event::Unblock, None).await?;
            }
        }
        Ok(())
    }

    pub async fn report_unserved(&self) -> ! {
        let mut earlier = Vec::new();
        loop {
            if let Some(backlog) = self.ok_or_log(self.check_backlog(&earlier).await) {
                earlier = backlog;
            }
            tokio::time::sleep(self.poll_interval.saturating_mul(POLLS_PER_BACKLOG_CHECK)).await;
        }
    }

    /// No worker knows the others' handlers, so it goes by which tasks they leave.
    async fn check_backlog(&self, earlier: &[Backlog]) -> Result<Vec<Backlog>> {
        let engine = &self.workflows.0;
        let (backlog, mut unserved) = (engine.backlog().await?, Vec::new());
        for waiting in &backlog {
            let Backlog {
                workflow,
                version,
                step,
                since,
            } = waiting;
            if self.bindings.handler(workflow, step).is_some() {
                continue;
            }
            let is_stuck = earlier.contains(waiting)
                && engine.now().saturating_sub(from_timestamp(*since)) >= USUAL_WAIT;
            let latest = engine.catalog.recent(workflow).await?;
            let is_dropped = latest.is_some_and(|latest| {
                latest
                    .steps()
                    .all(|other| (&other.name, other.kind) != (&step.name, step.kind))
            });
            if !is_stuck && !is_dropped {
                continue;
            }
            unserved.push(waiting.clone());
            if !self
                .unserved
                .lock()
                .iter()
                .any(|known| (known.version, &known.step) == (*version, step))
            {
                let why = if is_dropped {
                    "the latest version lacks it"
                } else {
                    "no worker has taken it for a minute"
                };
                let error = conflict(format!(
                    "instances of `{workflow}` in version {version} wait for the {step} on the queue `{}`: \
                     this worker does not serve it, and {why}",
                    step.queue
                ));
                tracing::error!(%error, "nobody seems to serve a step");
                *self.last_error.lock() = Some(error);
            }
        }
        *self.unserved.lock() = unserved;
        Ok(backlog)
    }
}
