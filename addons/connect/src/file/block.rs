//! Lines that were read together.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use whitewater_client::{Bytes, Result, Timestamp};

use super::checkpoint::{Mark, Position, Progress};
use super::correction::Corrections;
use super::csv::Header;
use super::lines::{Format, Input, LineReader};
use crate::Origin;
use crate::chunk::Records;
use crate::identity::Digest;

pub(super) struct Line {
    pub bytes: Range<usize>,
    pub number: u64,
    pub digest: Digest,
}

pub(super) struct Block {
    pub input: Arc<Input>,
    /// How many of the lines have become events.
    pub decoded: AtomicUsize,
    pub format: Format,
    pub header: Option<Arc<Header>>,
    pub corrections: Option<Arc<Corrections>>,
    /// Where `bytes` begin in the file.
    pub offset: u64,
    pub modified: Option<Timestamp>,
    pub bytes: Bytes,
    pub lines: Vec<Line>,
    pub start: Position,
    pub end: Progress,
}

impl Block {
    /// The position after the first `count` lines.
    pub fn position_after(&self, count: usize) -> Position {
        let Some(last) = count.checked_sub(1) else {
            return self.start;
        };
        Position {
            seed: self.start.seed,
            events: self.start.events + count as u64,
            digest: self.lines[last].digest,
            open_line: self
                .end
                .position
                .open_line
                .filter(|_| count == self.lines.len()),
        }
    }

    pub fn mark_before(&self, index: usize) -> Mark {
        let (line, Position { events, digest, .. }) =
            (&self.lines[index], self.position_after(index));
        Mark {
            offset: self.offset + line.bytes.start as u64,
            lines: line.number - 1,
            events,
            digest,
        }
    }

    pub fn progress_after(&self, count: usize) -> Progress {
        if count == self.lines.len() {
            return self.end;
        }
        let mark = self.mark_before(count);
        Progress {
            position: self.position_after(count),
            mark: Some(mark),
            bytes: mark.offset,
        }
    }

    #[inline]
    pub fn line(&self, index: usize) -> &[u8] {
        &self.bytes[self.lines[index].bytes.clone()]
    }

    pub fn is_decoded(&self, index: usize) -> bool {
        index < self.decoded.load(Relaxed)
    }

    /// A reader of the file as it is now, from where this line was.
    pub fn reopen_at(&self, index: usize) -> Result<LineReader> {
        let mut reader = LineReader::open(Arc::clone(&self.input), self.format)?;
        reader.resume(&Position::start(self.start.seed).into())?;
        reader.go_to(self.mark_before(index))?;
        reader.corrections.clone_from(&self.corrections);
        Ok(reader)
    }
}

impl Records for Block {
    fn len(&self) -> usize {
        self.lines.len()
    }

    fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn origin(&self, index: usize) -> Origin {
        self.input.origin(self.lines[index].number)
    }

    fn identity(&self, index: usize) -> Digest {
        let digest = self.lines[index].digest;
        (self.corrections.as_ref()).map_or(digest, |it| it.identity_of(digest))
    }

    fn stop_at(&self, index: usize) -> Result<()> {
        self.input.has_bad_line.store(true, Relaxed);
        (self.corrections.as_ref()).map_or(Ok(()), |it| it.note(self, index))
    }

    #[inline]
    fn payload(&self, index: usize) -> Bytes {
        self.bytes.slice(self.lines[index].bytes.clone())
    }

    fn fallback_event_time(&self) -> Option<Timestamp> {
        self.modified
    }
}
