//! The bodies of the append routes: JSON, and FSA1.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use serde::Deserialize;
use uuid::Uuid;

use crate::server::error::{ApiError, Result};
use crate::server::feed::{NewRecord, base64};
use crate::server::limits::MAX_BATCH_RECORDS;

/// One record of a request, before its Writer has been looked up.
#[derive(Debug)]
pub(super) struct Submitted<'a> {
    pub writer: &'a str,
    pub record: NewRecord<'a>,
    /// The server notices an unparsable event time only when it comes to commit.
    pub bad_event_time: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct JsonBatch<'a> {
    #[serde(borrow)]
    pub records: Vec<JsonRecord<'a>>,
}

#[derive(Debug, Deserialize)]
pub(super) struct JsonRecord<'a> {
    pub request_id: Uuid,
    #[serde(borrow)]
    pub writer: Cow<'a, str>,
    pub session_epoch: u64,
    #[serde(borrow)]
    pub event_time_ns: Option<Text<'a>>,
    #[serde(borrow)]
    pub key_base64: Cow<'a, str>,
    #[serde(borrow)]
    pub payload_base64: Cow<'a, str>,
    #[serde(default, borrow)]
    pub metadata_base64: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default)]
    pub use_compression: bool,
}

/// A string that is borrowed from the body unless it has escapes.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The bytes behind a [`JsonRecord`]'s base64.
#[derive(Debug)]
pub(super) struct Decoded {
    key: Vec<u8>,
    payload: Vec<u8>,
    metadata: Vec<Vec<u8>>,
}

impl JsonRecord<'_> {
    pub fn decode(&self) -> Result<Decoded> {
        let decode = |field: &str, text: &str| {
            base64().decode(text).map_err(|error| {
                ApiError::bad_request(format!("{field} is not valid base64: {error}"))
            })
        };
        let metadata = self.metadata_base64.values();
        Ok(Decoded {
            key: decode("key_base64", &self.key_base64)?,
            payload: decode("payload_base64", &self.payload_base64)?,
            metadata: metadata
                .map(|value| decode("metadata_base64", &value.0))
                .collect::<Result<_>>()?,
        })
    }

    pub fn submit<'a>(&'a self, decoded: &'a Decoded) -> Submitted<'a> {
        let event_time = self.event_time_ns.as_ref().map(|text| text.0.parse());
        let names = self.metadata_base64.keys().map(|name| &*name.0);
        Submitted {
            writer: &self.writer,
            bad_event_time: matches!(event_time, Some(Err(_))),
            record: NewRecord {
                request_id: self.request_id,
                epoch: self.session_epoch,
                event_time_ns: event_time.and_then(Result::ok),
                key: &decoded.key,
                payload: &decoded.payload,
                metadata: names
                    .zip(decoded.metadata.iter().map(Vec::as_slice))
                    .collect(),
                compress: self.use_compression,
                ..NewRecord::default()
            },
        }
    }
}

pub(super) fn parse_fsa1(body: &[u8]) -> Result<Vec<Submitted<'_>>> {
    fsa1_batch(&mut Input(body))
        .map_err(|problem| ApiError::bad_request(format!("invalid append frame batch: {problem}")))
}

type Parsed<T> = Result<T, &'static str>;

fn fsa1_batch<'a>(input: &mut Input<'a>) -> Parsed<Vec<Submitted<'a>>> {
    let count = input.len32()?;
    if count > MAX_BATCH_RECORDS {
        return Err("too many records");
    }
    let mut records = Vec::with_capacity(count);
    for _ in 0..count {
        let len = input.len32()?;
        let body = input.take(len)?;
        if crc32fast::hash(body) != u32::from_be_bytes(input.array()?) {
            return Err("checksum mismatch");
        }
        records.push(fsa1_record(&mut Input(body))?);
    }
    input.finish(records)
}

fn fsa1_record<'a>(input: &mut Input<'a>) -> Parsed<Submitted<'a>> {
    const HAS_EVENT_TIME: u8 = 0x01;
    const COMPRESS: u8 = 0x02;

    if input.array()? != *b"FSA1" {
        return Err("bad magic");
    }
    let len = input.len16()?;
    let writer = input.text(len)?;
    let mut record = NewRecord {
        request_id: Uuid::from_bytes(input.array()?),
        epoch: u64::from_be_bytes(input.array()?),
        ..NewRecord::default()
    };
    let [flags] = input.array()?;
    record.compress = flags & COMPRESS != 0;
    if flags & HAS_EVENT_TIME != 0 {
        record.event_time_ns = Some(i64::from_be_bytes(input.array()?));
    }
    let len = input.len32()?;
    record.key = input.take(len)?;
    let len = input.len32()?;
    record.payload = input.take(len)?;
    for _ in 0..input.len16()? {
        let (name_len, value_len) = (input.len16()?, input.len32()?);
        let name = input.text(name_len)?;
        record.metadata.insert(name, input.take(value_len)?);
    }
    input.finish(Submitted {
        writer,
        record,
        bad_event_time: false,
    })
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..len).ok_or("truncated frame")
    }

    fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        self.take(N)?.try_into().or(Err("truncated frame"))
    }

    fn len16(&mut self) -> Parsed<usize> {
        Ok(u16::from_be_bytes(self.array()?).into())
    }

    fn len32(&mut self) -> Parsed<usize> {
        Ok(u32::from_be_bytes(self.array()?) as usize)
    }

    fn text(&mut self, len: usize) -> Parsed<&'a str> {
        str::from_utf8(self.take(len)?).or(Err("a name is not UTF-8"))
    }

    fn finish<T>(&self, value: T) -> Parsed<T> {
        self.0.is_empty().then_some(value).ok_or("trailing bytes")
    }
}
