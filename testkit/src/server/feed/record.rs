//! One record, kept as the frame in which the server stores and serves it.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use super::key_token;

/// The length prefix and the FSR2 header that precede the key.
const CONTENT_OFFSET: usize = 4 + 70;
const CRC_LEN: usize = 4;
const MIN_COMPRESSED_BODY: usize = 1024;

/// A record's cursor: 43 characters that depend only on the Feed's id and the request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cursor([u8; 43]);

impl Cursor {
    pub fn new(feed_id: Uuid, request_id: Uuid) -> Self {
        let mut input = [0; 57];
        input[..25].copy_from_slice(b"whitewater-feed-cursor-v2");
        input[25..41].copy_from_slice(feed_id.as_bytes());
        input[41..].copy_from_slice(request_id.as_bytes());
        let mut text = [0; 43];
        URL_SAFE_NO_PAD
            .encode_slice(blake3::hash(&input).as_bytes(), &mut text)
            .expect("32 bytes are 43 characters");
        Self(text)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("base64 is ASCII")
    }
}

/// A record to append.
#[derive(Debug, Default)]
pub(crate) struct NewRecord<'a> {
    /// Decides the cursor and the message id, so the same id again is deduplicated.
    pub request_id: Uuid,
    pub producer_id: Uuid,
    pub epoch: u64,
    /// `None` lets the range pick the next one.
    pub sequence: Option<u64>,
    /// `None` becomes the ingest time.
    pub event_time_ns: Option<i64>,
    pub key: &'a [u8],
    pub payload: &'a [u8],
    pub metadata: BTreeMap<&'a str, &'a [u8]>,
    pub compress: bool,
}

impl NewRecord<'_> {
    pub fn frame_len(&self) -> usize {
        let entries = self.metadata.iter();
        let metadata: usize = entries.map(|(k, v)| 6 + k.len() + v.len()).sum();
        CONTENT_OFFSET + self.key.len() + self.payload.len() + metadata + CRC_LEN
    }

    /// About what [`Record::footprint`] will be.
    pub fn footprint(&self) -> usize {
        Record::OVERHEAD + self.frame_len()
    }

    fn message_id(&self) -> Uuid {
        let mut input = [0; 23];
        input[..16].copy_from_slice(self.request_id.as_bytes());
        input[16..].copy_from_slice(b"message");
        let bytes = leading_u128(&blake3::hash(&input)).to_be_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }
}

#[derive(Debug)]
pub(crate) struct Record {
    /// How many records the Feed took before this one, over all its ranges.
    pub position: u64,
    pub cursor: Cursor,
    pub message_id: Uuid,
    pub producer_id: Uuid,
    pub sequence: u64,
    pub event_time_ns: i64,
    pub ingest_time_ns: i64,
    /// An earlier record with this cursor, stored while its key was in another range.
    pub(super) previous_with_cursor: Option<u64>,
    token: OnceCell<u128>,
    key_len: usize,
    payload_len: usize,
    plain: Box<[u8]>,
    compressed: Option<Box<[u8]>>,
}

impl Record {
    /// The record's slot in the log and in the index of cursors, both with room to grow.
    const OVERHEAD: usize = 2 * (size_of::<Self>() + 32);

    /// The caller has checked that every length fits its field.
    pub(super) fn new(new: &NewRecord, place: Placement) -> Self {
        let message_id = new.message_id();
        let event_time_ns = new.event_time_ns.unwrap_or(place.ingest_time_ns);
        let plain = frame(new.frame_len(), |body| {
            body.extend_from_slice(b"FSR2");
            body.extend_from_slice(message_id.as_bytes());
            body.extend_from_slice(new.producer_id.as_bytes());
            body.extend_from_slice(&place.sequence.to_be_bytes());
            body.extend_from_slice(&event_time_ns.to_be_bytes());
            body.extend_from_slice(&place.ingest_time_ns.to_be_bytes());
            body.extend_from_slice(&(new.key.len() as u32).to_be_bytes());
            body.extend_from_slice(&(new.payload.len() as u32).to_be_bytes());
            body.extend_from_slice(&(new.metadata.len() as u16).to_be_bytes());
            body.extend_from_slice(new.key);
            body.extend_from_slice(new.payload);
            for (name, value) in &new.metadata {
                body.extend_from_slice(&(name.len() as u16).to_be_bytes());
                body.extend_from_slice(&(value.len() as u32).to_be_bytes());
                body.extend_from_slice(name.as_bytes());
                body.extend_from_slice(value);
            }
        });
        Self {
            position: place.position,
            cursor: place.cursor,
            token: OnceCell::new(),
            message_id,
            producer_id: new.producer_id,
            sequence: place.sequence,
            event_time_ns,
            ingest_time_ns: place.ingest_time_ns,
            previous_with_cursor: place.previous_with_cursor,
            key_len: new.key.len(),
            payload_len: new.payload.len(),
            compressed: new.compress.then(|| compress(body_of(&plain))).flatten(),
            plain,
        }
    }

