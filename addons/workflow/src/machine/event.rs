//! What can happen to an instance.

use super::state::{Message, Signal};
use crate::context::{Changes, Context};
use crate::graph::{Step, StepKind};
use crate::status::Status;
use crate::time::Millis;

#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// Takes up to `max` of the tasks on offer that `serves` accepts, by workflow and step.
    Claim {
        serves: &'a (dyn Fn(&str, &Step) -> bool + Sync),
        /// Whether it takes only the tasks that are suspected of killing workers, or only the others.
        suspects: bool,
        max: usize,
        lease: Millis,
    },
    Heartbeat {
        attempt: Attempt,
        lease: Millis,
    },
    /// A heartbeat for an interrupted attempt whose handler is still blocking its thread.
    StillStopping {
        attempt: Attempt,
        lease: Millis,
    },
    Complete {
        attempt: Attempt,
        outcome: &'a Outcome,
    },
    Fail {
        attempt: Attempt,
        error: &'a str,
        kind: FailureKind,
    },
    Signal {
        id: &'a str,
        signal: &'a Signal,
        /// Whether it is meant for the next wait, even if an earlier one timed out.
        any_wait: bool,
    },
    ChildEnded {
        serial: u64,
        epoch: u32,
        end: ChildEnd<'a>,
    },
    Delivered {
        messages: &'a [Message],
        epoch: u32,
    },
    /// Does whatever has fallen due.
    Tick,
    Cancel {
        reason: Option<&'a str>,
    },
    /// A cancellation from a parent in this epoch.
    ParentStopped(u32),
    /// The parent was retried, and is now in this epoch.
    ParentResumed(u32),
    /// Ends the instance without its cleanup.
    Terminate {
        reason: &'a str,
    },
    /// An operator's retry.
    Retry,
    /// A worker has started, whose code may mend the blocked tasks.
    Unblock,
    Remove,
}

#[derive(Clone, Copy)]
pub(crate) enum ChildEnd<'a> {
    Ran {
        status: &'a Status,
        context: &'a Context,
        /// Whether its graph has compensations, and none is left owed.
        undoes_itself: bool,
    },
    /// It could not start, for this reason.
    Refused(&'a str),
    /// A cancellation used up its id first.
    NeverStarted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Transient,
    Permanent,
    /// The handler succeeded, but its result cannot be stored, and would be the same again.
    Unstorable,
    /// The handler could not be called, as its type does not fit the context.
    Undecodable,
}

/// One claim of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attempt {
    pub serial: u64,
    pub number: u32,
}

/// The result of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Of a step.
    Changed(Changes),
    /// Of an effect.
    Done,
    /// Of a predicate.
    Answer(bool),
}

impl Outcome {
    pub(super) fn kind(&self) -> StepKind {
        match self {
            Self::Changed(_) => StepKind::Step,
            Self::Done => StepKind::Effect,
            Self::Answer(_) => StepKind::Predicate,
        }
    }
}

impl From<Changes> for Outcome {
    fn from(changes: Changes) -> Self {
        Self::Changed(changes)
    }
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl From<bool> for Outcome {
    fn from(answer: bool) -> Self {
        Self::Answer(answer)
    }
}
