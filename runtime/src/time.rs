//! Points in time, counted in nanoseconds.

use std::fmt::{self, NumBuffer};
use std::num::ParseIntError;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::deserialize_text;

/// A point in time, in signed nanoseconds since the Unix epoch (the years 1677 to 2262).
///
/// In JSON it is a decimal string, because many parsers round numbers this large. It is
/// displayed in RFC 3339, as `2027-01-15T08:00:00.250Z`.
///
/// It converts into the times of chrono, and with their features those of jiff and time, with
/// `From`, and back with `TryFrom`.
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

    /// The same time, where `From` would give the nearest one.
    #[inline]
    pub fn checked_from(time: SystemTime) -> Result<Self, TimeOutOfRange> {
        Self::from_wide_nanos(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos().cast_signed(),
            Err(before) => -before.duration().as_nanos().cast_signed(),
        })
    }

    #[inline]
    fn from_wide_nanos(nanos: i128) -> Result<Self, TimeOutOfRange> {
        let is_early = nanos < 0;
        i64::try_from(nanos)
            .map(Self)
            .map_err(|_| TimeOutOfRange { is_early })
    }
}

/// A time that no [`Timestamp`] can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is outside the years 1677 to 2262, which a `Timestamp` can hold")]
pub struct TimeOutOfRange {
    is_early: bool,
}

impl TimeOutOfRange {
    /// The nearer end of the range.
    pub fn nearest(self) -> Timestamp {
        Timestamp(if self.is_early { i64::MIN } else { i64::MAX })
    }
}

/// A time outside the range of a `Timestamp` becomes the nearer end of that range.
impl From<SystemTime> for Timestamp {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self::checked_from(time).unwrap_or_else(TimeOutOfRange::nearest)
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

/// Converts both ways, given the time's nanoseconds as an `i128` and the time for an `i64` of them.
macro_rules! convert {
    ($feature:literal, $ty:ty, |$time:ident| $to_nanos:expr, |$nanos:ident| $from_nanos:expr) => {
        #[cfg(feature = $feature)]
        impl TryFrom<$ty> for Timestamp {
            type Error = TimeOutOfRange;

            fn try_from($time: $ty) -> Result<Self, TimeOutOfRange> {
                Self::from_wide_nanos($to_nanos)
            }
        }

        #[cfg(feature = $feature)]
        impl From<Timestamp> for $ty {
            fn from(Timestamp($nanos): Timestamp) -> Self {
                $from_nanos
            }
        }
    };
}

convert! {
    "jiff", jiff::Timestamp, |time| time.as_nanosecond(),
    |nanos| Self::UNIX_EPOCH + jiff::SignedDuration::from_nanos(nanos)
}
convert! {
    "time", ::time::OffsetDateTime, |time| time.unix_timestamp_nanos(),
    |nanos| Self::UNIX_EPOCH + ::time::Duration::nanoseconds(nanos)
}
convert! {
    "time", ::time::UtcDateTime, |time| time.unix_timestamp_nanos(),
    |nanos| Self::UNIX_EPOCH + ::time::Duration::nanoseconds(nanos)
}

impl<Tz: chrono::TimeZone> TryFrom<chrono::DateTime<Tz>> for Timestamp {
    type Error = TimeOutOfRange;

    fn try_from(time: chrono::DateTime<Tz>) -> Result<Self, TimeOutOfRange> {
        let is_early = time.timestamp() < 0;
        (time.timestamp_nanos_opt().map(Self)).ok_or(TimeOutOfRange { is_early })
    }
}

impl From<Timestamp> for chrono::DateTime<chrono::Utc> {
    fn from(time: Timestamp) -> Self {
        Self::from_timestamp_nanos(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = chrono::DateTime::<chrono::Utc>::from(*self);
        f.pad(&time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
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
