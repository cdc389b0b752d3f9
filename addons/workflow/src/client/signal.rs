//! Sending a signal.

use futures_util::future::BoxFuture;
use uuid::Uuid;
use whitewater_client::{Error, Result};

use super::{Start, Workflows};
use crate::context::{Context, Data, check_context, to_context};
use crate::engine::Applied;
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
    wait: Option<u32>,
    any_wait: bool,
    start: Option<Box<Start>>,
}

impl Workflows {
    /// Prepares a signal. Each ends one wait for its name, and is kept until there is such a wait.
    ///
    /// Once a wait for the name has ended without a signal, as by a timeout, one that comes could
    /// be meant for that wait. So it is refused unless it has [`for_wait`](Signal::for_wait) or
    /// [`any_wait`](Signal::any_wait).
    pub fn signal(&self, instance: InstanceId, name: &str) -> Signal {
        Signal {
            workflows: self.clone(),
            instance,
            name: name.to_owned(),
            id: Uuid::new_v4().to_string(),
            payload: Ok(Context::new()),
            wait: None,
            any_wait: false,
            start: None,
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

    /// Aims the signal at the instance's wait of this number, counted from 1 for each name. It is
    /// kept if that wait is still to come, and is a conflict if that wait has ended.
    ///
    /// [`Task::next_wait`](crate::Task::next_wait) and [`Waiting`](crate::Waiting) give the number.
    pub fn for_wait(self, number: u32) -> Self {
        Self {
            wait: Some(number),
            ..self
        }
    }

    /// Lets the next wait take the signal, even if an earlier one timed out.
    pub fn any_wait(self) -> Self {
        Self {
            wait: None,
            any_wait: true,
            ..self
        }
    }

    pub(super) fn with_start(self, start: Start) -> Self {
        Self {
            start: Some(Box::new(start)),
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
            wait: self.wait,
        };
        check_context(&signal.payload).map_err(Error::invalid)?;
        let id = fingerprint("signal", &[self.name.as_bytes(), self.id.as_bytes()]);
        let event = Event::Signal {
            id: &id,
            signal: &signal,
            any_wait: self.any_wait,
        };
        let engine = &self.workflows.0;
        // A timeout that has passed comes first, even if no worker has got to it yet.
        if let Applied::NoInstance = engine.apply(self.instance, Event::Tick, None).await?
            && let Some(start) = &self.start
            && start.create(Some(event)).await?.is_won()
        {
            return Ok(());
        }
        self.workflows.apply(self.instance, event).await.map(drop)
    }
}

impl IntoFuture for Signal {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.send().await })
    }
}
