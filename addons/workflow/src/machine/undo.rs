//! The compensations that an instance owes, each with the context that its step left.
//!
//! An entry holds only how that context differs from the next entry's, and the last one how it
//! differs from the instance's. So a step costs what it changed, however large the context is.

use serde::{Deserialize, Serialize};

use crate::context::{Changes, Context};
use crate::graph::OpIndex;

/// In the order in which the steps finished. One that has not finished stands where it began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct UndoLog(Vec<Undo>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Undo {
    /// The compensation.
    pub at: OpIndex,
    /// The task or child to undo.
    pub serial: u64,
    /// The serials of the try blocks around it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<u64>,
    /// The element's index in the innermost ForEach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    /// The compensation's own task, once it has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub delta: Changes,
}

impl UndoLog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Undo> {
        self.0.iter()
    }

    /// Adds an entry whose compensation is to see `seen`. `base` is the instance's context.
    pub fn push(&mut self, entry: Undo, seen: Context, base: &Context) {
        self.rebase(base, &seen);
        self.0.push(Undo {
            delta: Changes::diff(base, seen),
            ..entry
        });
    }

    pub fn remove(&mut self, serial: u64) -> Option<Undo> {
        let position = self.0.iter().position(|entry| entry.serial == serial)?;
        let mut removed = self.0.remove(position);
        if let Some(earlier) = self.0[..position].last_mut() {
            std::mem::swap(&mut earlier.delta, &mut removed.delta);
            earlier.delta.absorb(std::mem::take(&mut removed.delta));
        }
        Some(removed)
    }

    /// Makes the last entry relative to `new`, where it was relative to `old`.
    pub fn rebase(&mut self, old: &Context, new: &Context) {
        if let Some(last) = self.0.last_mut() {
            last.delta = Changes::diff(new, last.delta.applied_to(old));
        }
    }

    /// The next compensation to run for a try block, or with `None` for the whole instance.
    pub fn latest_within(&mut self, block: Option<u64>) -> Option<&mut Undo> {
        let mut entries = self.0.iter_mut();
        entries.rfind(|entry| block.is_none_or(|block| entry.blocks.contains(&block)))
    }

    /// The entry whose compensation is the task `serial`, and the context that it sees.
    pub fn of_task(&self, serial: u64, base: &Context) -> Option<(&Undo, Context)> {
        let position = self.0.iter().position(|entry| entry.task == Some(serial))?;
        let mut context = base.clone();
        for entry in self.0[position..].iter().rev() {
            entry.delta.clone().apply_to(&mut context);
        }
        Some((&self.0[position], context))
    }
}
