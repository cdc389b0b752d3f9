//! A task's attempts: claims, heartbeats, results, failures and lost leases.

use whitewater_client::{Error, Result};

use super::event::{Attempt, FailureKind, Outcome};
use super::state::{Halt, Phase, State, TaskState, Thread, Wait};
use super::transition::{Draft, Effect, leaves};
use crate::context::Changes;
use crate::graph::{END, Op, Step, Workflow};
use crate::history::HistoryKind;
use crate::limits::{MAX_ERROR_BYTES, MAX_LOST_ATTEMPTS};
use crate::status::Status;
use crate::text::truncate;
use crate::time::{Millis, millis};

/// A blocked task is tried again after a pause that doubles between these.
const BLOCKED_PAUSES: [Millis; 2] = [1_000, 300_000];
/// How long a worker has to report that an attempt timed out. Silence means that it has died.
pub(super) const TIMEOUT_GRACE: Millis = 5_000;
/// The year 2286. A later deadline is left out, which bounds its width in a row.
pub(super) const LAST_DEADLINE: Millis = 9_999_999_999_999;

/// Whether an attempt should go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Wanted,
    /// Its branch is stopping. Its result still counts, but its lease is not renewed.
    Finishing,
    /// The instance was cancelled, and waits to hear that the attempt has stopped.
    Cancelled,
    /// It can no longer report.
    Void,
}

impl State {
    pub fn standing(&self, attempt: Attempt) -> Standing {
        match self.threads().find(|thread| thread.is_held_by(attempt)) {
            None => Standing::Void,
            Some(thread) if thread.halt.is_none() => Standing::Wanted,
            Some(_) if self.stopping == Some(Status::Cancelled) => Standing::Cancelled,
            Some(_) => Standing::Finishing,
        }
    }
}

impl TaskState {
    fn hold(&mut self, now: Millis, lease: Millis) {
        let limit = self.deadline.map_or(Millis::MAX, |deadline| {
            deadline.saturating_add(TIMEOUT_GRACE)
        });
        self.phase = Phase::Claimed(now.saturating_add(lease).min(limit));
    }
}

impl Thread {
    fn is_held_by(&self, claim: Attempt) -> bool {
        let Wait::Task(TaskState {
            serial,
            attempt,
            phase: Phase::Claimed(_) | Phase::Lapsed(_),
            ..
        }) = self.wait
        else {
            return false;
        };
        (serial, attempt) == (claim.serial, claim.number) && !self.is_stopped()
    }
}

/// The thread whose task `attempt` still holds. Hearing from an attempt shows that it was not lost.
fn held(root: &mut Option<Thread>, attempt: Attempt) -> Option<&mut Thread> {
    let thread = leaves(root).find(|thread| thread.is_held_by(attempt))?;
    if let Wait::Task(
        task @ TaskState {
            phase: Phase::Lapsed(_),
            ..
        },
    ) = &mut thread.wait
    {
        task.lost = task.lost.saturating_sub(1);
    }
    Some(thread)
}

impl Draft<'_> {
    /// Takes the oldest offers first, so that a branch that loops cannot starve its siblings.
    pub fn claim(
        &mut self,
        serves: &dyn Fn(&str, &Step) -> bool,
        suspects: bool,
        max: usize,
        lease: Millis,
    ) -> Effect {
        let now = self.state.now();
        let mut offers = Vec::new();
        for thread in leaves(&mut self.root).filter(|thread| thread.halt.is_none()) {
            if let Wait::Task(task) = &mut thread.wait
                && task.is_suspect() == suspects
                && let Some(since) = claimable_since(task, now)
                && let Some(step) = self.workflow.step(thread.at)
                && serves(self.workflow.name(), step)
            {
                offers.push((since, task, thread.at, step.timeout));
            }
        }
        offers.sort_unstable_by_key(|(since, task, ..)| (*since, task.serial));
        for (_, task, at, timeout) in offers.into_iter().take(max) {
            task.attempt = task.attempt.wrapping_add(1);
            let deadline = timeout.map(|timeout| now.saturating_add(millis(timeout)));
            task.deadline = deadline.filter(|deadline| *deadline <= LAST_DEADLINE);
            task.hold(now, lease);
            // The tries of a blocked task would push all else out of the history.
            if task.blocks == 0 {
                self.state
                    .record(HistoryKind::Claimed, task.subject(at), "");
            }
            self.claimed.push(Attempt {
                serial: task.serial,
                number: task.attempt,
            });
        }
        Effect::changed_if(!self.claimed.is_empty())
    }

    /// A halted attempt is renewed only `while_stopping`, and none is past its timeout.
    pub fn heartbeat(&mut self, attempt: Attempt, lease: Millis, while_stopping: bool) -> Effect {
        let now = self.state.now();
        let Some(Thread {
            wait: Wait::Task(task),
            halt,
            ..
        }) = held(&mut self.root, attempt)
        else {
            return Effect::None;
        };
        task.hold(now, lease);
        Effect::changed_if(
            (halt.is_none() || while_stopping)
                && task.deadline.is_none_or(|deadline| now < deadline),
        )
    }

    pub fn complete(&mut self, attempt: Attempt, outcome: &Outcome) -> Result<Effect> {
        let Some(thread) = held(&mut self.root, attempt) else {
            return Ok(Effect::None);
        };
        let (Wait::Task(task), Some(step)) = (&thread.wait, self.workflow.step(thread.at)) else {
            return Ok(Effect::None);
        };
        if outcome.kind() != step.kind {
            return Err(Error::invalid(format!(
                "the {step} was given the outcome of another kind: {}",
                outcome.kind()
            )));
        }
        let subject = task.subject(thread.at);
        let Some(&Op::Task {
            next, otherwise, ..
        }) = self.workflow.op(thread.at)
        else {
            thread.go_to(END);
            let undone = self
                .before
                .undo
                .iter()
                .find(|entry| entry.task == Some(attempt.serial));
            undone.and_then(|entry| self.state.undo.remove(entry.serial));
            self.state.record(HistoryKind::Compensated, subject, "");
            return Ok(Effect::Advance(step.to_string()));
        };
        let (changes, next, detail) = match outcome {
            Outcome::Changed(changes) => (changes.clone(), next, ""),
            Outcome::Done => (Changes::new(), next, ""),
            Outcome::Answer(true) => (Changes::new(), next, "true"),
            Outcome::Answer(false) => (Changes::new(), otherwise.unwrap_or(next), "false"),
        };
        self.state.record(HistoryKind::Completed, subject, detail);
        Ok(self.deliver_result(attempt.serial, changes, next, step.to_string()))
    }

    pub fn fail(&mut self, attempt: Attempt, error: &str, kind: FailureKind) -> Effect {
        let Some(thread) = held(&mut self.root, attempt) else {
            return Effect::None;
        };
        fail(self.workflow, &mut self.state, thread, error, kind);
        Effect::Advance("after a failed attempt".into())
    }
}

