//! Reads one file in blocks of lines, from where an earlier run left it.
//!
//! A line is known by the digest of its file's name and of all lines up to itself. So it keeps its
//! id when the file grows, and gets a new one when anything before it has changed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use whitewater_client::runtime::raw::BufferPool;
use whitewater_client::{Bytes, Error, Result, Timestamp, Uuid};

use super::checkpoint::Position;
use super::correction::Corrections;
use super::io_error;
use crate::Origin;
use crate::chunk::Records;
use crate::identity::Digest;

/// Each block costs a change of thread, and often a sync at the sink.
const BLOCK_BYTES: usize = 2 << 20;
const BLOCK_LINES: usize = 16 << 10;
/// Room for the part of a line that the block before has left over.
const CARRIED_BYTES: usize = 64 << 10;
/// What a pipe holds by default.
const PIPE_BYTES: usize = 64 << 10;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Clone, Copy)]
pub(super) struct Format {
    pub content: Content,
    pub last_line: LastLine,
    pub longest_line: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// Even a blank line is an event.
    Text,
    Json,
    Encoded,
}

/// What becomes of a last line that has no line break.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum LastLine {
    /// It is an event if it cannot be the start of a longer one, and otherwise an error.
    Checked,
    Taken,
    Left,
}

impl Format {
    /// With a byte order mark and a line break.
    fn longest_raw_line(&self) -> usize {
        self.longest_line.saturating_add(UTF8_BOM.len() + 2)
    }

    /// Whether a writer might yet make another event of a line that has no break. No time of quiet
    /// rules that out, but JSON other than a number shows its own end.
    fn may_be_cut(&self, text: &[u8]) -> bool {
        let shows_its_end = || {
            let parsed = serde_json::from_slice::<serde_json::Value>(text);
            !text.last().is_some_and(u8::is_ascii_digit) && !parsed.is_err_and(|it| it.is_eof())
        };
        self.last_line == LastLine::Checked && !(self.content == Content::Json && shows_its_end())
    }
}

pub(super) struct Input {
    pub given: PathBuf,
    pub canonical: String,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    NotReached,
    /// What is left over is a line.
    Whole,
    /// What is left over is still being written.
    Growing,
}

pub(super) struct LineReader {
    pub corrections: Option<Arc<Corrections>>,
    input: Arc<Input>,
    format: Format,
    file: File,
    modified: Option<Timestamp>,
    /// The length at opening, which a pipe lacks. Lines that begin later are left for the next run.
    length: Option<u64>,
    unread: u64,
    buffers: BufferPool,
    /// Read, and not yet made into lines.
    rest: Bytes,
    /// Where `rest` begins in the file.
    offset: u64,
    end: End,
    line_number: u64,
    position: Position,
}

