//! The application's end of a consumer that has started.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;
use tokio::time::timeout_at;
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
        let driver = &batch.turn.control;
        if driver.queued_batches.fetch_sub(1, Relaxed) == 1 {
            driver.progress.notify_one();
        }
        Some(batch)
    }

    /// Waits until `scheduler` may have another job, or the consumer is stopping. Cancelling loses
    /// nothing.
    pub async fn feed(&mut self, scheduler: &mut Scheduler) {
        let (control, retry_at) = (Arc::clone(&self.control), scheduler.next_retry_at());
        let retry_is_due = async {
            match retry_at {
                Some(time) => timeout_at(time, control.turn_ended.notified()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            batch = self.next(), if scheduler.wants_batch() => match batch {
                Some(batch) => scheduler.add(batch),
                None => control.stop(),
            },
            _ = control.unless_stopped(retry_is_due) => {}
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.control.stop();
    }
}
