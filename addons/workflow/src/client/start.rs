//! Starting an instance.

use futures_util::future::BoxFuture;
use serde_json::Value;
use whitewater_client::{Error, Result};
use whitewater_kv::Cas;

use super::{Signal, Workflows};
use crate::context::{Context, Data, to_context};
use crate::engine::not_registered;
use crate::id::{InstanceId, Version, fingerprint};
use crate::limits::MAX_CORRELATION_ID_BYTES;
use crate::machine::{self, Event, Origin, State};
use crate::text::{check_name, conflict};

/// The start of one instance. Await it, or [`send`](Self::send) it as often as need be.
#[derive(Clone, Debug)]
#[must_use = "nothing starts until this is awaited"]
pub struct Start {
    workflows: Workflows,
    id: InstanceId,
    workflow: String,
    version: Option<Version>,
    correlation_id: Option<String>,
    context: Result<Context>,
}

impl Workflows {
    /// Prepares to start an instance of `workflow` with this context.
    pub fn start(&self, workflow: &str, context: &impl Data) -> Start {
        Start {
            workflows: self.clone(),
            id: InstanceId::random(),
            workflow: workflow.to_owned(),
            version: None,
            correlation_id: None,
            context: to_context(context),
        }
    }
}

impl Start {
    /// Starts this version instead of the latest.
    pub fn version(self, version: Version) -> Self {
        Self {
            version: Some(version),
            ..self
        }
    }

    /// Derives the instance's id from one of yours, so that any process can repeat the start.
    ///
    /// A workflow has one instance for each correlation id, even once that is removed. A repeat with another
    /// context or another explicit version is a conflict.
    pub fn correlation_id(self, correlation_id: impl Into<String>) -> Self {
        let correlation_id = correlation_id.into();
        let id = self.workflows.correlated(&self.workflow, &correlation_id);
        Self {
            id,
            correlation_id: Some(correlation_id),
            ..self
        }
    }

    /// The id that the instance will have.
    pub fn id(&self) -> InstanceId {
        self.id
    }

    /// Prepares a signal that starts the instance if there is none, and otherwise goes to the one
    /// that there is, whatever its context. Give the start a [correlation id](Self::correlation_id).
    ///
    /// A new instance gets its signal in the write that creates it.
    pub fn signal(self, name: &str) -> Signal {
        self.workflows.signal(self.id, name).with_start(self)
    }

    /// Starts the instance, unless an earlier call did.
    ///
    /// If it is cancelled or fails, the instance may have started, and it is safe to call again.
    pub async fn send(&self) -> Result<InstanceId> {
        let origin = Origin::client(self.correlation_id.clone(), &self.context.clone()?);
        let problem = match self.create(None).await? {
            Cas::Won(()) => return Ok(self.id),
            Cas::Lost(Some(first))
                if first.origin == origin
                    && self.version.is_none_or(|version| version == first.version) =>
            {
                return Ok(self.id);
            }
            Cas::Lost(Some(_)) => "was started before, with another context or version",
            Cas::Lost(None) => "has ended and been removed, and its id cannot be used again",
        };
        Err(conflict(format!(
            "the instance {} of `{}` {problem}",
            self.id, self.workflow
        )))
    }

    /// Stores the instance, with `event` applied to it. A loss gives what has its id.
    pub(super) async fn create(&self, event: Option<Event<'_>>) -> Result<Cas<(), Option<State>>> {
        let engine = &self.workflows.0;
        if let Some(correlation_id) = &self.correlation_id {
            check_name("correlation id", correlation_id, MAX_CORRELATION_ID_BYTES)
                .map_err(Error::invalid)?;
        }
        let context = self.context.clone()?;
        let origin = Origin::client(self.correlation_id.clone(), &context);
        let workflow = engine.catalog.find(&self.workflow, self.version).await?;
        let workflow = workflow.ok_or_else(|| not_registered(&self.workflow, self.version))?;
        let mut state = machine::start(&workflow, origin, context, engine.now())?;
        if let Some(event) = event
            && let Some(transition) = machine::apply(&workflow, &state, event, engine.now())?
        {
            state = transition.state;
        }
        if let Cas::Lost(found) = engine.insert(self.id, &state).await? {
            return Ok(Cas::Lost(found));
        }
        engine.deliver_outbox(self.id, state).await;
        Ok(Cas::Won(()))
    }
}

impl IntoFuture for Start {
    type Output = Result<InstanceId>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.send().await })
    }
}

impl Origin {
    pub(crate) fn client(correlation_id: Option<String>, context: &Context) -> Self {
        let mut input = Value::from_iter(context.clone());
        // Another crate in the build may have made serde_json keep keys in their written order.
        input.sort_all_objects();
        Self::Client {
            correlation_id,
            input: fingerprint("input", &[input.to_string().as_bytes()]),
        }
    }
}
