//! When to try again: a deadline, exponential backoff and jitter.

use std::time::Duration;

use tokio::time::Instant;

/// How long to keep trying, and how long to pause between tries.
///
/// By default the deadline is 45 s, and pauses double from 10 ms to 1 s. Each pause is drawn at
/// random from the upper half of its length, so that clients do not retry in step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryPolicy {
    deadline: Duration,
    min_delay: Duration,
    max_delay: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(45),
            min_delay: Duration::from_millis(10),
            max_delay: Duration::from_secs(1),
        }
    }
}

impl RetryPolicy {
    /// Sets how long one call may take, retries included.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets the first pause, at least 1 ms, and the longest.
    #[must_use]
    pub fn with_backoff(self, first: Duration, longest: Duration) -> Self {
        Self {
            min_delay: first,
            max_delay: longest,
            ..self
        }
    }

    /// How long one call may take, retries included.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Begins a series of tries now, which ends at the deadline.
    pub fn start(&self) -> Backoff {
        Backoff {
            deadline: Some(saturating_deadline(Instant::now(), self.deadline)),
            ..self.backoff()
        }
    }

    /// The policy's delays, for a series of tries that has no deadline.
    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.min_delay, self.max_delay)
    }
}

/// Delays that double up to a maximum, each drawn at random from the upper half of its length.
///
/// ```
/// use std::time::Duration;
/// use whitewater_runtime::Backoff;
///
/// let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// assert!(backoff.next_delay() <= Duration::from_millis(100));
/// assert!(backoff.next_delay() >= Duration::from_millis(100));
/// ```
#[derive(Debug, Clone)]
pub struct Backoff {
    min_delay: Duration,
    max_delay: Duration,
    next: Duration,
    deadline: Option<Instant>,
}

impl Backoff {
    /// Delays from `min_delay`, at least 1 ms, to `max_delay`, with no deadline.
    pub fn new(min_delay: Duration, max_delay: Duration) -> Self {
        let min_delay = min_delay.max(Duration::from_millis(1));
        Self {
            min_delay,
            max_delay: max_delay.max(min_delay),
            next: min_delay,
            deadline: None,
        }
    }

    /// The delay before the next try, whatever the deadline.
    pub fn next_delay(&mut self) -> Duration {
        let half = self.next / 2;
        self.next = self.next.saturating_mul(2).min(self.max_delay);
        half.saturating_add(half.mul_f64(fastrand::f64()))
    }

    /// Goes back to the first delay, as after a success. The deadline stays.
    pub fn reset(&mut self) {
        self.next = self.min_delay;
    }

    /// Sleeps before the next try. Returns `false`, at once, if that try would begin too late.
    ///
    /// Cancelling only cuts the sleep short.
    pub async fn wait(&mut self) -> bool {
        let Some(next_try) = self.next_try(Instant::now(), Duration::ZERO) else {
            return false;
        };
        tokio::time::sleep_until(next_try).await;
        true
    }

    /// The time left until the deadline, or `Duration::MAX` if there is none.
    pub fn remaining(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(Instant::now())
        })
    }

    /// When the next try begins, no sooner than after `min_delay`, unless that is too late.
    pub(crate) fn next_try(&mut self, now: Instant, min_delay: Duration) -> Option<Instant> {
        let at = saturating_deadline(now, self.next_delay().max(min_delay));
        self.deadline
            .is_none_or(|deadline| at < deadline)
            .then_some(at)
    }
}

/// `now + duration`, where a duration too long to add means never.
pub fn saturating_deadline(now: Instant, duration: Duration) -> Instant {
    const NEVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);
    now + duration.min(NEVER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_with_jitter() {
        let mut backoff = RetryPolicy::default().backoff();
        for full in [10, 20, 40, 80, 160, 320, 640, 1000, 1000].map(Duration::from_millis) {
            assert!((full / 2..=full).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= Duration::from_millis(10));
    }

    #[test]
    fn no_try_begins_after_the_deadline() {
        let mut backoff = RetryPolicy::default().start();
        let deadline = backoff.deadline.unwrap();
        assert!(
            backoff
                .next_try(deadline - Duration::from_secs(2), Duration::ZERO)
                .is_some()
        );
        assert_eq!(
            backoff.next_try(deadline - Duration::from_millis(1), Duration::ZERO),
            None
        );
    }

    #[test]
    fn the_longest_durations_do_not_overflow() {
        let policy = RetryPolicy::default()
            .with_deadline(Duration::MAX)
            .with_backoff(Duration::MAX, Duration::MAX);
        assert_eq!(
            policy
                .start()
                .next_try(Instant::now() + Duration::from_secs(1), Duration::ZERO),
            None
        );
    }
}
