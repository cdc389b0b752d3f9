//! Reads a JSON page into one buffer, so that it is used as a binary one is.
//!
//! The generated types do the reading. Their bulky fields go to the buffer instead, and reach them
//! empty, so that only metadata needs allocations.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::value::{
    BytesDeserializer, MapAccessDeserializer, SeqDeserializer, StrDeserializer,
};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde::{Deserialize, Deserializer};

use crate::client::Reply;
use crate::frames::metadata;
use crate::frames::page::{Entry, PageData};
use crate::runtime::{Base64, base64_into};
use crate::{Result, wire};

/// The field that holds the records in every reply that is a page.
pub(crate) const RECORDS: &str = "records";

/// The name of a field of a record. It does not compile if the contract has no such field.
macro_rules! field {
    ($name:ident: $type:ty) => {{
        let _: fn(&wire::Record) -> &$type = |record| &record.$name;
        stringify!($name)
    }};
}

const KEY: &str = field!(key_base64: Base64);
const PAYLOAD: &str = field!(payload_base64: Base64);
const SOURCE: &str = field!(source: Option<wire::RecordSource>);

/// The page, and the rest of the reply with its records left empty.
pub(crate) fn decode<R: DeserializeOwned>(reply: &Reply) -> Result<(PageData, R)> {
    let mut layout = Layout {
        buffer: reply.buffers.take(),
        body: &reply.body,
        ..Layout::default()
    };
    layout.buffer.reserve(reply.body.len() / 4 * 3);
    let rest = reply.json_with(layout.reader(route_in_reply))?;
    let page = PageData {
        received: reply.buffers.freeze(layout.buffer),
        entries: layout.entries,
        ..PageData::default()
    };
    Ok((page, rest))
}

/// Where the value of a field goes.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    ToItsType,
    Records,
    Key,
    Payload,
    Source,
}

fn route_in_reply(field: &str) -> Route {
    match field {
        RECORDS => Route::Records,
        _ => Route::ToItsType,
    }
}

#[inline]
fn route_in_record(field: &str) -> Route {
    match field {
        KEY => Route::Key,
        PAYLOAD => Route::Payload,
        SOURCE => Route::Source,
        _ => Route::ToItsType,
    }
}

#[derive(Default)]
struct Layout<'b> {
    body: &'b [u8],
    buffer: Vec<u8>,
    entries: Vec<Entry>,
    /// Those of the record that was read last.
    key: Range<usize>,
    payload: Range<usize>,
    /// The text of the last source that went to its type, from the field's name on.
    checked_source: &'b [u8],
}

impl<'b> Layout<'b> {
    fn reader<T, F: Fn(&str) -> Route>(&mut self, route: F) -> ObjectReader<'_, 'b, T, F> {
        ObjectReader(self, route, PhantomData)
    }

    /// Every record of a page repeats its source, which is not kept and so need be checked only
    /// once. `name` is that of the field, which lies in the body unless it has escapes.
    fn repeats_source(&mut self, name: &str) -> bool {
        let start = (name.as_bytes().first()).and_then(|first| self.body.element_offset(first));
        let Some(text) = start.map(|start| &self.body[start..]) else {
            return false;
        };
        let is_repeat = !self.checked_source.is_empty() && text.starts_with(self.checked_source);
        if !is_repeat {
            self.checked_source = leading_field(text).unwrap_or_default();
        }
        is_repeat
    }

    fn push(&mut self, record: &wire::Record) -> Result<()> {
        let (buffer, cursor) = (&mut self.buffer, record.cursor.as_str());
        let cursor_at = buffer.len()..buffer.len() + cursor.len();
        buffer.extend_from_slice(cursor.as_bytes());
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
            metadata: cursor_at.end..buffer.len(),
            cursor: cursor_at,
            key: std::mem::take(&mut self.key),
            payload: std::mem::take(&mut self.payload),
        });
        Ok(())
    }
}

/// The name and the value that `text` begins with.
fn leading_field(text: &[u8]) -> Option<&[u8]> {
    let start = text.iter().position(|byte| *byte == b':')? + 1;
    let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    text.get(..start + values.byte_offset())
}

impl<'de> DeserializeSeed<'de> for &mut Layout<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, records: D) -> Result<(), D::Error> {
        records.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Layout<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        while let Some(record) = &records.next_element_seed(self.reader(route_in_record))? {
            self.push(record).map_err(Error::custom)?;
        }
        Ok(())
    }
}

/// Reads a `T`, some of whose fields go to the layout.
struct ObjectReader<'a, 'b, T, F>(&'a mut Layout<'b>, F, PhantomData<T>);

impl<'de, T: DeserializeOwned, F: Fn(&str) -> Route> DeserializeSeed<'de>
    for ObjectReader<'_, '_, T, F>
{
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, object: D) -> Result<T, D::Error> {
        object.deserialize_map(self)
    }
}

impl<'de, T: DeserializeOwned, F: Fn(&str) -> Route> Visitor<'de> for ObjectReader<'_, '_, T, F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(Routed {
            fields,
            layout: self.0,
            route: self.1,
            current: Route::ToItsType,
            has_source: false,
        }))
    }
}

struct Routed<'a, 'b, A, F> {
    fields: A,
    layout: &'a mut Layout<'b>,
    route: F,
    current: Route,
    has_source: bool,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>, F: Fn(&str) -> Route> MapAccess<'de> for Routed<'_, '_, A, F> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        key: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(FieldName(name)) = self.fields.next_key()? {
            self.current = (self.route)(&name);
            let is_source = self.current == Route::Source;
            if is_source && std::mem::replace(&mut self.has_source, true) {
                return Err(Error::duplicate_field(SOURCE));
            }
            if !(is_source && self.layout.repeats_source(&name)) {
                return key.deserialize(StrDeserializer::new(&name)).map(Some);
            }
            self.fields.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, value: V) -> Result<V::Value, A::Error> {
        let layout = &mut *self.layout;
        let place = match self.current {
            Route::Key => &mut layout.key,
            Route::Payload => &mut layout.payload,
            Route::Records => {
                self.fields.next_value_seed(layout)?;
                return value.deserialize(SeqDeserializer::new(std::iter::empty::<()>()));
            }
            Route::ToItsType | Route::Source => return self.fields.next_value_seed(value),
        };
        *place = (self.fields).next_value_seed(base64_into(&mut layout.buffer))?;
        value.deserialize(BytesDeserializer::new(&[]))
    }
}
