//! Puts lines together from the chunks of a file, and makes a record of each.

use anyhow::{Result, ensure};
use whitewater_client::wire::limits::MAX_BATCH_BODY_BYTES;

use super::format::{Fields, LineFormat};

/// No request could carry a longer line.
const MAX_LINE_BYTES: usize = MAX_BATCH_BODY_BYTES;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The current line. It is checked and queued in one go, while it is in cache.
pub struct Line<'a> {
    format: &'a LineFormat,
    pub number: u64,
    pub fields: Fields,
    pub payload: Vec<u8>,
    is_whole: bool,
}

impl<'a> Line<'a> {
    /// The place before a file's first line.
    pub fn start(format: &'a LineFormat) -> Self {
        Self {
            format,
            number: 0,
            fields: Fields::default(),
            payload: Vec::new(),
            is_whole: true,
        }
    }

    /// Moves to the next line that is not blank, unless `chunk` runs out before that line's end.
    pub fn advance(&mut self, chunk: &mut &[u8]) -> Result<bool> {
        while !chunk.is_empty() {
            if self.is_whole {
                self.payload.clear();
                self.number += 1;
            }
            let end = memchr::memchr(b'\n', chunk);
            self.payload
                .extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            *chunk = end.map_or(&[], |end| &chunk[end + 1..]);
            self.is_whole = end.is_some();

            // Not only on a file's first line, since `cat` joins files that each have one.
            let line = self.payload.strip_prefix(BYTE_ORDER_MARK);
            let mark = line.map_or(0, |_| BYTE_ORDER_MARK.len());
            let line = line.unwrap_or(&self.payload);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            ensure!(
                line.len() <= MAX_LINE_BYTES,
                "the line is longer than the limit of {} MiB",
                MAX_LINE_BYTES >> 20
            );
            if self.is_whole && !line.trim_ascii().is_empty() {
                self.payload.truncate(mark + line.len());
                self.payload.drain(..mark);
                self.format.parse(&mut self.payload, &mut self.fields)?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}
