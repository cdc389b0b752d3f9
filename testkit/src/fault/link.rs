//! A link of limited bandwidth, which concurrent transfers share.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Delay, InjectedFault};

/// Bodies cross in slices of this much link time, so that transfers interleave.
const SLICE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct SlowLink {
    pub up: Throttle,
    pub down: Throttle,
}

impl SlowLink {
    pub(super) fn new(bytes_per_second: u64) -> Self {
        let throttle = || Throttle {
            bytes_per_second,
            free_at: Mutex::new(Instant::now()),
        };
        Self {
            up: throttle(),
            down: throttle(),
        }
    }
}

/// One direction of a link.
#[derive(Debug)]
pub(crate) struct Throttle {
    pub(super) bytes_per_second: u64,
    free_at: Mutex<Instant>,
}

impl Throttle {
    /// Waits while the next slice of `remaining` bytes crosses, and returns its length.
    pub async fn cross(&self, remaining: usize, fault: &InjectedFault) -> usize {
        let rate = self.bytes_per_second as f64;
        let len = remaining.min(((rate * SLICE.as_secs_f64()) as usize).max(1));
        let wait = {
            let (mut free_at, now) = (self.free_at.lock(), Instant::now());
            // A timer that fired a little late must not cost bandwidth.
            if now.saturating_duration_since(*free_at) > 2 * SLICE {
                *free_at = now;
            }
            *free_at += Duration::from_secs_f64(len as f64 / rate);
            free_at.saturating_duration_since(now)
        };
        Delay(wait, fault.clone()).pass().await;
        len
    }
}
