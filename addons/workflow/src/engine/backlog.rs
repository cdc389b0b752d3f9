//! Looks for work that is not being done.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::Serialize;
use whitewater_client::{Result, Timestamp};

use super::finder::due_by;
use super::row::{Prefix, READY};
use super::{Engine, Shard};
use crate::graph::Step;
use crate::id::Version;
use crate::machine::State;
use crate::time::{Millis, to_timestamp};

/// A step that has tasks waiting for a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// The name of its workflow.
    pub workflow: String,
    /// The version of the instances that wait.
    pub version: Version,
    /// The step, with its queue.
    pub step: Step,
    /// Since when a task has waited.
    pub since: Timestamp,
}

impl Engine {
    /// How late the most overdue timer is, and whether any instance is blocked. It writes to each store.
    pub async fn probe(&self) -> Result<(Millis, bool)> {
        let now = self.now();
        let probes = self.shards.iter().map(|shard| async move {
            let blocked = Prefix::blocked(None)
                .listed(&shard.latest)
                .limit(1)
                .fetch()
                .await?;
            let overdue = due_by(&shard.stale, now).limit(1).fetch().await?;
            let due = overdue.entries.first().and_then(|entry| entry.value.due());
            Result::<_>::Ok((
                due.map_or(0, |due| now.saturating_sub(due)),
                !blocked.entries.is_empty(),
            ))
        });
        let probes = try_join_all(probes).await?.into_iter();
        Ok(probes.fold((0, false), |all, one| (all.0.max(one.0), all.1 || one.1)))
    }

    /// The longest waiting first. It reads one row of each lane, and writes nothing.
    pub async fn backlog(&self) -> Result<Vec<Backlog>> {
        let mut oldest = HashMap::new();
        for state in try_join_all(self.shards.iter().map(lane_heads))
            .await?
            .into_iter()
            .flatten()
        {
            let workflow = self.catalog.get(state.version).await?;
            for offer in state.offers() {
                let Some(step) = workflow.step(offer.at) else {
                    continue;
                };
                let since = to_timestamp(offer.since);
                let backlog = oldest
                    .entry((state.version, offer.at))
                    .or_insert_with(|| Backlog {
                        workflow: state.workflow.clone(),
                        version: state.version,
                        step: step.clone(),
                        since,
                    });
                backlog.since = backlog.since.min(since);
            }
        }
        let mut backlog: Vec<_> = oldest.into_values().collect();
        backlog.sort_by_cached_key(|waiting| {
            (
                waiting.since,
                waiting.step.name.clone(),
                waiting.version.to_string(),
            )
        });
        Ok(backlog)
    }
}

async fn lane_heads(shard: &Shard) -> Result<Vec<State>> {
    let (mut heads, mut position) = (Vec::new(), String::new());
    while let Some(head) = shard
        .stale
        .query(READY)
        .range(position..)
        .limit(1)
        .fetch()
        .await?
        .entries
        .pop()
    {
        position = Prefix::lane(&head.value).end();
        heads.push(head.value);
    }
    Ok(heads)
}
