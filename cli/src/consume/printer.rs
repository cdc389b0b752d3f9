//! Prints records, a page at a time.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use anyhow::Result;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use whitewater_client::codec::KeyFilter;
use whitewater_client::reader::Metadata;
use whitewater_client::{Bytes, Feed, RawRecord};
use whitewater_spec::markdown::visible;

use super::Args;
use crate::output::print;

pub struct Printer {
    json: bool,
    is_terminal: bool,
    filter: Option<KeyFilter>,
    limit: u64,
    buffer: Cell<Vec<u8>>,
    count: Cell<u64>,
    /// `None` while it prints.
    idle_since: Cell<Option<Instant>>,
}

impl Printer {
    pub fn new(args: &Args, feed: &Feed<Bytes, Bytes>) -> Result<Self> {
        let filter =
            |pattern| KeyFilter::new(pattern, feed.rebind::<String, Bytes>().codecs().key());
        Ok(Self {
            json: args.json,
            is_terminal: io::stdout().is_terminal(),
            filter: args.key.as_deref().map(filter).transpose()?,
            limit: args.count.unwrap_or(u64::MAX),
            buffer: Cell::default(),
            count: Cell::new(0),
            idle_since: Cell::new(Some(Instant::now())),
        })
    }

    pub fn has_printed_enough(&self) -> bool {
        self.count() >= self.limit
    }

    /// How many records have been written and flushed.
    pub fn count(&self) -> u64 {
        self.count.get()
    }

    /// When it last finished printing, unless it is printing now.
    pub fn idle_since(&self) -> Option<Instant> {
        self.idle_since.get()
    }

    /// Writes and flushes the records. Gives `false` if stdout is closed, and some may be unwritten.
    pub async fn print(&self, records: impl IntoIterator<Item = RawRecord>) -> Result<bool> {
        let (mut buffer, mut count) = (self.buffer.take(), 0);
        buffer.clear();
        let is_wanted =
            |record: &RawRecord| self.filter.as_ref().is_none_or(|f| f.matches(record.key()));
        let left = usize::try_from(self.limit - self.count()).unwrap_or(usize::MAX);
        for record in records.into_iter().filter(is_wanted).take(left) {
            let start = buffer.len();
            match self.json {
                true => serde_json::to_writer(&mut buffer, &Whole(&record))?,
                false => buffer.write_all(record.payload())?,
            }
            if self.is_terminal {
                let line = visible(&String::from_utf8_lossy(&buffer[start..]));
                buffer.splice(start.., line.into_bytes());
            }
            buffer.push(b'\n');
            count += 1;
        }
        self.idle_since.set(None);
        // On another thread, so that fetching and signals go on while a slow reader holds us up.
        let (is_open, buffer) = tokio::task::spawn_blocking(|| (print(&buffer), buffer)).await?;
        self.buffer.set(buffer);
        self.idle_since.set(Some(Instant::now()));
        if let Ok(true) = is_open {
            self.count.update(|printed| printed + count);
        }
        is_open
    }
}

/// The standard library takes a write to a stdout that is closed or read-only for a success.
#[cfg(unix)]
pub fn require_open_stdout() -> Result<()> {
    use std::io::Read;
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    use anyhow::Context;

    let mut stdout = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if let Err(error) = stdout.write(&[])
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error).context("cannot write to stdout");
    }
    // At start-up it puts /dev/null in place of a closed one, and unlike a shell opens it to read too.
    let (own, null) = (stdout.metadata()?, std::fs::metadata("/dev/null")?);
    if (own.dev(), own.ino()) == (null.dev(), null.ino()) && stdout.read(&mut [0]).is_ok() {
        anyhow::bail!(
            "cannot write to stdout: it is closed; to discard the records, use >/dev/null"
        );
    }
    Ok(())
}

#[cfg(not(unix))]
pub fn require_open_stdout() -> Result<()> {
    Ok(())
}

/// A record as `--json` shows it. Bytes are text where they are UTF-8, and otherwise base64.
struct Whole<'a>(&'a RawRecord);

impl Serialize for Whole<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self(record) = self;
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("cursor", &record.cursor())?;
        map.serialize_entry("message_id", &record.message_id())?;
        map.serialize_entry("producer_id", &record.producer_id())?;
        map.serialize_entry("sequence", &record.sequence())?;
        map.serialize_entry("event_time_ns", &record.event_time())?;
        map.serialize_entry("ingest_time_ns", &record.ingest_time())?;
        for (names, bytes) in [
            (["key", "key_base64"], record.key()),
            (["payload", "payload_base64"], record.payload()),
        ] {
            let value = Shown::of(bytes);
            map.serialize_entry(names[usize::from(value.is_binary())], &value)?;
        }
        map.serialize_entry(
            "metadata",
            &Entries {
                all: record.metadata(),
                binary: false,
            },
        )?;
        if record
            .metadata()
            .any(|(_, value)| Shown::of(value).is_binary())
        {
            map.serialize_entry(
                "metadata_base64",
                &Entries {
                    all: record.metadata(),
                    binary: true,
                },
            )?;
        }
        map.end()
    }
}

/// The metadata entries that are binary, or those that are not.
struct Entries<'a> {
    all: Metadata<'a>,
    binary: bool,
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let entries = self
            .all
            .clone()
            .map(|(name, value)| (name, Shown::of(value)));
        to.collect_map(entries.filter(|(_, value)| value.is_binary() == self.binary))
    }
}

enum Shown<'a> {
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> Shown<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::Binary(bytes), Self::Text)
    }

    fn is_binary(&self) -> bool {
        matches!(self, Self::Binary(_))
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => to.serialize_str(text),
            Self::Binary(bytes) => to.collect_str(&Base64Display::new(bytes, &STANDARD)),
        }
    }
}
