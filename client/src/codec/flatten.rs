//! What the expansion of `#[ww(flatten)]` calls, and how the derive asks about a field's type.

use std::marker::PhantomData;
use std::sync::Arc;

use super::form::{Form, JsonForm};
use super::{Class, NamedKeyDef, ToValue, Value, WwCodec};
use crate::wire::limits::MAX_NAMED_KEYS;

/// Asks about `T`. An inherent function answers where its bound holds, and [`Fallback`] elsewhere.
#[derive(Debug)]
pub struct Probe<T: ?Sized>(PhantomData<T>);

/// The answers of a [`Probe`] for a type that says nothing.
pub trait Fallback {
    /// The type has no marks.
    fn marks() {}

    /// Its JSON is unknown.
    fn form() -> Form {
        Form::Opaque
    }

    /// It cannot be a named key's value, which the expansion reports elsewhere.
    fn class<T>(_: &T) -> Class {
        Class::Plain
    }

    /// It has no JSON Schema.
    fn schema() -> Option<serde_json::Value> {
        None
    }
}

impl<T: ?Sized> Fallback for Probe<T> {}

impl<T: ToValue> Probe<T> {
    /// What the value stands for.
    pub fn class(value: &T) -> Class {
        value.class()
    }
}

impl<T: JsonForm + ?Sized> Probe<T> {
    /// The type's JSON.
    pub fn form() -> Form {
        T::form()
    }
}

#[cfg(feature = "registry")]
impl<T: schemars::JsonSchema> Probe<T> {
    /// The schema of what the type writes.
    pub fn schema() -> Option<serde_json::Value> {
        Some(super::compat::written_by::<T>().to_value())
    }
}

impl<T: Marked + ?Sized> Probe<T> {
    /// The type has marks.
    pub fn marks() -> HasMarks {
        HasMarks
    }
}

/// A type with `#[ww]` marks on its fields.
pub trait Marked {}

impl<T: Marked> Marked for Option<T> {}
impl<T: Marked> Marked for Box<T> {}
impl<T: Marked> Marked for Arc<T> {}

/// The answer that fails [`require_choice`].
#[derive(Debug)]
pub struct HasMarks;

/// The answer for a type `T` without marks.
#[diagnostic::on_unimplemented(
    message = "`{T}` has `#[ww]` marks, which would be ignored here",
    label = "say what becomes of its marks",
    note = "add `#[ww(flatten)]` to use its key, event time, metadata and named keys, or `#[ww(ignore_marks)]` to leave them out"
)]
pub trait NoMarks<T: ?Sized> {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> NoMarks<T> for () {}

/// Compiles only if the [`Probe`] of `T` found no marks.
pub fn require_choice<T: ?Sized, Answer: NoMarks<T>>(_: Answer) {}

/// The named keys of a type and of its flattened fields, joined at compile time.
#[derive(Debug)]
pub struct NamedKeys {
    keys: [NamedKeyDef; MAX_NAMED_KEYS],
    len: usize,
}

impl NamedKeys {
    /// `own`, and then the rest of the keys that each field of each variant has.
    ///
    /// It runs only in a constant, so a panic is a compile error.
    pub const fn join(own: &[NamedKeyDef], mut variants: &[&[&[NamedKeyDef]]]) -> Self {
        let mut joined = Self {
            keys: [NamedKeyDef::new("", false); MAX_NAMED_KEYS],
            len: 0,
        };
        joined.add(own, &mut [false; MAX_NAMED_KEYS]);
        while let [variant, later @ ..] = variants {
            let (mut fields, mut is_filled) = (*variant, [false; MAX_NAMED_KEYS]);
            while let [keys, later @ ..] = fields {
                joined.add(keys, &mut is_filled);
                fields = later;
            }
            variants = later;
        }
        joined
    }

    const fn add(&mut self, mut keys: &[NamedKeyDef], is_filled: &mut [bool; MAX_NAMED_KEYS]) {
        while let [key, later @ ..] = keys {
            let mut at = 0;
            // Names are in lower case, and `==` is not `const`.
            while at < self.len && !self.keys[at].name.eq_ignore_ascii_case(key.name) {
                at += 1;
            }
            if at == self.len {
                assert!(
                    at < MAX_NAMED_KEYS,
                    "with those of its flattened fields, this type has more named keys than a StateStore takes"
                );
                self.keys[at] = *key;
                self.len += 1;
            }
            assert!(
                !is_filled[at],
                "a flattened field repeats the name of a named key; rename one with `index = \"name\"` or `unique = \"name\"`"
            );
            assert!(
                self.keys[at].unique == key.unique,
                "a named key is `unique` in one variant and `index` in another"
            );
            is_filled[at] = true;
            keys = later;
        }
    }

    /// The keys.
    pub const fn as_slice(&self) -> &[NamedKeyDef] {
        self.keys.split_at(self.len).0
    }
}

/// Puts the named values of flattened `content` at their places among `keys`.
pub fn fill_named_values<T: WwCodec>(content: &T, keys: &[NamedKeyDef], values: &mut [Value]) {
    for (key, value) in T::NAMED_KEYS.iter().zip(content.named_values()) {
        if let Some((_, slot)) = keys.iter().zip(&mut *values).find(|(own, _)| *own == key) {
            *slot = value;
        }
    }
}
