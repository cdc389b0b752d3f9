//! What a window Pipe writes: emitted results, and the rows of open spans.

use std::fmt::Display;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::{CodecError, WwCodec};
use crate::store::Totals;
use crate::{Timestamp, wire};

/// The value that a window grouped by, and the key of its results.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// A JSON boolean.
    Bool(bool),
    /// A JSON integer.
    I64(i64),
    /// A JSON string.
    Text(String),
    /// A record's key, or a metadata value.
    Bytes(Bytes),
}

impl Group {
    /// The text of a string, or of bytes that are UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            Self::Bool(_) | Self::I64(_) => None,
        }
    }
}

impl WwCodec for Group {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let (tag, value): (u8, &[u8]) = match self {
            Self::Bool(flag) => (0, &[u8::from(*flag)]),
            Self::I64(number) => (1, &number.to_be_bytes()),
            Self::Text(text) => (2, text.as_bytes()),
            Self::Bytes(bytes) => (3, bytes),
        };
        out.push(tag);
        out.extend_from_slice(value);
        Ok(())
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        match &*bytes {
            [0, flag @ (0 | 1)] => Ok(Self::Bool(*flag == 1)),
            [1, number @ ..] => Ok(Self::I64(i64::from_be_bytes(
                number.try_into().map_err(CodecError::new)?,
            ))),
            [2, text @ ..] => Ok(Self::Text(
                str::from_utf8(text).map_err(CodecError::new)?.to_owned(),
            )),
            [3, ..] => Ok(Self::Bytes(bytes.slice(1..))),
            _ => Err(CodecError::new(
                "the key is not the group of a window's result",
            )),
        }
    }
}

/// One group's result for one span: the payload in a `Feed<Group, WindowResult>`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "wire::WindowResult", into = "wire::WindowResult")]
#[non_exhaustive]
pub struct WindowResult {
    /// The start of the span.
    pub start: Timestamp,
    /// The end of the span, which it does not include.
    pub end: Timestamp,
    /// The number of records.
    pub count: u64,
    /// Their sum, if the window sums or averages.
    pub sum: Option<i128>,
    /// Their mean, if the window averages.
    pub average: Option<f64>,
    /// Rises when a late record emits the span again. Older servers give none.
    pub revision: Option<u64>,
    /// The last write to the window's store that the result includes. Older servers give none.
    pub store_sequence: Option<u64>,
}

impl WwCodec for WindowResult {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        serde_json::to_writer(out, self).map_err(CodecError::new)
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        serde_json::from_slice(&bytes).map_err(CodecError::new)
    }
}

impl TryFrom<wire::WindowResult> for WindowResult {
    type Error = String;

    fn try_from(result: wire::WindowResult) -> Result<Self, String> {
        Ok(Self {
            start: result.pane_start_ns,
            end: result.pane_end_ns,
            count: result.count,
            sum: number(result.sum)?,
            average: number(result.average)?,
            revision: number(result.revision)?,
            store_sequence: number(result.store_seq)?,
        })
    }
}

impl From<WindowResult> for wire::WindowResult {
    fn from(result: WindowResult) -> Self {
        Self::new(result.start, result.end, result.count)
            .with_sum(result.sum.map(|sum| sum.to_string()))
            .with_average(result.average.map(|average| average.to_string()))
            .with_revision(result.revision)
            .with_store_seq(result.store_sequence)
    }
}

/// The server writes some numbers as strings, and not the same ones in every release.
fn number<T: FromStr<Err: Display>>(value: serde_json::Value) -> Result<Option<T>, String> {
    let digits = match value {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    let not_a_number = |cause| format!("{digits:?} is not a number: {cause}");
    digits.parse().map(Some).map_err(not_a_number)
}

/// An open span in a window's [store](crate::admin::Declaration::store).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PaneRow {
    /// Its group.
    pub group: Group,
    /// Its start divided by the window's width. `None` marks a count of records that were left out
    /// as late or over a limit.
    pub span: Option<u64>,
    /// The number of records so far.
    pub count: u64,
    /// Their sum so far.
    pub sum: i128,
}

impl PaneRow {
    /// Reads a row of the store. The server's own bookkeeping rows give `None`.
    pub fn decode(key: &[u8], payload: &[u8]) -> Option<Self> {
        let (length, rest) = key.split_first_chunk()?;
        let (group, span) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let span = u64::from_be_bytes(span.try_into().ok()?);
        let Totals { count, sum } = Totals::decode(Bytes::copy_from_slice(payload)).ok()?;
        Some(Self {
            group: Group::decode(Bytes::copy_from_slice(group)).ok()?,
            span: (span != u64::MAX).then_some(span),
            count,
            sum,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_have_the_servers_tags() {
        let cases: [(Group, &[u8]); 4] = [
            (Group::Bool(true), &[0, 1]),
            (Group::I64(-2), &[1, 255, 255, 255, 255, 255, 255, 255, 254]),
            (Group::Text("é".into()), &[2, 0xc3, 0xa9]),
            (Group::Bytes(Bytes::from_static(&[0xff])), &[3, 0xff]),
        ];
        for (group, bytes) in cases {
            let mut encoded = Vec::new();
            group.encode(&mut encoded).unwrap();
            assert_eq!(encoded, bytes);
            assert_eq!(Group::decode(encoded.into()).unwrap(), group);
        }
        for bad in [&[][..], &[0, 2], &[1, 0], &[2, 0xff], &[4]] {
            assert!(Group::decode(Bytes::from_static(bad)).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn results_take_numbers_as_text_or_as_numbers() {
        let decode = |rest: &str| {
            WindowResult::decode(
                format!(r#"{{"pane_start_ns":"0","pane_end_ns":"5","count":2{rest}}}"#).into(),
            )
        };
        let result =
            decode(r#","sum":"18446744073709551616","average":"1.5","revision":"2","store_seq":9"#)
                .unwrap();
        assert_eq!(
            (
                result.sum,
                result.average,
                result.revision,
                result.store_sequence
            ),
            (Some(1 << 64), Some(1.5), Some(2), Some(9))
        );
        let mut encoded = Vec::new();
        result.encode(&mut encoded).unwrap();
        assert_eq!(WindowResult::decode(encoded.into()).unwrap(), result);
        assert_eq!(decode(r#","sum":null"#).unwrap().sum, None);
        assert!(decode(r#","sum":"many""#).is_err());
    }

    #[test]
    fn bookkeeping_rows_are_not_panes() {
        let totals = [&3_u64.to_le_bytes()[..], &(-7_i128).to_le_bytes()].concat();
        let key = |span: u64| [&[0, 0, 0, 2, 2, b'n'][..], &span.to_be_bytes()].concat();
        let row = PaneRow::decode(&key(4), &totals).unwrap();
        assert_eq!(
            (row.group.as_str(), row.span, row.count, row.sum),
            (Some("n"), Some(4), 3, -7)
        );
        assert_eq!(PaneRow::decode(&key(u64::MAX), &totals).unwrap().span, None);
        assert_eq!(
            PaneRow::decode(&[[0xff; 4].as_slice(), &key(4)].concat(), &totals),
            None
        );
        assert_eq!(PaneRow::decode(&key(4), &totals[..8]), None);
    }
}
