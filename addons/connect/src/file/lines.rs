//! Reads one file in blocks of lines, from where an earlier run left it.
//!
//! A line is known by the digest of its file's seed and of all lines up to itself. So it keeps its
//! id when the file grows, and gets a new one when anything before it has changed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use whitewater_client::runtime::raw::BufferPool;
use whitewater_client::{Bytes, Error, Result, Timestamp};

use super::block::{Block, Line};
use super::checkpoint::{Mark, Position, Progress};
use super::correction::Corrections;
use super::csv::{Dialect, Header, RecordEnd, Splitter};
use super::snapshot::Snapshot;
use crate::Origin;
use crate::chunk::Records;
use crate::identity::Digest;
use crate::stored::io_error;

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
    /// Whether NULs at a file's start are passed over. A writer that does not append leaves them
    /// after a truncation, since it goes on at its old offset.
    pub skips_hole: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// Even a blank line is an event.
    Text,
    Json,
    Encoded,
    /// A line break within quotes ends no line.
    Csv(Dialect),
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

/// The file that a block of lines is from.
pub(super) struct Input {
    pub path: PathBuf,
    /// That of the file's entry in the checkpoint.
    pub id: Digest,
    pub revision: u32,
    pub has_bad_line: Arc<AtomicBool>,
}

impl Input {
    pub fn new(path: PathBuf, id: Digest) -> Self {
        Self {
            path,
            id,
            revision: 0,
            has_bad_line: Arc::default(),
        }
    }

    pub fn origin(&self, line: u64) -> Origin {
        let path = self.path.clone();
        Origin::File { path, line }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    NotReached,
    /// What is left over is a line.
    Whole,
    /// What is left over is still being written.
    Growing,
    /// The file has been truncated or rewritten since its snapshot.
    Interrupted,
}

pub(super) struct LineReader {
    pub corrections: Option<Arc<Corrections>>,
    input: Arc<Input>,
    format: Format,
    file: Arc<File>,
    /// A pipe has none. Lines that begin past its length are left for later.
    snapshot: Option<Snapshot>,
    unread: u64,
    buffers: BufferPool,
    /// Read, and not yet made into lines.
    rest: Bytes,
    /// Where `rest` begins in the file.
    offset: u64,
    end: End,
    line_number: u64,
    position: Position,
    /// The start of the last line, if that has no line break.
    open_line: Option<Mark>,
    /// Whether `rest` is the file's last line and no event, unless it grows.
    has_blank_end: bool,
    has_hole: bool,
    /// The line of a quote that is still open at the end of the file.
    pub open_quote: Option<u64>,
    splitter: Option<Splitter>,
    header: Option<Arc<Header>>,
}

impl LineReader {
    /// A reader of the file that is at the input's path now.
    pub fn open(input: Arc<Input>, format: Format) -> Result<Self> {
        let opened = File::open(&input.path).and_then(|file| {
            let snapshot = file.metadata()?.is_file().then(|| Snapshot::take(&file));
            Ok((snapshot.transpose()?, file))
        });
        let (snapshot, file) = opened.map_err(|cause| io_error("read", &input.path, cause))?;
        Ok(Self::new(input, format, Arc::new(file), snapshot))
    }

    pub fn new(
        input: Arc<Input>,
        format: Format,
        file: Arc<File>,
        snapshot: Option<Snapshot>,
    ) -> Self {
        Self {
            corrections: None,
            position: Position::start(input.id),
            input,
            format,
            file,
            snapshot,
            unread: snapshot.map_or(u64::MAX, |it| it.stat.length),
            buffers: BufferPool::default(),
            rest: Bytes::new(),
            offset: 0,
            end: End::NotReached,
            line_number: 0,
            open_line: None,
            has_blank_end: false,
            has_hole: false,
            open_quote: None,
            splitter: None,
            header: None,
        }
    }

    pub fn file(&self) -> Arc<File> {
        Arc::clone(&self.file)
    }

    pub fn progress(&self) -> Progress {
        let blank = if self.has_blank_end {
            self.rest.len()
        } else {
            0
        };
        Progress {
            position: self.position,
            mark: Some(self.open_line.unwrap_or_else(|| self.mark(0))),
            bytes: self.offset + blank as u64,
        }
    }

