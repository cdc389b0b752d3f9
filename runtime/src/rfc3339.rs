//! A date and time as most JSON services write it.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, FixedOffset, SecondsFormat};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::deserialize_text;
use crate::{Error, Timestamp};

/// An instant in the years 0 to 9999, which JSON carries as RFC 3339 text. It keeps its offset from
/// UTC, and compares as an instant.
///
/// ```
/// use whitewater_runtime::{Rfc3339, Timestamp};
///
/// let time: Rfc3339 = "1970-01-01T02:00:01+02:00".parse()?;
/// assert_eq!(time, Timestamp::from_nanos(1_000_000_000).into());
/// assert_eq!(time.to_string(), "1970-01-01T02:00:01+02:00");
/// # Ok::<(), whitewater_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rfc3339(DateTime<FixedOffset>);

impl From<Timestamp> for Rfc3339 {
    fn from(time: Timestamp) -> Self {
        Self(DateTime::from_timestamp_nanos(time.as_nanos()).fixed_offset())
    }
}

/// Fails for a time that this platform's clock cannot hold.
impl TryFrom<Rfc3339> for SystemTime {
    type Error = Error;

    fn try_from(time: Rfc3339) -> Result<Self, Error> {
        let seconds = Duration::from_secs(time.0.timestamp().unsigned_abs());
        let whole = match time.0.timestamp() {
            0.. => UNIX_EPOCH.checked_add(seconds),
            _ => UNIX_EPOCH.checked_sub(seconds),
        };
        let fraction = Duration::from_nanos(time.0.timestamp_subsec_nanos().into());
        (whole.and_then(|whole| whole.checked_add(fraction)))
            .ok_or_else(|| Error::invalid(format!("{time} is outside the system clock's range")))
    }
}

impl FromStr for Rfc3339 {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        DateTime::parse_from_rfc3339(text)
            .map(Self)
            .map_err(|cause| {
                let shown = &text[..text.floor_char_boundary(64)];
                Error::invalid(format!(
                    "{shown:?} is not like 2030-01-31T09:30:00Z: {cause}"
                ))
            })
    }
}

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl Serialize for Rfc3339 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for Rfc3339 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer, "an RFC 3339 time", Self::from_str)
    }
}
