//! When a process may hand out records, and when another may take its place.
//!
//! The active process starts calls only for one *term* after the server last confirmed its turn.
//! So whoever has shut it out, or has seen it silent, for a term knows that it has stopped.

use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::saturating_deadline;

/// How long a restart after a crash waits. Shorter terms would mean more commits to the catalog.
const MAX_TERM: Duration = Duration::from_secs(4);
const MIN_TERM: Duration = Duration::from_millis(100);
const HEARTBEATS_PER_TERM: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    pub takeover_after: Duration,
    pub term: Duration,
    pub heartbeat: Duration,
    pub idle_poll: Duration,
}

impl Timing {
    pub fn new(takeover_after: Duration, idle_poll: Duration) -> Self {
        let term = (takeover_after / 2).clamp(MIN_TERM, MAX_TERM);
        let heartbeat = term / HEARTBEATS_PER_TERM;
        Self {
            takeover_after: takeover_after.max(term),
            term,
            heartbeat,
            idle_poll: idle_poll.clamp(Duration::from_millis(1), heartbeat),
        }
    }

    /// How often a standby looks at the active process.
    pub fn standby_poll(&self) -> Duration {
        self.heartbeat / 3
    }

    /// How long a refusal must last to end the consumer.
    pub fn refusal_grace(&self) -> Duration {
        (self.takeover_after).clamp(Duration::from_secs(2), Duration::from_secs(10))
    }
}

/// Who has the turn, as far as the server shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// The last holder has let go, or it is this process.
    Nobody,
    /// Nobody, but the last holder may not know yet, as after a split.
    Ended,
    /// A Reader's session. It shows signs of life only while it has records, but it answers a
    /// challenge within a term.
    Session { has_backlog: bool },
    /// A lease that is renewed several times a term.
    Lease,
    /// Another SDK, which makes no promise.
    Foreign,
}

/// One look at the turn. While the holder does nothing, `sign` stays the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Sighting {
    pub holder: Holder,
    pub sign: u64,
}

/// Decides when to take the turn, by this process's own clock.
pub(super) struct Standby {
    timing: Timing,
    is_newcomer: bool,
    has_seen_life: bool,
    last: Option<Sighting>,
    unchanged_since: Instant,
    looked_at: Option<Instant>,
}

impl Standby {
    /// A newcomer may be the only process, restarted after a crash, and so it is less patient.
    pub fn new(timing: Timing, is_newcomer: bool, now: Instant) -> Self {
        Self {
            timing,
            is_newcomer,
            has_seen_life: false,
            last: None,
            unchanged_since: now,
            looked_at: None,
        }
    }

    /// The cluster was away, and the holder could no more be heard than this process.
    pub fn interrupt(&mut self) {
        self.looked_at = None;
    }

    pub fn has_seen_life(&self) -> bool {
        self.has_seen_life
    }

    pub fn should_take(&mut self, sighting: Sighting, now: Instant) -> bool {
        let Timing {
            term,
            takeover_after,
            ..
        } = self.timing;
        let has_changed = self.last.replace(sighting).is_some_and(|s| s != sighting);
        let was_away = (self.looked_at.replace(now)).is_none_or(|at| now - at > takeover_after);
        if has_changed || was_away {
            self.unchanged_since = now;
        }
        self.has_seen_life |= has_changed;
        let patience = match sighting.holder {
            Holder::Nobody => Duration::ZERO,
            Holder::Session { .. } if self.is_newcomer && !self.has_seen_life => Duration::ZERO,
            Holder::Session { has_backlog: false } => return false,
            Holder::Ended => term,
            Holder::Lease if !self.has_seen_life => term,
            Holder::Session { .. } | Holder::Lease | Holder::Foreign => takeover_after,
        };
        now >= saturating_deadline(self.unchanged_since, patience)
    }
}

/// Measures how long something has stayed the same.
pub(super) struct Stall<T>(Option<(T, Instant)>);

impl<T: PartialEq> Stall<T> {
    pub fn new() -> Self {
        Self(None)
    }

    pub fn observe(&mut self, sign: T, now: Instant) -> Duration {
        match &self.0 {
            Some((last, since)) if *last == sign => now - *since,
            _ => {
                self.0 = Some((sign, now));
                Duration::ZERO
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a standby that looks once a second takes over, within two minutes.
    fn takes_at(is_newcomer: bool, holder: Holder, alive_until: u64, outage: u64) -> Option<u64> {
        let timing = Timing::new(Duration::from_secs(30), Duration::from_millis(500));
        let start = Instant::now();
        let mut standby = Standby::new(timing, is_newcomer, start);
        (0..120).find(|&second| {
            if (alive_until + 1..=alive_until + outage).contains(&second) {
                standby.interrupt();
                return false;
            }
            let sign = second.min(alive_until);
            standby.should_take(
                Sighting { holder, sign },
                start + Duration::from_secs(second),
            )
        })
    }

    const BUSY: Holder = Holder::Session { has_backlog: true };
    const IDLE: Holder = Holder::Session { has_backlog: false };

    #[test]
    fn a_restart_after_a_crash_waits_one_term_at_most() {
        let holders = [Holder::Nobody, Holder::Ended, BUSY, IDLE, Holder::Lease];
        let seconds = holders.map(|holder| takes_at(true, holder, 0, 0).unwrap());
        // A session is challenged at once, and the term is waited after that.
        assert_eq!(seconds, [0, 4, 0, 0, 4]);
    }

    #[test]
    fn a_holder_that_was_seen_alive_gets_the_whole_takeover_time() {
        for holder in [BUSY, Holder::Lease, Holder::Foreign] {
            assert_eq!(takes_at(false, holder, 10, 0), Some(40));
            assert_eq!(takes_at(false, holder, 1000, 0), None);
        }
        assert_eq!(takes_at(true, Holder::Foreign, 0, 0), Some(30));
        assert_eq!(takes_at(false, IDLE, 0, 0), None);
    }

    #[test]
    fn an_outage_is_not_the_holders_silence() {
        assert_eq!(takes_at(false, Holder::Lease, 10, 20), Some(61));
    }
}
