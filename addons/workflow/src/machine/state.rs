//! All that is known about one instance. Its JSON is the instance's row.
//!
//! Every field that format 2 added has a default, which is what a row of format 1 means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::join::Ended;
use super::undo::UndoLog;
use crate::context::{Changes, Context};
use crate::graph::OpIndex;
use crate::history::{HistoryKind, Log, Subject};
use crate::id::{InstanceId, Version};
use crate::status::Status;
use crate::time::Millis;

/// From this many lost attempts in a row, a task is suspected of killing its worker.
const SUSPECT_AFTER: u8 = 2;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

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
    /// `None` once the instance has ended, unless it can be retried.
    pub root: Option<Thread>,
    /// How many tasks, children and try blocks there have been. Each is known by its number.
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
    /// How the instance will end, once its threads have stopped and its cleanup has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopping: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancel_reason: Option<String>,
    #[serde(default, skip_serializing_if = "UndoLog::is_empty")]
    pub undo: UndoLog,
    /// Whether the instance has begun to undo its steps in order to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compensating: bool,
    /// By the signal's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub waits: BTreeMap<String, WaitCount>,
    /// How often its topmost ancestor has been retried. It fences messages from before a retry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    #[serde(default)]
    pub history: Log,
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
    /// Starts the child, or after a retry resumes it.
    StartChild(u64),
    CancelChild(u64),
    ReportToParent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signal {
    pub name: String,
    pub payload: Context,
    /// The number of the only wait that may take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitCount {
    pub begun: u32,
    /// How many ended without their signal, which may still be on its way.
    pub missed: u32,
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
    /// Which of the instance's waits for its signal this is, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_number: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// A failure that an event has caused here, on its way to the step that moves the threads.
    #[serde(skip)]
    pub raised: Option<Status>,
}

/// A halted thread begins nothing more, but keeps its place for a retry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Halt {
    /// Its attempt or its child is still running, and may yet succeed.
    Stopping,
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wait {
    /// The thread has just arrived at its operation. Only one that has stopped is stored so.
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
    #[serde(rename = "hold")]
    pub phase: Phase,
    /// How many attempts in a row were lost with their workers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: u8,
    /// How often in a row it has been blocked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocks: u8,
    /// When the current attempt times out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Millis>,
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
    /// Waiting for something to be mended. It is tried again then, or only when an operator says.
    Blocked(Option<Millis>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Branches {
    pub started: usize,
    pub running: Vec<Thread>,
    pub ended: Ended,
    /// Set for a try block, whose current part is its only branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub serial: u64,
    pub stage: Stage,
    /// Whether the current part is being stopped and compensated.
    pub unwinding: bool,
    /// What the catch is handling, or what is raised again after the finally.
    pub cause: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Body,
    Catch,
    Finally,
    Done,
}

/// A task that a worker may claim.
pub(crate) struct Offered {
    pub at: OpIndex,
    pub since: Millis,
    pub is_suspect: bool,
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
        self.root.iter().flat_map(Thread::descendants)
    }

    /// The tasks that are not halted.
    pub fn tasks(&self) -> impl Iterator<Item = (OpIndex, &TaskState)> {
        self.threads().filter_map(|thread| match &thread.wait {
            Wait::Task(task) if thread.halt.is_none() => Some((thread.at, task)),
            _ => None,
        })
    }

    pub fn offers(&self) -> impl Iterator<Item = Offered> {
        self.tasks().filter_map(|(at, task)| match task.phase {
            Phase::Ready(since) | Phase::Lapsed(since) => Some(Offered {
                at,
                since,
                is_suspect: task.is_suspect(),
            }),
            _ => None,
        })
    }

    pub fn is_blocked(&self) -> bool {
        self.tasks().any(|(_, task)| task.is_blocked())
    }

    /// When time alone next changes the instance.
    pub fn due(&self) -> Option<Millis> {
        let timers = self.threads().filter_map(Thread::due);
        timers.chain(self.outbox_due.or(self.expires_at)).min()
    }

    /// The time of the transition that is being worked out.
    pub(super) fn now(&self) -> Millis {
        self.updated_at
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn record(&mut self, kind: HistoryKind, subject: Subject, detail: &str) {
        self.history.push(self.updated_at, kind, subject, detail);
    }

    /// Adds a message for a child, in place of any other for it.
    pub(super) fn tell_child(&mut self, serial: u64, message: Option<Message>) {
        let earlier = [Message::StartChild(serial), Message::CancelChild(serial)];
        self.outbox.retain(|other| !earlier.contains(other));
        self.outbox.extend(message);
    }
}

impl Thread {
    pub fn new(index: usize, at: OpIndex) -> Self {
        Self {
            index,
            at,
            changes: Changes::new(),
            wait: Wait::Nothing,
            wait_number: None,
            halt: None,
            raised: None,
        }
    }

    pub fn go_to(&mut self, at: OpIndex) {
        self.at = at;
        self.wait = Wait::Nothing;
        self.wait_number = None;
    }

    /// Stops here, and passes `cause` to the enclosing try block or to the instance.
    pub fn raise(&mut self, cause: Status) {
        self.halt = Some(Halt::Stopped);
        self.raised = Some(cause);
    }

    pub fn is_stopped(&self) -> bool {
        self.halt == Some(Halt::Stopped)
    }

    pub fn due(&self) -> Option<Millis> {
        match self.wait {
            _ if self.is_stopped() => None,
            Wait::Task(task) => match task.phase {
                Phase::Claimed(until) | Phase::Delayed(until) | Phase::Blocked(Some(until)) => {
                    Some(until)
                }
                _ => None,
            },
            Wait::Sleep(until) | Wait::Signal(Some(until)) => Some(until),
            _ => None,
        }
    }

    /// This thread and all its branches, in the order of the graph.
    pub fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let thread = stack.pop()?;
            if let Wait::Branches(branches) = &thread.wait {
                stack.extend(branches.running.iter().rev());
            }
            Some(thread)
        })
    }

    /// The threads that have no branches, in the order of the graph.
    pub fn leaves_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    Self {
                        wait: Wait::Branches(branches),
                        ..
                    } => stack.extend(branches.running.iter_mut().rev()),
                    leaf => return Some(leaf),
                }
            }
        })
    }
}

impl Wait {
    pub fn serial(&self) -> Option<u64> {
        match self {
            Self::Task(TaskState { serial, .. }) | Self::Child(serial) => Some(*serial),
            _ => None,
        }
    }
}

impl TaskState {
    pub fn new(serial: u64, now: Millis) -> Self {
        Self {
            serial,
            attempt: 0,
            failures: 0,
            phase: Phase::Ready(now),
            lost: 0,
            blocks: 0,
            deadline: None,
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.lost >= SUSPECT_AFTER
    }

    /// It stays so while it is on offer again, since nothing yet shows that it is mended.
    pub fn is_blocked(&self) -> bool {
        self.blocks > 0 && !matches!(self.phase, Phase::Claimed(_))
    }

    /// Whether an attempt before the current one may have acted.
    pub fn ran_before(&self) -> bool {
        self.failures > 0 || self.lost > 0
    }

    pub fn subject(&self, at: OpIndex) -> Subject {
        Subject {
            at,
            serial: self.serial,
            attempt: self.attempt,
        }
    }
}