impl LineReader {
    pub fn open(input: Arc<Input>, format: Format, saved: Option<&Position>) -> Result<Self> {
        let failed = |cause| io_error("read", &input.given, cause);
        let file = File::open(&input.given).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let length = metadata.is_file().then_some(metadata.len());
        let first_seed = match length {
            Some(_) => Digest::FORMAT_1.then(input.canonical.as_bytes()),
            // A pipe gives nothing twice, so lines like an earlier run's are new events.
            None => Uuid::new_v4().into(),
        };
        let mut reader = Self {
            corrections: None,
            input,
            format,
            file,
            modified: metadata.modified().ok().map(Timestamp::from),
            length,
            unread: length.unwrap_or(u64::MAX),
            buffers: BufferPool::default(),
            rest: Bytes::new(),
            offset: 0,
            end: End::NotReached,
            line_number: 0,
            position: Position::start(saved.map_or(first_seed, |saved| saved.seed)),
        };
        if let Some(saved) = saved {
            // Whether a last line is whole matters only when it is handed out.
            if format.last_line != LastLine::Left {
                reader.format.last_line = LastLine::Taken;
            }
            reader.resume(saved)?;
            reader.format = format;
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
        self.go_to(0, 0, Position::start(seed))
    }

    fn go_to(&mut self, offset: u64, line_number: u64, position: Position) -> Result<()> {
        (self.offset, self.line_number, self.position) = (offset, line_number, position);
        (self.rest, self.end) = (Bytes::new(), End::NotReached);
        self.unread = self.length.unwrap_or(u64::MAX).saturating_sub(offset);
        let sought = self.file.seek(SeekFrom::Start(offset));
        sought.map(drop).map_err(|cause| self.unreadable(cause))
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

    fn next_lines(&mut self, limit: usize) -> Result<Option<Block>> {
        let start = self.position;
        loop {
            let mut lines = Vec::with_capacity(limit.min(self.rest.len() / 16));
            let mut used = 0;
            while lines.len() < limit && used < self.rest.len() {
                let end = match memchr::memchr(b'\n', &self.rest[used..]) {
                    Some(length) => used + length + 1,
                    None if self.end == End::Whole => self.rest.len(),
                    None => break,
                };
                match self.take_line(used..end, &mut lines) {
                    Ok(()) => {}
                    Err(fault) if lines.is_empty() => return Err(fault),
                    // It is met again after the lines before it have been delivered.
                    Err(_) => break,
                }
                used = end;
            }
            let (bytes, offset) = (self.rest.split_to(used), self.offset);
            self.offset += used as u64;
            if !lines.is_empty() {
                return Ok(Some(Block {
                    input: Arc::clone(&self.input),
                    format: self.format,
                    corrections: self.corrections.clone(),
                    decoded: AtomicUsize::new(0),
                    offset,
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

    /// Counts the line at this place of `rest`, and adds it to `lines` if it is an event.
    #[inline]
    fn take_line(&mut self, place: Range<usize>, lines: &mut Vec<Line>) -> Result<()> {
        let start = place.start + self.mark_length(&self.rest[place.clone()]);
        let whole = &self.rest[start..place.end];
        let ended = whole.strip_suffix(b"\n");
        let text = ended.unwrap_or(whole);
        let text = text.trim_suffix(b"\r");
        if text.len() > self.format.longest_line {
            return Err(self.too_long());
        }
        if ended.is_none() && self.line_number == 0 && text.contains(&b'\r') {
            return Err(self.refuse("the lines end in CR alone; save the file with LF or CRLF"));
        }
        // Spaces may yet follow a last JSON value, and do not make it another.
        let counted = match self.format.content {
            Content::Json => text.trim_ascii_end(),
            Content::Text | Content::Encoded => text,
        };
        let is_blank = self.format.content != Content::Text && text.trim_ascii_start().is_empty();
        if whole.is_empty() || is_blank {
            self.line_number += 1;
            return Ok(());
        }
        if ended.is_none() && !self.is_pipe() && self.format.may_be_cut(text) {
            return Err(self.refuse(
                "the last line has no line break, so it may be only partly written; end it with \
                 one, or set `FileSource::complete_files` or `FileSource::terminated_lines_only`",
            ));
        }
        let digest = self.position.digest.then(counted);
        self.line_number += 1;
        self.position.events += 1;
        self.position.digest = digest;
        self.position.open_line = ended.is_none().then_some(counted.len());
        lines.push(Line {
            bytes: start..start + text.len(),
            number: self.line_number,
            digest,
        });
        Ok(())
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
        let read = match self.unread {
            0 => self.finish_last_line().map(|end| self.end = end),
            _ if self.is_pipe() => self.read_from_pipe(),
            _ => self.read_more(),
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
        buffer.reserve_exact(self.rest.len().max(least_carried) + wanted as usize);
        buffer.extend_from_slice(&self.rest);
        let read = (&self.file).take(wanted).read_to_end(&mut buffer)? as u64;
        self.unread = if read < wanted { 0 } else { self.unread - read };
        self.rest = self.buffers.freeze(buffer);
        Ok(())
    }

    /// Waits for one more line, and takes those that are at hand with it.
    fn read_from_pipe(&mut self) -> io::Result<()> {
        let (mut bytes, limit) = (self.rest.to_vec(), self.format.longest_raw_line() as u64);
        let mut pipe = BufReader::with_capacity(PIPE_BYTES, &self.file);
        if (&mut pipe).take(limit).read_until(b'\n', &mut bytes)? == 0 {
            self.unread = 0;
        }
        bytes.extend_from_slice(pipe.buffer());
        self.rest = bytes.into();
        Ok(())
    }

    /// Reads on to the end of a last line, if the file has grown since it was opened.
    fn finish_last_line(&mut self) -> io::Result<End> {
        if self.rest.is_empty() || self.is_pipe() {
            return Ok(End::Whole);
        }
        let mut line = self.rest.to_vec();
        let mut more = BufReader::new(&self.file).take(self.format.longest_raw_line() as u64);
        more.read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            self.rest = line.into();
            return Ok(End::Whole);
        }
        let has_changed = Some(self.file.metadata()?.len()) != self.length;
        if has_changed || self.format.last_line == LastLine::Left {
            return Ok(End::Growing);
        }
        Ok(End::Whole)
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
        Error::invalid(reason).with_context(self.input.origin(self.line_number + 1))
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
    pub decoded: AtomicUsize,
    format: Format,
    corrections: Option<Arc<Corrections>>,
    /// Where `bytes` begin in the file.
    offset: u64,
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

    #[inline]
    pub fn line(&self, index: usize) -> &[u8] {
        &self.bytes[self.lines[index].bytes.clone()]
    }

    pub fn is_decoded(&self, index: usize) -> bool {
        index < self.decoded.load(Relaxed)
    }

    /// A reader of the file as it is now, from where this line was.
    pub fn reopen_at(&self, index: usize) -> Result<LineReader> {
        let mut reader = LineReader::open(Arc::clone(&self.input), self.format, None)?;
        let Line { bytes, number, .. } = &self.lines[index];
        let offset = self.offset + bytes.start as u64;
        reader.go_to(offset, number - 1, self.position_after(index))?;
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
