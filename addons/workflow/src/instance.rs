//! An instance as users see it.

use whitewater_client::{Result, Timestamp};

use crate::context::{Context, Data, from_context};
use crate::graph::{Op, Step, Workflow};
use crate::id::{InstanceId, Version};
use crate::machine::{Origin, Phase, State, Thread, Wait};
use crate::status::Status;
use crate::time::to_timestamp;

/// One run of a workflow, as it was when it was read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// Its id.
    pub id: InstanceId,
    /// The name of its workflow.
    pub workflow: String,
    /// The version that it started with, and keeps.
    pub version: Version,
    /// The correlation id that it was started with.
    pub correlation_id: Option<String>,
    /// The instance that started it as a SubWorkflow.
    pub parent: Option<InstanceId>,
    /// Whether it is running, or how it ended.
    pub status: Status,
    /// When it started.
    pub started_at: Timestamp,
    /// When it was last written.
    pub updated_at: Timestamp,
    /// What each of its branches is waiting for.
    pub waiting: Vec<Waiting>,
    /// The names of the signals that it holds until something waits for them.
    pub kept_signals: Vec<String>,
    /// The latest failure of a step that was then retried.
    pub last_error: Option<String>,
    context: Context,
}

/// What one branch of an instance is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// A worker, to take or to finish a task.
    #[non_exhaustive]
    Task {
        /// The step.
        step: Step,
        /// How often it has been claimed.
        attempts: u32,
        /// Whether a worker holds it.
        claimed: bool,
    },
    /// The end of a sleep.
    Sleep(Timestamp),
    /// A signal.
    #[non_exhaustive]
    Signal {
        /// Its name.
        name: String,
        /// When the wait times out.
        until: Option<Timestamp>,
    },
    /// The end of a SubWorkflow.
    Child(InstanceId),
}

impl Instance {
    pub(crate) fn new(id: InstanceId, workflow: &Workflow, state: State) -> Self {
        let waiting = state
            .threads()
            .filter_map(|thread| waiting(id, workflow, thread))
            .collect();
        let (correlation_id, parent) = match state.origin {
            Origin::Client { correlation_id, .. } => (correlation_id, None),
            Origin::Parent { id, .. } => (None, Some(id)),
        };
        Self {
            id,
            workflow: state.workflow,
            version: state.version,
            correlation_id,
            parent,
            status: state.status,
            started_at: to_timestamp(state.started_at),
            updated_at: to_timestamp(state.updated_at),
            waiting,
            kept_signals: state
                .signals
                .into_iter()
                .map(|signal| signal.name)
                .collect(),
            last_error: state.last_error,
            context: state.context,
        }
    }

    /// The context, as your own type or as a `serde_json::Value`. It lacks the changes of branches
    /// that have not joined.
    pub fn context<C: Data>(&self) -> Result<C> {
        from_context(&self.context)
    }
}

fn waiting(id: InstanceId, workflow: &Workflow, thread: &Thread) -> Option<Waiting> {
    Some(match (&thread.wait, workflow.op(thread.at)?) {
        (Wait::Task(job), Op::Task { step, .. }) => Waiting::Task {
            step: step.clone(),
            attempts: job.attempt,
            claimed: matches!(job.hold, Phase::Claimed(_)),
        },
        (Wait::Signal(until), Op::Signal { name, .. }) => Waiting::Signal {
            name: name.clone(),
            until: until.map(to_timestamp),
        },
        (Wait::Sleep(until), _) => Waiting::Sleep(to_timestamp(*until)),
        (Wait::Child(serial), _) => Waiting::Child(id.child(*serial)),
        _ => return None,
    })
}
