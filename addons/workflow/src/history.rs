//! What has happened to an instance. It is kept in the instance's row, so it costs no write.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use whitewater_client::Timestamp;

use crate::context::json_len;
use crate::graph::{Op, OpIndex, Workflow};
use crate::id::InstanceId;
use crate::limits::{MAX_HISTORY_ENTRIES, MAX_NOTE_BYTES};
use crate::text::truncate;
use crate::time::{Millis, to_timestamp};

/// An instance's latest transitions, attempts and errors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct History {
    /// How many earlier entries were dropped to make room.
    pub dropped: u64,
    /// The oldest first.
    pub entries: Vec<HistoryEntry>,
}

/// One thing that happened to an instance. `Display` gives it as a line, without its time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When, by the clock of the process that recorded it.
    pub time: Timestamp,
    /// What.
    pub kind: HistoryKind,
    /// The name of the step, signal or SubWorkflow.
    pub name: Option<String>,
    /// Which attempt at the step, from 1.
    pub attempt: Option<u32>,
    /// The step's key, which tells apart the rounds of a loop and the elements of a list.
    pub idempotency_key: Option<Uuid>,
    /// An error, a reason, a status or a predicate's answer.
    pub detail: Option<String>,
}

/// What a [`HistoryEntry`] records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HistoryKind {
    /// The instance started.
    Started,
    /// A worker began an attempt.
    Claimed,
    /// An attempt succeeded.
    Completed,
    /// An attempt at a compensation succeeded.
    Compensated,
    /// An attempt failed, timed out or was interrupted.
    Failed,
    /// An attempt's lease ran out.
    Lost,
    /// A task cannot go on until something is mended.
    Blocked,
    /// A sleep ended.
    Woke,
    /// A signal arrived.
    Signalled,
    /// A wait for a signal timed out.
    TimedOut,
    /// A SubWorkflow ended.
    ChildEnded,
    /// A try block caught a failure.
    Caught,
    /// The instance began to stop, as it failed, was gated or was cancelled.
    Stopping,
    /// The instance, or its blocked tasks, were told to try again.
    Retried,
    /// The instance ended.
    Ended,
}

/// The stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Log {
    dropped: u64,
    entries: VecDeque<Entry>,
}

/// Time, kind, operation, task, attempt and detail. Every write carries them all, hence a tuple.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry(Millis, HistoryKind, OpIndex, u64, u32, String);

/// What an entry is about. The default is the instance itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject {
    pub at: OpIndex,
    pub serial: u64,
    pub attempt: u32,
}

impl Subject {
    pub fn node(at: OpIndex) -> Self {
        Self {
            at,
            ..Self::default()
        }
    }
}

impl Log {
    pub fn push(&mut self, time: Millis, kind: HistoryKind, subject: Subject, detail: &str) {
        let Subject {
            at,
            serial,
            attempt,
        } = subject;
        self.entries.push_back(Entry(
            time,
            kind,
            at,
            serial,
            attempt,
            truncate(detail, MAX_NOTE_BYTES),
        ));
        if self.entries.len() > MAX_HISTORY_ENTRIES {
            self.drop_oldest();
        }
    }

    /// Drops the oldest entries until `bytes` are freed, or none is left.
    pub fn shrink_by(&mut self, mut bytes: usize) {
        while bytes > 0
            && let Some(entry) = self.drop_oldest()
        {
            bytes = bytes.saturating_sub(json_len(&entry));
        }
    }

    fn drop_oldest(&mut self) -> Option<Entry> {
        self.entries.pop_front().inspect(|_| self.dropped += 1)
    }

    pub fn show(self, id: InstanceId, workflow: &Workflow) -> History {
        let show = |Entry(time, kind, at, serial, attempt, detail)| HistoryEntry {
            time: to_timestamp(time),
            kind,
            name: match workflow.op(at) {
                Some(Op::Signal { name, .. } | Op::Child { workflow: name, .. }) => {
                    Some(name.clone())
                }
                _ => workflow.step(at).map(|step| step.name.clone()),
            },
            attempt: (attempt > 0).then_some(attempt),
            idempotency_key: (attempt > 0).then(|| id.idempotency_key(serial)),
            detail: (!detail.is_empty()).then_some(detail),
        };
        History {
            dropped: self.dropped,
            entries: self.entries.into_iter().map(show).collect(),
        }
    }
}

/// As in JSON: `started`, `timed_out` and so on.
impl fmt::Display for HistoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for HistoryEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(name) = &self.name {
            write!(f, " `{name}`")?;
        }
        if let Some(attempt) = self.attempt {
            write!(f, ", attempt {attempt}")?;
        }
        self.detail
            .iter()
            .try_for_each(|detail| write!(f, ": {detail}"))
    }
}
