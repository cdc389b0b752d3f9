//! Prints records, a page at a time.

use std::cell::Cell;
use std::io::Write;
use std::time::Instant;

use anyhow::Result;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use whitewater_client::RawRecord;
use whitewater_client::reader::Metadata;

use crate::output::print;

pub struct Printer {
    json: bool,
    buffer: Cell<Vec<u8>>,
    count: Cell<u64>,
    /// `None` while it prints.
    idle_since: Cell<Option<Instant>>,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            buffer: Cell::default(),
            count: Cell::new(0),
            idle_since: Cell::new(Some(Instant::now())),
        }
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
        for record in records {
            match self.json {
                true => serde_json::to_writer(&mut buffer, &Whole(&record))?,
                false => buffer.write_all(record.payload())?,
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
