//! Time as rows hold it: milliseconds, which for a point in time count from the Unix epoch.

use std::time::Duration;

use whitewater_client::Timestamp;

pub(crate) type Millis = u64;

const NANOS_PER_MILLI: u32 = 1_000_000;

/// Rounds up, so that no wait is cut short.
pub(crate) fn millis(duration: Duration) -> Millis {
    duration
        .as_nanos()
        .div_ceil(NANOS_PER_MILLI.into())
        .try_into()
        .unwrap_or(Millis::MAX)
}

pub(crate) fn from_timestamp(time: Timestamp) -> Millis {
    (time.as_nanos() / i64::from(NANOS_PER_MILLI))
        .try_into()
        .unwrap_or(0)
}

pub(crate) fn to_timestamp(time: Millis) -> Timestamp {
    let nanos = time.saturating_mul(NANOS_PER_MILLI.into());
    Timestamp::from_nanos(nanos.try_into().unwrap_or(i64::MAX))
}
