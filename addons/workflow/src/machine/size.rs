//! Keeps an instance within one row.
//!
//! Only users' data is measured. Counters and times are charged at their widest, so a claim, a
//! heartbeat, a failure or a cancellation can never be what makes a state too large.

use super::state::{State, Wait};
use crate::context::{check_context, check_depth, json_len};
use crate::limits::{MAX_KEPT_SIGNAL_BYTES, MAX_STATE_BYTES};

/// The most that a thread and its message take in a row, apart from their changes.
pub(super) const THREAD_BYTES: usize = 176;

pub(super) fn check_state(state: &State) -> Result<(), String> {
    check_context(&state.context)?;
    let mut size = json_len(&state.context);
    for thread in state.threads() {
        check_depth(&thread.changes.set)?;
        size += THREAD_BYTES + json_len(&thread.changes);
        if let Wait::Branches(branches) = &thread.wait {
            check_depth(&branches.ended.changes.set)?;
            size += json_len(&branches.ended);
        }
    }
    if size > MAX_STATE_BYTES {
        return Err(format!(
            "the context and its open branches would have {size} bytes, and the limit is {MAX_STATE_BYTES}"
        ));
    }
    match json_len(&state.signals) {
        ..=MAX_KEPT_SIGNAL_BYTES => Ok(()),
        size => Err(format!(
            "the signals not yet waited for would have {size} bytes, and the limit is {MAX_KEPT_SIGNAL_BYTES}"
        )),
    }
}
