//! A consumer's settings.

use std::sync::Arc;
use std::time::Duration;

use super::Consumer;
use crate::feed::{FeedRef, ScopedName};
use crate::reader::DEFAULT_CAPACITY;
use crate::wire::limits::MAX_READER_CAPACITY;
use crate::{Error, RetryPolicy, Start};

#[derive(Clone)]
pub(super) struct Settings {
    pub feed: FeedRef,
    pub name: ScopedName,
    /// Set for a member of a Subscription.
    pub membership: Option<MemberOptions>,
    pub start: Start,
    pub capacity: usize,
    pub attempts: u32,
    pub backoff: RetryPolicy,
    pub on_failure: OnFailure,
    pub idle_poll: Duration,
    pub takeover_after: Duration,
    handler_timeout: Option<Duration>,
    pub stop_timeout: Duration,
}

#[derive(Clone)]
pub(super) enum OnFailure {
    Stop,
    Skip,
    DeadLetter(String),
}

/// How a consumer takes part in a Subscription. See [`Feed::member_with`](crate::Feed::member_with).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct MemberOptions {
    pub(super) name: Option<String>,
    pub(super) key_window: Option<u8>,
}

impl MemberOptions {
    /// Names this process, so that the Subscription's leases show which one is active.
    ///
    /// The server never forgets a member and holds 1,024, so the name must be the same on every
    /// start. Without one, a process borrows from a fixed pool of ids.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Works beside the members of other windows, each on a share of the keys.
    ///
    /// The server reshuffles the shares at every ack. So records come twice without any failure,
    /// and **order per key does not hold**. Either all members have a window, or none.
    pub fn key_window(self, window: u8) -> Self {
        Self {
            key_window: Some(window),
            ..self
        }
    }
}

impl Settings {
    pub fn new(feed: FeedRef, name: ScopedName, membership: Option<MemberOptions>) -> Self {
        Self {
            feed,
            name,
            membership,
            start: Start::Beginning,
            capacity: DEFAULT_CAPACITY,
            // The delays between these add up to a minute at least.
            attempts: 30,
            backoff: RetryPolicy::default()
                .with_backoff(Duration::from_millis(100), Duration::from_secs(5)),
            on_failure: OnFailure::Stop,
            idle_poll: Duration::from_millis(500),
            takeover_after: Duration::from_secs(30),
            handler_timeout: None,
            stop_timeout: Duration::from_secs(30),
        }
    }

    pub fn handler_timeout(&self) -> Duration {
        let default = self.takeover_after.saturating_mul(10);
        (self.handler_timeout).unwrap_or(default.max(Duration::from_secs(300)))
    }
}

impl<K, V> Consumer<K, V> {
    /// Takes the name as the whole name of the Reader or Subscription, and does not put it under
    /// the Feed's.
    pub fn exact_name(mut self) -> Self {
        self.settings.name.is_exact = true;
        self
    }

    /// Sets where a new Reader or Subscription begins. One that exists goes on from its last commit.
    pub fn start(mut self, start: Start) -> Self {
        self.settings.start = start;
        self
    }

    /// Sets the most records in a page: 1,000 by default, and 10,000 at most. A Subscription gives
    /// at most 256.
    pub fn capacity(mut self, records: usize) -> Self {
        self.settings.capacity = records.clamp(1, MAX_READER_CAPACITY);
        self
    }

    /// Sets how often a record is tried before it counts as failed. The default is 30, which
    /// with the default backoff takes one to two minutes.
    ///
    /// An outage of Whitewater, being fenced and [`Failure::retry_after`](super::Failure::retry_after)
    /// use up none of them.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.settings.attempts = attempts;
        self
    }

    /// Sets the pauses after a failed attempt or fetch, by default doubling from 100 ms to 5 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.backoff = self.settings.backoff.with_backoff(first, longest);
        self
    }

    /// Reports a failed or undecodable record and goes on. By default such a record stops the
    /// consumer, and is the first to come on the next start.
    pub fn skip_failures(mut self) -> Self {
        self.settings.on_failure = OnFailure::Skip;
        self
    }

    /// Copies a failed or undecodable record to this Feed, once, and then goes on. The Feed is
    /// declared if it is missing, and [`Client::redrive`](crate::Client::redrive) sends its letters back.
    pub fn dead_letter(mut self, feed: impl AsRef<str>) -> Self {
        self.settings.on_failure = OnFailure::DeadLetter(feed.as_ref().to_owned());
        self
    }

    /// Sets what is told of every error, those that the consumer recovers from included. By
    /// default they are logged through `tracing`.
    pub fn on_error(self, callback: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        *self.lifetime.0.on_error.lock() = Some(Arc::new(callback));
        self
    }

    /// Sets the longest pause between fetches of an idle Feed, 500 ms by default and 1.3 s at most.
    /// A new record ends the pause, wherever the consumer can read ahead.
    pub fn idle_poll(mut self, pause: Duration) -> Self {
        self.settings.idle_poll = pause;
        self
    }

    /// Sets how long the active process may show no sign of life before a standby takes over. The
    /// default is 30 s. Give every process the same value.
    pub fn takeover_after(mut self, timeout: Duration) -> Self {
        self.settings.takeover_after = timeout;
        self
    }

    /// Sets how long one call of the handler may take. By default that is five minutes, or ten
    /// times [`takeover_after`](Self::takeover_after) if that is longer.
    ///
    /// The call is then cancelled, which counts as a failed attempt. Once a record has hung for
    /// `takeover_after`, the process also gives way to a standby, if there is one. It does the same
    /// when a stream's record is held for this long and no other is asked for.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = Some(timeout);
        self
    }

    /// Sets how long a stop waits for running calls, and then for its commit. The default is 30 s.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.settings.stop_timeout = timeout;
        self
    }
}
