//! Ends all that a client runs, in the order in which one part feeds the next.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Client;
use crate::Result;
use crate::runtime::saturating_deadline;

/// Handlers write to stores and Writers, so consumers end first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Consumers,
    Stores,
    Writers,
}

/// What [`Client::shutdown`] ends.
pub(crate) trait Shutdown: Send + Sync {
    /// Finishes what is under way, and fails if that takes longer than `timeout`.
    fn shut_down<'a>(&'a self, client: &'a Client, timeout: Duration) -> BoxFuture<'a, Result<()>>;
}

#[derive(Default)]
struct Parts(Mutex<Vec<(Stage, Weak<dyn Shutdown>)>>);

impl Client {
    /// Stops this client's consumers and waits for their last commit, then waits for its stores'
    /// writes, and then closes its Writers. It gives the first error, once all have had their turn.
    ///
    /// Each of the three gets at least a quarter of `timeout`, so a hung handler loses no queued
    /// record. It can be cancelled and called again.
    pub async fn shutdown(&self, timeout: Duration) -> Result<()> {
        let deadline = saturating_deadline(Instant::now(), timeout);
        let mut outcome = Ok(());
        for (stage, stages_after) in [
            (Stage::Consumers, 2),
            (Stage::Stores, 1),
            (Stage::Writers, 0),
        ] {
            let parts: Vec<Arc<dyn Shutdown>> = (self.shared::<Parts>().0.lock().iter())
                .filter(|(each, _)| *each == stage)
                .filter_map(|(_, part)| part.upgrade())
                .collect();
            let left = deadline.saturating_duration_since(Instant::now());
            let share = left
                .saturating_sub(timeout / 4 * stages_after)
                .max(timeout / 4);
            let ended = join_all(parts.iter().map(|part| part.shut_down(self, share))).await;
            outcome = outcome.and(ended.into_iter().collect());
        }
        tracing::info!(is_clean = outcome.is_ok(), "the client has shut down");
        outcome
    }

    pub(crate) fn on_shutdown(&self, stage: Stage, part: &Arc<impl Shutdown + 'static>) {
        let (parts, part) = (self.shared::<Parts>(), Arc::downgrade(part));
        let mut parts = parts.0.lock();
        parts.retain(|(_, part)| part.strong_count() > 0);
        parts.push((stage, part));
    }
}
