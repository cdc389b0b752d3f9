//! Reads one file in blocks of lines, from where an earlier run left it.
//!
//! A line is known by the digest of its file's name and of all lines up to itself. So it keeps its
//! id when the file grows, and gets a new one when anything before it has changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use whitewater_client::{Bytes, Error, Result, Timestamp};

use super::buffers::Buffers;
use super::checkpoint::Position;
use super::io_error;
use crate::Origin;
use crate::chunk::Records;
use crate::control::invalid;
use crate::identity::{Digest, Identity};

/// Each block costs a change of thread, and often a sync at the sink.
const BLOCK_BYTES: usize = 2 << 20;
const BLOCK_LINES: usize = 16 << 10;
/// Room for the part of a line that the block before has left over.
const CARRIED_BYTES: usize = 64 << 10;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
/// How long a file must have been unchanged for a last line without a break to count as whole.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
const SETTLED_POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
pub(super) struct Format {
    pub skips_blank_lines: bool,
    pub needs_line_break: bool,
    pub longest_line: usize,
}

impl Format {
    /// With a byte order mark and a line break.
    fn longest_raw_line(&self) -> usize {
        self.longest_line.saturating_add(UTF8_BOM.len() + 2)
    }
}

pub(super) struct Input {
    pub given: PathBuf,
    pub canonical: String,
}

/// By their digests, the lines that keep the identity that they had before a correction.
pub(super) type Aliases = BTreeMap<Digest, Digest>;

#[derive(Clone, Copy, PartialEq)]
enum End {
    NotReached,
    /// What is left over is a line.
    Whole,
    /// What is left over is still being written.
    Growing,
}

pub(super) struct LineReader {
    pub aliases: Arc<Aliases>,
    input: Arc<Input>,
    format: Format,
    file: File,
    modified: Option<Timestamp>,
    /// The length at opening, which a pipe lacks. Lines that begin later are left for the next run.
    length: Option<u64>,
    unread: u64,
    buffers: Buffers,
    /// Read, and not yet made into lines.
    rest: Bytes,
    end: End,
    line_number: u64,
    position: Position,
}

