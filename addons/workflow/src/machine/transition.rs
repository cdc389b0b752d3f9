//! Works out the state that follows an event.

use whitewater_client::{Error, Result};

use super::Attempt;
use super::advance::{Keep, advance, damaged};
use super::attempt;
use super::event::{ChildEnd, Event};
use super::size::{check_state, trim_history};
use super::state::{Halt, State, Thread, Wait};
use crate::context::{Changes, check_context};
use crate::graph::{Op, OpIndex, Workflow};
use crate::history::{HistoryKind, Subject};
use crate::status::Status;
use crate::time::Millis;

/// How long the process that adds a message has to deliver it, before any worker does.
pub(super) const DELIVERY_GRACE: Millis = 5_000;

pub(crate) struct Transition {
    pub state: State,
    pub claimed: Vec<Attempt>,
    /// Whether whoever stores this state should go on to deliver its outbox.
    pub delivers_outbox: bool,
    /// Whether the row is to be deleted instead.
    pub removes: bool,
}

/// The next state, while it is being worked out.
pub(super) struct Draft<'a> {
    pub workflow: &'a Workflow,
    pub before: &'a State,
    /// Without its root, so that a thread and the rest can be borrowed together.
    pub state: State,
    pub root: Option<Thread>,
    pub claimed: Vec<Attempt>,
    pub delivers_outbox: bool,
    keep: Keep,
    /// Why the last draft of this transition did not fit a row.
    overflow: Option<Status>,
}

/// What an event did to a draft.
pub(super) enum Effect {
    None,
    Changed,
    /// Threads may move on. The text names the event, in case the result does not fit a row.
    Advance(String),
    Remove,
}

impl Effect {
    pub fn changed_if(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::None }
    }
}

pub(super) fn leaves(root: &mut Option<Thread>) -> impl Iterator<Item = &mut Thread> {
    root.iter_mut().flat_map(Thread::leaves_mut)
}

pub(super) fn first(workflow: &Workflow, blank: &State, now: Millis) -> Result<Transition, String> {
    let mut draft = Draft::new(workflow, blank, now);
    draft
        .state
        .record(HistoryKind::Started, Subject::default(), "");
    draft.advance();
    let transition = draft.finish();
    check_state(workflow, &transition.state).map(|()| transition)
}

/// What `event` makes of `before`, or `None` if it changes nothing, as when it comes a second time.
///
/// An error refuses the event and leaves the instance as it was.
pub(crate) fn apply(
    workflow: &Workflow,
    before: &State,
    event: Event<'_>,
    now: Millis,
) -> Result<Option<Transition>> {
    let (mut keep, mut overflow) = (Keep::Everything, None);
    loop {
        let mut draft = Draft {
            keep,
            overflow: overflow.clone(),
            ..Draft::new(workflow, before, now)
        };
        let source = match draft.handle(event)? {
            Effect::None => return Ok(None),
            Effect::Changed => return Ok(Some(draft.finish())),
            Effect::Remove => {
                return Ok(Some(Transition {
                    removes: true,
                    ..draft.finish()
                }));
            }
            Effect::Advance(source) => source,
        };
        draft.advance();
        let transition = draft.finish();
        let excess = match check_state(workflow, &transition.state) {
            Err(excess) if keep != Keep::CompensationsOnly => format!("{source}: {excess}"),
            _ => return Ok(Some(transition)),
        };
        if matches!(event, Event::Signal { .. }) {
            return Err(Error::invalid(excess));
        }
        overflow.get_or_insert_with(|| Status::failed(excess));
        keep = if keep == Keep::Everything {
            Keep::CleanupOnly
        } else {
            Keep::CompensationsOnly
        };
    }
}

impl<'a> Draft<'a> {
    fn new(workflow: &'a Workflow, before: &'a State, now: Millis) -> Self {
        let mut state = State {
            updated_at: now,
            ..before.clone()
        };
        Self {
            workflow,
            before,
            root: state.root.take(),
            state,
            claimed: Vec::new(),
            delivers_outbox: false,
            keep: Keep::Everything,
            overflow: None,
        }
    }