    pub fn key(&self) -> &[u8] {
        &self.plain[CONTENT_OFFSET..][..self.key_len]
    }

    /// The key's [`key_token`], which decides its range. Most records are never asked for it.
    pub fn token(&self) -> u128 {
        *self.token.get_or_init(|| key_token(self.key()))
    }

    pub fn payload(&self) -> &[u8] {
        &self.plain[CONTENT_OFFSET + self.key_len..][..self.payload_len]
    }

    /// The entries, sorted by name.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let start = CONTENT_OFFSET + self.key_len + self.payload_len;
        let mut rest = &self.plain[start..self.plain.len() - CRC_LEN];
        std::iter::from_fn(move || {
            let (name_len, tail) = rest.split_first_chunk()?;
            let (value_len, tail) = tail.split_first_chunk()?;
            let (name, tail) = tail.split_at(u16::from_be_bytes(*name_len).into());
            let (value, tail) = tail.split_at(u32::from_be_bytes(*value_len) as usize);
            rest = tail;
            Some((str::from_utf8(name).ok()?, value))
        })
    }

    /// The stored frame: FSR3 if compression was asked for and helped, else FSR2.
    pub fn frame(&self) -> &[u8] {
        self.compressed.as_deref().unwrap_or(&self.plain)
    }

    /// Whether the oldest format could have stored it: uncompressed, on a whole millisecond.
    pub fn has_fsr1_form(&self) -> bool {
        self.compressed.is_none() && self.event_time_ns >= 0 && self.event_time_ns % 1_000_000 == 0
    }

    /// The record in the oldest format, where the event time stands for both times.
    pub fn fsr1_frame(&self) -> Box<[u8]> {
        let fsr2 = body_of(&self.plain);
        let millis = (self.event_time_ns / 1_000_000).unsigned_abs();
        frame(self.plain.len() - 8, |body| {
            body.extend_from_slice(b"FSR1");
            body.extend_from_slice(&fsr2[4..44]);
            body.extend_from_slice(&millis.to_be_bytes());
            body.extend_from_slice(&fsr2[60..]);
        })
    }

    /// What it counts towards a page's byte budget: uncompressed, with its cursor.
    pub fn page_bytes(&self) -> usize {
        self.plain.len() + self.cursor.0.len()
    }

    /// What it counts towards the memory limit.
    pub fn footprint(&self) -> usize {
        Self::OVERHEAD + self.plain.len() + self.compressed.as_ref().map_or(0, |frame| frame.len())
    }

    /// Whether a retry carries the same record. Without an event time it never does.
    pub(super) fn matches(&self, retry: &NewRecord) -> bool {
        self.producer_id == retry.producer_id
            && retry.event_time_ns == Some(self.event_time_ns)
            && self.key() == retry.key
            && self.payload() == retry.payload
            && self
                .metadata()
                .eq(retry.metadata.iter().map(|(name, value)| (*name, *value)))
    }
}

/// What the log decides about a record.
pub(super) struct Placement {
    pub position: u64,
    pub cursor: Cursor,
    pub sequence: u64,
    pub ingest_time_ns: i64,
    pub previous_with_cursor: Option<u64>,
}

pub(super) fn leading_u128(hash: &blake3::Hash) -> u128 {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&hash.as_bytes()[..16]);
    u128::from_be_bytes(bytes)
}

/// A body between its length and its checksum, `len` bytes in all.
fn frame(len: usize, write_body: impl FnOnce(&mut Vec<u8>)) -> Box<[u8]> {
    let mut frame = Vec::with_capacity(len);
    frame.extend_from_slice(&((len - 4 - CRC_LEN) as u32).to_be_bytes());
    write_body(&mut frame);
    let crc = crc32fast::hash(&frame[4..]);
    frame.extend_from_slice(&crc.to_be_bytes());
    frame.into_boxed_slice()
}

fn body_of(frame: &[u8]) -> &[u8] {
    &frame[4..frame.len() - CRC_LEN]
}

fn compress(fsr2: &[u8]) -> Option<Box<[u8]>> {
    if fsr2.len() < MIN_COMPRESSED_BODY {
        return None;
    }
    let block = lz4_flex::block::compress(fsr2);
    let body_len = 8 + block.len();
    (body_len < fsr2.len()).then(|| {
        frame(4 + body_len + CRC_LEN, |body| {
            body.extend_from_slice(b"FSR3");
            body.extend_from_slice(&(fsr2.len() as u32).to_be_bytes());
            body.extend_from_slice(&block);
        })
    })
}
