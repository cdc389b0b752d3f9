//! Records in their final bytes, in order, with where each one's outcome goes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::receipt::Ticket;
use super::undelivered::Settlement;
use crate::buffers::BufferPool;
use crate::frames::append::{self, BATCH_HEADER_BYTES, Frame};

/// What a queued record takes beside its frame: its entry, and its receipt's slot.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 192;

/// This much of a buffer is cleared ahead of its frames. That brings it into cache in one sweep,
/// where each frame would otherwise wait for its own lines before the lane's lock is released.
const STRIDE: usize = 16 << 10;

pub(super) struct Batch {
    body: Body,
    pub entries: Vec<Entry>,
    /// The epoch that the frames are stamped with.
    pub epoch: u64,
    pub opened: Instant,
    /// Set while new records may join.
    pub ticket: Option<Arc<Ticket>>,
}

enum Body {
    Open(Vec<u8>),
    Sealed(Bytes),
}

pub(super) struct Entry {
    pub frame: Range<usize>,
    /// The record's place among all of its lane's.
    pub number: u64,
    /// Its share of the Writer's buffer.
    pub cost: u32,
    pub is_derived: bool,
    /// Some attempt may have stored it.
    pub maybe_stored: bool,
    pub recipient: Recipient,
}

pub(super) enum Recipient {
    Slot(Arc<Ticket>, usize),
    Late(Arc<Settlement>),
}

impl Batch {
    pub fn new(mut buffer: Vec<u8>, epoch: u64, opened: Instant) -> Self {
        buffer.resize(BATCH_HEADER_BYTES, 0);
        Self {
            body: Body::Open(buffer),
            entries: Vec::new(),
            epoch,
            opened,
            ticket: None,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Open(buffer) => buffer,
            Body::Sealed(bytes) => bytes,
        }
    }

    pub fn frame(&self, entry: &Entry) -> Frame<'_> {
        Frame(&self.bytes()[entry.frame.clone()])
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().map(|entry| self.frame(entry).key())
    }

    /// Appends a frame, and says where in the batch `entry` now finds it.
    pub fn push(&mut self, frame: &[u8], mut entry: Entry) {
        let buffer = self.unseal();
        entry.frame = buffer.len()..buffer.len() + frame.len();
        buffer.extend_from_slice(frame);
        if entry.frame.start / STRIDE != entry.frame.end / STRIDE && frame.len() < STRIDE {
            buffer.resize(entry.frame.end + STRIDE, 0);
            buffer.truncate(entry.frame.end);
        }
        self.entries.push(entry);
    }

    /// Splits the batch into the records that `pick` picks and the rest, each in order.
    pub fn partition(
        mut self,
        mut pick: impl FnMut(usize, &Entry, Frame<'_>) -> bool,
    ) -> (Self, Self) {
        let [mut picked, mut rest] =
            [(); 2].map(|()| Self::new(Vec::new(), self.epoch, self.opened));
        for (index, entry) in std::mem::take(&mut self.entries).into_iter().enumerate() {
            let frame = self.frame(&entry);
            let side = if pick(index, &entry, frame) {
                &mut picked
            } else {
                &mut rest
            };
            side.push(frame.0, entry);
        }
        (picked, rest)
    }

    pub fn split_at(self, count: usize) -> (Self, Self) {
        self.partition(|index, _, _| index < count)
    }

    /// The body to send under `epoch`. No record can join from here on.
    pub fn seal(&mut self, epoch: u64, buffers: &BufferPool) -> Bytes {
        self.ticket = None;
        if self.epoch != epoch {
            self.epoch = epoch;
            for index in 0..self.entries.len() {
                let range = self.entries[index].frame.clone();
                let frame = &mut self.unseal()[range];
                append::stamp(frame, Frame(frame).request_id(), epoch);
            }
        }
        let body = match &mut self.body {
            Body::Sealed(bytes) => return bytes.clone(),
            Body::Open(buffer) => {
                append::set_count(buffer, self.entries.len());
                buffers.freeze(std::mem::take(buffer))
            }
        };
        self.body = Body::Sealed(body.clone());
        body
    }

    fn unseal(&mut self) -> &mut Vec<u8> {
        match self.body {
            Body::Open(ref mut buffer) => buffer,
            Body::Sealed(ref bytes) => {
                self.body = Body::Open(bytes.to_vec());
                self.unseal()
            }
        }
    }
}
