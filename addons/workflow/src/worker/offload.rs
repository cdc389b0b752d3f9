//! Polls handlers on the threads for blocking work.
//!
//! A handler that blocks would otherwise hold a thread of the runtime, and enough of them would
//! stop the heartbeats. A handler takes a thread only while it is polled, not while it waits.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::Notify;
use tokio::task::{JoinError, spawn_blocking};

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Dropping this drops `future`: at once, or if it is being polled then when that returns.
pub(super) async fn offload<F>(future: F) -> Result<F::Output, JoinError>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (mut future, wakeup) = (Box::pin(future), Arc::new(Wakeup(Notify::new())));
    loop {
        let waker = Waker::from(Arc::clone(&wakeup));
        let poll = spawn_blocking(move || {
            (
                future.as_mut().poll(&mut Context::from_waker(&waker)),
                future,
            )
        });
        match poll.await? {
            (Poll::Ready(output), _) => return Ok(output),
            (Poll::Pending, pending) => future = pending,
        }
        wakeup.0.notified().await;
    }
}
