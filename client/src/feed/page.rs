//! A page of records.

use std::fmt;

use crate::codec::Codecs;
use crate::protocol::RawPage;
use crate::{Cursor, RawRecord, Record, Result};

/// The records of one fetch. Each is decoded by itself, so a bad one hides no other.
pub struct Page<K, V> {
    records: RawPage,
    cursor: Option<Cursor>,
    codecs: Codecs<K, V>,
}

impl<K, V> Page<K, V> {
    pub(crate) fn new(records: RawPage, cursor: Option<Cursor>, codecs: Codecs<K, V>) -> Self {
        Self {
            records,
            cursor,
            codecs,
        }
    }

    /// The records, decoded as they are reached.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Result<Record<K, V>>>
    where
        K: 'static,
        V: 'static,
    {
        self.raw_records().map(|raw| raw.decode(&self.codecs))
    }

    /// The records as they were stored.
    pub fn raw_records(&self) -> impl ExactSizeIterator<Item = RawRecord> + use<K, V> {
        self.records.iter()
    }

    pub(crate) fn raw(&self) -> &RawPage {
        &self.records
    }

    /// The number of records. A short page does not mean that the end was reached.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether the page has no record.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the page ends. It is `None` only at the beginning of a Feed.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.cursor.as_ref()
    }
}

impl<K, V> fmt::Debug for Page<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("len", &self.len())
            .field("cursor", &self.cursor)
            .finish()
    }
}