impl LineReader {
    pub fn open(input: Arc<Input>, format: Format, saved: Option<&Position>) -> Result<Self> {
        let failed = |cause| io_error("read", &input.given, cause);
        let file = File::open(&input.given).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let first_seed = Digest::FORMAT_1.then(input.canonical.as_bytes());
        let length = metadata.is_file().then_some(metadata.len());
        let mut reader = Self {
            aliases: Arc::default(),
            input,
            format,
            file,
            modified: metadata.modified().ok().map(Timestamp::from),
            length,
            unread: length.unwrap_or(u64::MAX),
            buffers: Buffers::default(),
            rest: Bytes::new(),
            end: End::NotReached,
            line_number: 0,
            position: Position::start(saved.map_or(first_seed, |saved| saved.seed)),
        };
        if let Some(saved) = saved {
            reader.resume(saved)?;
        }
        Ok(reader)
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn is_pipe(&self) -> bool {
        self.length.is_none()
    }

    /// Another reader of this file, if it still has the lines up to `position`.
    pub fn reopen_at(&self, position: &Position) -> Result<Option<Self>> {
        let reader = Self::open(Arc::clone(&self.input), self.format, Some(position))?;
        let Position { seed, digest, .. } = reader.position;
        Ok((seed == self.position.seed && digest == position.digest).then_some(reader))
    }

    fn resume(&mut self, saved: &Position) -> Result<()> {
        let Some(all_but_last) = saved.events.checked_sub(1) else {
            return Ok(());
        };
        self.skip(all_but_last)?;
        let before_last = self.position.digest;
        let last = match self.next_lines(1)? {
            Some(block) => block.payload(0),
            None => self.rest.slice(self.mark_length(&self.rest)..),
        };
        if self.position.digest == saved.digest {
            return Ok(());
        }
        let old_part = saved.open_line.and_then(|length| last.get(..length));
        if old_part.is_some_and(|part| before_last.then(part) == saved.digest) {
            // The last line has grown, so it is read again, whole.
            self.rewind(saved.seed)?;
            return self.skip(all_but_last);
        }
        // No line holds a line break, so no line of the old file has led to this seed.
        self.rewind(saved.digest.then(b"\n"))
    }

    fn rewind(&mut self, seed: Digest) -> Result<()> {
        (self.position, self.line_number) = (Position::start(seed), 0);
        (self.rest, self.end) = (Bytes::new(), End::NotReached);
        self.unread = self.length.unwrap_or(u64::MAX);
        self.file.rewind().map_err(|cause| self.unreadable(cause))
    }

    fn skip(&mut self, events: u64) -> Result<()> {
        while let left @ 1.. = events - self.position.events
            && (self.next_lines(left.min(BLOCK_LINES as u64) as usize)?).is_some()
        {}
        Ok(())
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        self.next_lines(BLOCK_LINES)
    }

    fn next_lines(&mut self, most: usize) -> Result<Option<Block>> {
        let start = self.position;
        loop {
            let mut lines = Vec::with_capacity(most.min(self.rest.len() / 16));
            let mut used = 0;
            while lines.len() < most && used < self.rest.len() {
                let end = match memchr::memchr(b'\n', &self.rest[used..]) {
                    Some(length) => used + length + 1,
                    None if self.end == End::Whole => self.rest.len(),
                    None => break,
                };
                match self.take_line(used..end) {
                    Ok(line) => lines.extend(line),
                    Err(fault) if lines.is_empty() => return Err(fault),
                    // It is met again after the lines before it have been delivered.
                    Err(_) => break,
                }
                used = end;
            }
            let bytes = self.rest.split_to(used);
            if !lines.is_empty() {
                return Ok(Some(Block {
                    input: Arc::clone(&self.input),
                    aliases: Arc::clone(&self.aliases),
                    handed_out: AtomicUsize::new(0),
                    modified: self.modified,
                    bytes,
                    lines,
                    start,
                    end: self.position,
                }));
            }
            if self.end != End::NotReached {
                return Ok(None);
            }
            self.refill()?;
        }
    }

    /// Counts the line at this place of `rest`, and gives it if it is an event.
    #[inline]
    fn take_line(&mut self, place: Range<usize>) -> Result<Option<Line>> {
        let start = place.start + self.mark_length(&self.rest[place.clone()]);
        let whole = &self.rest[start..place.end];
        let ended = whole.strip_suffix(b"\n");
        let text = ended.unwrap_or(whole);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if text.len() > self.format.longest_line {
            return Err(self.too_long());
        }
        if ended.is_none() && self.line_number == 0 && text.contains(&b'\r') {
            return Err(self.refuse("the lines end in CR alone; save the file with LF or CRLF"));
        }
        self.line_number += 1;
        if whole.is_empty() || self.format.skips_blank_lines && text.trim_ascii_start().is_empty() {
            return Ok(None);
        }
        self.position.events += 1;
        self.position.digest = self.position.digest.then(text);
        self.position.open_line = ended.is_none().then_some(text.len());
        Ok(Some(Line {
            bytes: start..start + text.len(),
            number: self.line_number,
            digest: self.position.digest,
        }))
    }

    /// The length of the byte order mark at the start of the next line.
    fn mark_length(&self, line: &[u8]) -> usize {
        let has_mark = self.line_number == 0 && line.starts_with(UTF8_BOM);
        if has_mark { UTF8_BOM.len() } else { 0 }
    }

    /// Adds to `rest`, which holds no line break, or finds the end.
    fn refill(&mut self) -> Result<()> {
        if self.rest.len() > self.format.longest_raw_line() {
            return Err(self.too_long());
        }
        let read = if self.unread > 0 {
            self.read_more()
        } else {
            self.finish_last_line().map(|end| self.end = end)
        };
        read.map_err(|cause| self.unreadable(cause))?;
        if self.line_number == 0 && matches!(*self.rest, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            return Err(self.refuse("the file is UTF-16 or UTF-32; save it as UTF-8"));
        }
        Ok(())
    }

    fn read_more(&mut self) -> io::Result<()> {
        let wanted = self.unread.min(BLOCK_BYTES.max(self.rest.len()) as u64);
        let mut buffer = self.buffers.take();
        // A small file must not hold a large buffer.
        let least_carried = CARRIED_BYTES.min(wanted as usize);
        (buffer.bytes).reserve_exact(self.rest.len().max(least_carried) + wanted as usize);
        buffer.bytes.extend_from_slice(&self.rest);
        let read = (&self.file).take(wanted).read_to_end(&mut buffer.bytes)? as u64;
        self.unread = if read < wanted { 0 } else { self.unread - read };
        self.rest = buffer.freeze();
        Ok(())
    }

    /// Waits until a last line without a break gets one, or until the file has settled.
    fn finish_last_line(&mut self) -> io::Result<End> {
        if self.rest.is_empty() || self.is_pipe() {
            return Ok(End::Whole);
        }
        let age = self.file.metadata()?.modified()?.elapsed();
        let due = Instant::now() + SETTLED_AFTER.saturating_sub(age.unwrap_or_default());
        let mut line = self.rest.to_vec();
        let mut more = BufReader::new(&self.file).take(self.format.longest_raw_line() as u64);
        loop {
            let has_changed = Some(self.file.metadata()?.len()) != self.length;
            more.read_until(b'\n', &mut line)?;
            if line.ends_with(b"\n") {
                self.rest = line.into();
                return Ok(End::Whole);
            }
            if self.format.needs_line_break || has_changed || line.len() > self.rest.len() {
                return Ok(End::Growing);
            }
            if Instant::now() >= due {
                return Ok(End::Whole);
            }
            std::thread::sleep(SETTLED_POLL);
        }
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        io_error("read", &self.input.given, cause)
    }

    #[cold]
    fn too_long(&self) -> Error {
        let longest = self.format.longest_line;
        self.refuse(&format!(
            "the line is longer than {longest} bytes; see `FileSource::longest_line`"
        ))
    }

    /// An error about the next line.
    fn refuse(&self, reason: &str) -> Error {
        invalid(reason).with_context(self.input.origin(self.line_number + 1))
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
    /// How many of the lines have become events.
    pub handed_out: AtomicUsize,
    aliases: Arc<Aliases>,
    modified: Option<Timestamp>,
    bytes: Bytes,
    lines: Vec<Line>,
    start: Position,
    end: Position,
}

impl Block {
    /// The position after the first `count` lines.
    pub fn position_after(&self, count: usize) -> Position {
        let Some(last) = count.checked_sub(1) else {
            return self.start;
        };
        Position {
            seed: self.end.seed,
            events: self.start.events + count as u64,
            digest: self.lines[last].digest,
            open_line: self.end.open_line.filter(|_| count == self.lines.len()),
        }
    }

    pub fn known_as(&self, index: usize) -> Digest {
        let digest = &self.lines[index].digest;
        *self.aliases.get(digest).unwrap_or(digest)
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
        Identity::Digest(self.known_as(index))
    }

    #[inline]
    fn payload(&self, index: usize) -> Bytes {
        self.bytes.slice(self.lines[index].bytes.clone())
    }

    fn stand_in_time(&self) -> Option<Timestamp> {
        self.modified
    }
}
