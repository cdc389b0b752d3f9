//! Times as people write them.

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};
use whitewater_client::Timestamp;

/// An RFC 3339 time, or how long ago, as in `10m` or `1h30m`.
pub fn parse_time(text: &str) -> Result<Timestamp> {
    let ago = || {
        let span: Span = text.trim().parse().ok()?;
        let length = span.abs().to_duration(SpanRelativeTo::days_are_24_hours());
        jiff::Timestamp::now().checked_sub(length.ok()?).ok()
    };
    let time = text.trim().parse::<jiff::Timestamp>().ok().or_else(ago);
    let nanos = time.and_then(|time| time.as_nanosecond().try_into().ok());
    nanos
        .map(Timestamp::from_nanos)
        .context("expected a time such as 2030-01-31T12:00:00Z, or an age such as 10m, 2h or 1d")
}

/// RFC 3339, to the second.
pub fn show_time(nanos: i64) -> String {
    let time = jiff::Timestamp::from_second(nanos.div_euclid(1_000_000_000));
    time.map_or_else(|_| nanos.to_string(), |time| time.to_string())
}
