//! The application's end of a consumer that has started.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;
use tracing::Span;

use super::batch::Batch;
use super::control::Control;
use super::retry::Retries;
use super::scheduler::Scheduler;
use crate::codec::Codecs;
use crate::{Name, Record, Result};

pub(super) struct Dispatcher<K, V> {
    pub control: Arc<Control>,
    pub retries: Retries,
    pub codecs: Codecs<K, V>,
    pub feed: Name,
    pub consumer: Name,
    /// The span in which the application started the consumer.
    pub parent: Span,
}

impl<K: 'static, V: 'static> Dispatcher<K, V> {
    #[inline]
    pub fn decode(&self, batch: &Batch, index: usize, attempt: u32) -> Result<Record<K, V>> {
        let mut record = batch.records.record(index).decode(&self.codecs)?;
        (record.attempt, record.fencing_token) = (attempt, Some(batch.turn.fencing_token));
        Ok(record)
    }

    pub fn span(&self, attempt: u32) -> Span {
        let (feed, consumer) = (&self.feed, &self.consumer);
        tracing::info_span!(parent: &self.parent, "whitewater.handler", %feed, %consumer, attempt)
    }
}

/// The batches that the driver sends. Dropping this stops the consumer.
pub(super) struct Inbox {
    pub control: Arc<Control>,
    pub batches: mpsc::UnboundedReceiver<Arc<Batch>>,
}

impl Inbox {
    /// The next batch, or `None` once the consumer is stopping. Cancelling loses nothing.
    pub async fn next(&mut self) -> Option<Arc<Batch>> {
        let batch = self.control.unless_stopped(self.batches.recv()).await??;
        if self.control.queued_batches.fetch_sub(1, Relaxed) == 1 {
            self.control.progress.notify_one();
        }
        Some(batch)
    }

    /// Waits until `scheduler` may have another job, or the consumer is stopping. Cancelling loses
    /// nothing.
    pub async fn feed(&mut self, scheduler: &mut Scheduler) {
        let (turn, retry_at) = (scheduler.turn().cloned(), scheduler.next_retry_at());
        let interruption = async {
            match turn.zip(retry_at) {
                Some((turn, time)) => turn.sleep_until(time).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            batch = self.next(), if scheduler.wants_batch() => match batch {
                Some(batch) => scheduler.add(batch),
                None => self.control.stop(),
            },
            _ = interruption => {}
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.control.stop();
    }
}
