//! Moves every thread on until it has to wait.

use std::mem;

use serde_json::Value;

use super::join::salvage;
use super::scope::Scope;
use super::state::{Block, Branches, Message, Origin, Stage, State, TaskState, Thread, Wait};
use super::undo::Undo;
use crate::context::Context;
use crate::graph::{Op, OpIndex, Workflow};
use crate::history::{HistoryKind, Subject};
use crate::limits::MAX_BRANCHES;
use crate::status::Status;
use crate::time;

/// `Err` is a failure or a gate, on its way up to a try block or to the instance.
pub(super) type Flow<T = ()> = Result<T, Status>;

pub(super) fn damaged() -> Status {
    Status::failed("the stored state does not fit the graph")
}

/// How much a transition keeps. One whose state does not fit a row is made again at the next level,
/// as a failure. The last level adds nothing to the state, so compensations always run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Everything,
    /// No result is kept, no branch's changes are, and no catch runs.
    CleanupOnly,
    /// No finally runs either.
    CompensationsOnly,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Waiting,
    Ended,
}

/// One pass over the threads.
pub(super) struct Run<'a> {
    pub workflow: &'a Workflow,
    /// Without its threads and its context, which are borrowed apart from it.
    pub state: &'a mut State,
    pub context: &'a Context,
    pub keep: Keep,
    /// The highest serial that is in a stored row.
    pub stored_serial: u64,
    /// The serials of the try blocks around the current thread.
    pub blocks: Vec<u64>,
    /// How many branches the open elements could come to need, in the whole instance. One element
    /// of each ForEach is left out, as the width of whatever encloses it counts that.
    reserved: usize,
}

/// `state` is without its root. It gives the root that is left.
pub(super) fn advance(
    workflow: &Workflow,
    state: &mut State,
    mut root: Thread,
    keep: Keep,
    stored_serial: u64,
) -> Option<Thread> {
    let reserved = root
        .descendants()
        .map(|thread| match (workflow.op(thread.at), &thread.wait) {
            (Some(Op::ForEach { width, .. }), Wait::Branches(branches)) => {
                branches.running.len().saturating_sub(1) * width
            }
            _ => 0,
        });
    let (reserved, mut context) = (reserved.sum(), mem::take(&mut state.context));
    let mut run = Run {
        workflow,
        state,
        context: &context,
        keep,
        stored_serial,
        blocks: Vec::new(),
        reserved,
    };
    let end = run.root(&mut root);
    let changes = mem::take(&mut root.changes);
    if state.undo.is_empty() {
        changes.apply_to(&mut context);
    } else if !changes.is_empty() {
        let changed = changes.applied_to(&context);
        state.undo.rebase(&context, &changed);
        context = changed;
    }
    state.context = context;
    let Some(End { status, can_resume }) = end else {
        return Some(root);
    };
    state.end(workflow, status, can_resume);
    can_resume.then_some(root)
}

struct End {
    status: Status,
    can_resume: bool,
}

