//! The interpreter: a pure function from a state, an event and the time to the next state.

mod advance;
mod attempt;
mod control;
mod event;
mod join;
mod scope;
mod signal;
mod size;
mod state;
#[cfg(test)]
mod tests;
mod transition;
mod undo;
mod unwind;

use whitewater_client::{Error, Result};

pub(crate) use self::attempt::Standing;
pub use self::event::Outcome;
pub(crate) use self::event::{Attempt, ChildEnd, Event, FailureKind};
pub(crate) use self::state::{Message, Origin, Phase, Signal, State, Thread, Wait, WaitCount};
pub(crate) use self::transition::{Transition, apply};
use crate::context::{Context, check_context};
use crate::graph::Workflow;
use crate::limits::MAX_NESTING;
use crate::status::Status;
use crate::time::Millis;

/// The first state of an instance.
pub(crate) fn start(
    workflow: &Workflow,
    origin: Origin,
    context: Context,
    now: Millis,
) -> Result<State> {
    check_context(&context).map_err(Error::invalid)?;
    if origin.depth() > MAX_NESTING {
        return Err(Error::invalid(format!(
            "SubWorkflows nest more than {MAX_NESTING} levels deep"
        )));
    }
    let blank = State {
        origin,
        workflow: workflow.name().to_owned(),
        version: workflow.version(),
        started_at: now,
        updated_at: now,
        status: Status::Running,
        context,
        root: Some(Thread::new(0, workflow.entry())),
        serial: 0,
        signals: Vec::new(),
        signal_ids: Vec::new(),
        last_error: None,
        outbox: Vec::new(),
        outbox_due: None,
        stopping: None,
        cancel_reason: None,
        undo: Default::default(),
        compensating: false,
        waits: Default::default(),
        epoch: 0,
        expires_at: None,
        history: Default::default(),
    };
    Ok(transition::first(workflow, &blank, now)
        .map_err(Error::invalid)?
        .state)
}
