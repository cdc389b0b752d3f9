//! Keeps an instance within one row.
//!
//! Only users' data is measured. Counters and times are charged at their widest, so a claim, a
//! heartbeat, or a failed attempt can never be what makes a state too large. The history gets the
//! room that is left.

use whitewater_client::wire::limits::MAX_STORE_MUTATION_BYTES;

use super::state::{State, Wait};
use crate::context::{check_context, check_depth, json_len};
use crate::graph::Workflow;
use crate::limits::{MAX_KEPT_SIGNAL_BYTES, MAX_STATE_BYTES};

/// The most that a thread and its message take in a row, apart from their changes.
pub(super) const THREAD_BYTES: usize = 232;
/// The threads of format 1 have no deadline and no count of lost attempts.
const FORMAT_1_THREAD_BYTES: usize = 176;
/// The server writes a byte as up to four characters. The rest is for the keys and the framing.
pub(super) const ROW_BYTES: usize = MAX_STORE_MUTATION_BYTES / 4 - 2_000;

pub(super) fn trim_history(state: &mut State) {
    let excess = json_len(state).saturating_sub(ROW_BYTES);
    state.history.shrink_by(excess);
}

pub(super) fn check_state(workflow: &Workflow, state: &State) -> Result<(), String> {
    check_context(&state.context)?;
    let mut size = json_len(&state.context);
    let thread_bytes = if workflow.is_format_1() {
        FORMAT_1_THREAD_BYTES
    } else {
        size += json_len(&state.undo) + json_len(&state.waits);
        THREAD_BYTES
    };
    for thread in state.threads() {
        check_depth(&thread.changes.set)?;
        size += thread_bytes + json_len(&thread.changes);
        if let Wait::Branches(branches) = &thread.wait {
            check_depth(&branches.ended.changes.set)?;
            size += json_len(&branches.ended) + branches.block.as_ref().map_or(0, json_len);
        }
    }
    if size > MAX_STATE_BYTES {
        return Err(format!(
            "the context, its open branches and its compensations would have {size} bytes, and the limit is {MAX_STATE_BYTES}"
        ));
    }
    match json_len(&state.signals) {
        ..=MAX_KEPT_SIGNAL_BYTES => Ok(()),
        size => Err(format!(
            "the signals not yet waited for would have {size} bytes, and the limit is {MAX_KEPT_SIGNAL_BYTES}"
        )),
    }
}
