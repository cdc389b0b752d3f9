//! Reads a JSON page into one buffer, so that it is used as a binary one is.
//!
//! The generated types do the reading. Their bulky fields go to the buffer instead, and reach them
//! empty, so that a record needs no allocation.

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
use crate::runtime::base64_into;
use crate::{Result, wire};

/// The field that holds the records in every reply that is a page.
pub(crate) const RECORDS: &str = "records";

/// The page, and the rest of the reply with its records left empty.
pub(crate) fn decode<R: DeserializeOwned>(reply: &Reply) -> Result<(PageData, R)> {
    let mut layout = Layout {
        buffer: reply.buffers.take(),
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
    Nowhere,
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
        "key_base64" => Route::Key,
        "payload_base64" => Route::Payload,
        // It names the Feed that was asked for, and a binary page does not have it.
        "source" => Route::Nowhere,
        _ => Route::ToItsType,
    }
}

#[derive(Default)]
struct Layout {
    buffer: Vec<u8>,
    entries: Vec<Entry>,
    /// Those of the record that was read last.
    key: Range<usize>,
    payload: Range<usize>,
}

impl Layout {
    fn reader<T, F: Fn(&str) -> Route>(&mut self, route: F) -> ObjectReader<'_, T, F> {
        ObjectReader(self, route, PhantomData)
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
            key: self.key.clone(),
            payload: self.payload.clone(),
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
        while let Some(record) = &records.next_element_seed(self.reader(route_in_record))? {
            self.push(record).map_err(Error::custom)?;
        }
        Ok(())
    }
}

/// Reads a `T`, some of whose fields go to the layout.
struct ObjectReader<'a, T, F>(&'a mut Layout, F, PhantomData<T>);

impl<'de, T: DeserializeOwned, F: Fn(&str) -> Route> DeserializeSeed<'de>
    for ObjectReader<'_, T, F>
{
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, object: D) -> Result<T, D::Error> {
        object.deserialize_map(self)
    }
}

impl<'de, T: DeserializeOwned, F: Fn(&str) -> Route> Visitor<'de> for ObjectReader<'_, T, F> {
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
        }))
    }
}

struct Routed<'a, A, F> {
    fields: A,
    layout: &'a mut Layout,
    route: F,
    current: Route,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>, F: Fn(&str) -> Route> MapAccess<'de> for Routed<'_, A, F> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        key: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(FieldName(name)) = self.fields.next_key()? {
            self.current = (self.route)(&name);
            if self.current != Route::Nowhere {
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
            Route::ToItsType | Route::Nowhere => return self.fields.next_value_seed(value),
        };
        *place = (self.fields).next_value_seed(base64_into(&mut layout.buffer))?;
        value.deserialize(BytesDeserializer::new(&[]))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::error::Error as _;
    use std::sync::Arc;

    use serde_json::json;
    use uuid::Uuid;

    use super::*;
    use crate::runtime::Base64;
    use crate::{RawRecord, Timestamp};

    type Fetched = <wire::ReaderTemporaryFetch as crate::runtime::Operation>::Response;

    fn read(records: &[String]) -> Result<Vec<wire::Record>> {
        let body = format!(r#"{{"records":[{}],"next_cursor":"z"}}"#, records.join(","));
        let (page, rest): (_, Fetched) = decode(&Reply {
            headers: Default::default(),
            body: body.into(),
            buffers: Default::default(),
        })?;
        assert_eq!(
            (rest.records.len(), rest.next_cursor),
            (0, Some("z".into()))
        );
        let page = Arc::new(page);
        let whole = |index| {
            let raw = RawRecord::new(&page, index);
            let entry = |(name, value): (&str, &[u8])| (name.into(), value.to_vec().into());
            wire::Record::new(
                raw.cursor(),
                raw.message_id(),
                raw.producer_id(),
                raw.sequence(),
                raw.event_time(),
                raw.ingest_time(),
                raw.key_bytes(),
                raw.payload_bytes(),
                BTreeMap::from_iter(raw.metadata().map(entry)),
            )
        };
        Ok((0..page.entries.len()).map(whole).collect())
    }

    fn random_record(random: &mut fastrand::Rng) -> wire::Record {
        let mut bytes = |most| {
            Base64::from(Vec::from_iter(
                (0..random.usize(..most)).map(|_| random.u8(..)),
            ))
        };
        let (key, payload) = (bytes(20), bytes(200));
        let metadata = ["source", "key_base64"].map(|name| (name.into(), bytes(9)));
        wire::Record::new(
            random.u64(..).to_string(),
            Uuid::from_u128(random.u128(..)),
            Uuid::from_u128(random.u128(..)),
            random.u64(..),
            Timestamp::from_nanos(random.i64(..)),
            Timestamp::from_nanos(random.i64(..)),
            key,
            payload,
            BTreeMap::from_iter(metadata.into_iter().take(random.usize(..3))),
        )
    }

    fn fields_of(record: &wire::Record) -> Vec<String> {
        let fields: serde_json::Map<_, _> = serde_json::from_value(json!(record)).unwrap();
        Vec::from_iter(
            fields
                .iter()
                .map(|(name, value)| format!("{name:?}:{value}")),
        )
    }

    #[test]
    fn records_are_whole_in_any_order_of_fields_and_with_escapes() {
        let mut random = fastrand::Rng::with_seed(5);
        let records = Vec::from_iter((0..200).map(|_| random_record(&mut random)));
        let text = |record| {
            let mut fields = fields_of(record);
            fields.push(r#""source":{"key_base64":"AA=="}"#.into());
            fields.push(r#""new":{"payload_base64":"AA==","records":[]}"#.into());
            random.shuffle(&mut fields);
            let text = format!("{{{}}}", fields.join(" , "));
            match random.bool() {
                true => text.replace('/', "\\/").replace('_', "\\u005f"),
                false => text,
            }
        };
        assert_eq!(
            read(&Vec::from_iter(records.iter().map(text))).unwrap(),
            records
        );
    }

    #[test]
    fn a_record_never_gets_the_bytes_of_the_one_before() {
        let good = fields_of(&random_record(&mut fastrand::Rng::with_seed(6)));
        for name in ["key_base64", "payload_base64"] {
            let others = good
                .iter()
                .filter(|field| !field.starts_with(&format!("{name:?}")));
            for values in [&[][..], &["null"], &["\"*\""], &["[1]"], &["\"AA==\""; 2]] {
                let own = values.iter().map(|value| format!("{name:?}:{value}"));
                let bad = Vec::from_iter(others.clone().cloned().chain(own));
                let records = [&good, &bad].map(|fields| format!("{{{}}}", fields.join(",")));
                let error = read(&records).unwrap_err();
                assert!(
                    error.source().unwrap().to_string().contains(name),
                    "{error:?}"
                );
            }
        }
    }
}
