//! What each event does.

use std::collections::BTreeSet;

use whitewater_client::{Error, Result};

use super::advance::{Flow, advance, damaged};
use super::event::{Attempt, Event, Outcome};
use super::size::check_state;
use super::state::{Message, Origin, Phase, Signal, State, TaskState, Thread, Wait};
use crate::context::{Changes, Context, check_context};
use crate::graph::{Op, OpIndex, Step, Workflow};
use crate::limits::REMEMBERED_SIGNALS;
use crate::status::Status;
use crate::text::{conflict, quoted_list, truncate_error};
use crate::time::Millis;

/// How long the process that adds a message has to deliver it, before any worker does.
pub(super) const DELIVERY_GRACE: Millis = 5_000;

pub(crate) struct Transition {
    pub state: State,
    pub claimed: Vec<Attempt>,
    /// Whether whoever stores this state should go on to deliver its outbox.
    pub delivers_outbox: bool,
}

/// The next state, while it is being worked out.
struct Draft<'a> {
    workflow: &'a Workflow,
    before: &'a State,
    now: Millis,
    next: Transition,
}

pub(super) fn first(workflow: &Workflow, blank: &State, now: Millis) -> Result<Transition, String> {
    let mut draft = Draft::new(workflow, blank, now);
    draft.settle(Ok(()))?;
    Ok(draft.finish())
}

pub(super) fn next(
    workflow: &Workflow,
    before: &State,
    event: Event<'_>,
    now: Millis,
) -> Result<Option<Transition>> {
    let mut draft = Draft::new(workflow, before, now);
    let changed = match event {
        Event::Claim { serves, max, lease } => draft.claim(serves, max, lease),
        Event::Heartbeat { attempt, lease } => {
            let held = draft.held(attempt);
            held.map(|(_, job)| job.hold = Phase::Claimed(now.saturating_add(lease)))
                .is_some()
        }
        Event::Complete { attempt, outcome } => draft.complete(attempt, outcome)?,
        Event::Fail {
            attempt,
            error,
            permanent,
        } => draft.fail(attempt, error, permanent),
        Event::Signal { id, signal } => draft.signal(id, signal)?,
        Event::ChildEnded {
            serial,
            status,
            context,
        } => draft.child_ended(serial, status, context),
        Event::Delivered(done) => {
            draft
                .next
                .state
                .outbox
                .retain(|message| !done.contains(message));
            draft.next.state.outbox != before.outbox
        }
        Event::Tick => draft.tick(),
        Event::Cancel => draft.end(Status::Cancelled),
    };
    Ok(changed.then(|| draft.finish()))
}

impl<'a> Draft<'a> {
    fn new(workflow: &'a Workflow, before: &'a State, now: Millis) -> Self {
        let next = Transition {
            state: before.clone(),
            claimed: Vec::new(),
            delivers_outbox: false,
        };
        Self {
            workflow,
            before,
            now,
            next,
        }
    }

    /// Takes the oldest offers first, so that a branch that loops cannot starve its siblings.
    fn claim(&mut self, serves: &dyn Fn(&str, &Step) -> bool, max: usize, lease: Millis) -> bool {
        let Transition { state, claimed, .. } = &mut self.next;
        let mut offers = Vec::new();
        for thread in state.leaves_mut() {
            if let Wait::Task(job) = &mut thread.wait
                && let Some(since) = claimable_since(job, self.now)
                && let Some(step) = self.workflow.step(thread.at)
                && serves(self.workflow.name(), step)
            {
                offers.push((since, job));
            }
        }
        offers.sort_unstable_by_key(|(since, job)| (*since, job.serial));
        for (_, job) in offers.into_iter().take(max) {
            job.attempt = job.attempt.wrapping_add(1);
            job.hold = Phase::Claimed(self.now.saturating_add(lease));
            claimed.push(Attempt {
                serial: job.serial,
                number: job.attempt,
            });
        }
        !claimed.is_empty()
    }

