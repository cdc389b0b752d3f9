//! The typed values that StateStore named keys and Index fields hold.

use std::time::SystemTime;
use std::{borrow::Cow, fmt, marker::PhantomData};

use bytes::Bytes;
use uuid::Uuid;

use super::CodecError;
use crate::runtime::{Name, TimeOutOfRange, Timestamp};

/// One part of a named key, or one field of an Index entry.
///
/// Values compare as the server sorts them: by kind in the order below, then within the kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// No value. A tuple that contains it claims no unique key.
    Null,
    /// A boolean.
    Bool(bool),
    /// A signed integer.
    I64(i64),
    /// Raw bytes.
    Bytes(Bytes),
    /// UTF-8 text.
    Text(String),
}

impl Value {
    /// What the server extracts from `json`, or `None` where it gives up and takes null.
    pub(crate) fn from_json(json: serde_json::Value) -> Option<Self> {
        match json {
            serde_json::Value::Null => Some(Self::Null),
            serde_json::Value::Bool(flag) => Some(Self::Bool(flag)),
            serde_json::Value::String(text) => Some(Self::Text(text)),
            other => other.as_i64().map(Self::I64),
        }
    }
}

/// What a [`Value`] stands for, which decides whether a field of a record holds it in that form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Itself.
    Plain,
    /// A UUID, which a serializer may write in several ways.
    Uuid,
    /// Itself in JSON, and so with quotes in a key or in metadata.
    Json,
    /// A variant of an enum.
    Variant,
    /// A time, in nanoseconds.
    Time,
    /// A time beyond the nearer end of a [`Timestamp`]'s range, which stands in for it.
    TimeOutOfRange,
}

impl Class {
    /// The class of a newtype that is encoded as JSON.
    pub fn as_json(self) -> Self {
        match self {
            Self::Plain | Self::Uuid => Self::Json,
            other => other,
        }
    }

    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::TimeOutOfRange)
    }

    /// Fails unless a row can be listed under the value.
    pub fn check(self, named_key: &str) -> Result<(), CodecError> {
        if self == Self::TimeOutOfRange {
            let message =
                format!("the named key `{named_key}` takes only times in the years 1677 to 2262");
            return Err(CodecError::new(message));
        }
        Ok(())
    }
}

/// A value in a query, with what its type knows of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub(crate) value: Value,
    pub(crate) class: Class,
    pub(crate) is_ordered: bool,
}

impl Term {
    pub(crate) fn of<T: ToValue + ?Sized>(value: &T) -> Self {
        Self {
            value: value.to_value(),
            class: value.class(),
            is_ordered: value.is_ordered(),
        }
    }
}

/// A type that the server can index.
///
/// Floats are left out because the server has no such kind, and `u64`, `usize` and the 128-bit
/// integers because they do not always fit its `i64`.
///
/// `#[derive(WwCodec)]` implements it for newtypes and unit enums. An implementation of your own
/// should give the value that the type has in JSON, so that Indexes find it too.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a named key or an Index field",
    label = "the server cannot index this type",
    note = "it indexes booleans, integers that fit `i64`, text and bytes; store a float as a scaled integer",
    note = "derive `WwCodec` for a newtype or a unit enum, or implement `whitewater_client::codec::ToValue`",
    note = "the times of chrono, jiff and time need the client's feature of that name"
)]
pub trait ToValue {
    /// The value as the server holds it.
    fn to_value(&self) -> Value;

    /// Whether values sort as the type does. If not, a range of them is refused.
    fn is_ordered(&self) -> bool {
        true
    }

    #[doc(hidden)]
    fn class(&self) -> Class {
        Class::Plain
    }
}

macro_rules! to_value {
    ($($($type:ty),+ => |$this:ident| $value:expr;)+) => {$($(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                let $this = self;
                $value
            }
        }
    )+)+};
}

to_value! {
    Value => |value| value.clone();
    bool => |flag| Value::Bool(*flag);
    i64 => |number| Value::I64(*number);
    i8, i16, i32, u8, u16, u32 => |number| Value::I64(i64::from(*number));
    str, String, Cow<'_, str> => |text| Value::Text(text.to_string());
    [u8], Vec<u8> => |bytes| Value::Bytes(Bytes::copy_from_slice(bytes));
    Bytes => |bytes| Value::Bytes(bytes.clone());
    Name => |name| Value::Text(name.to_string());
}

/// Text, as in a JSON payload: it sorts like the UUID, and range reads fail on zero bytes.
impl ToValue for Uuid {
    fn to_value(&self) -> Value {
        Value::Text(self.to_string())
    }

    fn class(&self) -> Class {
        Class::Uuid
    }
}

/// Implements `ToValue` from an expression for the time's `Result<Timestamp, TimeOutOfRange>`.
macro_rules! times {
    ($([$($generics:tt)*] $type:ty => |$this:ident| $timestamp:expr;)+) => {$(
        impl<$($generics)*> ToValue for $type {
            fn to_value(&self) -> Value {
                let $this = self;
                Value::I64($timestamp.unwrap_or_else(TimeOutOfRange::nearest).as_nanos())
            }

            fn class(&self) -> Class {
                let $this = self;
                $timestamp.map_or(Class::TimeOutOfRange, |_| Class::Time)
            }
        }
    )+};
}

