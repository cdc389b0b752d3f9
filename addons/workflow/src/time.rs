//! Time as rows hold it: milliseconds, which for a point in time count from the Unix epoch.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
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

/// Reads a time from a context. Bare seconds and milliseconds are refused, as either could be meant.
pub(crate) fn from_value(value: &Value) -> Result<Millis, String> {
    /// A `Timestamp` below this, in January 1970, was written in a larger unit.
    const MIN_NANOS: i64 = 10_i64.pow(16);
    let expected = "expected RFC 3339 text such as \"2030-01-31T09:00:00Z\", or a `Timestamp`";
    let text = value.as_str().ok_or(expected)?;
    let nanos = match Timestamp::deserialize(value) {
        Ok(time) if time.as_nanos() >= MIN_NANOS => time.as_nanos().into(),
        _ => (text.trim().parse::<jiff::Timestamp>())
            .map_err(|error| format!("{expected}: {error}"))?
            .as_nanosecond(),
    };
    let nanos = u128::try_from(nanos).unwrap_or(0);
    Ok(nanos
        .div_ceil(NANOS_PER_MILLI.into())
        .try_into()
        .unwrap_or(Millis::MAX))
}
