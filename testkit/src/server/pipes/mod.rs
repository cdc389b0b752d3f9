//! Running Pipes: each is driven a page at a time, at a fixed interval of the cluster's clock.

mod drive;
mod enrich;
mod pane;
mod window;

use std::time::Duration;

use foldhash::HashMap;
use uuid::Uuid;

use super::catalog::{Pipe, PipeStage};
use super::state::State;
use crate::ClusterBuilder;
use crate::clock::nanos;

/// When each running Pipe is next due, by id.
pub(crate) type Schedule = HashMap<Uuid, i64>;

impl ClusterBuilder {
    /// Sets how often each Pipe is driven, by the cluster's clock. The default is one second.
    ///
    /// A drive takes at most 64 records, and emits or expires at most 15 panes.
    pub fn pipe_interval(mut self, interval: Duration) -> Self {
        self.options.tuning.pipe_interval = interval;
        self
    }
}

/// Runs the drives that are due, including those that a jump of the clock passed over.
pub(crate) fn drive_due(state: &mut State) {
    let now_ns = state.now_ns();
    let interval_ns = nanos(state.options.tuning.pipe_interval).max(1);
    let is_running = |pipe: &Pipe| pipe.stage == PipeStage::Declared;
    state
        .pipes
        .retain(|id, _| state.catalog.pipes.get(*id).is_some_and(is_running));

    let mut due = Vec::new();
    for pipe in state.catalog.pipes.iter().filter(|pipe| is_running(pipe)) {
        let next_ns = state
            .pipes
            .entry(pipe.pipe_id)
            .or_insert(state.background_ran_ns);
        if *next_ns <= now_ns {
            let drives = (now_ns - *next_ns) / interval_ns + 1;
            due.push((pipe.clone(), drives));
            *next_ns = next_ns.saturating_add(drives.saturating_mul(interval_ns));
        }
    }

    // Each drive runs at the time it fell due, so that a backlog is read before its panes close.
    // Once all are idle, the drives that remain skip ahead to the present.
    let mut skipped_ahead = false;
    while !due.is_empty() {
        let mut busy = false;
        for (pipe, drives_left) in &mut due {
            *drives_left -= 1;
            let early_ns = if skipped_ahead {
                0
            } else {
                *drives_left * interval_ns
            };
            busy |= drive::drive(state, pipe, now_ns - early_ns);
        }
        if !busy && std::mem::replace(&mut skipped_ahead, true) {
            break;
        }
        due.retain(|(_, drives_left)| *drives_left > 0);
    }
}