fn fail(
    workflow: &Workflow,
    state: &mut State,
    thread: &mut Thread,
    error: &str,
    kind: FailureKind,
) {
    let (Wait::Task(task), Some(step)) = (&mut thread.wait, workflow.step(thread.at)) else {
        return;
    };
    let is_compensation = matches!(workflow.op(thread.at), Some(Op::Compensation(_)));
    let reason = truncate(&format!("{step}: {error}"), MAX_ERROR_BYTES);
    let (now, subject) = (state.now(), task.subject(thread.at));
    let could_not_act =
        matches!(kind, FailureKind::Permanent | FailureKind::Undecodable) && !task.ran_before();
    if kind != FailureKind::Undecodable {
        (task.failures, task.lost) = (task.failures.saturating_add(1), 0);
    }
    let delay = step
        .retry
        .delay_after(task.failures)
        .filter(|_| kind == FailureKind::Transient);

    // An instance never ends with a compensation undone, so one that is out of tries blocks it.
    if thread.halt.is_none()
        && delay.is_none()
        && (is_compensation || kind == FailureKind::Undecodable)
    {
        if task.blocks == 0 || state.last_error.as_ref() != Some(&reason) {
            state.record(HistoryKind::Blocked, subject, error);
        }
        let [shortest, longest] = BLOCKED_PAUSES;
        let pause = shortest
            .saturating_mul(Millis::saturating_pow(2, task.blocks.into()))
            .min(longest);
        task.blocks = task.blocks.saturating_add(1);
        task.phase =
            Phase::Blocked((kind != FailureKind::Permanent).then_some(now.saturating_add(pause)));
        state.last_error = Some(reason);
        return;
    }
    state.record(HistoryKind::Failed, subject, error);
    task.blocks = 0;
    match delay.filter(|_| thread.halt.is_none()) {
        Some(0) => task.phase = Phase::Ready(now),
        Some(delay) => task.phase = Phase::Delayed(now.saturating_add(delay)),
        None => {
            if could_not_act {
                state.undo.remove(task.serial);
            }
            return thread.raise(Status::Failed(reason));
        }
    }
    state.last_error = Some(reason);
}

/// Handles a task whose pause or lease has run out.
pub(super) fn expire(workflow: &Workflow, state: &mut State, thread: &mut Thread) {
    let Wait::Task(task) = &mut thread.wait else {
        return;
    };
    let until = match task.phase {
        Phase::Delayed(until) | Phase::Blocked(Some(until)) => {
            return task.phase = Phase::Ready(until);
        }
        Phase::Claimed(until) => until,
        _ => return,
    };
    state.record(HistoryKind::Lost, task.subject(thread.at), "");
    task.phase = Phase::Lapsed(until);
    task.lost = task.lost.saturating_add((!workflow.is_format_1()).into());
    if thread.halt.is_some() {
        thread.halt = Some(Halt::Stopped);
    } else if task.lost >= MAX_LOST_ATTEMPTS {
        let error = format!("{MAX_LOST_ATTEMPTS} attempts in a row were lost with their workers");
        fail(workflow, state, thread, &error, FailureKind::Permanent);
    }
}

/// A claim is taken over only if it has run out by the taker's own clock as well. Otherwise one
/// fast clock could set all the other workers to voiding each other's claims.
fn claimable_since(task: &TaskState, now: Millis) -> Option<Millis> {
    match task.phase {
        Phase::Ready(since) => Some(since),
        Phase::Lapsed(until) => (until <= now).then_some(until),
        Phase::Claimed(_) | Phase::Delayed(_) | Phase::Blocked(_) => None,
    }
}