    fn complete(&mut self, attempt: Attempt, outcome: &Outcome) -> Result<bool> {
        let Some((
            Op::Task {
                step,
                next,
                otherwise,
            },
            _,
        )) = self.held(attempt)
        else {
            return Ok(false);
        };
        if outcome.kind() != step.kind {
            return Err(Error::invalid(format!(
                "the {step} was given the outcome of another kind: {}",
                outcome.kind()
            )));
        }
        let (changes, next) = match outcome {
            Outcome::Changed(changes) => (changes.clone(), *next),
            Outcome::Answer(false) => (Changes::new(), otherwise.unwrap_or(*next)),
            Outcome::Answer(true) | Outcome::Done => (Changes::new(), *next),
        };
        self.resume(attempt.serial, changes, next, &step.to_string());
        Ok(true)
    }

    fn fail(&mut self, attempt: Attempt, error: &str, permanent: bool) -> bool {
        let now = self.now;
        let Some((Op::Task { step, .. }, job)) = self.held(attempt) else {
            return false;
        };
        let reason = truncate_error(&format!("{step}: {error}"));
        job.failures = job.failures.saturating_add(1);
        match step.retry.delay_after(job.failures).filter(|_| !permanent) {
            Some(0) => job.hold = Phase::Ready(now),
            Some(delay) => job.hold = Phase::Delayed(now.saturating_add(delay)),
            None => return self.end(Status::Failed(reason)),
        }
        self.next.state.last_error = Some(reason);
        true
    }

    fn signal(&mut self, id: &str, signal: &Signal) -> Result<bool> {
        let name = &signal.name;
        if self.before.signal_ids.iter().any(|seen| seen == id) {
            return Ok(false);
        }
        if !self.workflow.signals().any(|awaited| awaited == name) {
            let real = quoted_list(BTreeSet::from_iter(self.workflow.signals()));
            let workflow = self.workflow.name();
            return Err(Error::invalid(format!(
                "`{workflow}` never waits for `{name}`; its signals: {real}"
            )));
        }
        if self.before.status.has_ended() {
            return Err(conflict(format!(
                "the instance has ended as {}",
                self.before.status
            )));
        }
        let State {
            signals,
            signal_ids,
            ..
        } = &mut self.next.state;
        signals.push(signal.clone());
        signal_ids.push(id.to_owned());
        signal_ids.drain(..signal_ids.len().saturating_sub(REMEMBERED_SIGNALS));
        self.settle(Ok(()))
            .map_err(|excess| Error::invalid(format!("signal `{name}`: {excess}")))?;
        Ok(true)
    }

    fn child_ended(&mut self, serial: u64, status: &Status, context: &Context) -> bool {
        let Some(input) = self.before.view(self.workflow, serial) else {
            return false;
        };
        let Some(Op::Child { workflow, next, .. }) = self.workflow.op(input.at) else {
            return self.end(damaged());
        };
        self.next
            .state
            .outbox
            .retain(|message| *message != Message::StartChild(serial));
        let child = format!("sub-workflow `{workflow}`");
        if !matches!(status, Status::Completed | Status::Gated(_)) {
            return self.end(Status::failed(format!("{child} {status}")));
        }
        self.resume(
            serial,
            Changes::diff(&input.context, context.clone()),
            *next,
            &child,
        );
        true
    }

    fn tick(&mut self) -> bool {
        let (workflow, now) = (self.workflow, self.now);
        let is_due = |due: Option<Millis>| due.is_some_and(|due| due <= now);
        if !is_due(self.before.due()) {
            return false;
        }
        let due = self
            .next
            .state
            .leaves_mut()
            .filter(|thread| is_due(thread.wait.due()));
        let flow = { due }.try_for_each(|thread| expire(workflow, thread));
        self.settle_or_fail(flow, "after a timer");
        self.next.delivers_outbox = is_due(self.before.outbox_due);
        true
    }

    /// The task and its operation, if `attempt` is still its claim.
    fn held(&mut self, attempt: Attempt) -> Option<(&'a Op, &mut TaskState)> {
        let workflow = self.workflow;
        let thread = self.waiting_for(attempt.serial)?;
        match &mut thread.wait {
            Wait::Task(
                job @ TaskState {
                    hold: Phase::Claimed(_) | Phase::Lapsed(_),
                    ..
                },
            ) => (job.attempt == attempt.number).then_some((workflow.op(thread.at)?, job)),
            _ => None,
        }
    }

