//! How a worker claims tasks for its slots.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use whitewater_client::Error;

use super::bindings::Bindings;
use crate::client::Workflows;
use crate::engine::{Backlog, Scan, Shard, TaskFilter};
use crate::id::InstanceId;
use crate::task::Task;

#[derive(Debug)]
pub(super) struct Shared {
    pub workflows: Workflows,
    pub bindings: Arc<Bindings>,
    pub filter: TaskFilter,
    /// One for each handler that may run.
    pub slots: Arc<Semaphore>,
    pub concurrency: u32,
    /// Its one permit is held for a task that is suspected of killing its workers.
    pub quarantine: Arc<Semaphore>,
    /// One for each interrupted handler that may go on blocking a thread without its slot.
    pub spare_threads: Arc<Semaphore>,
    pub lease: Duration,
    pub poll_interval: Duration,
    pub stopping: CancellationToken,
    /// Cuts a pause between polls short, when this worker has itself put tasks on offer.
    pub offered: watch::Sender<()>,
    pub last_error: Mutex<Option<Error>>,
    pub unserved: Mutex<Vec<Backlog>>,
}

impl Shared {
    /// Runs until it has been stopped and its tasks are done. Dropping it drops them.
    ///
    /// Each store has loops of its own, so that one that takes no writes does not hold up the rest.
    pub async fn run(self: Arc<Self>) {
        let engine = &self.workflows.0;
        let unblock = async { self.ok_or_log(self.unblock().await) };
        tokio::join!(
            join_all(engine.shards.iter().map(|shard| self.run_tasks(shard))),
            join_all(engine.shards.iter().map(|shard| self.fire_timers(shard))),
            self.fire_schedules(),
            self.stopping
                .run_until_cancelled(join(unblock, self.report_unserved())),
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
            let mut claimed = false;
            for offer in &offers {
                if offer.has_suspect
                    && let Ok(quarantine) = Arc::clone(&self.quarantine).try_acquire_owned()
                {
                    running.spawn(Arc::clone(self).run_suspect(offer.id, quarantine));
                }
                if offer.tasks == 0 {
                    continue;
                }
                // A claim holds its slots until it fails, which may take the client's whole deadline.
                let Some(mut slots) = self.take_slots(if failing { 1 } else { offer.tasks }).await
                else {
                    break;
                };
                let claim = self.filter.claim(slots.num_permits());
                let applied = self.ok_or_log(engine.apply(offer.id, claim, None).await);
                failing = applied.is_none();
                let committed = applied.and_then(|applied| applied.committed());
                let tasks = committed.iter().flat_map(Task::claimed_in);
                for (task, slot) in tasks.zip(std::iter::from_fn(|| slots.split(1))) {
                    let this = Arc::clone(self);
                    running.spawn(async move { this.run_from(task, slot).await });
                    claimed = true;
                }
            }
            // Rivals may have taken a whole page while this worker was busy, and left more behind it.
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

    /// A process that dies loses all its attempts, whichever killed it. So a suspect never runs
    /// beside another, and as far as may be runs alone: then only the guilty one dies again.
    ///
    /// Both waits are bounded, so that a slow handler cannot leave the other slots idle for long.
    async fn run_suspect(self: Arc<Self>, id: InstanceId, quarantine: OwnedSemaphorePermit) {
        let all = timeout(
            self.lease / 3,
            Arc::clone(&self.slots).acquire_many_owned(self.concurrency),
        );
        let slots = match self.stopping.run_until_cancelled(all).await {
            Some(Ok(Ok(all))) => Some(all),
            _ => self.take_slots(usize::MAX).await,
        };
        let Some(mut slots) = slots else { return };
        let applied = self
            .workflows
            .0
            .apply(id, self.filter.claim_suspect(), None)
            .await;
        let committed = self
            .ok_or_log(applied)
            .and_then(|applied| applied.committed());
        let task = committed.iter().flat_map(Task::claimed_in).next();
        let Some((task, slot)) = task.zip(slots.split(1)) else {
            return;
        };
        let mut run = std::pin::pin!(self.run_from(task, slot));
        let is_running = timeout(self.lease, &mut run).await.is_err();
        drop(slots);
        if is_running {
            run.await;
        }
        drop(quarantine);
        self.offered.send_replace(());
    }

    /// Waits for one slot, and takes up to `wanted` if they are free. A stop gives none.
    async fn take_slots(&self, wanted: usize) -> Option<OwnedSemaphorePermit> {
        let mut slots = tokio::select! {
            biased;
            () = self.stopping.cancelled() => return None,
            slot = Arc::clone(&self.slots).acquire_owned() => slot.ok()?,
        };
        let free = self.slots.available_permits().min(wanted.saturating_sub(1));
        if let Ok(more) =
            Arc::clone(&self.slots).try_acquire_many_owned(free.try_into().unwrap_or(0))
        {
            slots.merge(more);
        }
        Some(slots)
    }

    /// Jitter keeps workers from polling in step. A stop ends the pause.
    pub async fn pause(&self) {
        let half = self.poll_interval / 2;
        let pause = half.saturating_add(half.mul_f64(fastrand::f64()));
        let _ = timeout(pause, self.stopping.cancelled()).await;
    }

    pub fn ok_or_log<T>(&self, result: Result<T, Error>) -> Option<T> {
        let log = |error| {
            tracing::warn!(?error, "a workflow worker's request failed; it carries on");
            *self.last_error.lock() = Some(error);
        };
        result.map_err(log).ok()
    }
}
