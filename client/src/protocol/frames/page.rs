//! Finds the records of a page, leaving their bytes where they arrived.

use std::range::Range;

use bytes::Bytes;
use uuid::Uuid;

use super::{FrameError, Input, metadata};
use crate::wire::limits::{MAX_FRAME_BYTES, MAX_PAGE_RECORDS};
use crate::{Cursor, Timestamp};

/// Above the most that a server puts in one page.
const MAX_INFLATED_BYTES: usize = 256 << 20;
/// No LZ4 block expands further.
const MAX_LZ4_RATIO: usize = 255;
/// The two lengths of the envelope, and an FSR3 frame with an empty block.
const MIN_RECORD_BYTES: usize = 24;

/// A longer frame may come out of order.
const MAX_ORDERED_FRAME_BYTES: u64 = 512 << 10;

/// The records of one reply.
#[derive(Default)]
pub(crate) struct PageData {
    pub received: Bytes,
    /// The bodies of compressed frames.
    pub inflated: Bytes,
    pub entries: Vec<Entry>,
}

/// One record. Its cursor lies in `received`; the other ranges do unless it `is_inflated`.
pub(crate) struct Entry {
    pub message_id: Uuid,
    pub producer_id: Uuid,
    pub sequence: u64,
    pub event_time: Timestamp,
    pub ingest_time: Timestamp,
    pub is_inflated: bool,
    pub cursor: Range<usize>,
    pub key: Range<usize>,
    pub payload: Range<usize>,
    pub metadata: Range<usize>,
}

impl PageData {
    /// Decodes a binary page, and gives its cursor only if every record is whole.
    pub fn from_frames(received: Bytes) -> Result<(Self, Option<Cursor>), FrameError> {
        let mut input = Input::new(&received);
        let count = input.le_u32()?;
        if count > MAX_PAGE_RECORDS {
            return Err(FrameError::Malformed("the record count is past the limit"));
        }
        let cursor = Some(input.le_prefixed()?.text()?).filter(|text| !text.is_empty());
        let cursor = cursor.map(Cursor::new);

        let mut entries = Vec::with_capacity(count.min(received.len() / MIN_RECORD_BYTES));
        let mut inflated = Vec::new();
        for _ in 0..count {
            let (cursor, frame) = read_cursor_and_frame(&mut input)?;
            if cursor.text()?.is_empty() {
                return Err(FrameError::Malformed("a record has no cursor"));
            }
            let entry = read_frame(frame, cursor.range(), &mut inflated);
            entries.push(entry.map_err(|fault| match fault {
                FrameError::Truncated => FrameError::Malformed("a frame's lengths disagree"),
                other => other,
            })?);
        }
        input.end()?;
        Ok((
            Self {
                received,
                inflated: inflated.into(),
                entries,
            },
            cursor,
        ))
    }
}

/// The server sends a long frame ahead of its cursor and length, if shorter ones precede it.
#[inline]
fn read_cursor_and_frame<'a>(input: &mut Input<'a>) -> Result<(Input<'a>, Input<'a>), FrameError> {
    let frame_length = match *input.rest() {
        [a, b, c, d, b'F', b'S', b'R', ..] => u64::from(u32::from_be_bytes([a, b, c, d])) + 8,
        _ => 0,
    };
    // Read this way, the length of a cursor that happens to begin like a frame is far too great.
    if !(MAX_ORDERED_FRAME_BYTES + 1..=MAX_FRAME_BYTES as u64 + 8).contains(&frame_length) {
        return Ok((input.le_prefixed()?, input.le_prefixed()?));
    }
    let (frame, cursor) = (input.take(frame_length as usize)?, input.le_prefixed()?);
    if input.le_u32()? != frame.rest().len() {
        return Err(FrameError::Malformed("a frame's lengths disagree"));
    }
    Ok((cursor, frame))
}

fn read_frame(
    mut frame: Input<'_>,
    cursor: Range<usize>,
    inflated: &mut Vec<u8>,
) -> Result<Entry, FrameError> {
    let mut body = frame.be_prefixed()?;
    let checksum = u32::from_be_bytes(frame.array()?);
    frame.end()?;
    if crc32fast::hash(body.rest()) != checksum {
        return Err(FrameError::Checksum);
    }
    match &body.array()? {
        b"FSR1" => read_body(body, cursor, read_milliseconds),
        b"FSR2" => read_body(body, cursor, read_nanoseconds),
        b"FSR3" => {
            let mut body = inflate(body, inflated)?;
            if &body.array()? != b"FSR2" {
                return Err(FrameError::Malformed(
                    "a compressed frame does not hold an FSR2 body",
                ));
            }
            Ok(Entry {
                is_inflated: true,
                ..read_body(body, cursor, read_nanoseconds)?
            })
        }
        _ => Err(FrameError::Malformed("a frame is of an unknown version")),
    }
}

fn inflate<'a>(mut body: Input<'_>, inflated: &'a mut Vec<u8>) -> Result<Input<'a>, FrameError> {
    let (length, start) = (body.be_u32()?, inflated.len());
    let plausible = body.rest().len().saturating_mul(MAX_LZ4_RATIO);
    if length > plausible.min(MAX_FRAME_BYTES) || start + length > MAX_INFLATED_BYTES {
        return Err(FrameError::Malformed(
            "a compressed frame claims too great a size",
        ));
    }
    inflated.resize(start + length, 0);
    if lz4_flex::block::decompress_into(body.rest(), &mut inflated[start..]).ok() != Some(length) {
        return Err(FrameError::Malformed(
            "a compressed frame does not expand to its stated size",
        ));
    }
    let mut all = Input::new(inflated);
    all.take(start)?;
    Ok(all)
}

fn read_body(
    mut body: Input<'_>,
    cursor: Range<usize>,
    read_times: impl FnOnce(&mut Input<'_>) -> Result<[i64; 2], FrameError>,
) -> Result<Entry, FrameError> {
    let message_id = Uuid::from_bytes(body.array()?);
    let producer_id = Uuid::from_bytes(body.array()?);
    let sequence = u64::from_be_bytes(body.array()?);
    let [event_time, ingest_time] = read_times(&mut body)?.map(Timestamp::from_nanos);
    let (key_length, payload_length) = (body.be_u32()?, body.be_u32()?);
    let metadata_count = body.be_u16()?;
    let (key, payload) = (
        body.take(key_length)?.range(),
        body.take(payload_length)?.range(),
    );
    let metadata = body.range();
    for _ in 0..metadata_count {
        metadata::read_entry(&mut body)?;
    }
    body.end()?;
    Ok(Entry {
        message_id,
        producer_id,
        sequence,
        event_time,
        ingest_time,
        is_inflated: false,
        cursor,
        key,
        payload,
        metadata,
    })
}

fn read_nanoseconds(body: &mut Input<'_>) -> Result<[i64; 2], FrameError> {
    Ok([body.array()?, body.array()?].map(i64::from_be_bytes))
}

fn read_milliseconds(body: &mut Input<'_>) -> Result<[i64; 2], FrameError> {
    let nanoseconds = u64::from_be_bytes(body.array()?).saturating_mul(1_000_000);
    Ok([i64::try_from(nanoseconds).unwrap_or(i64::MAX); 2])
}
