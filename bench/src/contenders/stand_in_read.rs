//! A stand-in for the official SDK's reader, which is on no registry.
//!
//! It works the conventional way: the body is gathered in a growing buffer or parsed to a `Value`,
//! and every field is copied out. Its ack rides on the next fetch, as ours does.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BytesMut};
use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_client::wire::{ReaderFetch, ReaderOpen};

use super::bare::Route;
use super::{Form, ours};
use crate::process::cpu_per_record;
use crate::workload::{Size, Tally};

/// The magic, the two ids, the sequence and the two times of an FSR2 body.
const FIXED_FIELDS_BYTES: usize = 60;

/// The cursor, key, payload and metadata.
type Record = (String, Vec<u8>, Vec<u8>, BTreeMap<String, Vec<u8>>);

pub async fn read(address: &str, form: Form, size: Size) -> Result<f64> {
    let feed = ours::feed(address, form).await?;
    let reader = feed.reader(ours::fresh_name()).await?.name().clone();
    let open = ReaderOpen::new(
        reader.clone(),
        ours::records_in(ours::PAGE_BYTES, size) as u64,
    );
    let epoch = feed.client().call(&open).await?.session_epoch;
    let route = Route::of::<ReaderFetch>(address, form)?;

    cpu_per_record(size.records, async {
        let mut tally = Tally::new(size);
        let mut fetch = json!({"reader": reader, "session_epoch": epoch});
        while !tally.is_complete() {
            fetch["request_id"] = Uuid::new_v4().to_string().into();
            let mut reply = route.post(serde_json::to_vec(&fetch)?).await?;
            let (records, cursor) = match form {
                Form::Json => from_json(&serde_json::from_slice(&reply.bytes().await?)?)?,
                Form::Binary => {
                    let mut body = BytesMut::new();
                    while let Some(chunk) = reply.chunk().await? {
                        body.extend_from_slice(&chunk);
                    }
                    from_frames(&body)?
                }
            };
            for record in records {
                if !tally.is_complete() {
                    tally.touch(&std::hint::black_box(record).2);
                }
            }
            fetch["ack_cursor"] = cursor.into();
        }
        tally.check()
    })
    .await
}

fn from_json(page: &Value) -> Result<(Vec<Record>, String)> {
    let text = |value: &Value| value.as_str().map(str::to_owned).context("not a string");
    let bytes =
        |value: &Value| anyhow::Ok(BASE64_STANDARD.decode(value.as_str().context("not base64")?)?);
    let records = page["records"]
        .as_array()
        .context("no records")?
        .iter()
        .map(|record| {
            let metadata = record["metadata_base64"]
                .as_object()
                .context("no metadata")?;
            Ok((
                text(&record["cursor"])?,
                bytes(&record["key_base64"])?,
                bytes(&record["payload_base64"])?,
                metadata
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), bytes(value)?)))
                    .collect::<Result<_>>()?,
            ))
        });
    Ok((
        records.collect::<Result<_>>()?,
        text(&page["delivered_cursor"])?,
    ))
}

fn from_frames(mut page: &[u8]) -> Result<(Vec<Record>, String)> {
    let count = page.try_get_u32_le()?;
    let page_cursor = String::from_utf8(prefixed(&mut page)?.to_vec())?;
    let mut records = Vec::with_capacity(count as usize);
    for _ in 0..count {
        let cursor = String::from_utf8(prefixed(&mut page)?.to_vec())?;
        let mut frame = prefixed(&mut page)?;
        let body_length = frame.try_get_u32()?;
        let mut body = take(&mut frame, body_length)?;
        ensure!(
            crc32fast::hash(body) == frame.try_get_u32()?,
            "a checksum is wrong"
        );

        body = body.get(FIXED_FIELDS_BYTES..).context("a frame is short")?;
        let (key_length, payload_length, entries) = (
            body.try_get_u32()?,
            body.try_get_u32()?,
            body.try_get_u16()?,
        );
        let (key, payload) = (
            take(&mut body, key_length)?.to_vec(),
            take(&mut body, payload_length)?.to_vec(),
        );
        let mut metadata = BTreeMap::new();
        for _ in 0..entries {
            let (name_length, value_length) = (body.try_get_u16()?, body.try_get_u32()?);
            let name = String::from_utf8(take(&mut body, name_length.into())?.to_vec())?;
            metadata.insert(name, take(&mut body, value_length)?.to_vec());
        }
        records.push((cursor, key, payload, metadata));
    }
    Ok((records, page_cursor))
}

fn prefixed<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = input.try_get_u32_le()?;
    take(input, length)
}

fn take<'a>(input: &mut &'a [u8], length: u32) -> Result<&'a [u8]> {
    input
        .split_off(..length as usize)
        .context("the page is short")
}
