//! All that is known about one instance. Its JSON is the instance's row.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::context::{Changes, Context};
use crate::graph::OpIndex;
use crate::id::{InstanceId, Version};
use crate::status::Status;
use crate::time::Millis;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub origin: Origin,
    pub workflow: String,
    pub version: Version,
    pub started_at: Millis,
    pub updated_at: Millis,
    pub status: Status,
    /// Without the changes of branches that have not joined.
    pub context: Context,
    /// `None` once the instance has ended.
    pub root: Option<Thread>,
    /// How many tasks and children there have been. Each is known by its number.
    pub serial: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<Signal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signal_ids: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(rename = "duties", default, skip_serializing_if = "Vec::is_empty")]
    pub outbox: Vec<Message>,
    /// When any worker delivers the outbox, in case the process that filled it has died.
    #[serde(rename = "duties_due", skip_serializing_if = "Option::is_none")]
    pub outbox_due: Option<Millis>,
}

/// Who started the instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// `input` is a fingerprint, which tells a repeated start from a different one.
    Client {
        correlation_id: Option<String>,
        input: String,
    },
    Parent {
        id: InstanceId,
        serial: u64,
        depth: usize,
    },
}

/// A write to another instance. It is recorded with its cause, and repeated until it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    StartChild(u64),
    CancelChild(u64),
    ReportToParent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signal {
    pub name: String,
    pub payload: Context,
}

/// The main line of an instance, or one branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    /// Its place among its siblings.
    pub index: usize,
    pub at: OpIndex,
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub changes: Changes,
    pub wait: Wait,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wait {
    /// The thread has just arrived at its operation. No stored thread is in this state.
    Nothing,
    Task(TaskState),
    Sleep(Millis),
    Signal(Option<Millis>),
    Child(u64),
    Branches(Box<Branches>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskState {
    pub serial: u64,
    /// How often it has been claimed. Only the latest claim may report.
    pub attempt: u32,
    pub failures: u32,
    pub hold: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// On offer since then.
    Ready(Millis),
    /// With a worker until then.
    Claimed(Millis),
    /// On offer again, as the claim ran out then. Its worker may still report until another claims.
    Lapsed(Millis),
    /// Pausing until then after a failure.
    Delayed(Millis),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Branches {
    pub started: usize,
    pub running: Vec<Thread>,
    pub ended: Ended,
}

/// What the branches that have ended changed, held back until the join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ended {
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub changes: Changes,
    /// The branch that each change is from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub writers: BTreeMap<String, usize>,
    /// New elements for the list of a ForEach.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<usize, Value>,
}

impl Origin {
    /// How many ancestors the instance has.
    pub fn depth(&self) -> usize {
        match self {
            Self::Client { .. } => 0,
            Self::Parent { depth, .. } => *depth,
        }
    }
}

impl State {
    /// Every thread, in the order of the graph, each before its branches.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        let mut stack = Vec::from_iter(&self.root);
        std::iter::from_fn(move || {
            let thread = stack.pop()?;
            if let Wait::Branches(branches) = &thread.wait {
                stack.extend(branches.running.iter().rev());
            }
            Some(thread)
        })
    }

    /// The threads that have no branches, in the order of the graph.
    pub fn leaves_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        let mut stack = Vec::from_iter(&mut self.root);
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    Thread {
                        wait: Wait::Branches(branches),
                        ..
                    } => {
                        stack.extend(branches.running.iter_mut().rev());
                    }
                    leaf => return Some(leaf),
                }
            }
        })
    }

    /// The tasks on offer, each with the time since when.
    pub fn offers(&self) -> impl Iterator<Item = (OpIndex, Millis)> {
        self.threads().filter_map(|thread| match thread.wait {
            Wait::Task(TaskState {
                hold: Phase::Ready(since) | Phase::Lapsed(since),
                ..
            }) => Some((thread.at, since)),
            _ => None,
        })
    }

    /// When time alone next changes the instance.
    pub fn due(&self) -> Option<Millis> {
        self.threads()
            .filter_map(|thread| thread.wait.due())
            .chain(self.outbox_due)
            .min()
    }
}

impl Thread {
    pub fn new(index: usize, at: OpIndex) -> Self {
        Self {
            index,
            at,
            changes: Changes::new(),
            wait: Wait::Nothing,
        }
    }

    pub fn go_to(&mut self, at: OpIndex) {
        self.at = at;
        self.wait = Wait::Nothing;
    }
}

impl Wait {
    pub fn serial(&self) -> Option<u64> {
        match self {
            Self::Task(TaskState { serial, .. }) | Self::Child(serial) => Some(*serial),
            _ => None,
        }
    }

    pub fn due(&self) -> Option<Millis> {
        match self {
            Self::Task(TaskState {
                hold: Phase::Claimed(until) | Phase::Delayed(until),
                ..
            })
            | Self::Sleep(until)
            | Self::Signal(Some(until)) => Some(*until),
            _ => None,
        }
    }
}

impl Ended {
    /// Takes a branch's changes. Where two change one key, the higher index wins.
    pub fn add(&mut self, mut branch: Thread, item_key: Option<&str>) {
        if let Some(key) = item_key {
            branch.changes.removed.remove(key);
            self.items.extend(
                branch
                    .changes
                    .set
                    .remove(key)
                    .map(|item| (branch.index, item)),
            );
        }
        for (key, value) in branch.changes.into_entries() {
            if self
                .writers
                .get(&key)
                .is_none_or(|writer| *writer < branch.index)
            {
                self.writers.insert(key.clone(), branch.index);
                self.changes.put(key, value);
            }
        }
    }
}
