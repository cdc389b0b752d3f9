//! Reads a JSON page one record at a time, into one buffer, so that it is used as a binary one is.
//!
//! Each record's allocations are freed before the next is read, which keeps them in cache.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserializer;
use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};

use crate::client::Reply;
use crate::frames::metadata;
use crate::frames::page::{Entry, PageData};
use crate::{Result, wire};

/// The field that holds the records in every reply that is a page.
pub(crate) const RECORDS: &str = "records";

/// The page, and the rest of the reply with its records left empty.
pub(crate) fn decode<R: DeserializeOwned>(reply: &Reply) -> Result<(PageData, R)> {
    let mut layout = Layout {
        buffer: reply.buffers.take(),
        entries: Vec::new(),
    };
    layout.buffer.reserve(reply.body.len() / 4 * 3);
    let rest = reply.json_with(Envelope(&mut layout, PhantomData))?;
    let page = PageData {
        received: reply.buffers.freeze(layout.buffer),
        entries: layout.entries,
        ..PageData::default()
    };
    Ok((page, rest))
}

struct Layout {
    buffer: Vec<u8>,
    entries: Vec<Entry>,
}

impl Layout {
    fn push(&mut self, record: &wire::Record) -> Result<()> {
        let buffer = &mut self.buffer;
        let mut put = |bytes: &[u8]| {
            buffer.extend_from_slice(bytes);
            buffer.len() - bytes.len()..buffer.len()
        };
        let cursor = put(record.cursor.as_str().as_bytes());
        let (key, payload) = (put(&record.key_base64), put(&record.payload_base64));
        for (name, value) in &record.metadata_base64 {
            metadata::write_entry(buffer, name, value)?;
        }
        self.entries.push(Entry {
            message_id: record.message_id,
            producer_id: record.producer_id,
            sequence: record.sequence,
            event_time: record.event_time_ns,
            ingest_time: record.ingest_time_ns,
            is_inflated: false,
            metadata: payload.end..buffer.len(),
            cursor,
            key,
            payload,
        });
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Layout {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, records: D) -> Result<(), D::Error> {
        records.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Layout {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        while let Some(record) = &records.next_element()? {
            self.push(record).map_err(Error::custom)?;
        }
        Ok(())
    }
}

/// Reads an `R`, whose records go to the layout.
struct Envelope<'a, R>(&'a mut Layout, PhantomData<R>);

impl<'de, R: DeserializeOwned> DeserializeSeed<'de> for Envelope<'_, R> {
    type Value = R;

    fn deserialize<D: Deserializer<'de>>(self, reply: D) -> Result<R, D::Error> {
        reply.deserialize_map(self)
    }
}

impl<'de, R: DeserializeOwned> Visitor<'de> for Envelope<'_, R> {
    type Value = R;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<R, A::Error> {
        R::deserialize(MapAccessDeserializer::new(WithoutRecords {
            fields,
            layout: self.0,
            is_at_records: false,
        }))
    }
}

struct WithoutRecords<'a, A> {
    fields: A,
    layout: &'a mut Layout,
    is_at_records: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutRecords<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        key: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Some(name) = self.fields.next_key::<String>()? else {
            return Ok(None);
        };
        self.is_at_records = name == RECORDS;
        key.deserialize(StrDeserializer::new(&name)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, value: V) -> Result<V::Value, A::Error> {
        if !self.is_at_records {
            return self.fields.next_value_seed(value);
        }
        self.fields.next_value_seed(&mut *self.layout)?;
        value.deserialize(SeqDeserializer::new(std::iter::empty::<()>()))
    }
}
