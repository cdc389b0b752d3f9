//! The cluster's time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The time by which the cluster stamps records, expires history and releases delayed records.
///
/// It follows the wall clock, plus whatever a test has added. It never runs backwards.
#[derive(Clone, Debug, Default)]
pub struct Clock(Arc<Readings>);

#[derive(Debug, Default)]
struct Readings {
    offset_ns: AtomicI64,
    latest_ns: AtomicI64,
}

impl Clock {
    /// The cluster's time in Unix nanoseconds.
    pub fn now_ns(&self) -> i64 {
        let wall = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, nanos);
        let now = wall.saturating_add(self.0.offset_ns.load(Ordering::Relaxed));
        self.0.latest_ns.fetch_max(now, Ordering::Relaxed).max(now)
    }

    /// Moves the clock forward. Whatever falls due is done before the next request is served.
    pub fn advance(&self, by: Duration) {
        self.0
            .offset_ns
            .update(Ordering::Relaxed, Ordering::Relaxed, |offset| {
                offset.saturating_add(nanos(by))
            });
    }

    /// Keeps the clock from reading earlier than a time that has been handed out.
    pub(crate) fn reach(&self, time_ns: i64) {
        self.0.latest_ns.fetch_max(time_ns, Ordering::Relaxed);
    }
}

pub(crate) fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
