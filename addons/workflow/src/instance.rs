//! An instance as users see it.

use serde::Serialize;
use whitewater_client::{Result, Timestamp};

use crate::context::{Context, Data, from_context};
use crate::graph::{END, Op, OpIndex, Step, Workflow};
use crate::history::History;
use crate::id::{InstanceId, Version};
use crate::machine::{Origin, Phase, State, Thread, Wait};
use crate::status::Status;
use crate::time::to_timestamp;

/// One run of a workflow, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Serialize)]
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
    /// How a running instance will end, once its steps have stopped and its cleanup has run.
    pub ending: Option<Status>,
    /// The reason that it was cancelled with.
    pub cancel_reason: Option<String>,
    /// When it started.
    pub started_at: Timestamp,
    /// When it was last written.
    pub updated_at: Timestamp,
    /// What each of its branches is waiting for.
    pub waiting: Vec<Waiting>,
    /// The names of the signals that it holds until something waits for them.
    pub kept_signals: Vec<String>,
    /// The latest failure of a step that was then retried or blocked.
    pub last_error: Option<String>,
    /// The compensations that stopping it would run, the first to run first. An instance that has
    /// ended has some only if it was [terminated](crate::Workflows::terminate).
    pub compensations: Vec<Step>,
    /// Its latest transitions, attempts and errors.
    pub history: History,
    context: Context,
    #[serde(skip)]
    graph: Workflow,
    #[serde(skip)]
    places: Vec<OpIndex>,
}

/// What one branch of an instance is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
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
        /// Whether it needs a deploy or an operator. [`Instance::last_error`] says why.
        blocked: bool,
    },
    /// The end of a sleep.
    Sleep(Timestamp),
    /// A signal.
    #[non_exhaustive]
    Signal {
        /// Its name.
        name: String,
        /// What [`Signal::for_wait`](crate::Signal::for_wait) takes. A graph of format 1 has none.
        number: Option<u32>,
        /// The element's index in the innermost ForEach.
        index: Option<usize>,
        /// When the wait times out.
        until: Option<Timestamp>,
    },
    /// The end of a SubWorkflow.
    Child(InstanceId),
}

impl Instance {
    pub(crate) fn new(id: InstanceId, workflow: &Workflow, state: State) -> Self {
        let mut waits = Vec::new();
        state
            .root
            .iter()
            .for_each(|root| collect_waits(id, workflow, root, None, &mut waits));
        let has_place = |thread: &&Thread| {
            !matches!(thread.wait, Wait::Branches(_))
                && !matches!(workflow.op(thread.at), Some(Op::End | Op::Join { .. }))
        };
        let mut places: Vec<_> = state
            .threads()
            .filter(has_place)
            .map(|thread| thread.at)
            .collect();
        match &state.status {
            Status::Completed => places.push(END),
            Status::Gated(name) => places.extend(workflow.ends_gated(name)),
            _ => {}
        }
        let compensations = state
            .undo
            .iter()
            .rev()
            .filter_map(|entry| workflow.step(entry.at).cloned())
            .collect();
        let context = state.final_context(workflow);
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
            waiting: waits,
            ending: state.stopping,
            cancel_reason: state.cancel_reason,
            compensations,
            history: state.history.show(id, workflow),
            graph: workflow.clone(),
            places,
            kept_signals: state
                .signals
                .into_iter()
                .map(|signal| signal.name)
                .collect(),
            last_error: state.last_error,
            context,
        }
    }

    /// The context, as your own type or as a `serde_json::Value`. While the instance runs, it
    /// lacks the changes of branches and try blocks that are still open.
    pub fn context<C: Data>(&self) -> Result<C> {
        from_context(&self.context)
    }

    /// Its graph, in the version that it started with.
    pub fn graph(&self) -> &Workflow {
        &self.graph
    }

    /// Its graph as a Mermaid flowchart, in which the nodes where it stands have the class `here`.
    /// For a failed instance, those are where a retry would go on.
    pub fn to_mermaid(&self) -> String {
        self.graph.to_mermaid_marking(&self.places)
    }
}

fn collect_waits(
    id: InstanceId,
    workflow: &Workflow,
    thread: &Thread,
    index: Option<usize>,
    waits: &mut Vec<Waiting>,
) {
    waits.push(match (&thread.wait, workflow.op(thread.at)) {
        (Wait::Branches(branches), op) => {
            for branch in &branches.running {
                let index = match op {
                    Some(Op::ForEach { .. }) => Some(branch.index),
                    _ => index,
                };
                collect_waits(id, workflow, branch, index, waits);
            }
            return;
        }
        _ if thread.is_stopped() => return,
        (Wait::Task(task), Some(Op::Task { step, .. } | Op::Compensation(step))) => Waiting::Task {
            step: step.clone(),
            attempts: task.attempt,
            claimed: matches!(task.phase, Phase::Claimed(_)),
            blocked: task.is_blocked(),
        },
        (Wait::Signal(until), Some(Op::Signal { name, .. })) => Waiting::Signal {
            name: name.clone(),
            number: thread.wait_number,
            index,
            until: until.map(to_timestamp),
        },
        (Wait::Sleep(until), _) => Waiting::Sleep(to_timestamp(*until)),
        (Wait::Child(serial), _) => Waiting::Child(id.child(*serial)),
        _ => return,
    });
}
