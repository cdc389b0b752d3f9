//! Finds tasks on offer and timers that are due. An instance with neither is never read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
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

pub(super) type Instances = Registers<Uuid, State>;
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
            suspects: false,
            max,
            lease: self.lease,
        }
    }

    pub fn claim_suspect(&self) -> Event<'_> {
        Event::Claim {
            serves: &*self.serves,
            suspects: true,
            max: 1,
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
    /// How many, suspects aside.
    pub tasks: usize,
    /// Whether one is suspected of killing its workers, and so must run alone.
    pub has_suspect: bool,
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
                found.extend(engine.offer(entry, filter).await?);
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

    /// Claims at most `max` tasks, or one suspect.
    pub async fn claim(&mut self, engine: &Engine, max: usize) -> Result<Vec<Committed>> {
        let mut refilled = false;
        loop {
            if self.candidates.is_empty() && !refilled {
                self.refill(engine).await?;
                refilled = true;
            }
            if max > 0
                && let Some(alone) = self.claim_suspect(engine).await
            {
                return Ok(vec![alone]);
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

    async fn claim_suspect(&mut self, engine: &Engine) -> Option<Committed> {
        while let Some(offer) = self.candidates.iter_mut().find(|offer| offer.has_suspect) {
            let id = offer.id;
            offer.has_suspect = false;
            self.candidates.retain_mut(|offer| {
                offer.seen = None;
                offer.has_suspect || offer.tasks > 0
            });
            let applied = engine.apply(id, self.filter.claim_suspect(), None).await;
            if let Ok(Applied::Changed(committed)) = applied.inspect_err(log_failure) {
                return Some(*committed);
            }
        }
        None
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

    async fn offer(&self, entry: Entry<Uuid, State>, filter: &TaskFilter) -> Result<Option<Offer>> {
        let state = &entry.value;
        if !filter.covers(&state.workflow) {
            return Ok(None);
        }
        let workflow = self.catalog.get(state.version).await?;
        let (mut tasks, mut has_suspect) = (0, false);
        for offer in state.offers() {
            if workflow
                .step(offer.at)
                .is_some_and(|step| (filter.serves)(&state.workflow, step))
            {
                tasks += usize::from(!offer.is_suspect);
                has_suspect |= offer.is_suspect && offer.since <= self.now();
            }
        }
        let (id, seen) = snapshot(entry);
        Ok((tasks > 0 || has_suspect).then_some(Offer {
            id,
            tasks,
            has_suspect,
            seen,
        }))
    }
}

pub(super) fn due_by(registers: &Instances, now: Millis) -> Query<Uuid, State, ()> {
    registers.query(DUE).range(..=due_value(now))
}

fn snapshot(entry: Entry<Uuid, State>) -> (InstanceId, Option<Snapshot>) {
    let (state, version) = (entry.value, entry.version);
    (InstanceId(entry.key), Some(Snapshot { state, version }))
}