impl Run<'_> {
    fn root(&mut self, root: &mut Thread) -> Option<End> {
        let scope = Scope::Root(self.context);
        let cause = match self.state.stopping.clone() {
            Some(cause) => cause,
            None => match self.thread(root, &scope) {
                Ok(Progress::Waiting) => return None,
                Ok(Progress::Ended) => {
                    return Some(End {
                        status: Status::Completed,
                        can_resume: false,
                    });
                }
                Err(cause) => {
                    self.state.stop(cause.clone());
                    cause
                }
            },
        };
        if self.unwind(root, &scope, &cause) == Progress::Waiting {
            return None;
        }
        let status = self.state.stopping.clone().unwrap_or(cause);
        let can_resume = self.can_resume(root, &status);
        if !can_resume {
            if self.keep == Keep::Everything && !self.workflow.is_format_1() {
                root.changes = salvage(self.workflow, root, &scope);
            }
            if self.begin_compensation(root, None) {
                self.state.compensating = true;
                return None;
            }
        }
        Some(End { status, can_resume })
    }

    /// Going on is sound only if nothing has been undone or cleaned up on the way out.
    fn can_resume(&self, root: &Thread, status: &Status) -> bool {
        let is_cleaned_up = |thread: &Thread| match &thread.wait {
            Wait::Branches(branches) => (branches.block.as_ref())
                .is_some_and(|block| block.stage >= Stage::Finally && block.cause.is_some()),
            _ => false,
        };
        let may_be_retried = matches!(
            (status, &self.state.origin),
            (Status::Failed(_), _) | (Status::Cancelled, Origin::Parent { .. })
        );
        may_be_retried
            && self.state.undo.is_empty()
            && !self.state.compensating
            && !root.descendants().any(is_cleaned_up)
    }

    /// This ends, because the only way back in a graph is through a predicate, which waits.
    pub fn thread(&mut self, thread: &mut Thread, outer: &Scope<'_>) -> Flow<Progress> {
        if thread.halt.is_some() {
            return Err(thread.raised.take().unwrap_or_else(damaged));
        }
        loop {
            let op = self.workflow.op(thread.at).ok_or_else(damaged)?;
            let scope = Scope::Changed(outer, &thread.changes);
            let next = match (op, &mut thread.wait) {
                (Op::End | Op::Join { .. }, _) => return Ok(Progress::Ended),
                (_, Wait::Nothing) => {
                    thread.wait = self.enter(op, &scope)?;
                    if let Op::Signal { name, .. } = op
                        && !self.workflow.is_format_1()
                    {
                        thread.wait_number = Some(self.state.begin_wait(name));
                    }
                    continue;
                }
                (Op::Signal { name, next, .. }, _) => {
                    let Some(payload) = self.state.take_signal(name, thread.wait_number) else {
                        return Ok(Progress::Waiting);
                    };
                    thread.changes.absorb(payload);
                    next
                }
                (Op::Fork { next, .. } | Op::ForEach { next, .. }, Wait::Branches(branches)) => {
                    if self.branches(op, branches, &scope)? == Progress::Waiting {
                        return Ok(Progress::Waiting);
                    }
                    let joined = mem::take(&mut branches.ended).join(op, &scope);
                    thread.changes.absorb(joined);
                    next
                }
                (Op::Try { next, .. }, Wait::Branches(_)) => {
                    if self.try_block(thread, outer, None)? == Progress::Waiting {
                        return Ok(Progress::Waiting);
                    }
                    next
                }
                (_, wait) => {
                    if let Some((at, serial)) = op.compensation().zip(wait.serial()) {
                        self.owe(at, serial, &scope);
                    }
                    return Ok(Progress::Waiting);
                }
            };
            thread.go_to(*next);
        }
    }

    /// A compensation is owed from before its step can run, so that stopping needs no more room.
    fn owe(&mut self, at: OpIndex, serial: u64, scope: &Scope<'_>) {
        if self.state.undo.iter().all(|entry| entry.serial != serial) {
            let view = scope.view(at);
            let entry = Undo {
                at,
                serial,
                blocks: self.blocks.clone(),
                index: view.index,
                ..Undo::default()
            };
            self.state.undo.push(entry, view.context, self.context);
        }
    }

    fn enter(&mut self, op: &Op, scope: &Scope<'_>) -> Flow<Wait> {
        let now = self.state.now();
        Ok(match op {
            Op::Task { .. } => Wait::Task(TaskState::new(self.state.next_serial(), now)),
            Op::Child { .. } => {
                let serial = self.state.next_serial();
                self.state.outbox.push(Message::StartChild(serial));
                Wait::Child(serial)
            }
            Op::Fork { .. } | Op::ForEach { .. } => Wait::Branches(Box::default()),
            Op::Try { body, .. } => Wait::Branches(Box::new(Branches {
                running: vec![Thread::new(0, *body)],
                block: Some(Block {
                    serial: self.state.next_serial(),
                    stage: Stage::Body,
                    unwinding: false,
                    cause: None,
                }),
                ..Branches::default()
            })),
            Op::Sleep { duration, .. } => Wait::Sleep(now.saturating_add(*duration)),
            Op::SleepUntil { key, .. } => {
                let until = scope
                    .get(key)
                    .ok_or_else(|| NO_SUCH_KEY.to_owned())
                    .and_then(time::from_value);
                Wait::Sleep(
                    until.map_err(|problem| {
                        Status::failed(format!("sleep until `{key}`: {problem}"))
                    })?,
                )
            }
            Op::Signal { timeout, .. } => {
                Wait::Signal(timeout.map(|timeout| now.saturating_add(timeout)))
            }
            Op::Gated(name) => return Err(Status::Gated(name.clone())),
            Op::Compensation(_) | Op::Join { .. } | Op::End => return Err(damaged()),
        })
    }

    fn branches(&mut self, op: &Op, branches: &mut Branches, scope: &Scope<'_>) -> Flow<Progress> {
        let mut position = 0;
        while position < branches.running.len() || self.start_branch(op, branches, scope)? {
            let branch = &mut branches.running[position];
            if self.thread(branch, &scope.branch(op, branch.index))? == Progress::Waiting {
                position += 1;
                continue;
            }
            // A branch that cannot be joined stays, so that a retry meets the same conflict.
            let mut ended = branches.ended.clone();
            ended
                .add(op, branch.index, branch.changes.clone(), scope)
                .map_err(Status::failed)?;
            branches.ended = ended;
            branches.running.remove(position);
            if let Op::ForEach { width, .. } = op
                && !branches.running.is_empty()
            {
                self.reserved -= width;
            }
        }
        Ok(if branches.running.is_empty() {
            Progress::Ended
        } else {
            Progress::Waiting
        })
    }

    /// Opens the next branch, if there is one and there is room for it.
    fn start_branch(&mut self, op: &Op, branches: &mut Branches, scope: &Scope<'_>) -> Flow<bool> {
        let entry: Option<OpIndex> = match op {
            Op::Fork {
                branches: entries, ..
            } => entries.get(branches.started).copied(),
            Op::ForEach {
                list, body, width, ..
            } => {
                let is_left = branches.started < elements(scope, list)?.len();
                // Every ForEach may have one element, or nested ones could wait for room for ever.
                (is_left && (branches.running.is_empty() || self.reserve(*width))).then_some(*body)
            }
            _ => None,
        };
        if let Some(entry) = entry {
            branches.running.push(Thread::new(branches.started, entry));
            branches.started += 1;
        }
        Ok(entry.is_some())
    }

    /// Takes room for a further element, if that leaves room for the first one too.
    fn reserve(&mut self, width: usize) -> bool {
        let fits = self.reserved + 2 * width <= MAX_BRANCHES;
        if fits {
            self.reserved += width;
        }
        fits
    }
}

