//! Records in their final bytes, in order, with where each one's outcome goes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::receipt::Ticket;
use super::undelivered::Settlement;
use crate::Timestamp;
use crate::protocol::frames::append::{self, BATCH_HEADER_BYTES, Frame};
use crate::runtime::raw::BufferPool;

/// What a queued record takes beside its frame: its entry, and its receipt's slot.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 192;

/// This much of a buffer is cleared ahead of its frames. That brings it into cache in one sweep,
/// where each frame would otherwise wait for its own lines before the lane's lock is released.
const STRIDE: usize = 16 << 10;

pub(super) struct Batch {
    body: Body,
    pub entries: Vec<Entry>,
    pub opened: Instant,
    /// The same moment on the wall clock, while new records may join.
    pub open_since: Option<Timestamp>,
    /// Batches are split but never joined, so one ticket has all the receipts of a batch.
    pub ticket: Arc<Ticket>,
}

enum Body {
    Open(Vec<u8>),
    /// With the epoch that its frames are stamped with, if they are.
    Sealed(Bytes, Option<u64>),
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
    /// A place on the batch's ticket.
    Slot(usize),
    Late(Arc<Settlement>),
}

impl Batch {
    pub fn new(mut buffer: Vec<u8>, ticket: Arc<Ticket>, opened: Instant) -> Self {
        buffer.resize(BATCH_HEADER_BYTES, 0);
        Self {
            body: Body::Open(buffer),
            entries: Vec::new(),
            opened,
            open_since: None,
            ticket,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Open(buffer) => buffer,
            Body::Sealed(bytes, _) => bytes,
        }
    }

    pub fn frame(&self, entry: &Entry) -> Frame<'_> {
        Frame(&self.bytes()[entry.frame.clone()])
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().map(|entry| self.frame(entry).key())
    }

    /// Appends a frame, and says where in the batch `entry` now finds it.
    #[inline]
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
            [(); 2].map(|()| Self::new(Vec::new(), Arc::clone(&self.ticket), self.opened));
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

    /// The body to send: as it is under `epoch`, or else to be turned into JSON, which needs no
    /// stamps. No record can join from here on.
    ///
    /// Checksums wait until now, since they then bring the body into cache for the kernel.
    pub fn seal(&mut self, epoch: Option<u64>, buffers: &BufferPool) -> Bytes {
        self.open_since = None;
        if let Body::Sealed(bytes, stamped) = &self.body
            && *stamped == epoch
        {
            return bytes.clone();
        }
        let mut buffer = std::mem::take(self.unseal());
        append::set_count(&mut buffer, self.entries.len());
        if let Some(epoch) = epoch {
            for entry in &self.entries {
                append::stamp(&mut buffer[entry.frame.clone()], epoch);
            }
        }
        let body = buffers.freeze(buffer);
        self.body = Body::Sealed(body.clone(), epoch);
        body
    }

    #[inline]
    fn unseal(&mut self) -> &mut Vec<u8> {
        match self.body {
            Body::Open(ref mut buffer) => buffer,
            Body::Sealed(ref bytes, _) => {
                self.body = Body::Open(bytes.to_vec());
                self.unseal()
            }
        }
    }
}
