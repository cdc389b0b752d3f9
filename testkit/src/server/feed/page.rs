//! Records on their way out, as JSON or as frames.

use std::fmt::NumBuffer;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::PAD;
use serde::Serialize;
use uuid::Uuid;

use super::record::Record;
use crate::options::Options;
use crate::server::catalog::Feed;

/// The server streams a longer frame by itself.
const MAX_COALESCED_FRAME_BYTES: usize = 512 << 10;

/// Standard padded base64, with the processor's vector instructions.
pub(crate) fn base64() -> &'static impl Engine {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    static ENGINE: LazyLock<base64::engine::Simd> =
        LazyLock::new(|| base64::engine::Simd::standard(PAD));
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    static ENGINE: LazyLock<base64::engine::GeneralPurpose> =
        LazyLock::new(|| base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, PAD));
    &*ENGINE
}

/// The `source` that each record of a JSON page repeats, already rendered.
#[derive(Debug)]
pub(crate) struct Source(String);

impl Source {
    pub fn of(feed: &Feed) -> Self {
        // Names and ids hold nothing that JSON escapes.
        let Feed { name, feed_id, .. } = feed;
        let short = name.rsplit('.').next().unwrap_or(name);
        Self(format!(
            r#"{{"feed_name":"{short}","full_feed_name":"{name}","feed_id":"{feed_id}"}}"#
        ))
    }
}

/// Writes the JSON array of records.
pub(crate) fn write_json_records<'a>(
    out: &mut Vec<u8>,
    records: impl Iterator<Item = &'a Record> + Clone,
    source: &Source,
) {
    let estimate = |record: &Record| record.page_bytes() * 4 / 3 + 200 + source.0.len();
    out.reserve(records.clone().map(estimate).sum::<usize>() + 256);
    out.push(b'[');
    let (mut sequence, mut time) = (NumBuffer::new(), NumBuffer::new());
    for (index, record) in records.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend_from_slice(br#"{"cursor":""#);
        out.extend_from_slice(record.cursor.as_bytes());
        out.extend_from_slice(br#"","message_id":""#);
        write_uuid(out, record.message_id);
        out.extend_from_slice(br#"","producer_id":""#);
        write_uuid(out, record.producer_id);
        out.extend_from_slice(br#"","sequence":"#);
        out.extend_from_slice(record.sequence.format_into(&mut sequence).as_bytes());
        out.extend_from_slice(br#","event_time_ns":""#);
        out.extend_from_slice(record.event_time_ns.format_into(&mut time).as_bytes());
        out.extend_from_slice(br#"","ingest_time_ns":""#);
        out.extend_from_slice(record.ingest_time_ns.format_into(&mut time).as_bytes());
        out.extend_from_slice(br#"","key_base64":"#);
        write_base64(out, record.key());
        out.extend_from_slice(br#","payload_base64":"#);
        write_base64(out, record.payload());
        out.extend_from_slice(br#","metadata_base64":{"#);
        for (index, (name, value)) in record.metadata().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_json(out, &name);
            out.push(b':');
            write_base64(out, value);
        }
        out.extend_from_slice(br#"},"source":"#);
        out.extend_from_slice(source.0.as_bytes());
        out.push(b'}');
    }
    out.push(b']');
}

/// Writes a binary page: a little-endian envelope around the stored frames.
pub(crate) fn write_frame_page<'a>(
    out: &mut Vec<u8>,
    records: impl Iterator<Item = &'a Record> + Clone,
    page_cursor: Option<&str>,
    options: &Options,
) {
    let page_cursor = page_cursor.unwrap_or("");
    let (count, bytes) = records.clone().fold((0u32, 0), |(count, bytes), record| {
        let len = 8 + record.cursor.as_bytes().len() + record.frame().len();
        (count + 1, bytes + len)
    });
    out.reserve(8 + page_cursor.len() + bytes);
    out.extend_from_slice(&count.to_le_bytes());
    write_prefixed(out, page_cursor.as_bytes());
    let mut follows_short_frame = false;
    for record in records {
        let fsr1 = (options.fsr1_frames && record.has_fsr1_form()).then(|| record.fsr1_frame());
        let frame = fsr1.as_deref().unwrap_or(record.frame());
        let is_long = frame.len() > MAX_COALESCED_FRAME_BYTES;
        if is_long && follows_short_frame && options.misplaced_long_frames {
            out.extend_from_slice(frame);
            write_prefixed(out, record.cursor.as_bytes());
            out.extend_from_slice(&(frame.len() as u32).to_le_bytes());
        } else {
            write_prefixed(out, record.cursor.as_bytes());
            write_prefixed(out, frame);
        }
        follows_short_frame |= !is_long;
    }
}

pub(crate) fn write_uuid(out: &mut Vec<u8>, id: Uuid) {
    let mut text = Uuid::encode_buffer();
    out.extend_from_slice(id.hyphenated().encode_lower(&mut text).as_bytes());
}

pub(crate) fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("plain data can be written to memory");
}

fn write_prefixed(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    base64()
        .encode_slice(bytes, &mut out[start..])
        .expect("the room was just made");
    out.push(b'"');
}