times! {
    [] Timestamp => |time| Ok::<_, TimeOutOfRange>(*time);
    [] SystemTime => |time| Timestamp::checked_from(*time);
}
#[cfg(feature = "chrono")]
times!([Tz: chrono::TimeZone] chrono::DateTime<Tz> => |time| Timestamp::try_from(time.clone()););
#[cfg(feature = "jiff")]
times! {
    [] jiff::Timestamp => |time| Timestamp::try_from(*time);
    [] jiff::ZonedDateTime => |time| Timestamp::try_from(time.timestamp());
}
#[cfg(feature = "time")]
times! {
    [] time::OffsetDateTime => |time| Timestamp::try_from(*time);
    [] time::UtcDateTime => |time| Timestamp::try_from(*time);
}

impl<const N: usize> ToValue for [u8; N] {
    fn to_value(&self) -> Value {
        self.as_slice().to_value()
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }

    fn is_ordered(&self) -> bool {
        self.as_ref().is_none_or(T::is_ordered)
    }

    fn class(&self) -> Class {
        self.as_ref().map_or(Class::Plain, T::class)
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }

    fn is_ordered(&self) -> bool {
        T::is_ordered(self)
    }

    fn class(&self) -> Class {
        T::class(self)
    }
}

/// The whole value of a named key, or values for an Index's fields: one part, or a tuple of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a named key or an Index field",
    label = "the server cannot index this type",
    note = "it indexes booleans, integers that fit `i64`, text and bytes, and tuples of those; store a float as a scaled integer",
    note = "derive `WwCodec` for a newtype or a unit enum, or implement `whitewater_client::codec::ToValue`"
)]
pub trait ToTuple {
    /// The parts, in order.
    fn to_tuple(&self) -> Vec<Value>;

    #[doc(hidden)]
    fn to_terms(&self) -> Vec<Term> {
        self.to_tuple().iter().map(Term::of).collect()
    }
}

/// A tuple whose parts' types are known, so that a query can take them one at a time.
pub trait Parts {
    /// The first part.
    type First: ToValue;
    /// The parts after it, or `()`.
    type Rest;
}

impl<T: ToValue> ToTuple for T {
    fn to_tuple(&self) -> Vec<Value> {
        vec![self.to_value()]
    }

    fn to_terms(&self) -> Vec<Term> {
        vec![Term::of(self)]
    }
}

impl<T: ToValue> Parts for T {
    type First = T;
    type Rest = ();
}

impl ToTuple for Vec<Value> {
    fn to_tuple(&self) -> Vec<Value> {
        self.clone()
    }
}

impl Parts for Vec<Value> {
    type First = Value;
    type Rest = Self;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: ToValue, $($rest: ToValue),*> ToTuple for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn to_tuple(&self) -> Vec<Value> {
                let ($first, $($rest),*) = self;
                vec![$first.to_value(), $($rest.to_value()),*]
            }

            #[allow(non_snake_case)]
            fn to_terms(&self) -> Vec<Term> {
                let ($first, $($rest),*) = self;
                vec![Term::of($first), $(Term::of($rest)),*]
            }
        }

        impl<$first: ToValue, $($rest),*> Parts for ($first, $($rest),*) {
            type First = $first;
            type Rest = ($($rest,)*);
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// A named key as a type declares it, in `WwCodec::NAMED_KEYS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamedKeyDef {
    /// The key's name in the store.
    pub name: &'static str,
    /// Whether at most one row may hold each value.
    pub unique: bool,
}

impl NamedKeyDef {
    /// A named key called `name`.
    pub const fn new(name: &'static str, unique: bool) -> Self {
        Self { name, unique }
    }
}

/// A named key of rows of type `V`, whose values have type `T`.
///
/// `#[derive(WwCodec)]` makes one constant for each `#[ww(index)]` or `#[ww(unique)]` field.
pub struct NamedKey<V, T> {
    def: NamedKeyDef,
    types: PhantomData<fn(&V) -> T>,
}

impl<V, T> NamedKey<V, T> {
    /// A named key called `name`.
    pub const fn new(name: &'static str, unique: bool) -> Self {
        Self {
            def: NamedKeyDef::new(name, unique),
            types: PhantomData,
        }
    }

    /// The key's name in the store.
    pub const fn name(self) -> &'static str {
        self.def.name
    }

    /// Whether at most one row may hold each value.
    pub const fn is_unique(self) -> bool {
        self.def.unique
    }

    /// The same key, in rows of a type that holds a `V` under `#[ww(flatten)]`.
    pub const fn flattened<Outer>(self) -> NamedKey<Outer, T> {
        NamedKey::new(self.def.name, self.def.unique)
    }

    /// The key without its types.
    pub const fn def(self) -> NamedKeyDef {
        self.def
    }
}

impl<V, T> Clone for NamedKey<V, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V, T> Copy for NamedKey<V, T> {}

impl<V, T> fmt::Debug for NamedKey<V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NamedKey").field(&self.def).finish()
    }
}
