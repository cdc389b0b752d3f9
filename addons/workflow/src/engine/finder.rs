//! Finds tasks on offer and timers that are due. An instance with neither is never read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use uuid::Uuid;
use whitewater_client::{Error, Result};
use whitewater_kv::Registers;
use whitewater_kv::register::{Entry, Query};

use super::row::{DUE, Prefix, READY, due_value};
use super::{Applied, Committed, Engine, Shard, Snapshot};
use crate::graph::Step;
use crate::id::InstanceId;
use crate::machine::{Event, State};
use crate::time::Millis;

const PAGE: usize = 32;

type Instances = Registers<Uuid, State>;
type Serves = dyn Fn(&str, &Step) -> bool + Send + Sync;

/// The tasks that a worker wants, and on what terms.
#[derive(Clone)]
pub(crate) struct TaskFilter {
    /// If set, `serves` accepts no step of any other workflow.
    pub workflows: Option<BTreeSet<String>>,
    pub serves: Arc<Serves>,
    pub lease: Millis,
}

impl TaskFilter {
    pub fn claim(&self, max: usize) -> Event<'_> {
        Event::Claim {
            serves: &*self.serves,
            max,
            lease: self.lease,
        }
    }

    fn covers(&self, workflow: &str) -> bool {
        self.workflows
            .as_ref()
            .is_none_or(|wanted| wanted.contains(workflow))
    }
}

impl fmt::Debug for TaskFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskFilter")
            .field("workflows", &self.workflows)
            .finish_non_exhaustive()
    }
}

/// An instance that had tasks of interest on offer.
#[derive(Debug)]
pub(crate) struct Offer {
    pub id: InstanceId,
    pub tasks: usize,
    /// Of use only at once: a claim on a state that has since changed wastes a write.
    seen: Option<Snapshot>,
}

/// Goes round the lanes of one store, so that a busy lane cannot starve another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scan {
    /// Where the next page begins.
    position: String,
}

impl Scan {
    /// The next page's worth of offers. It finds none only after a full round.
    pub async fn next(
        &mut self,
        engine: &Engine,
        shard: &Shard,
        filter: &TaskFilter,
    ) -> Result<Vec<Offer>> {
        let mut from_start = self.position.is_empty();
        loop {
            let ready = shard.polled(engine.now()).query(READY);
            let page = ready
                .range(self.position.clone()..)
                .limit(PAGE)
                .fetch()
                .await?;
            let (entries, more) = (page.entries, page.next.is_some());
            let position = match entries.last().filter(|_| more).map(|last| &last.value) {
                Some(last) if filter.covers(&last.workflow) => Prefix::lane(last).end(),
                Some(last) => Prefix::workflow(&last.workflow).end(),
                None => String::new(),
            };
            let mut found = Vec::new();
            for entry in entries {
                if let tasks @ 1.. = engine.count_offers(&entry.value, filter).await? {
                    let (id, seen) = snapshot(entry);
                    found.push(Offer { id, tasks, seen });
                }
            }
            self.position = position;
            if !found.is_empty() || (self.position.is_empty() && from_start) {
                // Every worker sees the same pages, and would race for them in the same order.
                fastrand::shuffle(&mut found);
                return Ok(found);
            }
            from_start |= self.position.is_empty();
        }
    }
}

/// Claims tasks in batches, from all the stores.
#[derive(Debug)]
pub(crate) struct Finder {
    filter: TaskFilter,
    scans: Vec<Scan>,
    candidates: Vec<Offer>,
}

impl Finder {
    pub fn new(engine: &Engine, filter: TaskFilter) -> Self {
        Self {
            filter,
            scans: vec![Scan::default(); engine.shards.len()],
            candidates: Vec::new(),
        }
    }

