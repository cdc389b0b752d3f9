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
    first_pause: Duration,
    longest_pause: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(45),
            first_pause: Duration::from_millis(10),
            longest_pause: Duration::from_secs(1),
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
        let first_pause = first.max(Duration::from_millis(1));
        Self {
            first_pause,
            longest_pause: longest.max(first_pause),
            ..self
        }
    }

    /// How long one call may take, retries included.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Begins a series of tries now.
    pub fn start(&self) -> Backoff {
        Backoff {
            pauses: self.pauses(),
            deadline: later(Instant::now(), self.deadline),
        }
    }

    pub(crate) fn pauses(&self) -> Pauses {
        Pauses {
            policy: *self,
            next: self.first_pause,
        }
    }
}

/// The growing pauses of a [`RetryPolicy`], without its deadline.
#[derive(Debug, Clone)]
pub(crate) struct Pauses {
    policy: RetryPolicy,
    next: Duration,
}

impl Pauses {
    pub fn draw(&mut self) -> Duration {
        let half = self.next / 2;
        self.next = self.next.saturating_mul(2).min(self.policy.longest_pause);
        half.saturating_add(half.mul_f64(fastrand::f64()))
    }

    pub fn reset(&mut self) {
        self.next = self.policy.first_pause;
    }
}

/// One series of tries under a [`RetryPolicy`].
#[derive(Debug, Clone)]
pub struct Backoff {
    pauses: Pauses,
    deadline: Instant,
}

impl Backoff {
    /// Pauses before the next try. Returns `false`, at once, if that try would begin too late.
    ///
    /// Cancelling only cuts the pause short.
    pub async fn wait(&mut self) -> bool {
        let Some(next_try) = self.next_try(Instant::now()) else {
            return false;
        };
        tokio::time::sleep_until(next_try).await;
        true
    }

    /// The time left until the deadline.
    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn next_try(&mut self, now: Instant) -> Option<Instant> {
        Some(later(now, self.pauses.draw())).filter(|at| *at < self.deadline)
    }
}

/// `now + duration`, where a duration too long to add means never.
pub(crate) fn later(now: Instant, duration: Duration) -> Instant {
    const NEVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);
    now + duration.min(NEVER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_with_jitter() {
        let mut pauses = RetryPolicy::default().pauses();
        for full in [10, 20, 40, 80, 160, 320, 640, 1000, 1000].map(Duration::from_millis) {
            assert!((full / 2..=full).contains(&pauses.draw()));
        }
        pauses.reset();
        assert!(pauses.draw() <= Duration::from_millis(10));
    }

    #[test]
    fn no_try_begins_after_the_deadline() {
        let mut backoff = RetryPolicy::default().start();
        let deadline = backoff.deadline;
        assert!(
            backoff
                .next_try(deadline - Duration::from_secs(2))
                .is_some()
        );
        assert_eq!(backoff.next_try(deadline - Duration::from_millis(1)), None);
    }

    #[test]
    fn the_longest_durations_do_not_overflow() {
        let policy = RetryPolicy::default()
            .with_deadline(Duration::MAX)
            .with_backoff(Duration::MAX, Duration::MAX);
        assert_eq!(
            policy
                .start()
                .next_try(Instant::now() + Duration::from_secs(1)),
            None
        );
    }
}
