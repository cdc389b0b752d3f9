//! Reads a JSON page into one buffer, so that it is used as a binary one is.
//!
//! The generated record owns its fields, at several allocations each. These structs borrow them.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use uuid::Uuid;
use whitewater_runtime::Base64;
use whitewater_runtime::raw::{Reply, decode_base64};

use super::frames::metadata;
use super::frames::page::{Entry, PageData};
use crate::{BoxError, Error, Result, Timestamp, wire};

/// The fields of a reply, other than its records.
pub(super) type Envelope = serde_json::Map<String, serde_json::Value>;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    records: Vec<Record<'a>>,
    #[serde(flatten)]
    envelope: Envelope,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    cursor: Cow<'a, str>,
    message_id: Uuid,
    producer_id: Uuid,
    sequence: u64,
    event_time_ns: Timestamp,
    ingest_time_ns: Timestamp,
    // As bytes, a string is not scanned for control characters, which base64 refuses anyway.
    #[serde(borrow)]
    key_base64: Cow<'a, [u8]>,
    #[serde(borrow)]
    payload_base64: Cow<'a, [u8]>,
    metadata_base64: BTreeMap<String, Base64>,
    #[serde(borrow)]
    source: Option<&'a RawValue>,
}

/// The page, and the rest of the reply with its records left empty.
pub(super) fn decode<R: DeserializeOwned>(reply: &Reply) -> Result<(PageData, R)> {
    read(reply).or_else(|cause| {
        // The generated type names the field at fault.
        reply.json::<R>()?;
        Err(Error::protocol("the page does not match the contract").with_source(cause))
    })
}

fn read<R: DeserializeOwned>(reply: &Reply) -> Result<(PageData, R), BoxError> {
    let Page { records, envelope } = reply.json_borrowed()?;
    let (mut buffer, mut entries) = (reply.buffers.take(), Vec::with_capacity(records.len()));
    buffer.reserve(reply.body.len() / 4 * 3);
    let mut checked_source = "";
    for record in &records {
        // Each record repeats the source, which is not kept, so it is checked once.
        if let Some(source) = record
            .source
            .filter(|source| source.get() != checked_source)
        {
            serde_json::from_str::<wire::RecordSource>(source.get())?;
            checked_source = source.get();
        }
        let start = buffer.len();
        buffer.extend_from_slice(record.cursor.as_bytes());
        let cursor = start..buffer.len();
        for (name, value) in &record.metadata_base64 {
            metadata::write_entry(&mut buffer, name, value)?;
        }
        entries.push(Entry {
            message_id: record.message_id,
            producer_id: record.producer_id,
            sequence: record.sequence,
            event_time: record.event_time_ns,
            ingest_time: record.ingest_time_ns,
            is_inflated: false,
            metadata: (cursor.end..buffer.len()).into(),
            cursor: cursor.into(),
            key: decode_base64(&record.key_base64, &mut buffer)?,
            payload: decode_base64(&record.payload_base64, &mut buffer)?,
        });
    }
    let page = PageData {
        received: reply.buffers.freeze(buffer),
        entries,
        ..PageData::default()
    };
    Ok((page, without_records(envelope)?))
}

/// The reply that `envelope` belongs to, with no records.
pub(super) fn without_records<R: DeserializeOwned>(
    mut envelope: Envelope,
) -> serde_json::Result<R> {
    envelope.insert("records".into(), serde_json::Value::Array(Vec::new()));
    serde_json::from_value(envelope.into())
}
