//! What an operator or a parent does to an instance: cancel, terminate, retry and remove.

use whitewater_client::Result;

use super::state::{Halt, Message, Origin, Phase, Stage, State, TaskState, Thread, Wait};
use super::transition::{Draft, Effect, leaves};
use crate::graph::{Op, Workflow};
use crate::history::{HistoryKind, Subject};
use crate::limits::MAX_NOTE_BYTES;
use crate::status::Status;
use crate::text::{conflict, truncate};

impl State {
    /// Refuses an instance that cannot go on from where it stopped.
    pub fn check_resumable(&self) -> Result<()> {
        match (&self.stopping, &self.status) {
            (Some(ending), _) => Err(conflict(format!("it is still ending as {ending}"))),
            _ if self.root.is_some() => Ok(()),
            (_, Status::Failed(_)) if self.history == Default::default() => Err(conflict(
                "it failed under a release that did not keep its place; start a new instance",
            )),
            (_, Status::Failed(_)) => Err(conflict(
                "its compensations or a `finally` have run, so it cannot go on from the failed step; start a new instance",
            )),
            (_, status) => Err(conflict(format!("it has ended as {status}"))),
        }
    }
}

impl Draft<'_> {
    pub fn cancel(&mut self, reason: Option<&str>) -> Effect {
        if self.state.status.has_ended() || self.state.stopping.is_some() {
            return Effect::None;
        }
        self.state.cancel_reason = reason.map(|reason| truncate(reason, MAX_NOTE_BYTES));
        self.state.stop(Status::Cancelled);
        Effect::Advance("after a cancellation".into())
    }

    pub fn terminate(&mut self, reason: &str) -> Effect {
        if self.state.status.has_ended() {
            return Effect::None;
        }
        for thread in self.before.threads().filter(|thread| !thread.is_stopped()) {
            if let Wait::Child(serial) = thread.wait {
                self.state
                    .tell_child(serial, Some(Message::CancelChild(serial)));
            }
        }
        self.root = None;
        self.state.record(
            HistoryKind::Stopping,
            Subject::default(),
            &format!("terminated: {reason}"),
        );
        self.state.cancel_reason = Some(truncate(reason, MAX_NOTE_BYTES));
        self.state.end(self.workflow, Status::Cancelled, false);
        Effect::Changed
    }

    pub fn parent_stopped(&mut self, epoch: u32) -> Effect {
        if epoch < self.state.epoch {
            return Effect::None;
        }
        let is_new = epoch > self.state.epoch;
        if is_new {
            self.enter_epoch(epoch);
        }
        match self.cancel(Some("its parent stopped")) {
            Effect::None => Effect::changed_if(is_new),
            effect => effect,
        }
    }

    pub fn parent_resumed(&mut self, epoch: u32) -> Effect {
        if epoch <= self.state.epoch {
            Effect::None
        } else if self.state.status.has_ended() && self.root.is_some() {
            self.resume(epoch)
        } else {
            self.enter_epoch(epoch);
            Effect::Changed
        }
    }

    pub fn retry(&mut self) -> Result<Effect> {
        if !self.state.status.has_ended() {
            return Ok(self.unblock(true));
        }
        if let Origin::Parent { id, .. } = self.state.origin {
            return Err(conflict(format!(
                "it is a SubWorkflow, which is retried through its parent {id}"
            )));
        }
        self.before.check_resumable()?;
        Ok(self.resume(self.state.epoch.saturating_add(1)))
    }

    /// Offers the blocked tasks at once. Only an operator frees those that no pause would.
    pub fn unblock(&mut self, by_operator: bool) -> Effect {
        let mut any = false;
        for thread in leaves(&mut self.root).filter(|thread| thread.halt.is_none()) {
            if let Wait::Task(task) = &mut thread.wait
                && let Phase::Blocked(until) = task.phase
                && (by_operator || until.is_some())
            {
                (task.phase, task.blocks, any) = (Phase::Ready(self.state.now()), 1, true);
            }
        }
        if any && by_operator {
            self.state
                .record(HistoryKind::Retried, Subject::default(), "");
        }
        Effect::changed_if(any)
    }

    pub fn remove(&mut self) -> Result<Effect> {
        if !self.state.status.has_ended() {
            Err(conflict("it is running; cancel it first"))
        } else if !self.state.outbox.is_empty() {
            Err(conflict(
                "its parent or its children have yet to hear of its end, which a worker will see to",
            ))
        } else {
            Ok(Effect::Remove)
        }
    }

    fn resume(&mut self, epoch: u32) -> Effect {
        let state = &mut self.state;
        (state.status, state.cancel_reason, state.expires_at) = (Status::Running, None, None);
        state
            .outbox
            .retain(|message| *message != Message::ReportToParent);
        state.record(HistoryKind::Retried, Subject::default(), "");
        if let Some(root) = &mut self.root {
            restart(self.workflow, state, root);
        }
        self.enter_epoch(epoch);
        Effect::Advance("after a retry".into())
    }

    /// Messages of the old epoch will be ignored, so those that still matter are sent again.
    fn enter_epoch(&mut self, epoch: u32) {
        (self.state.epoch, self.delivers_outbox) = (epoch, true);
        for thread in leaves(&mut self.root) {
            match (&thread.wait, thread.halt) {
                (&Wait::Child(serial), None) => self
                    .state
                    .tell_child(serial, Some(Message::StartChild(serial))),
                (&Wait::Child(serial), Some(Halt::Stopping)) => self
                    .state
                    .tell_child(serial, Some(Message::CancelChild(serial))),
                _ => {}
            }
        }
        if self.state.status.has_ended() && !self.state.outbox.contains(&Message::ReportToParent) {
            self.state.outbox.push(Message::ReportToParent);
        }
    }
}

/// Lets a halted thread go on. A task keeps its serial, and so its idempotency key.
fn restart(workflow: &Workflow, state: &mut State, thread: &mut Thread) {
    thread.halt = None;
    match (&mut thread.wait, workflow.op(thread.at)) {
        (Wait::Task(task), _) => {
            *task = TaskState {
                attempt: task.attempt,
                ..TaskState::new(task.serial, state.now())
            }
        }
        (Wait::Signal(until), Some(Op::Signal { name, timeout, .. })) => {
            *until = timeout.map(|timeout| state.now().saturating_add(timeout));
            state.reopen_wait(name);
        }
        (Wait::Branches(branches), _) => {
            if let Some(block) = branches
                .block
                .as_mut()
                .filter(|block| block.stage == Stage::Finally)
            {
                block.unwinding = false;
            }
            for branch in &mut branches.running {
                restart(workflow, state, branch);
            }
        }
        _ => {}
    }
}