    /// The mark of the next line, which begins so far into `rest`.
    fn mark(&self, start: usize) -> Mark {
        Mark {
            offset: self.offset + start as u64,
            lines: self.line_number,
            events: self.position.events,
            digest: self.position.digest,
        }
    }

    fn is_pipe(&self) -> bool {
        self.snapshot.is_none()
    }

    /// Whether it has ended early, because the file is no longer what it was.
    pub fn is_interrupted(&self) -> bool {
        self.end == End::Interrupted
    }

    /// Another reader of this file, if it still has the lines up to `position`.
    pub fn reopen_at(&self, position: &Position) -> Result<Option<Self>> {
        let mut reader = Self::open(Arc::clone(&self.input), self.format)?;
        let is_found = position.seed == self.position.seed && reader.resume(&(*position).into())?;
        Ok((is_found && reader.position.digest == position.digest).then_some(reader))
    }

    /// Goes to the position, or gives `false` if the file does not have the lines before it.
    pub fn resume(&mut self, saved: &Progress) -> Result<bool> {
        let format = self.format;
        // Whether a last line is whole matters only when it is handed out.
        if format.last_line != LastLine::Left {
            self.format.last_line = LastLine::Taken;
        }
        let mut is_found = self.find(&saved.position, saved.mark);
        if self.has_hole && saved.mark.is_none() && matches!(is_found, Ok(false)) {
            // Version 0.1.0 took the hole for a part of the first line.
            (self.format.skips_hole, self.header) = (false, None);
            self.seek(Mark {
                offset: 0,
                lines: 0,
                events: 0,
                digest: saved.position.seed,
            });
            is_found = self.find(&saved.position, None).or(Ok(false));
        }
        self.format = format;
        is_found
    }

    fn find(&mut self, saved: &Position, mark: Option<Mark>) -> Result<bool> {
        self.position = Position::start(saved.seed);
        let Some(all_but_last) = saved.events.checked_sub(1) else {
            return Ok(true);
        };
        if let Some(mark) = mark {
            self.go_to(mark)?;
            if mark.events == saved.events {
                return Ok(!self.is_interrupted());
            }
        }
        self.skip(all_but_last)?;
        let (before_last, last) = match self.next_lines(1)? {
            Some(block) => (block.mark_before(0), block.payload(0)),
            None => (self.mark(0), self.rest.slice(self.bom_length(&self.rest)..)),
        };
        if self.position.digest == saved.digest {
            return Ok(true);
        }
        let old_part = saved.open_line.and_then(|length| last.get(..length));
        let has_grown = old_part.is_some_and(|part| before_last.digest.then(part) == saved.digest);
        if has_grown {
            // The last line is read again, whole.
            self.go_to(before_last)?;
        }
        Ok(has_grown && !self.is_interrupted())
    }

    /// Goes on at `mark`, which lies after the header if the file has one.
    pub fn go_to(&mut self, mark: Mark) -> Result<()> {
        if matches!(self.format.content, Content::Csv(_)) && self.header.is_none() {
            let first_row = self.next_lines(1);
            if self.header.is_none() {
                first_row?;
            }
        }
        self.seek(mark);
        Ok(())
    }

    fn seek(&mut self, mark: Mark) {
        if self.is_interrupted() {
            return;
        }
        (self.offset, self.line_number) = (mark.offset, mark.lines);
        self.position = Position {
            events: mark.events,
            digest: mark.digest,
            ..Position::start(self.position.seed)
        };
        (self.rest, self.end) = (Bytes::new(), End::NotReached);
        (self.open_line, self.has_blank_end) = (None, false);
        let length = self.snapshot.map_or(0, |it| it.stat.length);
        self.unread = length.saturating_sub(mark.offset);
    }