    fn waiting_for(&mut self, serial: u64) -> Option<&mut Thread> {
        self.next
            .state
            .leaves_mut()
            .find(|thread| thread.wait.serial() == Some(serial))
    }

    /// Gives the thread that waits for `serial` its result.
    fn resume(&mut self, serial: u64, changes: Changes, next: OpIndex, source: &str) {
        if !changes.is_empty()
            && let Some(mut view) = self.before.view(self.workflow, serial)
        {
            changes.clone().apply_to(&mut view.context);
            if let Err(excess) = check_context(&view.context) {
                self.end(Status::failed(format!("{source}: {excess}")));
                return;
            }
        }
        if let Some(thread) = self.waiting_for(serial) {
            thread.changes.absorb(changes);
            thread.go_to(next);
        }
        self.settle_or_fail(Ok(()), source);
    }

    /// Runs the threads until all wait. The error says which limit the result would pass.
    fn settle(&mut self, flow: Flow) -> Result<(), String> {
        if let Err(status) =
            flow.and_then(|()| advance(self.workflow, &mut self.next.state, self.now))
        {
            self.end(status);
        }
        check_state(&self.next.state)
    }

    /// The failure is built on the state before, which fitted, so it fits too.
    fn settle_or_fail(&mut self, flow: Flow, source: &str) {
        if let Err(excess) = self.settle(flow) {
            self.next.state = self.before.clone();
            self.end(Status::failed(format!("{source}: {excess}")));
        }
    }

    /// Ends the instance, unless it has ended.
    fn end(&mut self, status: Status) -> bool {
        let state = &mut self.next.state;
        if state.status.has_ended() {
            return false;
        }
        let open = |state: &State| -> Vec<u64> {
            let child = |thread: &Thread| {
                thread
                    .wait
                    .serial()
                    .filter(|_| matches!(thread.wait, Wait::Child(_)))
            };
            state.threads().filter_map(child).collect()
        };
        // A child that was not in the state before was never recorded, so nobody can start it.
        let recorded = open(state)
            .into_iter()
            .filter(|serial| *serial <= self.before.serial);
        state.outbox = recorded.map(Message::CancelChild).collect();
        if matches!(state.origin, Origin::Parent { .. }) {
            state.outbox.push(Message::ReportToParent);
        }
        state.status = status;
        state.root = None;
        state.signals.clear();
        true
    }

    fn finish(mut self) -> Transition {
        let Transition {
            state,
            delivers_outbox,
            ..
        } = &mut self.next;
        state.updated_at = self.now;
        *delivers_outbox |= state
            .outbox
            .iter()
            .any(|message| !self.before.outbox.contains(message));
        if state.outbox.is_empty() {
            state.outbox_due = None;
        } else if *delivers_outbox {
            state.outbox_due = Some(self.now.saturating_add(DELIVERY_GRACE));
        }
        self.next
    }
}

/// A claim is taken over only if it has run out by the taker's own clock as well. Otherwise one
/// fast clock could set all the other workers to voiding each other's claims.
fn claimable_since(job: &TaskState, now: Millis) -> Option<Millis> {
    match job.hold {
        Phase::Ready(since) => Some(since),
        Phase::Lapsed(until) => (until <= now).then_some(until),
        Phase::Claimed(_) | Phase::Delayed(_) => None,
    }
}

fn expire(workflow: &Workflow, thread: &mut Thread) -> Flow {
    match (&mut thread.wait, workflow.op(thread.at)) {
        (Wait::Task(job), _) => match job.hold {
            Phase::Claimed(until) => job.hold = Phase::Lapsed(until),
            Phase::Delayed(until) => job.hold = Phase::Ready(until),
            Phase::Ready(_) | Phase::Lapsed(_) => {}
        },
        (
            _,
            Some(
                Op::Sleep { next, .. }
                | Op::Signal {
                    escalation: Some(next),
                    ..
                },
            ),
        ) => thread.go_to(*next),
        (_, Some(Op::Signal { name, .. })) => {
            return Err(Status::failed(format!(
                "the signal `{name}` did not come in time"
            )));
        }
        _ => return Err(damaged()),
    }
    Ok(())
}
