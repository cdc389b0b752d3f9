//! Points in time, counted in nanoseconds.

use std::fmt::{self, NumBuffer};
use std::num::ParseIntError;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::deserialize_text;

/// A point in time, in signed nanoseconds since the Unix epoch (the years 1677 to 2262).
///
/// In JSON it is a decimal string, because many parsers round numbers this large.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The time `nanos` nanoseconds after the Unix epoch, or before it if negative.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the Unix epoch.
    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    /// The time on this machine's clock.
    #[inline]
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

/// A time outside the range of a `Timestamp` becomes the nearer end of that range.
impl From<SystemTime> for Timestamp {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => i64::try_from(after.as_nanos()).unwrap_or(i64::MAX),
            Err(before) => i64::try_from(before.duration().as_nanos()).map_or(i64::MIN, |n| -n),
        })
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        let distance = Duration::from_nanos(time.0.unsigned_abs());
        if time.0 < 0 {
            UNIX_EPOCH - distance
        } else {
            UNIX_EPOCH + distance
        }
    }
}

/// Shows the nanoseconds, as the wire does.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.format_into(&mut NumBuffer::new()))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer, "nanoseconds as a decimal string", |text| {
            parse_nanos(text).map(Self)
        })
    }
}

/// Every time since 2001 has 19 digits. They cannot overflow a `u64`, so no step needs a check.
#[inline]
fn parse_nanos(text: &str) -> Result<i64, ParseIntError> {
    let digits = <&[u8; 19]>::try_from(text.as_bytes()).ok();
    digits
        .filter(|digits| digits.iter().all(u8::is_ascii_digit))
        .map(|digits| (digits.iter()).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
        .and_then(|nanos| i64::try_from(nanos).ok())
        .map_or_else(|| text.parse(), Ok)
}

/// A [`Timestamp`] in the places where the server writes it as a JSON number.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct NanosNumber(pub i64);

impl From<Timestamp> for NanosNumber {
    fn from(time: Timestamp) -> Self {
        Self(time.0)
    }
}

impl From<NanosNumber> for Timestamp {
    fn from(nanos: NanosNumber) -> Self {
        Self(nanos.0)
    }
}

impl From<i64> for NanosNumber {
    fn from(nanos: i64) -> Self {
        Self(nanos)
    }
}

impl From<NanosNumber> for i64 {
    fn from(nanos: NanosNumber) -> Self {
        nanos.0
    }
}