    fn handle(&mut self, event: Event<'_>) -> Result<Effect> {
        Ok(match event {
            Event::Claim {
                serves,
                suspects,
                max,
                lease,
            } => self.claim(serves, suspects, max, lease),
            Event::Heartbeat { attempt, lease } => self.heartbeat(attempt, lease, false),
            Event::StillStopping { attempt, lease } => self.heartbeat(attempt, lease, true),
            Event::Complete { attempt, outcome } => self.complete(attempt, outcome)?,
            Event::Fail {
                attempt,
                error,
                kind,
            } => self.fail(attempt, error, kind),
            Event::Signal {
                id,
                signal,
                any_wait,
            } => self.signal(id, signal, any_wait)?,
            Event::ChildEnded { epoch, .. } | Event::Delivered { epoch, .. }
                if epoch != self.state.epoch =>
            {
                Effect::None
            }
            Event::ChildEnded { serial, end, .. } => self.child_ended(serial, end),
            Event::Delivered { messages, .. } => {
                self.state
                    .outbox
                    .retain(|message| !messages.contains(message));
                Effect::changed_if(self.state.outbox != self.before.outbox)
            }
            Event::Tick => self.tick(),
            Event::Cancel { reason } => self.cancel(reason),
            Event::ParentStopped(epoch) => self.parent_stopped(epoch),
            Event::ParentResumed(epoch) => self.parent_resumed(epoch),
            Event::Terminate { reason } => self.terminate(reason),
            Event::Retry => self.retry()?,
            Event::Unblock => self.unblock(false),
            Event::Remove => self.remove()?,
        })
    }

    fn child_ended(&mut self, serial: u64, end: ChildEnd<'_>) -> Effect {
        let waits =
            |thread: &&mut Thread| thread.wait == Wait::Child(serial) && !thread.is_stopped();
        let (Some(thread), Some(input)) = (
            leaves(&mut self.root).find(waits),
            self.before.view(self.workflow, serial),
        ) else {
            return Effect::None;
        };
        let Some(Op::Child {
            workflow,
            next,
            continues_if_gated,
            ..
        }) = self.workflow.op(thread.at)
        else {
            thread.raise(damaged());
            return Effect::Advance(String::new());
        };
        let child = format!("sub-workflow `{workflow}`");
        let detail = match end {
            ChildEnd::Ran { status, .. } => status.to_string(),
            ChildEnd::Refused(reason) => format!("failed: {reason}"),
            ChildEnd::NeverStarted => "never started".into(),
        };
        self.state
            .record(HistoryKind::ChildEnded, Subject::node(thread.at), &detail);
        self.state.tell_child(serial, None);
        match end {
            ChildEnd::Ran {
                status: Status::Completed,
                ..
            } => {}
            // What it did stands, so the node's compensation is owed, and needs what it wrote.
            ChildEnd::Ran {
                context,
                undoes_itself: false,
                ..
            } => {
                if self.overflow.is_none()
                    && let Some(entry) = self.state.undo.remove(serial)
                {
                    self.state
                        .undo
                        .push(entry, context.clone(), &self.before.context);
                }
            }
            _ => drop(self.state.undo.remove(serial)),
        }
        match end {
            ChildEnd::Ran {
                status: status @ (Status::Completed | Status::Gated(_)),
                context,
                ..
            } => {
                let changes = Changes::diff(&input.context, context.clone());
                if *status == Status::Completed || *continues_if_gated {
                    return self.deliver_result(serial, changes, *next, child);
                }
                if self.overflow.is_none() {
                    thread.changes.absorb(changes);
                }
                thread.raise(status.clone());
            }
            ChildEnd::Ran { .. } => thread.raise(Status::failed(format!("{child} {detail}"))),
            // Its id is used up, so if the thread goes on it needs a new child.
            ChildEnd::Refused(_) => {
                thread.go_to(thread.at);
                thread.raise(Status::failed(format!("{child} {detail}")));
            }
            ChildEnd::NeverStarted => {
                thread.go_to(thread.at);
                thread.halt = thread.halt.and(Some(Halt::Stopped));
            }
        }
        Effect::Advance(child)
    }

