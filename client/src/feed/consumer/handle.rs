//! Watching and stopping a consumer from outside.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::control::Control;
use crate::client::metrics::Metric;
use crate::{Error, ErrorKind, Result};

/// Watches and stops a [`Consumer`](crate::Consumer) from any task, its own handler included.
#[derive(Clone)]
pub struct ConsumerHandle(pub(super) Arc<Control>);

/// What a consumer is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It has yet to learn whether another process is active.
    #[default]
    Starting,
    /// It hands out records, or will when an outage has passed.
    Active,
    /// Another process is active, and this one waits to take over.
    StandingBy,
    /// It was stopped, or has failed.
    Ended,
}

/// What a consumer has done in this process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Records that the handler has finished.
    pub handled: u64,
    /// Failed attempts after which the record was to be tried again.
    pub retried: u64,
    /// Records that were given up: skipped, dead-lettered, or the one that ended the consumer.
    pub failed: u64,
    /// Those of the failed records that went to the dead-letter Feed.
    pub dead_lettered: u64,
}

impl ConsumerHandle {
    /// Asks the consumer to stop. It starts no further call, waits for those that are running,
    /// commits what was finished, and lets another process take over.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Waits until the consumer has ended, and gives the error that ended it, if any.
    ///
    /// Inside the consumer's own handler it returns at once, as the consumer is waiting for that
    /// handler. Cancelling only ends the wait.
    pub async fn stopped(&self) -> Result<()> {
        if self.0.is_inside_handler() {
            return self.0.outcome();
        }
        self.0.ended().await
    }

    /// Waits until this process has finished and committed every record that the Feed holds now.
    /// A standby waits until it is active, and a consumer that ends first gives an error.
    ///
    /// Cancelling only ends the wait.
    pub async fn caught_up(&self) -> Result<()> {
        if self.0.is_inside_handler() {
            return Err(Error::invalid(
                "a handler cannot wait for its own consumer to catch up",
            ));
        }
        let now = Some(Instant::now());
        self.0.status.send_modify(|status| status.awaited_at = now);
        self.0.progress.notify_one();
        if self.0.wait_for(|status| status.caught_up_at >= now).await {
            self.0.publish_counts();
            return Ok(());
        }
        self.0.outcome()?;
        Err(Error::new(
            ErrorKind::Closed,
            "the consumer was stopped before it had caught up",
        ))
    }

    /// The latest moment up to which all of the Feed is known to be committed. It
    /// stands still during an outage, and while standing by.
    pub fn caught_up_at(&self) -> Option<Instant> {
        self.0.status.borrow().caught_up_at
    }

    /// Asks the server how many records are not committed, whichever process is active. It is
    /// `None` before the consumer has started, and where the server cannot count them. A member
    /// needs admin rights for it.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn lag(&self) -> Result<Option<u64>> {
        let Some(position) = self.0.position.get() else {
            return Ok(None);
        };
        let lag = position.lag().await?;
        // The series appears with the first count, so that an unknown lag never reads as zero.
        if let Some(lag) = lag {
            position
                .feed
                .client
                .series(Metric::Lag, position.name.as_str())
                .set(lag);
        }
        Ok(lag)
    }

    /// What the consumer is doing.
    pub fn state(&self) -> State {
        self.0.state()
    }

    /// Whether another process is the active one, and this one waits to take over.
    pub fn is_standing_by(&self) -> bool {
        self.state() == State::StandingBy
    }

    /// What the consumer has done in this process.
    pub fn counts(&self) -> Counts {
        Counts {
            handled: self.0.handled.load(Relaxed),
            retried: self.0.retried.load(Relaxed),
            failed: self.0.failed.load(Relaxed),
            dead_lettered: self.0.dead_lettered.load(Relaxed),
        }
    }

    /// The latest error that the consumer met, whether or not it has recovered since.
    pub fn last_error(&self) -> Option<Error> {
        self.0.last_error.lock().clone()
    }
}

impl fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerHandle")
            .field("state", &self.state())
            .field("counts", &self.counts())
            .finish()
    }
}
