//! Reads one file in blocks of lines, from where an earlier run left it.
//!
//! A line is known by the digest of its file's name and of all lines up to itself. So it keeps its
//! id when the file grows, and gets a new one when anything before it has changed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use whitewater_client::{Bytes, Error, Result, Timestamp};

use super::checkpoint::{Checkpoint, Position};
use super::io_error;
use crate::Origin;
use crate::chunk::Records;
use crate::control::invalid;
use crate::identity::{Digest, Identity};

/// Each block costs a change of thread, and often a sync at the sink.
const BLOCK_BYTES: usize = 2 << 20;
const BLOCK_LINES: usize = 16 << 10;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Clone, Copy)]
pub(super) struct Format {
    pub skips_blank_lines: bool,
    pub longest_line: usize,
}

pub(super) struct Input {
    pub given: PathBuf,
    pub canonical: String,
}

pub(super) struct LineReader {
    input: Arc<Input>,
    format: Format,
    file: BufReader<File>,
    modified: Option<Timestamp>,
    /// The length at opening. Lines that begin later are left for the next run.
    length: u64,
    offset: u64,
    line_number: u64,
    position: Position,
    /// Met after some lines of a block, which are delivered first.
    fault: Option<Error>,
}

impl LineReader {
    pub fn open(input: Input, format: Format, checkpoint: &Checkpoint) -> Result<Self> {
        let failed = |cause| io_error("read", &input.given, cause);
        let file = File::open(&input.given).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let saved = checkpoint.files.get(&input.canonical);
        let first_seed = Digest::FORMAT_1.then(input.canonical.as_bytes());
        let mut reader = Self {
            input: Arc::new(input),
            format,
            file: BufReader::with_capacity(64 << 10, file),
            modified: metadata.modified().ok().map(Timestamp::from),
            // A pipe has no length.
            length: Some(metadata.len())
                .filter(|_| metadata.is_file())
                .unwrap_or(u64::MAX),
            offset: 0,
            line_number: 0,
            position: Position::start(saved.map_or(first_seed, |saved| saved.seed)),
            fault: None,
        };
        if let Some(saved) = saved {
            reader.resume(saved)?;
        }
        Ok(reader)
    }

    pub fn seed(&self) -> Digest {
        self.position.seed
    }

    fn resume(&mut self, saved: &Position) -> Result<()> {
        let Some(all_but_last) = saved.events.checked_sub(1) else {
            return Ok(());
        };
        self.skip(all_but_last)?;
        let (before_last, mut bytes) = (self.position.digest, Vec::new());
        let last = self.next_line(&mut bytes)?.map(|line| &bytes[line.bytes]);
        if self.position.digest == saved.digest {
            return Ok(());
        }
        let old_part = last.zip(saved.open_line).and_then(|(it, n)| it.get(..n));
        if old_part.is_some_and(|part| before_last.then(part) == saved.digest) {
            // The last line was still being written, so it is read again, whole.
            self.rewind(saved.seed)?;
            return self.skip(all_but_last);
        }
        // No line holds a line break, so no line of the old file has led to this seed.
        self.rewind(saved.digest.then(b"\n"))
    }

    fn rewind(&mut self, seed: Digest) -> Result<()> {
        (self.position, self.offset, self.line_number) = (Position::start(seed), 0, 0);
        self.file.rewind().map_err(|cause| self.unreadable(cause))
    }

    fn skip(&mut self, events: u64) -> Result<()> {
        let mut bytes = Vec::new();
        while self.position.events < events && self.next_line(&mut bytes)?.is_some() {
            bytes.clear();
        }
        Ok(())
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let (mut bytes, mut lines) = (Vec::with_capacity(BLOCK_BYTES + 4096), Vec::new());
        while self.fault.is_none() && bytes.len() < BLOCK_BYTES && lines.len() < BLOCK_LINES {
            match self.next_line(&mut bytes) {
                Ok(Some(line)) => lines.push(line),
                Ok(None) => break,
                Err(fault) => self.fault = Some(fault),
            }
        }
        if lines.is_empty() {
            return self.fault.take().map_or(Ok(None), Err);
        }
        if bytes.len() < bytes.capacity() / 4 * 3 {
            bytes.shrink_to_fit();
        }
        Ok(Some(Block {
            input: Arc::clone(&self.input),
            modified: self.modified,
            bytes: bytes.into(),
            lines,
            end: self.position,
        }))
    }

    /// Appends the next line that is an event to `bytes`.
    fn next_line(&mut self, bytes: &mut Vec<u8>) -> Result<Option<Line>> {
        // Reading on after a line without a break could make two events of it.
        while self.position.open_line.is_none() && self.offset < self.length {
            let (start, longest) = (bytes.len(), self.format.longest_line);
            let limit = (longest as u64).saturating_add(UTF8_BOM.len() as u64 + 2);
            let read = (&mut self.file).take(limit).read_until(b'\n', bytes);
            self.offset += read.map_err(|cause| self.unreadable(cause))? as u64;
            self.line_number += 1;

            let mut whole = &bytes[start..];
            if self.line_number == 1 {
                if matches!(whole, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
                    return Err(self.refuse("the file is UTF-16 or UTF-32; save it as UTF-8"));
                }
                whole = whole.strip_prefix(UTF8_BOM).unwrap_or(whole);
            }
            if whole.is_empty() {
                break;
            }
            let ended = whole.strip_suffix(b"\n");
            let text = ended.unwrap_or(whole);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if text.len() > longest {
                return Err(self.refuse(&format!(
                    "the line is longer than {longest} bytes; see `FileSource::longest_line`"
                )));
            }
            if self.format.skips_blank_lines && text.trim_ascii_start().is_empty() {
                bytes.truncate(start);
                continue;
            }
            self.position.events += 1;
            self.position.digest = self.position.digest.then(text);
            self.position.open_line = ended.is_none().then_some(text.len());
            let start = bytes.len() - whole.len();
            return Ok(Some(Line {
                bytes: start..start + text.len(),
                number: self.line_number,
                digest: self.position.digest,
            }));
        }
        Ok(None)
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        io_error("read", &self.input.given, cause)
    }

    fn refuse(&self, reason: &str) -> Error {
        invalid(reason).with_context(self.input.origin(self.line_number))
    }
}

impl Input {
    fn origin(&self, line: u64) -> Origin {
        let path = self.given.clone();
        Origin::File { path, line }
    }
}

struct Line {
    bytes: Range<usize>,
    number: u64,
    digest: Digest,
}

pub(super) struct Block {
    pub input: Arc<Input>,
    modified: Option<Timestamp>,
    bytes: Bytes,
    lines: Vec<Line>,
    end: Position,
}

impl Block {
    /// The position after the first `count` lines, which is at least one.
    pub fn position_after(&self, count: usize) -> Position {
        let left = self.lines.len() - count;
        Position {
            seed: self.end.seed,
            events: self.end.events - left as u64,
            digest: self.lines[count - 1].digest,
            open_line: self.end.open_line.filter(|_| left == 0),
        }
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

    fn identity(&self, index: usize) -> Identity<'_> {
        Identity::Digest(self.lines[index].digest)
    }

    #[inline]
    fn payload(&self, index: usize) -> Bytes {
        self.bytes.slice(self.lines[index].bytes.clone())
    }

    fn stand_in_time(&self) -> Option<Timestamp> {
        self.modified
    }
}