    /// Claims at most `max` tasks.
    pub async fn claim(&mut self, engine: &Engine, max: usize) -> Result<Vec<Committed>> {
        let mut refilled = false;
        loop {
            if self.candidates.is_empty() && !refilled {
                self.refill(engine).await?;
                refilled = true;
            }
            let count = max.min(self.candidates.len());
            let chosen = self.candidates.split_off(self.candidates.len() - count);
            for later in &mut self.candidates {
                later.seen = None;
            }
            if count == 0 {
                return Ok(Vec::new());
            }
            let claim = self.filter.claim(max / count);
            let claims = chosen.into_iter().map(|Offer { id, seen, .. }| async move {
                let applied = engine.apply_from(id, seen, claim, None).await;
                applied.map(Applied::committed)
            });
            let claimed = successes(join_all(claims).await)?;
            if !claimed.is_empty() {
                return Ok(claimed);
            }
        }
    }

    async fn refill(&mut self, engine: &Engine) -> Result<()> {
        let shards = engine.shards.iter().zip(&mut self.scans);
        let pages = shards.map(|(shard, scan)| scan.next(engine, shard, &self.filter));
        self.candidates = successes(join_all(pages).await)?;
        Ok(())
    }
}

/// All that was found. An error counts only if that is nothing, so one store cannot stop the rest.
fn successes<T, I: IntoIterator<Item = T>>(
    results: impl IntoIterator<Item = Result<I>>,
) -> Result<Vec<T>> {
    let (mut found, mut failure) = (Vec::new(), None);
    for result in results {
        match result {
            Ok(items) => found.extend(items),
            Err(error) => failure.replace(error).iter().for_each(log_failure),
        }
    }
    match failure {
        Some(error) if found.is_empty() => return Err(error),
        Some(error) => log_failure(&error),
        None => {}
    }
    Ok(found)
}

pub(crate) fn log_failure(error: &Error) {
    tracing::warn!(?error, "a part of the search for work failed");
}

impl Engine {
    /// Fires a page of a store's due timers, and says whether any fired.
    pub async fn fire_timers(&self, shard: &Shard) -> Result<bool> {
        let now = self.now();
        let due = due_by(shard.polled(now), now).limit(PAGE).fetch().await?;
        let ticks = due
            .entries
            .into_iter()
            .map(snapshot)
            .map(|(id, seen)| async move {
                let applied = self.apply_from(id, seen, Event::Tick, None).await;
                applied.map(Applied::committed)
            });
        Ok(!successes(join_all(ticks).await)?.is_empty())
    }

    /// How late the most overdue timer is, and whether any task is on offer. It writes to each store.
    pub async fn backlog(&self) -> Result<(Millis, bool)> {
        let now = self.now();
        let probes = self.shards.iter().map(|shard| async move {
            let latest = &shard.latest;
            let offers = latest.query(READY).range(String::new()..).limit(1);
            let offers = offers.fetch().await?;
            let overdue = due_by(&latest.possibly_stale(), now)
                .limit(1)
                .fetch()
                .await?;
            let due = overdue.entries.first().and_then(|entry| entry.value.due());
            let lateness = due.map_or(0, |due| now.saturating_sub(due));
            Result::<_>::Ok((lateness, !offers.entries.is_empty()))
        });
        let probes = try_join_all(probes).await?.into_iter();
        Ok(probes.fold((0, false), |all, one| (all.0.max(one.0), all.1 || one.1)))
    }

    async fn count_offers(&self, state: &State, filter: &TaskFilter) -> Result<usize> {
        if !filter.covers(&state.workflow) {
            return Ok(0);
        }
        let workflow = self.catalog.get(state.version).await?;
        let steps = state.offers().filter_map(|(at, _)| workflow.step(at));
        Ok(steps
            .filter(|step| (filter.serves)(&state.workflow, step))
            .count())
    }
}

fn due_by(registers: &Instances, now: Millis) -> Query<Uuid, State, ()> {
    registers.query(DUE).range(..=due_value(now))
}

fn snapshot(entry: Entry<Uuid, State>) -> (InstanceId, Option<Snapshot>) {
    let (state, version) = (entry.value, entry.version);
    (InstanceId(entry.key), Some(Snapshot { state, version }))
}
