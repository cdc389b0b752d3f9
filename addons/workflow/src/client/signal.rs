//! Sending a signal.

use futures_util::future::BoxFuture;
use uuid::Uuid;
use whitewater_client::{Error, Result};

use super::Workflows;
use crate::context::{Context, Data, check_context, to_context};
use crate::id::{InstanceId, fingerprint};
use crate::machine::{self, Event};

/// One signal to one instance. Await it, or [`send`](Self::send) it as often as need be.
#[derive(Clone, Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Signal {
    workflows: Workflows,
    instance: InstanceId,
    name: String,
    id: String,
    payload: Result<Context>,
}

impl Workflows {
    /// Prepares a signal. Each ends one wait for its name, and is kept until there is such a wait.
    pub fn signal(&self, instance: InstanceId, name: &str) -> Signal {
        Signal {
            workflows: self.clone(),
            instance,
            name: name.to_owned(),
            id: Uuid::new_v4().to_string(),
            payload: Ok(Context::new()),
        }
    }
}

impl Signal {
    /// Sets keys to merge into the context.
    pub fn payload(self, payload: &impl Data) -> Self {
        Self {
            payload: to_context(payload),
            ..self
        }
    }

    /// Identifies the signal among those of its name, so that any process can repeat it.
    ///
    /// An instance remembers its last [`REMEMBERED_SIGNALS`](crate::limits::REMEMBERED_SIGNALS).
    pub fn id(self, id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            ..self
        }
    }

    /// Delivers the signal, unless an earlier call did. It refuses a name that the workflow never
    /// waits for, a payload that does not fit, and an instance that has ended.
    ///
    /// If it is cancelled or fails, the signal may have arrived, and it is safe to call again.
    pub async fn send(&self) -> Result<()> {
        let signal = machine::Signal {
            name: self.name.clone(),
            payload: self.payload.clone()?,
        };
        check_context(&signal.payload).map_err(Error::invalid)?;
        let id = fingerprint("signal", &[self.name.as_bytes(), self.id.as_bytes()]);
        // A timeout that has passed comes first, even if no worker has got to it yet.
        self.workflows
            .0
            .apply(self.instance, Event::Tick, None)
            .await?;
        self.workflows
            .apply(
                self.instance,
                Event::Signal {
                    id: &id,
                    signal: &signal,
                },
            )
            .await
            .map(drop)
    }
}

impl IntoFuture for Signal {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.send().await })
    }
}
