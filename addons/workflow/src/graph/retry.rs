//! What happens when a handler fails.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::{Millis, millis};

/// How often a step is tried before it fails.
///
/// Only errors, panics and timeouts count. Attempts that are lost with their workers have a
/// [limit of their own](crate::limits::MAX_LOST_ATTEMPTS).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Retry(Policy);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Policy {
    None,
    Fixed {
        attempts: u32,
        delay_ms: Millis,
    },
    Exponential {
        attempts: u32,
        delay_ms: Millis,
        max_delay_ms: Millis,
    },
    Forever {
        delay_ms: Millis,
    },
}

/// Ten tries over 102 s, with a pause that doubles from 200 ms.
impl Default for Retry {
    fn default() -> Self {
        Self::exponential(10, Duration::from_millis(200), Duration::from_secs(60))
    }
}

impl Retry {
    /// The first failure is final.
    pub fn none() -> Self {
        Self(Policy::None)
    }

    /// Up to `attempts` tries in all, `delay` apart.
    pub fn fixed(attempts: u32, delay: Duration) -> Self {
        Self(Policy::Fixed {
            attempts,
            delay_ms: millis(delay),
        })
    }

    /// Up to `attempts` tries in all, with a pause that doubles from `delay` to `max_delay`.
    pub fn exponential(attempts: u32, delay: Duration, max_delay: Duration) -> Self {
        Self(Policy::Exponential {
            attempts,
            delay_ms: millis(delay),
            max_delay_ms: millis(max_delay),
        })
    }

    /// Tries `delay` apart until one succeeds.
    pub fn forever(delay: Duration) -> Self {
        Self(Policy::Forever {
            delay_ms: millis(delay),
        })
    }

    /// The pause after this many failures, or `None` if there is to be no further try.
    pub(crate) fn delay_after(self, failures: u32) -> Option<Millis> {
        match self.0 {
            Policy::None => None,
            Policy::Fixed { attempts, delay_ms } => (failures < attempts).then_some(delay_ms),
            Policy::Exponential {
                attempts,
                delay_ms,
                max_delay_ms,
            } => {
                let factor = Millis::saturating_pow(2, failures.saturating_sub(1));
                (failures < attempts).then_some(delay_ms.saturating_mul(factor).min(max_delay_ms))
            }
            Policy::Forever { delay_ms } => Some(delay_ms),
        }
    }

    pub(super) fn check(self) -> Result<(), String> {
        match self.0 {
            Policy::Fixed { attempts: 0, .. } | Policy::Exponential { attempts: 0, .. } => {
                Err("`attempts` counts the first try, so it is at least 1".into())
            }
            Policy::Exponential {
                delay_ms,
                max_delay_ms,
                ..
            } if !(1..=max_delay_ms).contains(&delay_ms) => Err(
                "an exponential retry's delay must be between 1 ms and its longest delay".into(),
            ),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_gives_its_pauses() {
        let ms = Duration::from_millis;
        let pauses = |retry: Retry| {
            (1..=6)
                .map_while(|n| retry.delay_after(n))
                .collect::<Vec<_>>()
        };
        assert_eq!(pauses(Retry::none()), [0; 0]);
        assert_eq!(pauses(Retry::fixed(3, ms(5))), [5, 5]);
        assert_eq!(
            pauses(Retry::exponential(6, ms(5), ms(30))),
            [5, 10, 20, 30, 30]
        );
        assert_eq!(pauses(Retry::forever(Duration::from_nanos(1))), [1; 6]);
        let longest = Retry::exponential(u32::MAX, ms(5), Duration::MAX);
        assert_eq!(longest.delay_after(u32::MAX - 1), Some(Millis::MAX));
    }
}
