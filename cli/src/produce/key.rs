//! Checks that a line is a JSON object and finds its key, without building the object.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, anyhow, bail};
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The value at `path`: a string's text, or a number or boolean as it is written.
///
/// A field whose own name has dots comes before a nested one.
pub fn key_at<'a>(line: &'a [u8], path: &str) -> Result<Cow<'a, str>> {
    let line = simdutf8::compat::from_utf8(line)
        .map_err(|error| anyhow!("the line is not UTF-8 at byte {}", error.valid_up_to() + 1))?;
    let Some(value) = find(line, path).map_err(|error| malformed(line, &error))? else {
        bail!("the line has no field {path:?}{}", other_fields(line));
    };
    let unfit = match value.as_bytes() {
        b"null" => "null",
        b"\"\"" => "empty",
        [b'{', ..] => "an object",
        [b'[', ..] => "an array",
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => {
            return Ok(value[1..=text.len()].into());
        }
        [b'"', ..] => match serde_json::from_str::<String>(value) {
            Ok(text) => return Ok(text.into()),
            Err(_) => "not valid Unicode",
        },
        _ => return Ok(value.into()),
    };
    bail!("the field {path:?} is {unfit}; a key is a non-empty string, a number or a boolean")
}

fn find<'a>(object: &'a str, path: &str) -> serde_json::Result<Option<&'a str>> {
    let field = |name| {
        let mut json = serde_json::Deserializer::from_str(object);
        let value = json.deserialize_map(ValueOf(name))?;
        json.end().map(|()| value.map(RawValue::get))
    };
    match (field(path)?, path.split_once('.')) {
        (None, Some((outer, rest))) => match field(outer)? {
            Some(inner) if inner.starts_with('{') => find(inner, rest),
            _ => Ok(None),
        },
        (value, _) => Ok(value),
    }
}

/// serde_json counts lines from the start of its own input, which would mislead here.
fn malformed(line: &str, error: &serde_json::Error) -> anyhow::Error {
    if line.contains("}\r") {
        return anyhow!("lines must end with LF or CRLF, and here one ends with a CR alone");
    }
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    anyhow!(
        "expected one JSON object per line: {cause:.200} at column {}",
        error.column().max(1)
    )
}

fn other_fields(line: &str) -> String {
    const SHOWN: usize = 10;
    let object: BTreeMap<String, IgnoredAny> = serde_json::from_str(line).unwrap_or_default();
    let names = object
        .keys()
        .take(SHOWN)
        .map(|name| format!("{:?}", format!("{name:.64}")));
    let names: Vec<_> = names
        .chain((object.len() > SHOWN).then(|| "...".into()))
        .collect();
    match names.is_empty() {
        true => String::new(),
        false => format!(" (it has {})", names.join(", ")),
    }
}

struct ValueOf<'f>(&'f str);

impl<'de> Visitor<'de> for ValueOf<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut value = None;
        while let Some(is_wanted) = object.next_key_seed(Named(self.0))? {
            if !is_wanted {
                object.next_value::<IgnoredAny>()?;
            } else if value.replace(object.next_value()?).is_some() {
                return Err(Error::custom(format_args!(
                    "the field {:?} comes twice",
                    self.0
                )));
            }
        }
        Ok(value)
    }
}

/// Whether a field has this name.
struct Named<'f>(&'f str);

impl<'de> DeserializeSeed<'de> for Named<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<bool, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for Named<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }
}