    fn tick(&mut self) -> Effect {
        let now = self.state.now();
        let is_due = |due: Option<Millis>| due.is_some_and(|due| due <= now);
        if !is_due(self.before.due()) {
            return Effect::None;
        }
        self.delivers_outbox = is_due(self.before.outbox_due);
        if self.state.status.has_ended() {
            return if self.delivers_outbox {
                Effect::Changed
            } else {
                Effect::Remove
            };
        }
        for thread in leaves(&mut self.root).filter(|thread| is_due(thread.due())) {
            let subject = Subject::node(thread.at);
            match self.workflow.op(thread.at) {
                Some(Op::Task { .. } | Op::Compensation(_)) => {
                    attempt::expire(self.workflow, &mut self.state, thread)
                }
                Some(Op::Sleep { next, .. } | Op::SleepUntil { next, .. }) => {
                    self.state.record(HistoryKind::Woke, subject, "");
                    thread.go_to(*next);
                }
                Some(Op::Signal {
                    name, escalation, ..
                }) => {
                    self.state.record(HistoryKind::TimedOut, subject, "");
                    self.state.miss_wait(name);
                    match escalation {
                        Some(entry) => thread.go_to(*entry),
                        None => thread.raise(Status::failed(format!(
                            "the signal `{name}` did not come in time"
                        ))),
                    }
                }
                _ => thread.raise(damaged()),
            }
        }
        Effect::Advance("after a timer".into())
    }

    /// Gives the thread that waits for the task or child `serial` its result.
    pub fn deliver_result(
        &mut self,
        serial: u64,
        changes: Changes,
        next: OpIndex,
        source: String,
    ) -> Effect {
        let Some(thread) =
            leaves(&mut self.root).find(|thread| thread.wait.serial() == Some(serial))
        else {
            return Effect::None;
        };
        let is_owed = self.state.undo.iter().any(|entry| entry.serial == serial);
        if let Some(overflow) = &self.overflow {
            thread.raise(overflow.clone());
            return Effect::Advance(source);
        }
        if (is_owed || !changes.is_empty())
            && let Some(view) = self.before.view(self.workflow, serial)
        {
            let seen = changes.applied_to(&view.context);
            if let Err(excess) = check_context(&seen) {
                thread.raise(Status::failed(format!("{source}: {excess}")));
                return Effect::Advance(source);
            }
            if let Some(entry) = self.state.undo.remove(serial) {
                self.state.undo.push(entry, seen, &self.before.context);
            }
        }
        thread.changes.absorb(changes);
        thread.go_to(next);
        thread.halt = thread.halt.and(Some(Halt::Stopped));
        Effect::Advance(source)
    }

    fn advance(&mut self) {
        if let Some(overflow) = self.overflow.take() {
            self.state.stop(overflow);
        }
        let root = self.root.take();
        self.root = root.and_then(|root| {
            advance(
                self.workflow,
                &mut self.state,
                root,
                self.keep,
                self.before.serial,
            )
        });
    }

    fn finish(self) -> Transition {
        let Self {
            before,
            mut state,
            root,
            claimed,
            mut delivers_outbox,
            ..
        } = self;
        state.root = root;
        delivers_outbox |= state
            .outbox
            .iter()
            .any(|message| !before.outbox.contains(message));
        if state.outbox.is_empty() {
            state.outbox_due = None;
        } else if delivers_outbox {
            state.outbox_due = Some(state.now().saturating_add(DELIVERY_GRACE));
        }
        trim_history(&mut state);
        Transition {
            delivers_outbox: delivers_outbox && !state.outbox.is_empty(),
            state,
            claimed,
            removes: false,
        }
    }
}
