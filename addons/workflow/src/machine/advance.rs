//! Moves every thread on until it has to wait.

use std::mem;

use serde_json::Value;

use super::scope::Scope;
use super::state::{Branches, Ended, Message, Phase, Signal, State, TaskState, Thread, Wait};
use crate::context::Changes;
use crate::graph::{Op, OpIndex, Workflow};
use crate::limits::MAX_BRANCHES;
use crate::status::Status;
use crate::time::Millis;

/// `Err` ends the whole instance with that status.
pub(super) type Flow<T = ()> = Result<T, Status>;

pub(super) fn damaged() -> Status {
    Status::failed("the stored state does not fit the graph")
}

pub(super) fn advance(workflow: &Workflow, state: &mut State, now: Millis) -> Flow {
    let reserved = state
        .threads()
        .map(|thread| match (workflow.op(thread.at), &thread.wait) {
            (Some(Op::ForEach { width, .. }), Wait::Branches(branches)) => {
                branches.running.len().saturating_sub(1) * width
            }
            _ => 0,
        })
        .sum();
    let State {
        root: Some(root),
        context,
        serial,
        signals,
        outbox,
        ..
    } = state
    else {
        return Ok(());
    };
    let mut run = Run {
        workflow,
        now,
        serial,
        signals,
        outbox,
        reserved,
    };
    let progress = run.thread(root, &Scope::Root(context));
    mem::take(&mut root.changes).apply_to(context);
    match progress? {
        Progress::Waiting => Ok(()),
        Progress::Ended => Err(Status::Completed),
    }
}

#[derive(PartialEq)]
enum Progress {
    Waiting,
    Ended,
}

struct Run<'a> {
    workflow: &'a Workflow,
    now: Millis,
    serial: &'a mut u64,
    signals: &'a mut Vec<Signal>,
    outbox: &'a mut Vec<Message>,
    /// How many branches the open elements could come to need, in the whole instance. One element
    /// of each ForEach is left out, as the width of whatever encloses it counts that.
    reserved: usize,
}

impl Run<'_> {
    /// This ends, because the only way back in a graph is through a predicate, which waits.
    fn thread(&mut self, thread: &mut Thread, outer: &Scope<'_>) -> Flow<Progress> {
        loop {
            let op = self.workflow.op(thread.at).ok_or_else(damaged)?;
            match (op, &mut thread.wait) {
                (Op::End | Op::Join { .. }, _) => return Ok(Progress::Ended),
                (_, Wait::Nothing) => thread.wait = self.enter(op)?,
                (Op::Signal { name, next, .. }, _) => {
                    let Some(kept) = self.signals.iter().position(|signal| signal.name == *name)
                    else {
                        return Ok(Progress::Waiting);
                    };
                    thread.changes.absorb(Changes {
                        set: self.signals.remove(kept).payload,
                        ..Changes::new()
                    });
                    thread.go_to(*next);
                }
                (Op::Fork { next, .. } | Op::ForEach { next, .. }, Wait::Branches(branches)) => {
                    let scope = Scope::Changed(outer, &thread.changes);
                    if self.branches(op, branches, &scope)? == Progress::Waiting {
                        return Ok(Progress::Waiting);
                    }
                    let joined = join(op, mem::take(&mut branches.ended), &scope);
                    thread.changes.absorb(joined);
                    thread.go_to(*next);
                }
                _ => return Ok(Progress::Waiting),
            }
        }
    }

    fn enter(&mut self, op: &Op) -> Flow<Wait> {
        Ok(match op {
            Op::Task { .. } => {
                let hold = Phase::Ready(self.now);
                Wait::Task(TaskState {
                    serial: self.next_serial(),
                    attempt: 0,
                    failures: 0,
                    hold,
                })
            }
            Op::Child { .. } => {
                let serial = self.next_serial();
                self.outbox.push(Message::StartChild(serial));
                Wait::Child(serial)
            }
            Op::Fork { .. } | Op::ForEach { .. } => Wait::Branches(Box::default()),
            Op::Sleep { duration, .. } => Wait::Sleep(self.now.saturating_add(*duration)),
            Op::Signal { timeout, .. } => {
                Wait::Signal(timeout.map(|timeout| self.now.saturating_add(timeout)))
            }
            Op::Gated(name) => return Err(Status::Gated(name.clone())),
            Op::Join { .. } | Op::End => return Err(damaged()),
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
            let branch = branches.running.remove(position);
            let Op::ForEach { item, width, .. } = op else {
                branches.ended.add(branch, None);
                continue;
            };
            branches.ended.add(branch, Some(item));
            if !branches.running.is_empty() {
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

    fn next_serial(&mut self) -> u64 {
        *self.serial += 1;
        *self.serial
    }
}

fn elements<'a>(scope: &Scope<'a>, list: &str) -> Flow<&'a Vec<Value>> {
    let problem = match scope.get(list) {
        Some(Value::Array(elements)) => return Ok(elements),
        Some(_) => "its value in the context is not a list",
        None => "the context has no such key",
    };
    Err(Status::failed(format!("for each of `{list}`: {problem}")))
}

fn join(op: &Op, ended: Ended, scope: &Scope<'_>) -> Changes {
    let Ended {
        mut changes, items, ..
    } = ended;
    if let Op::ForEach { list, .. } = op
        && let Ok(elements) = elements(scope, list)
        && !items.is_empty()
    {
        let elements = elements.iter().enumerate();
        let replaced = elements.map(|(index, old)| items.get(&index).unwrap_or(old).clone());
        changes.put(list.clone(), Some(replaced.collect()));
    }
    changes
}
