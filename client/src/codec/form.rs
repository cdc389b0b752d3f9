//! What a type looks like in JSON, as far as the server's extractor cares. The derive supplies it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use uuid::Uuid;

use crate::runtime::{Name, Timestamp};

/// Ends the walk through a type that is flattened into itself.
const MAX_FLATTENING: usize = 8;

/// What a codec's bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Not known; they may be JSON.
    Unknown,
    /// The type's serde JSON.
    Json,
    /// A string or bytes, as they are.
    Text,
    /// Not JSON.
    Binary,
    /// A bare Avro datum, of the schema with this canonical form.
    Avro(Arc<str>),
}

/// The JSON of a type.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// Whatever its writer chose, as in a `serde_json::Value`.
    Any,
    /// That of a type which the derive cannot see into.
    Opaque,
    /// That of a field with `#[serde(with)]`.
    Custom {
        /// The Rust type is an integer or a boolean, which such a serializer seldom keeps.
        was_number: bool,
    },
    /// A boolean.
    Bool,
    /// An integer.
    Integer,
    /// A string.
    Text,
    /// The name of an enum's variant.
    Variant,
    /// Nanoseconds as a decimal string, which does not sort as the time does.
    Timestamp,
    /// A time of chrono, jiff or time, whose JSON varies with its precision and zone.
    ForeignTime,
    /// Something that the server takes for null, in words.
    Other(&'static str),
    /// A struct or an enum.
    Object(fn() -> Vec<Member>),
}

/// A field of a [`Form::Object`].
#[derive(Debug)]
pub struct Member {
    /// Empty for the content of a newtype or of a flattened field.
    path: &'static [&'static str],
    form: Form,
    rust_name: Option<&'static str>,
    named_key: Option<&'static str>,
    is_flattened: bool,
}

impl Member {
    /// A member at `path`.
    pub fn new(path: &'static [&'static str], form: Form) -> Self {
        Self {
            path,
            form,
            rust_name: None,
            named_key: None,
            is_flattened: false,
        }
    }

    /// Sets the field's name in Rust.
    pub fn named(mut self, name: &'static str) -> Self {
        self.rust_name = Some(name);
        self
    }

    /// Sets the named key that the field fills.
    pub fn filling(mut self, named_key: &'static str) -> Self {
        self.named_key = Some(named_key);
        self
    }

    /// Says that the field has `#[ww(flatten)]`.
    pub fn flattened(mut self) -> Self {
        self.is_flattened = true;
        self
    }
}

/// What a type has at a path.
pub(crate) enum Found {
    /// Never an [`Object`](Form::Object).
    Form(Form),
    /// A step of the path is the Rust name of a field that has this other name in JSON.
    Renamed(String),
    Missing,
}

impl Form {
    /// The form of a field of this form that has a serializer of its own.
    pub fn with_custom_serializer(self) -> Self {
        let was_number = matches!(self.at(""), Found::Form(Self::Integer | Self::Bool));
        Self::Custom { was_number }
    }

    /// What is at the dotted `path`.
    pub(crate) fn at(self, path: &str) -> Found {
        let steps: Vec<_> = path.split_terminator('.').collect();
        self.follow(&steps, MAX_FLATTENING)
    }

    fn follow(self, steps: &[&str], flattening: usize) -> Found {
        let members = match (self, steps) {
            (Self::Object(members), _) if flattening > 0 => members(),
            (Self::Object(_), _) => return Found::Missing,
            (form, []) => return Found::Form(form),
            (Self::Any | Self::Opaque | Self::Custom { .. }, _) => return Found::Form(Self::Any),
            _ => return Found::Missing,
        };
        let in_member = |member: &Member| match steps.strip_prefix(member.path) {
            Some(rest) if member.path.is_empty() => member.form.follow(rest, flattening - 1),
            Some(rest) => member.form.follow(rest, MAX_FLATTENING),
            None if member.path.starts_with(steps) => Found::Form(Self::Other("an object")),
            None if member.rust_name == steps.first().copied() => {
                Found::Renamed(member.path.join("."))
            }
            None => Found::Missing,
        };
        let found = members.iter().map(in_member);
        found.fold(Found::Missing, Found::or)
    }

    /// The path of each field that fills the named key `name`.
    pub(crate) fn paths_of_named_key(self, name: &str) -> Vec<Vec<&'static str>> {
        let Self::Object(members) = self else {
            return Vec::new();
        };
        let mut paths = Vec::new();
        for member in members() {
            if member.named_key == Some(name) {
                paths.push(member.path.to_vec());
            } else if member.is_flattened {
                let inner = member.form.paths_of_named_key(name);
                paths.extend(inner.iter().map(|rest| [member.path, rest].concat()));
            }
        }
        paths
    }
}

impl Found {
    /// Joins what two variants, or a struct and its flattened fields, have at one path.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Missing, found) | (found, Self::Missing) => found,
            (Self::Form(Form::Any), found) | (found, Self::Form(Form::Any)) => found,
            (Self::Renamed(_), found) | (found, Self::Renamed(_)) => found,
            (found @ Self::Form(Form::Other(_)), _) | (_, found @ Self::Form(Form::Other(_))) => {
                found
            }
            (Self::Form(one), Self::Form(other)) if discriminant(&one) == discriminant(&other) => {
                Self::Form(one)
            }
            _ => Self::Form(Form::Opaque),
        }
    }
}

/// A type whose JSON is known.
pub trait JsonForm {
    /// That JSON.
    fn form() -> Form;
}

macro_rules! forms {
    ($($form:expr => $([$($generics:tt)*] $ty:ty),+;)+) => {$($(
        impl<$($generics)*> JsonForm for $ty {
            fn form() -> Form {
                $form
            }
        }
    )+)+};
}

forms! {
    Form::Bool => [] bool;
    Form::Integer => [] u8, [] u16, [] u32, [] u64, [] u128, [] usize,
        [] i8, [] i16, [] i32, [] i64, [] i128, [] isize;
    Form::Text => [] str, [] &str, [] String, [] Cow<'_, str>, [] char, [] Name, [] Uuid;
    Form::Timestamp => [] Timestamp;
    Form::Other("a float") => [] f32, [] f64;
    Form::Other("an array") => [] Bytes, [T] [T], [T] Vec<T>, [T] VecDeque<T>, [T] BTreeSet<T>,
        [T, S] HashSet<T, S>, [T, const N: usize] [T; N], [A, B] (A, B), [A, B, C] (A, B, C);
    Form::Other("an object") => [] SystemTime, [] Duration;
    Form::Any => [] serde_json::Value, [] serde_json::Map<String, serde_json::Value>,
        [K, V] BTreeMap<K, V>, [K, V, S] HashMap<K, V, S>;
    T::form() => [T: JsonForm] Option<T>, [T: JsonForm + ?Sized] Box<T>,
        [T: JsonForm + ?Sized] Arc<T>;
}

#[cfg(feature = "chrono")]
forms!(Form::ForeignTime => [Tz: chrono::TimeZone] chrono::DateTime<Tz>;);
#[cfg(feature = "jiff")]
forms!(Form::ForeignTime => [] jiff::Timestamp, [] jiff::ZonedDateTime;);
#[cfg(feature = "time")]
forms!(Form::ForeignTime => [] time::OffsetDateTime, [] time::UtcDateTime;);
