//! Runs work that takes a lock so that it never waits to be polled.
//!
//! A caller may stop polling a future without dropping it, as the body of a loop over a `buffered`
//! stream does. If that future held a lock, the body's own call would wait for it for ever.

use futures_util::FutureExt;
use tokio::task::{JoinSet, coop};
use tracing::Instrument;
use whitewater_client::{Error, ErrorKind, Result};

/// Finishes `work` in a task, which is cancelled if this future is dropped.
pub(crate) async fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut work = Box::pin(work);
    // Beginning here queues calls for the lock in the order they were made.
    if let Some(result) = coop::unconstrained(&mut work).now_or_never() {
        return result;
    }
    let mut task = JoinSet::new();
    task.spawn(work.in_current_span());
    match task.join_next().await {
        Some(Ok(result)) => result,
        Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        _ => Err(Error::new(
            ErrorKind::Ambiguous,
            "the task that was running the operation was stopped",
        )),
    }
}
