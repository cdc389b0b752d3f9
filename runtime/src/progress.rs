//! Times an attempt out for lack of progress, so that a slow link is no failure.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::saturating_deadline;

/// A transfer that averages less counts as stalled, so that a trickle cannot hold a call for ever.
const MIN_BYTES_PER_SECOND: f64 = 16_384.0;
const UPLOAD_CHUNK_BYTES: usize = 256 << 10;

/// How many bytes an attempt has moved, and when it last did.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Mutex<(usize, Instant)>>);

impl Progress {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((0, Instant::now()))))
    }

    pub fn add(&self, bytes: usize) {
        let mut state = self.0.lock();
        *state = (state.0 + bytes, Instant::now());
    }

    /// Ends once nothing has moved for `timeout`, or too little has on average.
    pub async fn stalled(&self, timeout: Duration) {
        let began = Instant::now();
        loop {
            let (bytes, last) = *self.0.lock();
            let earned = began + Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND);
            let due = saturating_deadline(last.min(earned), timeout);
            if due <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(due).await;
        }
    }
}

/// A request's body, which notes each part that the connection takes.
pub(crate) struct Upload {
    pub rest: Bytes,
    pub progress: Progress,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = !;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, !>>> {
        let length = self.rest.len().min(UPLOAD_CHUNK_BYTES);
        self.progress.add(length);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many seconds a transfer stalls that moves `bytes` in each of its first 100.
    async fn seconds_until_stalled(bytes: usize) -> u64 {
        let (progress, began) = (Progress::new(), Instant::now());
        let transfer = async {
            for _ in 0..100 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                progress.add(bytes);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = transfer => {}
            () = progress.stalled(Duration::from_secs(15)) => {}
        }
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_transfer_goes_on_and_a_trickle_does_not() {
        assert_eq!(seconds_until_stalled(20_000).await, 115);
        assert_eq!(seconds_until_stalled(1).await, 15);
    }
}
