//! Listing instances.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::Result;

use super::Workflows;
use crate::engine::{LISTED, Prefix};
use crate::id::InstanceId;
use crate::instance::Instance;
use crate::status::StatusKind;

/// Rows can be large, and a page is held in memory.
const PAGE: usize = 64;

/// A listing of instances.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until the stream is polled"]
pub struct List {
    workflows: Workflows,
    workflow: Option<String>,
    status: Option<StatusKind>,
}

impl Workflows {
    /// Prepares to list every instance.
    pub fn list(&self) -> List {
        List {
            workflows: self.clone(),
            workflow: None,
            status: None,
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

    /// Yields the instances in no promised order. Dropping it is safe.
    ///
    /// It is no snapshot: an instance that ends meanwhile may be met again with its new status.
    pub fn stream(self) -> BoxStream<'static, Result<Instance>> {
        let Self {
            workflows,
            workflow,
            status,
        } = self;
        let mut queries = Vec::new();
        for kind in StatusKind::ALL
            .into_iter()
            .filter(|kind| status.is_none_or(|wanted| wanted == *kind))
        {
            let prefix = Prefix::listing(kind, workflow.as_deref());
            for shard in &workflows.0.shards {
                queries.push(
                    shard
                        .latest
                        .query(LISTED)
                        .range(prefix.start()..prefix.end())
                        .limit(PAGE)
                        .stream(),
                );
            }
        }
        let entries = stream::iter(queries).flatten().boxed();
        let instances = entries.and_then(move |entry| {
            let workflows = workflows.clone();
            async move { workflows.describe(InstanceId(entry.key), entry.value).await }
        });
        instances.boxed()
    }
}
