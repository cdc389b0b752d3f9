//! What follows a failure, a false gate or a cancellation.
//!
//! The threads inside the nearest try block, or all of them, are first halted. Once none has an
//! attempt or a child running, their steps are compensated, and then the catch and the finally run.

use std::mem;

use super::advance::{Flow, Keep, Progress, Run, damaged};
use super::join::salvage;
use super::scope::Scope;
use super::state::{Block, Branches, Halt, Message, Origin, Phase, Stage, TaskState, Thread, Wait};
use crate::context::Changes;
use crate::graph::{END, Op};
use crate::history::{HistoryKind, Subject};
use crate::limits::MAX_NOTE_BYTES;
use crate::status::Status;
use crate::text::truncate;

impl Run<'_> {
    /// Halts a thread and its branches. It has ended when nothing in it is running.
    pub fn unwind(&mut self, thread: &mut Thread, outer: &Scope<'_>, cause: &Status) -> Progress {
        thread.raised = None;
        let Some(op) = self.workflow.op(thread.at) else {
            return Progress::Ended;
        };
        match (op, &mut thread.wait) {
            (Op::Compensation(_), _) => Progress::Waiting,
            (Op::Try { .. }, Wait::Branches(_)) => {
                (self.try_block(thread, outer, Some(cause))).unwrap_or(Progress::Ended)
            }
            (_, Wait::Branches(branches)) => {
                let (scope, mut progress) =
                    (Scope::Changed(outer, &thread.changes), Progress::Ended);
                for branch in &mut branches.running {
                    if self.unwind(branch, &scope.branch(op, branch.index), cause)
                        == Progress::Waiting
                    {
                        progress = Progress::Waiting;
                    }
                }
                progress
            }
            _ => {
                if thread.halt.is_none() {
                    thread.halt = Some(self.halt(thread, op, cause));
                }
                if thread.is_stopped() {
                    Progress::Ended
                } else {
                    Progress::Waiting
                }
            }
        }
    }

    fn halt(&mut self, thread: &mut Thread, op: &Op, cause: &Status) -> Halt {
        let is_running = match (op, &thread.wait) {
            (
                _,
                Wait::Task(TaskState {
                    phase: Phase::Claimed(_),
                    ..
                }),
            ) => true,
            (_, Wait::Task(task)) => {
                if !task.ran_before() {
                    self.state.undo.remove(task.serial);
                }
                false
            }
            // A child that is in no stored row yet cannot have been started.
            (_, &Wait::Child(serial)) if serial > self.stored_serial => {
                self.state.tell_child(serial, None);
                self.state.undo.remove(serial);
                thread.go_to(thread.at);
                false
            }
            (_, &Wait::Child(serial)) => {
                self.state
                    .tell_child(serial, Some(Message::CancelChild(serial)));
                true
            }
            (Op::Signal { name, .. }, Wait::Signal(_)) => {
                self.state.miss_wait(name);
                false
            }
            _ => false,
        };
        if is_running && self.awaits_results(cause) {
            Halt::Stopping
        } else {
            Halt::Stopped
        }
    }

    /// Whether what is running must end first: for a retry's sake, or for cleanup here or in a parent.
    fn awaits_results(&self, cause: &Status) -> bool {
        let has_parent = matches!(self.state.origin, Origin::Parent { .. });
        !self.workflow.is_format_1()
            && (matches!(cause, Status::Failed(_)) || self.workflow.has_cleanup() || has_parent)
    }

    /// Puts `thread` on the latest compensation that `block`, or else the instance, owes.
    pub fn begin_compensation(&mut self, thread: &mut Thread, block: Option<u64>) -> bool {
        let (serial, now) = (self.state.serial + 1, self.state.now());
        let Some(entry) = self.state.undo.latest_within(block) else {
            return false;
        };
        entry.task = Some(serial);
        thread.go_to(entry.at);
        (thread.wait, thread.halt) = (Wait::Task(TaskState::new(serial, now)), None);
        self.state.serial = serial;
        true
    }

    /// Moves a try block on. With `stop`, it is being halted from outside, and raises nothing.
    pub fn try_block(
        &mut self,
        thread: &mut Thread,
        outer: &Scope<'_>,
        stop: Option<&Status>,
    ) -> Flow<Progress> {
        let (Some(op), Wait::Branches(branches)) = (self.workflow.op(thread.at), &mut thread.wait)
        else {
            return Err(damaged());
        };
        let Branches {
            running,
            block: Some(block),
            ..
        } = &mut **branches
        else {
            return Err(damaged());
        };
        let part = running.first_mut().ok_or_else(damaged)?;
        if self.keep == Keep::CompensationsOnly {
            // As if its finally had failed: nothing more begins, and there is no retry.
            (block.stage, block.unwinding) = (Stage::Finally, true);
            block.cause.get_or_insert(Status::Cancelled);
        }
        self.blocks.push(block.serial);
        let flow = loop {
            if let Some(flow) = self.stage(op, block, part, &mut thread.changes, outer, stop) {
                break flow;
            }
        };
        self.blocks.pop();
        flow
    }

    /// Runs the block's current part. `None` means that the block has moved to another stage.
    fn stage(
        &mut self,
        op: &Op,
        block: &mut Block,
        part: &mut Thread,
        changes: &mut Changes,
        outer: &Scope<'_>,
        stop: Option<&Status>,
    ) -> Option<Flow<Progress>> {
        let Op::Try { catch, finally, .. } = *op else {
            return Some(Err(damaged()));
        };
        let scope = Scope::Changed(outer, changes);
        let may_catch =
            block.stage == Stage::Body && stop.is_none() && self.keep == Keep::Everything;
        let catch_for =
            |cause: &Status| catch.filter(|_| may_catch && matches!(cause, Status::Failed(_)));
        let mut next = finally.map_or((Stage::Done, END), |entry| (Stage::Finally, entry));
        match (block.stage, block.unwinding) {
            (Stage::Done, _) => {
                let pending = block.cause.clone().filter(|_| stop.is_none());
                return Some(pending.map_or(Ok(Progress::Ended), Err));
            }
            (Stage::Finally, true) => {
                return Some(
                    stop.map(|cause| self.unwind(part, &scope, cause))
                        .ok_or_else(damaged),
                );
            }
            // A stop from outside does not reach into a finally.
            (Stage::Finally, false) => match self.thread(part, &scope) {
                Ok(Progress::Waiting) => return Some(Ok(Progress::Waiting)),
                Ok(Progress::Ended) => next = (Stage::Done, END),
                Err(cause) => {
                    block.unwinding = true;
                    if stop.is_none() {
                        return Some(Err(cause));
                    }
                    // An instance whose cleanup failed must not look as if it was only cancelled.
                    if let (
                        Some(ending @ (Status::Cancelled | Status::Gated(_))),
                        Status::Failed(_),
                    ) = (&mut self.state.stopping, &cause)
                    {
                        *ending = cause;
                    }
                    return None;
                }
            },
            (Stage::Body | Stage::Catch, false) => {
                match stop.map_or_else(|| self.thread(part, &scope), |cause| Err(cause.clone())) {
                    Ok(Progress::Waiting) => return Some(Ok(Progress::Waiting)),
                    Ok(Progress::Ended) => block.cause = None,
                    // With nothing of its own to run, the block keeps its place for a retry.
                    Err(cause) if finally.is_none() && catch_for(&cause).is_none() => {
                        return Some(
                            stop.map(|cause| self.unwind(part, &scope, cause))
                                .ok_or(cause),
                        );
                    }
                    Err(cause) => {
                        (block.unwinding, block.cause) = (true, Some(shortened(cause)));
                        return None;
                    }
                }
            }
            (Stage::Body | Stage::Catch, true) => {
                let cause = block.cause.clone().unwrap_or_else(damaged);
                if self.unwind(part, &scope, &cause) == Progress::Waiting {
                    return Some(Ok(Progress::Waiting));
                }
                let written =
                    (self.keep == Keep::Everything).then(|| salvage(self.workflow, part, &scope));
                changes.absorb(written.unwrap_or_default());
                part.changes = Changes::new();
                if self.begin_compensation(part, Some(block.serial)) {
                    return Some(Ok(Progress::Waiting));
                }
                if let (Some(entry), Status::Failed(reason)) = (catch_for(&cause), &cause) {
                    self.state
                        .record(HistoryKind::Caught, Subject::default(), reason);
                    next = (Stage::Catch, entry);
                }
            }
        }
        changes.absorb(mem::replace(part, Thread::new(0, next.1)).changes);
        (block.stage, block.unwinding) = (next.0, false);
        None
    }
}

/// Each element of a list may hold a cause, and all must fit one row.
fn shortened(cause: Status) -> Status {
    match cause {
        Status::Failed(reason) => Status::Failed(truncate(&reason, MAX_NOTE_BYTES)),
        other => other,
    }
}
