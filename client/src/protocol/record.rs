//! A record's bytes, where they lie in its page.

use std::collections::BTreeMap;
use std::fmt;
use std::range::Range;
use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use crate::protocol::Metadata;
use crate::protocol::frames::metadata::write_entry;
use crate::protocol::frames::page::{Entry, PageData};
use crate::{Cursor, Result, Timestamp};

/// A record as it was stored.
///
/// It shares the memory of the page that it came in, as do the `Bytes` taken from it. To keep a
/// few records of many for long, keep decoded values or copies.
#[derive(Clone)]
pub struct RawRecord {
    page: Arc<PageData>,
    index: usize,
}

impl RawRecord {
    #[inline]
    pub(crate) fn new(page: &Arc<PageData>, index: usize) -> Self {
        Self {
            page: Arc::clone(page),
            index,
        }
    }

    /// A record that is in no Feed, alone in a page, with a random cursor.
    pub(crate) fn detached(
        key: &[u8],
        payload: &[u8],
        metadata: &BTreeMap<String, Vec<u8>>,
        event_time: Timestamp,
    ) -> Result<Self> {
        let mut entries = Vec::new();
        for (name, value) in metadata {
            write_entry(&mut entries, name, value)?;
        }
        let (message_id, mut received) = (Uuid::new_v4(), Vec::new());
        let mut push = |part: &[u8]| {
            received.extend_from_slice(part);
            Range::from(received.len() - part.len()..received.len())
        };
        let entry = Entry {
            message_id,
            producer_id: Uuid::nil(),
            sequence: 0,
            event_time,
            ingest_time: Timestamp::now(),
            is_inflated: false,
            cursor: push(message_id.simple().to_string().as_bytes()),
            key: push(key),
            payload: push(payload),
            metadata: push(&entries),
        };
        let page = PageData {
            received: received.into(),
            entries: vec![entry],
            ..PageData::default()
        };
        Ok(Self::new(&Arc::new(page), 0))
    }

    /// The record's position in its Feed. Cursors are opaque, and have no order.
    pub fn cursor(&self) -> Cursor {
        // The page's decoder has checked the text.
        Cursor::new(str::from_utf8(&self.page.received[self.entry().cursor]).unwrap_or_default())
    }

    /// The key's bytes.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.buffer()[self.entry().key]
    }

    /// The payload's bytes.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.buffer()[self.entry().payload]
    }

    /// The key's bytes, shared without a copy.
    #[inline]
    pub fn key_bytes(&self) -> Bytes {
        self.share(self.entry().key)
    }

    /// The payload's bytes, shared without a copy.
    #[inline]
    pub fn payload_bytes(&self) -> Bytes {
        self.share(self.entry().payload)
    }

    /// The metadata entries.
    pub fn metadata(&self) -> Metadata<'_> {
        Metadata::new(&self.buffer()[self.entry().metadata])
    }

    /// When the event happened, as its writer said.
    pub fn event_time(&self) -> Timestamp {
        self.entry().event_time
    }

    /// When the server took the record.
    pub fn ingest_time(&self) -> Timestamp {
        self.entry().ingest_time
    }

    /// The id that the server derived from the append's request id.
    pub fn message_id(&self) -> Uuid {
        self.entry().message_id
    }

    /// The permanent id of the Writer.
    pub fn producer_id(&self) -> Uuid {
        self.entry().producer_id
    }

    /// The server's number for the append. It has gaps, so it is no measure of loss.
    pub fn sequence(&self) -> u64 {
        self.entry().sequence
    }

    #[inline]
    fn entry(&self) -> &Entry {
        &self.page.entries[self.index]
    }

    #[inline]
    fn buffer(&self) -> &Bytes {
        if self.entry().is_inflated {
            &self.page.inflated
        } else {
            &self.page.received
        }
    }

    #[inline]
    fn share(&self, range: Range<usize>) -> Bytes {
        self.buffer().slice(range)
    }
}

impl fmt::Debug for RawRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRecord")
            .field("cursor", &self.cursor())
            .field("key", &self.key_bytes())
            .field("payload_bytes", &self.payload().len())
            .field("event_time", &self.event_time())
            .field("metadata", &self.metadata())
            .finish_non_exhaustive()
    }
}
