//! Reads and writes the JSON objects of a contract.
//!
//! serde's derive is more lenient than a contract: it reads an array as a struct, and makes no
//! difference between a key that is absent and one that is null. Generated types use this instead.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A struct that is a JSON object on the wire.
pub trait Object: Sized {
    /// The wire names of its fields.
    const FIELDS: &[&str];

    /// Whether keys that are not among [`FIELDS`](Self::FIELDS) are kept.
    const KEEPS_REST: bool = false;

    /// Builds it from the entries of an object.
    fn read<'de, A: MapAccess<'de>>(fields: Fields<A>) -> Result<Self, A::Error>;

    /// Adds its entries to an object.
    fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error>;
}

/// Serializes `value` as an object.
pub fn serialize<S: Serializer>(value: &impl Object, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    value.write(&mut map)?;
    map.end()
}

/// Adds a field's entry.
#[inline]
pub fn write<M: SerializeMap>(
    map: &mut M,
    name: &str,
    value: &impl Serialize,
) -> Result<(), M::Error> {
    map.serialize_entry(name, value)
}

/// As [`write()`], unless the value is `None`.
#[inline]
pub fn write_some<M: SerializeMap>(
    map: &mut M,
    name: &str,
    value: &Option<impl Serialize>,
) -> Result<(), M::Error> {
    match value {
        Some(value) => write(map, name, value),
        None => Ok(()),
    }
}

/// Adds the entries that an object keeps beside its `fields`.
pub fn write_rest<M: SerializeMap>(
    map: &mut M,
    fields: &[&str],
    rest: &BTreeMap<String, impl Serialize>,
) -> Result<(), M::Error> {
    rest.iter().try_for_each(|(name, value)| {
        if fields.contains(&name.as_str()) {
            let problem = format_args!("`{name}` is a field, and cannot be among the other keys");
            return Err(serde::ser::Error::custom(problem));
        }
        map.serialize_entry(name, value)
    })
}

/// Deserializes an object, and nothing else, as a `T`.
pub fn deserialize<'de, T: Object, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_map(ObjectVisitor(PhantomData))
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Object> Visitor<'de> for ObjectVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        let keys = Keys {
            names: T::FIELDS,
            next: 0,
            other: T::KEEPS_REST.then(String::new),
        };
        T::read(Fields { map, keys })
    }
}

/// The entries of an object that is being read.
#[derive(Debug)]
pub struct Fields<A> {
    map: A,
    keys: Keys,
}

impl<'de, A: MapAccess<'de>> Fields<A> {
    /// Moves to the next key and gives its index in [`Object::FIELDS`], or one past the end.
    #[inline]
    pub fn next_key(&mut self) -> Result<Option<usize>, A::Error> {
        self.map.next_key_seed(&mut self.keys)
    }

    /// Reads the value of the current field into its slot.
    #[inline]
    pub fn read<T: Deserialize<'de>>(&mut self, slot: &mut Option<T>) -> Result<(), A::Error> {
        if slot.is_some() {
            return Err(Error::duplicate_field(self.keys.current()));
        }
        let value = self.map.next_value();
        *slot = Some(value.map_err(|cause| within(self.keys.current(), &cause))?);
        Ok(())
    }

    /// Passes over the value of an unknown key.
    pub fn skip(&mut self) -> Result<(), A::Error> {
        self.map.next_value().map(|IgnoredAny| ())
    }

    /// Keeps the value of an unknown key.
    pub fn keep<T: Deserialize<'de>>(
        &mut self,
        rest: &mut BTreeMap<String, T>,
    ) -> Result<(), A::Error> {
        let name = self.keys.other.replace(String::new()).unwrap_or_default();
        let value = self.map.next_value().map_err(|e| within(&name, &e))?;
        rest.insert(name, value);
        Ok(())
    }

    /// The value of a field that must have been present.
    #[inline]
    pub fn required<T>(&self, slot: Option<T>, name: &'static str) -> Result<T, A::Error> {
        slot.ok_or_else(|| Error::missing_field(name))
    }
}

/// Names the field in an error that is on its way out.
#[cold]
pub(super) fn within<E: Error>(name: &str, cause: &dyn Display) -> E {
    E::custom(format_args!("{name}: {cause}"))
}

#[derive(Debug)]
struct Keys {
    names: &'static [&'static str],
    /// One past the last field seen. Servers keep to one order, so it is nearly always the next.
    next: usize,
    /// The last unknown key, if the object keeps those.
    other: Option<String>,
}

impl Keys {
    fn current(&self) -> &'static str {
        let index = self.next.wrapping_sub(1);
        self.names.get(index).copied().unwrap_or_default()
    }
}

impl<'de> DeserializeSeed<'de> for &mut Keys {
    type Value = usize;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for &mut Keys {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    #[inline]
    fn visit_str<E: Error>(self, key: &str) -> Result<usize, E> {
        let index = match self.names.get(self.next) {
            Some(name) if *name == key => Some(self.next),
            _ => self.names.iter().position(|name| *name == key),
        };
        match (index, &mut self.other) {
            (Some(index), _) => self.next = index + 1,
            (None, Some(other)) => key.clone_into(other),
            (None, None) => {}
        }
        Ok(index.unwrap_or(self.names.len()))
    }
}
