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
        max: usize,
        lease: Millis,
    },
    Heartbeat {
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
        permanent: bool,
    },
    Signal {
        id: &'a str,
        signal: &'a Signal,
    },
    ChildEnded {
        serial: u64,
        status: &'a Status,
        context: &'a Context,
    },
    Delivered(&'a [Message]),
    /// Does whatever has fallen due.
    Tick,
    Cancel,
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
