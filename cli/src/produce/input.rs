//! Reads JSON Lines on a thread of its own, and hands them over a block at a time.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use tokio::sync::mpsc;
use whitewater_client::wire::limits::MAX_BATCH_BODY_BYTES;

use super::key::key_of;

/// No request could carry a longer line.
pub const MAX_LINE_BYTES: usize = MAX_BATCH_BODY_BYTES;

const READ_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The lines that one read of a file gave.
pub struct Block {
    pub file: Arc<str>,
    pub bytes: Bytes,
    pub lines: Vec<Line>,
}

/// A line, by its place in its block's bytes.
pub struct Line {
    pub number: u64,
    pub key: Range<usize>,
    pub payload: Range<usize>,
}

/// The files to read, in order.
pub struct Input(Vec<PathBuf>);

impl Input {
    /// Fails at once on a path that is no file, so that a slip does not leave a load half done.
    pub fn new(mut files: Vec<PathBuf>) -> Result<Self> {
        if files.is_empty() {
            files.push("-".into());
        }
        for path in files.iter().filter(|path| !is_stdin(path)) {
            let kind = path
                .metadata()
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                !kind.is_dir(),
                "cannot read {}: it is a directory",
                path.display()
            );
        }
        Ok(Self(files))
    }

    /// Starts reading. An error comes after every good line before it, and is the last item.
    pub fn start(self, field: String) -> Result<mpsc::Receiver<Result<Block>>> {
        let (blocks, receiver) = mpsc::channel(2);
        let read_all = move || {
            let send = |block| blocks.blocking_send(Ok(block)).ok().context("stopped");
            if let Err(error) = self
                .0
                .iter()
                .try_for_each(|path| read_file(path, &field, send))
            {
                // If this fails, nobody wants the rest.
                let _ = blocks.blocking_send(Err(error));
            }
        };
        std::thread::Builder::new().spawn(read_all)?;
        Ok(receiver)
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn read_file(path: &Path, field: &str, send: impl Fn(Block) -> Result<()>) -> Result<()> {
    let file: Arc<str> = if is_stdin(path) {
        "<stdin>".into()
    } else {
        path.to_string_lossy().into()
    };
    let unreadable = || format!("cannot read {file}");
    let source: Box<dyn Read> = match is_stdin(path) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut source = BufReader::with_capacity(READ_BYTES, source);
    let mut number = 0;
    loop {
        let mut bytes = whole_lines(&mut source).with_context(unreadable)?;
        if bytes.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        let outcome = split(&mut bytes, field, &mut number, &mut lines);
        send(Block {
            file: file.clone(),
            bytes: bytes.into(),
            lines,
        })?;
        outcome.with_context(|| format!("{file}:{number}"))?;
    }
}

/// The whole lines that are at hand, without waiting for more. If there is none, it waits for one,
/// of which it reads little more than the limit.
fn whole_lines(source: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let at_hand = source.fill_buf()?;
        let last_newline = memchr::memrchr(b'\n', at_hand);
        let taken = last_newline.map_or(at_hand.len(), |at| at + 1);
        bytes.extend_from_slice(&at_hand[..taken]);
        source.consume(taken);
        if taken == 0 || last_newline.is_some() || bytes.len() > MAX_LINE_BYTES + READ_BYTES {
            return Ok(bytes);
        }
    }
}

/// Finds the lines of a block, up to a bad one. A key with escapes is added to `bytes`, decoded.
fn split(bytes: &mut Vec<u8>, field: &str, number: &mut u64, lines: &mut Vec<Line>) -> Result<()> {
    let (mut start, length) = (0, bytes.len());
    while start < length {
        let end = memchr::memchr(b'\n', &bytes[start..length]).map_or(length, |at| start + at);
        *number += 1;
        // Not only on a file's first line, since `cat` joins files that each have one.
        let line = bytes[start..end]
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(&bytes[start..end]);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        start = end + 1;
        if line.len() > MAX_LINE_BYTES {
            bail!(
                "the line is longer than the limit of {} MiB",
                MAX_LINE_BYTES >> 20
            );
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        let payload = range_in(bytes, line);
        let key = match key_of(line, field)? {
            Cow::Borrowed(key) => range_in(bytes, key.as_bytes()),
            Cow::Owned(key) => {
                bytes.extend_from_slice(key.as_bytes());
                bytes.len() - key.len()..bytes.len()
            }
        };
        lines.push(Line {
            number: *number,
            key,
            payload,
        });
    }
    Ok(())
}

fn range_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}
