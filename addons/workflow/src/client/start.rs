//! Starting an instance.

use futures_util::future::BoxFuture;
use serde_json::Value;
use whitewater_client::{Error, Result};
use whitewater_kv::Cas;

use super::Workflows;
use crate::context::{Context, Data, to_context};
use crate::engine::not_registered;
use crate::id::{InstanceId, Version, fingerprint};
use crate::limits::MAX_CORRELATION_ID_BYTES;
use crate::machine::{self, Origin};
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
    /// A workflow has one instance for each correlation id, for ever. A repeat with another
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

    /// Starts the instance, unless an earlier call did.
    ///
    /// If it is cancelled or fails, the instance may have started, and it is safe to call again.
    pub async fn send(&self) -> Result<InstanceId> {
        let engine = &self.workflows.0;
        if let Some(correlation_id) = &self.correlation_id {
            check_name("correlation id", correlation_id, MAX_CORRELATION_ID_BYTES)
                .map_err(Error::invalid)?;
        }
        let context = self.context.clone()?;
        let origin = Origin::client(self.correlation_id.clone(), &context);
        let workflow = engine.catalog.find(&self.workflow, self.version).await?;
        let workflow = workflow.ok_or_else(|| not_registered(&self.workflow, self.version))?;
        let state = machine::start(&workflow, origin, context, engine.now())?;
        match engine.insert(self.id, &state).await? {
            Cas::Won(()) => engine.deliver_outbox(self.id, state).await,
            Cas::Lost(Some(first))
                if first.origin == state.origin
                    && self.version.is_none_or(|version| version == first.version) => {}
            Cas::Lost(_) => {
                return Err(conflict(format!(
                    "the instance {} of `{}` was started before, with another context or version",
                    self.id, self.workflow
                )));
            }
        }
        Ok(self.id)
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