impl State {
    /// Begins to end the instance, unless that has begun.
    pub(super) fn stop(&mut self, cause: Status) {
        if self.stopping.is_none() {
            let detail = self
                .cancel_reason
                .as_ref()
                .map_or_else(|| cause.to_string(), |reason| format!("{cause}: {reason}"));
            self.record(HistoryKind::Stopping, Subject::default(), &detail);
            self.stopping = Some(cause);
        }
    }

    pub(super) fn end(&mut self, workflow: &Workflow, status: Status, can_resume: bool) {
        self.record(
            HistoryKind::Ended,
            Subject::default(),
            &status.kind().to_string(),
        );
        if status == Status::Completed {
            self.undo = Default::default();
        }
        if !can_resume {
            self.signals.clear();
        }
        if matches!(self.origin, Origin::Parent { .. }) {
            self.outbox.push(Message::ReportToParent);
        }
        self.expires_at = workflow
            .retention()
            .map(|retention| self.now().saturating_add(retention));
        (self.status, self.stopping) = (status, None);
    }
}

const NO_SUCH_KEY: &str = "the context has no such key";

fn elements<'a>(scope: &Scope<'a>, list: &str) -> Flow<&'a Vec<Value>> {
    let problem = match scope.get(list) {
        Some(Value::Array(elements)) => return Ok(elements),
        Some(_) => "its value in the context is not a list",
        None => NO_SUCH_KEY,
    };
    Err(Status::failed(format!("for each of `{list}`: {problem}")))
}
