//! FSA1, the binary body of a batch: a count, then one frame for each record.

use std::ops::Range;

use uuid::Uuid;

use super::metadata::{self, Metadata};
use crate::codec::CodecError;
use crate::wire::limits::MAX_BATCH_BODY_BYTES;
use crate::{Error, Name, Result, Timestamp};

const MAGIC: &[u8; 4] = b"FSA1";
const HAS_EVENT_TIME: u8 = 0x01;
const COMPRESS: u8 = 0x02;
/// The size of a length, a count or a checksum.
const WORD: usize = 4;
/// What a batch holds in front of its first frame.
pub(crate) const BATCH_HEADER_BYTES: usize = WORD;

const NAME_LENGTH: usize = WORD + MAGIC.len();
const NAME: usize = NAME_LENGTH + 2;

// Offsets from the end of the Writer's name.
const REQUEST_ID: usize = 0;
const EPOCH: usize = 16;
const FLAGS: usize = 24;
const EVENT_TIME: usize = 25;
const KEY: usize = 33;

/// Writes one frame, field by field, into an empty buffer. It still needs its request id,
/// and a [`stamp`].
pub(crate) struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    name_length: usize,
    key_length: usize,
    count_at: usize,
    metadata_entries: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline]
    pub fn begin(
        out: &'a mut Vec<u8>,
        writer: &Name,
        event_time: Timestamp,
        compress: bool,
    ) -> Self {
        let name = writer.as_str().as_bytes();
        out.clear();
        let (mut before, mut after) = ([0; NAME], [0; KEY]);
        before[WORD..NAME_LENGTH].copy_from_slice(MAGIC);
        // A name has at most 512 bytes.
        before[NAME_LENGTH..].copy_from_slice(&(name.len() as u16).to_be_bytes());
        after[FLAGS] = HAS_EVENT_TIME | if compress { COMPRESS } else { 0 };
        after[EVENT_TIME..].copy_from_slice(&event_time.as_nanos().to_be_bytes());
        out.extend_from_slice(&before);
        out.extend_from_slice(name);
        out.extend_from_slice(&after);
        Self {
            out,
            name_length: name.len(),
            key_length: 0,
            count_at: 0,
            metadata_entries: 0,
        }
    }

    #[inline]
    pub fn key(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<(), CodecError>,
    ) -> Result<()> {
        self.key_length = self
            .prefixed(encode)
            .map_err(|error| error.with_context("the key"))?;
        match self.key_length {
            0 => Err(Error::invalid(
                "the key is empty, and the server needs at least one byte",
            )),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn payload(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<(), CodecError>,
    ) -> Result<()> {
        self.prefixed(encode)
            .map_err(|error| error.with_context("the payload"))?;
        if !self.is_intact() {
            return Err(overwritten());
        }
        self.count_at = self.out.len();
        self.out.extend_from_slice(&[0; 2]);
        Ok(())
    }

    pub fn metadata(&mut self, name: &str, value: &[u8]) -> Result<()> {
        self.metadata_entries += 1;
        metadata::write_entry(self.out, name, value)
    }

    #[inline]
    pub fn finish(self) -> Result<()> {
        let count = metadata::entry_count(self.metadata_entries)?;
        self.out[self.count_at..][..2].copy_from_slice(&count.to_be_bytes());
        let body_length = self.out.len() - WORD;
        self.out.extend_from_slice(&[0; WORD]);
        let (size, limit) = (self.out.len(), MAX_BATCH_BODY_BYTES - BATCH_HEADER_BYTES);
        if size > limit {
            let message =
                format!("the record has {size} bytes, and the server takes at most {limit}");
            return Err(Error::invalid(message));
        }
        put_length(self.out, body_length);
        Ok(())
    }

    /// A codec that replaces the buffer, where it should append, destroys the frame's offsets.
    #[inline]
    fn is_intact(&self) -> bool {
        let frame = Frame(self.out);
        frame.array(WORD) == *MAGIC
            && frame.fields() == NAME + self.name_length
            && frame.key_range().len() == self.key_length
    }

    #[inline]
    fn prefixed(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<(), CodecError>,
    ) -> Result<usize> {
        let length_at = self.out.len();
        self.out.extend_from_slice(&[0; WORD]);
        encode(self.out)?;
        let length = (self.out.len().checked_sub(length_at + WORD)).ok_or_else(overwritten)?;
        put_length(&mut self.out[length_at..], length);
        Ok(length)
    }
}

fn overwritten() -> Error {
    Error::invalid("a codec changed bytes that it had not written; it must only append")
}

/// A length that does not fit belongs to a frame that [`FrameWriter::finish`] refuses.
#[inline]
fn put_length(place: &mut [u8], length: usize) {
    place[..WORD].copy_from_slice(&(length as u32).to_be_bytes());
}

/// Writes the number of frames into a batch's header.
pub(crate) fn set_count(batch: &mut [u8], count: usize) {
    put_length(batch, count);
}

/// The frames of a batch that was built here.
pub(crate) fn frames(batch: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let mut rest = batch.get(BATCH_HEADER_BYTES..).unwrap_or_default();
    std::iter::from_fn(move || {
        let body_length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        rest.split_off(..WORD + body_length + WORD).map(Frame)
    })
}

#[inline]
pub(crate) fn set_request_id(frame: &mut [u8], request_id: Uuid) {
    let fields = Frame(frame).fields();
    frame[fields + REQUEST_ID..][..16].copy_from_slice(request_id.as_bytes());
}

/// Completes a frame with its epoch and checksum.
pub(crate) fn stamp(frame: &mut [u8], epoch: u64) {
    let fields = Frame(frame).fields();
    frame[fields + EPOCH..][..8].copy_from_slice(&epoch.to_be_bytes());
    let (body, checksum) = frame.split_at_mut(frame.len() - WORD);
    checksum.copy_from_slice(&crc32fast::hash(&body[WORD..]).to_be_bytes());
}

/// The fields of a frame that [`FrameWriter`] wrote, so its offsets can be trusted.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(pub &'a [u8]);

impl<'a> Frame<'a> {
    pub fn request_id(self) -> Uuid {
        Uuid::from_bytes(self.array(self.fields() + REQUEST_ID))
    }

    pub fn event_time(self) -> Timestamp {
        Timestamp::from_nanos(i64::from_be_bytes(self.array(self.fields() + EVENT_TIME)))
    }

    pub fn compress(self) -> bool {
        self.0[self.fields() + FLAGS] & COMPRESS != 0
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        &self.0[self.key_range()]
    }

    pub fn payload(self) -> &'a [u8] {
        &self.0[self.payload_range()]
    }

    pub fn metadata(self) -> Metadata<'a> {
        Metadata::new(&self.0[self.payload_range().end + 2..self.0.len() - WORD])
    }

    #[inline]
    fn fields(self) -> usize {
        NAME + usize::from(u16::from_be_bytes(self.array(NAME_LENGTH)))
    }

    #[inline]
    fn key_range(self) -> Range<usize> {
        self.prefixed(self.fields() + KEY)
    }

    fn payload_range(self) -> Range<usize> {
        self.prefixed(self.key_range().end)
    }

    #[inline]
    fn prefixed(self, at: usize) -> Range<usize> {
        at + WORD..at + WORD + u32::from_be_bytes(self.array(at)) as usize
    }

    fn array<const N: usize>(self, at: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.0[at..at + N]);
        bytes
    }
}
