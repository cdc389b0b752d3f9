//! Reads and writes enums and tagged unions. Only an unknown tag gives an unknown case: a known case that is
//! malformed is an error.

use serde::de::{DeserializeOwned, Error};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::object::{Object, within};
use super::text::deserialize_text;

/// Deserializes an enum that has a value for every string.
pub fn deserialize_enum<'de, T: for<'a> From<&'a str>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserialize_text(deserializer, "a string", |text| Ok::<_, !>(text.into()))
}

/// Serializes `{"<tag>": "<name>", ...fields}`.
pub fn internal<S: Serializer>(
    serializer: S,
    tag: &str,
    name: &str,
    fields: &impl Object,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry(tag, name)?;
    fields.write(&mut map)?;
    map.end()
}

/// Serializes an object of one entry: an externally tagged case, or an internal tag on its own.
pub fn entry<S: Serializer>(
    serializer: S,
    key: &str,
    value: &(impl Serialize + ?Sized),
) -> Result<S::Ok, S::Error> {
    serializer.collect_map([(key, value)])
}

/// A case whose tag has been read, and whose content has not yet been given a type.
#[derive(Debug)]
pub struct Case {
    name: String,
    tag: Option<&'static str>,
    whole: Value,
}

impl Case {
    /// Reads a case that is named by its `tag` field, or, with no `tag`, by its only key or its text.
    pub fn read<'de, D: Deserializer<'de>>(
        deserializer: D,
        tag: Option<&'static str>,
    ) -> Result<Self, D::Error> {
        let whole = Value::deserialize(deserializer)?;
        let name = match (tag, &whole) {
            (Some(tag), _) => whole.get(tag).and_then(Value::as_str),
            (None, Value::Object(entries)) if entries.len() == 1 => {
                entries.keys().next().map(String::as_str)
            }
            (None, _) => whole.as_str(),
        };
        let name = name.map(str::to_owned).ok_or_else(|| match tag {
            Some(tag) => Error::custom(format_args!("expected an object with a string `{tag}`")),
            None => Error::custom("expected a string, or an object with one key"),
        })?;
        Ok(Self { name, tag, whole })
    }

    /// The name of the case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The content of a known case.
    pub fn content<T: DeserializeOwned, E: Error>(self) -> Result<T, E> {
        let Value::Object(mut entries) = self.whole else {
            return Err(within(&self.name, &"expected a value for this case"));
        };
        let removed = entries.remove(self.tag.unwrap_or(&self.name));
        let content = match self.tag {
            Some(_) => Value::Object(entries),
            None => removed.unwrap_or_default(),
        };
        T::deserialize(content).map_err(|cause| within(&self.name, &cause))
    }

    /// `value`, if this is a well-formed case without content.
    pub fn unit<T, E: Error>(self, value: T) -> Result<T, E> {
        match (self.tag, self.whole.get(&self.name)) {
            (Some(_), _) | (None, None | Some(Value::Null)) => Ok(value),
            (None, Some(_)) => Err(within(&self.name, &"expected no value for this case")),
        }
    }

    /// The whole of an unknown case, tag included.
    pub fn unknown(self) -> Value {
        self.whole
    }
}
