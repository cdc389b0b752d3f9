//! Finds tasks on offer and timers that are due. An instance with neither is never read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use whitewater_client::Result;

use super::row::{DUE, Prefix, READY, due_value};
use super::{Applied, Committed, Engine, Shard};
use crate::graph::Step;
use crate::id::InstanceId;
use crate::machine::{Event, State};
use crate::time::Millis;

const PAGE: usize = 32;

type Serves = dyn Fn(&str, &Step) -> bool + Send + Sync;

/// The tasks that a worker wants, and on what terms.
#[derive(Clone)]
pub(crate) struct Interest {
    /// If set, `serves` accepts no step of any other workflow.
    pub workflows: Option<BTreeSet<String>>,
    pub serves: Arc<Serves>,
    pub lease: Millis,
}

impl Interest {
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

impl fmt::Debug for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interest")
            .field("workflows", &self.workflows)
            .finish_non_exhaustive()
    }
}

/// An instance that had tasks of interest on offer.
#[derive(Debug)]
pub(crate) struct Offer {
    pub id: InstanceId,
    pub tasks: usize,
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
        interest: &Interest,
    ) -> Result<Vec<Offer>> {
        let mut from_start = self.position.is_empty();
        loop {
            let query = shard.polled(engine.now()).query(READY);
            let page = query
                .range(self.position.clone()..)
                .limit(PAGE)
                .fetch()
                .await?;
            let mut found = Vec::new();
            for entry in &page.entries {
                if let tasks @ 1.. = engine.count_offers(&entry.value, interest).await? {
                    found.push(Offer {
                        id: InstanceId(entry.key),
                        tasks,
                    });
                }
            }
            self.position = match page.next.and(page.entries.last()).map(|last| &last.value) {
                Some(last) if interest.covers(&last.workflow) => Prefix::lane(last).end(),
                Some(last) => Prefix::workflow(&last.workflow).end(),
                None => String::new(),
            };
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
    interest: Interest,
    scans: Vec<Scan>,
    candidates: Vec<Offer>,
}

impl Finder {
    pub fn new(engine: &Engine, interest: Interest) -> Self {
        Self {
            interest,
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
            if count == 0 {
                return Ok(Vec::new());
            }
            let chosen = self.candidates.split_off(self.candidates.len() - count);
            let claim = self.interest.claim(max / count);
            let claims = chosen
                .into_iter()
                .map(|offer| engine.apply(offer.id, claim, None));
            let claims = join_all(claims)
                .await
                .into_iter()
                .map(|applied| applied.map(Applied::committed));
            let claimed = successes(claims)?;
            if !claimed.is_empty() {
                return Ok(claimed);
            }
        }
    }

    async fn refill(&mut self, engine: &Engine) -> Result<()> {
        let shards = engine.shards.iter().zip(&mut self.scans);
        let pages = shards.map(|(shard, scan)| scan.next(engine, shard, &self.interest));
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
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if found.is_empty() => return Err(error),
        Some(error) => tracing::warn!(?error, "a part of the search for work failed"),
        None => {}
    }
    Ok(found)
}

impl Engine {
    /// Fires a page of a store's due timers, and says whether there were any.
    pub async fn fire_timers(&self, shard: &Shard) -> Result<bool> {
        let due = shard.overdue(self.now(), PAGE).await?.into_iter();
        let ticks = due.map(|(id, _)| self.apply(id, Event::Tick, None));
        let ticks = join_all(ticks).await.into_iter();
        Ok(!successes(ticks.map(|applied| applied.map(Applied::committed)))?.is_empty())
    }

    /// How late the most overdue timer is, and whether any task is on offer. It writes to each store.
    pub async fn backlog(&self) -> Result<(Millis, bool)> {
        let now = self.now();
        let probes = self.shards.iter().map(|shard| async move {
            let offers = shard
                .latest
                .query(READY)
                .range(String::new()..)
                .limit(1)
                .fetch()
                .await?;
            let lateness = shard
                .overdue(now, 1)
                .await?
                .first()
                .map_or(0, |(_, late)| *late);
            Result::<_>::Ok((lateness, !offers.entries.is_empty()))
        });
        let probes = try_join_all(probes).await?.into_iter();
        Ok(probes.fold((0, false), |all, one| (all.0.max(one.0), all.1 || one.1)))
    }

    async fn count_offers(&self, state: &State, interest: &Interest) -> Result<usize> {
        if !interest.covers(&state.workflow) {
            return Ok(0);
        }
        let workflow = self.catalog.get(state.version).await?;
        let steps = state.offers().filter_map(|(at, _)| workflow.step(at));
        Ok(steps
            .filter(|step| (interest.serves)(&state.workflow, step))
            .count())
    }
}

impl Shard {
    /// The instances that are due, each with how long it has been.
    async fn overdue(&self, now: Millis, limit: usize) -> Result<Vec<(InstanceId, Millis)>> {
        let page = self
            .polled(now)
            .query(DUE)
            .range(..=due_value(now))
            .limit(limit)
            .fetch()
            .await?;
        let lateness = |state: &State| state.due().map_or(0, |due| now.saturating_sub(due));
        Ok(page
            .entries
            .iter()
            .map(|entry| (InstanceId(entry.key), lateness(&entry.value)))
            .collect())
    }
}
