//! A compiled graph: a flat list of operations that point at their successors.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Retry, Rules};
use crate::id::Version;
use crate::time::Millis;

/// A position in the list. Rows hold these, so the numbering is part of the row format.
pub(crate) type OpIndex = usize;

/// Where [`Op::End`] stands in every list.
pub(crate) const END: OpIndex = 0;

#[derive(Debug)]
pub(crate) enum Op {
    /// `otherwise` follows a false predicate. A step or an effect has none.
    Task {
        step: Step,
        next: OpIndex,
        otherwise: Option<OpIndex>,
        compensation: Option<OpIndex>,
    },
    /// Runs only to undo a task or a child.
    Compensation(Step),
    Try {
        body: OpIndex,
        catch: Option<OpIndex>,
        finally: Option<OpIndex>,
        next: OpIndex,
    },
    Fork {
        rules: Rules,
        branches: Vec<OpIndex>,
        next: OpIndex,
    },
    ForEach {
        rules: Rules,
        list: String,
        item: String,
        body: OpIndex,
        /// The most branches that one element needs at once, its own included.
        width: usize,
        next: OpIndex,
    },
    Child {
        workflow: String,
        version: Option<Version>,
        continues_if_gated: bool,
        compensation: Option<OpIndex>,
        next: OpIndex,
    },
    Sleep {
        duration: Millis,
        next: OpIndex,
    },
    SleepUntil {
        key: String,
        next: OpIndex,
    },
    Signal {
        /// Whether it is inside a Fork or a ForEach.
        in_branch: bool,
        name: String,
        timeout: Option<Millis>,
        escalation: Option<OpIndex>,
        next: OpIndex,
    },
    /// Ends a branch. The fork goes on at `next` when all have ended.
    Join {
        next: OpIndex,
    },
    Gated(String),
    End,
}

impl Op {
    pub fn compensation(&self) -> Option<OpIndex> {
        match self {
            Self::Task { compensation, .. } | Self::Child { compensation, .. } => *compensation,
            _ => None,
        }
    }
}

/// A part of a graph that needs a handler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Its name, as the graph spells it.
    pub name: String,
    /// What its handler must be.
    pub kind: StepKind,
    /// The queue on which it is offered.
    pub queue: String,
    /// What happens when its handler fails.
    pub retry: Retry,
    /// How long one attempt may take. A graph of format 1 sets no limit.
    pub timeout: Option<Duration>,
}

/// What a handler gives back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// Changes to the context.
    Step,
    /// Nothing.
    Effect,
    /// True or false: a gate, the guard of a case, or the condition of a loop.
    Predicate,
}

impl Step {
    pub(crate) fn timeout_error(&self) -> String {
        format!("timed out after {:?}", self.timeout.unwrap_or_default())
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Step => "step",
            Self::Effect => "effect",
            Self::Predicate => "predicate",
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.name)
    }
}