    fn skip(&mut self, events: u64) -> Result<()> {
        while let left @ 1.. = events.saturating_sub(self.position.events)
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
                match self.take_line(used, &mut lines) {
                    Ok(Some(end)) => used = end,
                    Err(fault) if lines.is_empty() => return Err(fault),
                    // A fault is met again after the lines before it have been delivered.
                    Ok(None) | Err(_) => break,
                }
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
                    modified: self
                        .snapshot
                        .map(|it| Timestamp::from_nanos(it.stat.modified)),
                    header: self.header.clone(),
                    bytes,
                    lines,
                    start,
                    end: self.progress(),
                }));
            }
            if self.end != End::NotReached {
                return Ok(None);
            }
            self.refill()?;
        }
    }

    /// The place in `rest` of the line that begins at `start`, if all of it is at hand.
    #[inline]
    fn line_at(&mut self, start: usize) -> Result<Option<Range<usize>>> {
        let start = start + self.bom_length(&self.rest[start..]);
        let rest = &self.rest[start..];
        let length = memchr::memchr(b'\n', rest).map(|length| length + 1);
        let whole = (self.end == End::Whole).then_some(start..self.rest.len());
        let (Content::Csv(dialect), line) =
            (self.format.content, &rest[..length.unwrap_or(rest.len())])
        else {
            return Ok(length.map(|length| start..start + length).or(whole));
        };
        if self.header.is_none() {
            self.splitter = Some(dialect.splitter(line.trim_ascii_end()));
        }
        let Some(splitter) = self.splitter.as_mut().filter(|_| line.contains(&b'"')) else {
            return Ok(length.map(|length| start..start + length).or(whole));
        };
        let end = splitter.split(rest, |_| {});
        self.open_quote = (end == RecordEnd::InQuotes).then_some(self.line_number + 1);
        match end {
            RecordEnd::At(length) => Ok(Some(start..start + length)),
            RecordEnd::NoLineBreak => Ok(whole),
            RecordEnd::InQuotes if whole.is_none() || self.format.last_line == LastLine::Left => {
                Ok(None)
            }
            RecordEnd::InQuotes if self.has_grown().map_err(|cause| self.unreadable(cause))? => {
                Ok(None)
            }
            RecordEnd::InQuotes => {
                Err(self.refuse("a quote that opens in this row is never closed"))
            }
        }
    }

    /// Counts the line that begins here in `rest`, adds it to `lines` if it is an event, and gives
    /// its end. Gives `None` for a line that has to wait for more bytes.
    #[inline]
    fn take_line(&mut self, start: usize, lines: &mut Vec<Line>) -> Result<Option<usize>> {
        let Some(Range { start, end }) = self.line_at(start)? else {
            return Ok(None);
        };
        let whole = &self.rest[start..end];
        let ended = whole.strip_suffix(b"\n");
        let text = ended.unwrap_or(whole).trim_suffix(b"\r");
        if text.len() > self.format.longest_line {
            return Err(self.too_long());
        }
        if ended.is_none() && self.line_number == 0 && text.contains(&b'\r') {
            return Err(self.refuse("the lines end in CR alone; save the file with LF or CRLF"));
        }
        let (mut counted, mut line_count) = (text, 1);
        let is_event = match (self.format.content, &mut self.splitter) {
            (Content::Text, _) => !whole.is_empty(),
            (Content::Csv(dialect), Some(splitter)) => {
                line_count += memchr::memchr_iter(b'\n', text).count() as u64;
                let (is_blank, has_header) = (splitter.is_blank(text), self.header.is_some());
                if !is_blank && !has_header && ended.is_some() {
                    let header = Header::parse(text, splitter, dialect.fields);
                    self.header = Some(Arc::new(header.map_err(|fault| self.refuse(&fault))?));
                }
                !is_blank && has_header
            }
            (content, _) => {
                // Spaces may yet follow a last JSON value, and do not make it another.
                if content == Content::Json {
                    counted = text.trim_ascii_end();
                }
                !text.trim_ascii_start().is_empty()
            }
        };
        if !is_event {
            self.has_blank_end = ended.is_none();
            self.line_number += if self.has_blank_end { 0 } else { line_count };
            return Ok(ended.map(|_| end));
        }
        if ended.is_none() {
            if !self.is_pipe() && self.format.may_be_cut(text) {
                return Err(self.refuse(
                    "the last line has no line break, so it may be only partly written; end it with \
                     one, or set `FileSource::complete_files` or `FileSource::terminated_lines_only`",
                ));
            }
            self.open_line = Some(self.mark(start));
        }
        let digest = self.position.digest.then(counted);
        lines.push(Line {
            bytes: start..start + text.len(),
            number: self.line_number + 1,
            digest,
        });
        self.line_number += line_count;
        self.position.events += 1;
        self.position.digest = digest;
        self.position.open_line = ended.is_none().then_some(counted.len());
        Ok(Some(end))
    }

    /// The length of the byte order mark at the start of the next line.
    fn bom_length(&self, line: &[u8]) -> usize {
        let has_mark = self.line_number == 0 && line.starts_with(UTF8_BOM);
        if has_mark { UTF8_BOM.len() } else { 0 }
    }

    /// Adds to `rest`, which holds no whole line, or finds the end.
    fn refill(&mut self) -> Result<()> {
        if self.rest.len() > self.format.longest_raw_line() {
            return Err(self.too_long());
        }
        self.read().map_err(|cause| self.unreadable(cause))?;
        if self.line_number == 0 && self.format.skips_hole {
            let hole = self.rest.iter().take_while(|byte| **byte == 0).count();
            self.rest = self.rest.slice(hole..);
            self.offset += hole as u64;
            self.has_hole |= hole > 0;
        }
        if self.line_number == 0 && matches!(*self.rest, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            return Err(self.refuse("the file is UTF-16 or UTF-32; save it as UTF-8"));
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        let Some(snapshot) = self.snapshot else {
            return self.read_from_pipe();
        };
        (&*self.file).seek(SeekFrom::Start(self.offset + self.rest.len() as u64))?;
        match self.unread {
            0 => self.end = self.finish_last_line()?,
            _ => self.read_more()?,
        }
        // After a truncation, these bytes are too few or are another content's.
        if !snapshot.is_prefix_of(&self.file)? {
            (self.rest, self.end) = (Bytes::new(), End::Interrupted);
        }
        Ok(())
    }

    fn read_more(&mut self) -> io::Result<()> {
        // A resume reads the header, and then goes elsewhere.
        let seeks_header = matches!(self.format.content, Content::Csv(_)) && self.header.is_none();
        let block_bytes = if seeks_header {
            CARRIED_BYTES
        } else {
            BLOCK_BYTES
        };
        let wanted = self.unread.min(block_bytes.max(self.rest.len()) as u64);
        let mut buffer = self.buffers.take();
        // A small file must not hold a large buffer.
        let least_carried = CARRIED_BYTES.min(wanted as usize);
        buffer.reserve_exact(self.rest.len().max(least_carried) + wanted as usize);
        buffer.extend_from_slice(&self.rest);
        let read = (&*self.file).take(wanted).read_to_end(&mut buffer)? as u64;
        self.unread = if read < wanted { 0 } else { self.unread - read };
        self.rest = self.buffers.freeze(buffer);
        Ok(())
    }

    /// Waits for one more line, and takes those that are at hand with it.
    fn read_from_pipe(&mut self) -> io::Result<()> {
        let (mut bytes, limit) = (self.rest.to_vec(), self.format.longest_raw_line() as u64);
        let mut pipe = BufReader::with_capacity(PIPE_BYTES, &*self.file);
        if (&mut pipe).take(limit).read_until(b'\n', &mut bytes)? == 0 {
            self.end = End::Whole;
        }
        bytes.extend_from_slice(pipe.buffer());
        self.rest = bytes.into();
        Ok(())
    }

    /// Reads on to the end of a last line, if the file has grown since it was opened.
    fn finish_last_line(&mut self) -> io::Result<End> {
        if self.rest.is_empty() {
            return Ok(End::Whole);
        }
        let mut line = self.rest.to_vec();
        let mut more = BufReader::new(&*self.file).take(self.format.longest_raw_line() as u64);
        more.read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            self.rest = line.into();
            return Ok(End::Whole);
        }
        if self.has_grown()? || self.format.last_line == LastLine::Left {
            return Ok(End::Growing);
        }
        Ok(End::Whole)
    }

    fn has_grown(&self) -> io::Result<bool> {
        let length = self.file.metadata()?.len();
        Ok(self.snapshot.is_some_and(|it| it.stat.length != length))
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        io_error("read", &self.input.path, cause)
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
