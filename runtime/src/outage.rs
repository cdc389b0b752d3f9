//! Logs once that an outage began and once that it ended, however many calls it holds up.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;

#[derive(Default)]
pub(crate) struct Outage(Mutex<State>);

#[derive(Default)]
struct State {
    since: Option<Instant>,
    stuck_calls: usize,
}

/// Counts a call as held up by the outage.
pub(crate) struct StuckCall<'a>(&'a Outage);

impl Outage {
    /// A call that began at `since` still fails with `error`.
    pub fn join(&self, since: Instant, error: &Error) -> StuckCall<'_> {
        let mut state = self.0.lock();
        state.stuck_calls += 1;
        let has_begun = state.since.is_none();
        state.since.get_or_insert(since);
        drop(state);
        if has_begun {
            tracing::warn!(
                ?error,
                "an outage began; calls are retried until their deadline"
            );
        }
        StuckCall(self)
    }

    /// A call has succeeded, which ends the outage unless others are still held up.
    pub fn note_success(&self) {
        let mut state = self.0.lock();
        let ended = if state.stuck_calls == 0 {
            state.since.take()
        } else {
            None
        };
        drop(state);
        if let Some(since) = ended {
            tracing::info!(duration = ?since.elapsed(), "the outage ended");
        }
    }
}

impl Drop for StuckCall<'_> {
    fn drop(&mut self) {
        self.0.0.lock().stuck_calls -= 1;
    }
}
