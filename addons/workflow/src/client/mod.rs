//! The handle through which workflows are registered, started and watched.

mod builder;
mod control;
mod list;
mod poller;
mod schedule;
mod signal;
mod start;

use std::sync::Arc;
use std::time::Duration;

use whitewater_client::{Client, Error, ErrorKind, Result};

pub use self::builder::WorkflowsBuilder;
pub use self::list::List;
pub(crate) use self::poller::{DEFAULT_LEASE, check_lease};
pub use self::poller::{Poller, Report};
pub use self::signal::Signal;
pub use self::start::Start;
use crate::engine::{Applied, Backlog, Engine, not_registered};
use crate::graph::Workflow;
use crate::id::{InstanceId, Version};
use crate::instance::Instance;
use crate::machine::{Event, State};
use crate::status::StatusKind;

/// How long a wait that has timed out spends on making sure that it did not read a stale replica.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(1);

/// The workflows of one Domain. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Workflows(pub(crate) Arc<Engine>);

/// What [`Workflows::health`] found.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Health {
    /// How many stores the instances are spread over. Each took a write.
    pub stores: usize,
    /// How late the most overdue timer is. It keeps growing while no worker runs.
    pub timer_delay: Duration,
    /// Whether any task is waiting for a worker.
    pub tasks_waiting: bool,
    /// The steps that have such tasks, the longest waiting first.
    pub backlog: Vec<Backlog>,
    /// Whether any instance is [blocked](List::blocked).
    pub blocked: bool,
}

impl Workflows {
    /// Opens the workflows of `domain`, and declares it and its stores if they are missing.
    ///
    /// It can be cancelled and called again.
    pub async fn open(client: &Client, domain: &str) -> Result<Self> {
        Self::builder(client, domain).open().await
    }

    /// As [`open`](Self::open), with options.
    pub fn builder(client: &Client, domain: &str) -> WorkflowsBuilder {
        WorkflowsBuilder::new(client, domain)
    }

    /// Makes `workflow` the latest version of its name, unless it was registered before. So an old
    /// replica that restarts changes nothing. Running instances keep their versions.
    ///
    /// It can be cancelled and called again.
    pub async fn register(&self, workflow: &Workflow) -> Result<Version> {
        self.0.catalog.register(workflow).await?;
        Ok(workflow.version())
    }

    /// Makes a registered version the latest, which is how to roll back, or forward again.
    ///
    /// It can be cancelled and called again.
    pub async fn set_latest(&self, name: &str, version: Version) -> Result<()> {
        let workflow = self.workflow_version(name, version).await?;
        let workflow = workflow.ok_or_else(|| not_registered(name, Some(version)))?;
        self.0.catalog.list_version(&workflow, true).await
    }

    /// A workflow's last 1,000 versions, the latest last. Cancelling is safe.
    pub async fn versions(&self, name: &str) -> Result<Vec<Version>> {
        self.0.catalog.versions(name).await
    }

    /// The latest version of a workflow. Cancelling is safe.
    pub async fn workflow(&self, name: &str) -> Result<Option<Workflow>> {
        self.0.catalog.find(name, None).await
    }

    /// One version of a workflow. Cancelling is safe.
    pub async fn workflow_version(&self, name: &str, version: Version) -> Result<Option<Workflow>> {
        self.0.catalog.find(name, Some(version)).await
    }

    /// The id that the instance with this correlation id has, or will have.
    pub fn correlated(&self, workflow: &str, correlation_id: &str) -> InstanceId {
        InstanceId::correlated(&self.0.domain, workflow, correlation_id)
    }

    /// An instance as it is now. Cancelling is safe.
    pub async fn inspect(&self, id: InstanceId) -> Result<Option<Instance>> {
        match self.0.shard(id).latest.get(&id.0).await?.value {
            Some(state) => self.describe(id, state).await.map(Some),
            None => Ok(None),
        }
    }

    /// Waits for an instance to end, however it ends. Cancelling is safe.
    ///
    /// Within a second after `timeout` it fails with [`ErrorKind::TimedOut`], and the instance runs on.
    pub async fn await_completion(&self, id: InstanceId, timeout: Duration) -> Result<Instance> {
        if let Ok(ended) = tokio::time::timeout(timeout, self.poll_until_ended(id)).await {
            return ended;
        }
        match tokio::time::timeout(FINAL_READ_TIMEOUT, self.inspect(id)).await {
            Ok(Ok(Some(instance))) if instance.status.has_ended() => Ok(instance),
            _ => {
                let message = format!("the instance {id} was not seen to end within {timeout:?}");
                Err(Error::new(ErrorKind::TimedOut, message))
            }
        }
    }

    /// Checks that each store of instances takes writes, and looks for a backlog. Cancelling is safe.
    pub async fn health(&self) -> Result<Health> {
        let (timer_delay, blocked) = self.0.probe().await?;
        let backlog = self.0.backlog().await?;
        Ok(Health {
            stores: self.0.shards.len(),
            timer_delay: Duration::from_millis(timer_delay),
            tasks_waiting: !backlog.is_empty(),
            backlog,
            blocked,
        })
    }

    /// Waits for the writes that cancelled calls have left queued. Call it before the process ends,
    /// since a write left half done can block its store. Cancelling is safe.
    pub async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }

    async fn poll_until_ended(&self, id: InstanceId) -> Result<Instance> {
        let shard = self.0.shard(id);
        let mut backoff = self
            .0
            .backoff(Some(Duration::MAX), Duration::from_millis(250));
        loop {
            let state = match shard.polled(self.0.now()).get(&id.0).await?.value {
                // A replica that is behind may lack the start, or the retry that undid a failure.
                Some(state) if state.status.kind() != StatusKind::Failed => state,
                _ => shard
                    .latest
                    .get(&id.0)
                    .await?
                    .value
                    .ok_or_else(|| no_instance(id))?,
            };
            if state.status.has_ended() {
                return self.describe(id, state).await;
            }
            backoff.wait().await;
        }
    }

    /// Whether the event changed the instance.
    async fn apply(&self, id: InstanceId, event: Event<'_>) -> Result<bool> {
        match self.0.apply(id, event, None).await? {
            Applied::Changed(_) => Ok(true),
            Applied::Unchanged => Ok(false),
            Applied::NoInstance => Err(no_instance(id)),
        }
    }

    async fn describe(&self, id: InstanceId, state: State) -> Result<Instance> {
        Ok(Instance::new(
            id,
            &self.0.catalog.get(state.version).await?,
            state,
        ))
    }
}

fn no_instance(id: InstanceId) -> Error {
    Error::invalid(format!("there is no instance {id}"))
}
