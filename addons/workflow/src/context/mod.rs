//! The data that an instance carries, and changes to it.

mod merge;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use whitewater_client::codec::{Codec, Json};
use whitewater_client::{CodecError, Error, ErrorKind, Result};

pub(crate) use self::merge::write_back;
use crate::limits::{MAX_CONTEXT_BYTES, MAX_CONTEXT_DEPTH};

pub(crate) type Context = BTreeMap<String, Value>;

/// With some of its features on, serde_json reads an object with such a key as something else, or
/// fails. A row that could not be read would stop the search for work in its whole store.
const RESERVED_PREFIX: &str = "$serde_json::private::";

/// A type that can stand for a context or a part of one: a serde type that is a JSON object.
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

/// Null, which is how `()` is written, is an empty context.
pub(crate) fn to_context<C: Data>(data: &C) -> Result<Context> {
    // The codec refuses what JSON would silently alter, such as a NaN.
    let mut json = Vec::new();
    Json.encode(data, &mut json)?;
    // It lets through an integer of over 64 bits, which parsing would round.
    let exact = serde_json::to_value(data).map_err(CodecError::new)?;
    check_keys_within(&exact).map_err(Error::invalid)?;
    let parsed = serde_json::from_slice::<Option<Context>>(&json);
    let context = parsed
        .map_err(|error| Error::invalid("a context must be a JSON object").with_source(error))?;
    Ok(context.unwrap_or_default())
}

pub(crate) fn from_context<C: Data>(context: &Context) -> Result<C> {
    serde_json::to_value(context)
        .and_then(serde_json::from_value)
        .map_err(|error| {
            let message = format!("the context is not a `{}`", std::any::type_name::<C>());
            Error::new(ErrorKind::Codec, message).with_source(error)
        })
}

pub(crate) fn check_context(context: &Context) -> Result<(), String> {
    check_depth(context)?;
    context.iter().try_for_each(check_key)?;
    match json_len(context) {
        ..=MAX_CONTEXT_BYTES => Ok(()),
        size => Err(format!(
            "the context would have {size} bytes, and the limit is {MAX_CONTEXT_BYTES}"
        )),
    }
}

pub(crate) fn check_depth(context: &Context) -> Result<(), String> {
    match context
        .iter()
        .find(|(_, value)| nests_deeper(value, MAX_CONTEXT_DEPTH))
    {
        Some((key, _)) => Err(format!(
            "`{key}` would nest more than {MAX_CONTEXT_DEPTH} levels deep"
        )),
        None => Ok(()),
    }
}

fn check_key((key, value): (&String, &Value)) -> Result<(), String> {
    if key.starts_with(RESERVED_PREFIX) {
        return Err(format!("no key may begin with `{RESERVED_PREFIX}`"));
    }
    check_keys_within(value)
}

fn check_keys_within(value: &Value) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter().try_for_each(check_keys_within),
        Value::Object(fields) => fields.iter().try_for_each(check_key),
        _ => Ok(()),
    }
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => true,
        Value::Array(items) => items.iter().any(|item| nests_deeper(item, levels - 1)),
        Value::Object(fields) => fields.values().any(|field| nests_deeper(field, levels - 1)),
        _ => false,
    }
}

/// The length of `value` as compact JSON.
pub(crate) fn json_len(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).expect("our own types are always valid JSON");
    counter.0
}

/// The top-level keys of a context that a step set or removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) set: Context,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) removed: BTreeSet<String>,
}

impl Changes {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also sets `key`.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.put(key.into(), Some(value.into()));
        self
    }

    /// Also removes `key`.
    #[must_use]
    pub fn remove(mut self, key: impl Into<String>) -> Self {
        self.put(key.into(), None);
        self
    }

    /// Whether no key is set or removed.
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.removed.is_empty()
    }

    pub(crate) fn diff(before: &Context, mut after: Context) -> Self {
        let removed = before
            .keys()
            .filter(|key| !after.contains_key(*key))
            .cloned()
            .collect();
        after.retain(|key, value| before.get(key) != Some(value));
        Self {
            set: after,
            removed,
        }
    }

    /// `None` removes the key.
    pub(crate) fn put(&mut self, key: String, value: Option<Value>) {
        if let Some(value) = value {
            self.removed.remove(&key);
            self.set.insert(key, value);
        } else {
            self.set.remove(&key);
            self.removed.insert(key);
        }
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = (String, Option<Value>)> {
        let set = self.set.into_iter().map(|(key, value)| (key, Some(value)));
        set.chain(self.removed.into_iter().map(|key| (key, None)))
    }

    pub(crate) fn absorb(&mut self, later: Self) {
        later
            .into_entries()
            .for_each(|(key, value)| self.put(key, value));
    }

    /// A copy of `context` with these changes.
    pub(crate) fn applied_to(&self, context: &Context) -> Context {
        let mut changed = context.clone();
        self.clone().apply_to(&mut changed);
        changed
    }

    pub(crate) fn apply_to(self, context: &mut Context) {
        context.retain(|key, _| !self.removed.contains(key));
        context.extend(self.set);
    }
}
