//! Listing instances.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::Result;

use super::Workflows;
use crate::engine::Prefix;
use crate::id::InstanceId;
use crate::instance::Instance;
use crate::machine::{Event, State};
use crate::status::StatusKind;
use crate::time::millis;

/// Rows can be large, and a page is held in memory.
const PAGE: usize = 64;

/// A listing of instances.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until the stream is polled"]
pub struct List {
    workflows: Workflows,
    workflow: Option<String>,
    status: Option<StatusKind>,
    only_blocked: bool,
}

impl Workflows {
    /// Prepares to list every instance.
    pub fn list(&self) -> List {
        List {
            workflows: self.clone(),
            workflow: None,
            status: None,
            only_blocked: false,
        }
    }
}

impl List {
    /// Lists only the instances of this workflow.
    pub fn workflow(self, name: impl Into<String>) -> Self {
        Self {
            workflow: Some(name.into()),
            ..self
        }
    }

    /// Lists only the instances with this status.
    pub fn status(self, status: StatusKind) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }

    /// Lists only the running instances that need a deploy or an operator: a handler's type does
    /// not fit the context, or a compensation is out of tries.
    pub fn blocked(self) -> Self {
        Self {
            only_blocked: true,
            ..self
        }
    }

    /// Yields the instances in no promised order. Dropping it is safe.
    ///
    /// It is no snapshot: an instance that ends meanwhile may be met again with its new status.
    pub fn stream(self) -> BoxStream<'static, Result<Instance>> {
        let instances = self.states().and_then(move |(id, state)| {
            let workflows = self.workflows.clone();
            async move { workflows.describe(id, state).await }
        });
        instances.boxed()
    }

    /// [Removes](Workflows::remove) those that ended at least `age` ago, and says how many.
    ///
    /// It can be cancelled and called again.
    pub async fn remove_ended(self, age: Duration) -> Result<usize> {
        let (now, mut states, mut removed) = (self.workflows.0.now(), self.states(), 0);
        while let Some((id, state)) = states.try_next().await? {
            if state.status.has_ended() && state.updated_at.saturating_add(millis(age)) <= now {
                match self.workflows.0.apply(id, Event::Remove, None).await {
                    Ok(applied) => removed += usize::from(applied.committed().is_some()),
                    // It has been retried meanwhile, or has yet to tell a relative of its end.
                    Err(refusal) if refusal.is_conflict() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(removed)
    }

    pub(crate) fn states(&self) -> BoxStream<'static, Result<(InstanceId, State)>> {
        let workflow = self.workflow.as_deref();
        let is_wanted = |kind| self.status.is_none_or(|wanted| wanted == kind);
        let blocked = is_wanted(StatusKind::Running).then(|| Prefix::blocked(workflow));
        let kinds = StatusKind::ALL
            .into_iter()
            .filter(|kind| is_wanted(*kind) && !self.only_blocked);
        let mut queries = Vec::new();
        for prefix in blocked
            .into_iter()
            .chain(kinds.map(|kind| Prefix::listing(kind, workflow)))
        {
            let shards = self.workflows.0.shards.iter();
            queries.extend(shards.map(|shard| prefix.listed(&shard.latest).limit(PAGE).stream()));
        }
        stream::iter(queries)
            .flatten()
            .map_ok(|entry| (InstanceId(entry.key), entry.value))
            .boxed()
    }
}
