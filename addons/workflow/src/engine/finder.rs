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
use super::{Applied, Blocked, Committed, Engine, Shard, Snapshot};
use crate::graph::Step;
use crate::id::InstanceId;
use crate::machine::{Event, State};
use crate::time::Millis;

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
    pub blocked: Blocked,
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
            let now = engine.now();
            let ready = shard.searched(now).query(READY);
            let ready = ready.range(self.position.clone()..);
            let (entries, more) = self.blocked.search(ready, now).await?;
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
            if !more {
                self.blocked.sweep();
            }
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
    /// For the searches of each store's timers.
    pub timers: Vec<Blocked>,
    candidates: Vec<Offer>,
}

impl Finder {
    pub fn new(engine: &Engine, filter: TaskFilter) -> Self {
        Self {
            filter,
            scans: vec![Scan::default(); engine.shards.len()],
            timers: vec![Blocked::default(); engine.shards.len()],
            candidates: Vec::new(),
        }
    }

    /// Claims at most `max` tasks.
    pub async fn claim(&mut self, engine: &Engine, max: usize) -> Result<Vec<Committed>> {
        let (mut refilled, mut refusal) = (false, None);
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
                return refusal.map_or(Ok(Vec::new()), Err);
            }
            let (claim, now) = (self.filter.claim(max / count), engine.now());
            let claims = join_all(chosen.into_iter().map(|Offer { id, seen, .. }| async move {
                (id, engine.apply_from(id, seen, claim, None).await)
            }));
            let claims = claims.await.into_iter().map(|(id, applied)| {
                let scan = &mut self.scans[id.place(engine.shards.len())];
                // The next search reads on past it, to what it may have hidden.
                refilled &= !scan.blocked.note(id, now, &applied);
                applied.map(Applied::committed)
            });
            match successes(claims) {
                Ok(claimed) if claimed.is_empty() => {}
                // A foreign row concerns one instance, and says nothing of the other candidates.
                Err(error) if error.is_conflict() => {
                    log_failure(&error);
                    refusal = Some(error);
                }
                outcome => return outcome,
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
    /// Fires a page of a store's due timers. It says whether any fired, and what failed.
    pub async fn fire_timers(&self, shard: &Shard, blocked: &mut Blocked) -> (bool, Vec<Error>) {
        let (now, mut failures) = (self.now(), Vec::new());
        loop {
            let (due, more) = match blocked.search(due_by(&shard.searched(now), now), now).await {
                Ok(found) => found,
                Err(error) => {
                    failures.push(error);
                    return (false, failures);
                }
            };
            blocked.sweep();
            let ticks = due.into_iter().map(snapshot).map(|(id, seen)| async move {
                (id, self.apply_from(id, seen, Event::Tick, None).await)
            });
            let (mut fired, mut newly_blocked) = (false, false);
            for (id, tick) in join_all(ticks).await {
                newly_blocked |= blocked.note(id, now, &tick);
                fired |= matches!(tick, Ok(Applied::Changed(_)));
                failures.extend(tick.err());
            }
            if fired || !(more && newly_blocked) {
                return (fired, failures);
            }
        }
    }

    /// How late the most overdue timer is, and whether any task is on offer. It writes to each store.
    pub async fn backlog(&self) -> Result<(Millis, bool)> {
        let now = self.now();
        let probes = self.shards.iter().map(|shard| async move {
            let latest = shard.latest.with_unchecked_reads();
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

impl Shard {
    /// A foreign row must stop only its own instance, so a search does not look for any.
    fn searched(&self, now: Millis) -> Instances {
        self.polled(now).with_unchecked_reads()
    }
}

fn due_by(registers: &Instances, now: Millis) -> Query<Uuid, State, ()> {
    registers.query(DUE).range(..=due_value(now))
}

fn snapshot(entry: Entry<Uuid, State>) -> (InstanceId, Option<Snapshot>) {
    let (state, version) = (entry.value, entry.version);
    (InstanceId(entry.key), Some(Snapshot { state, version }))
}
