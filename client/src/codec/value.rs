//! The typed values that StateStore named keys and Index fields hold.

use std::{borrow::Cow, fmt, marker::PhantomData};

use bytes::Bytes;
use uuid::Uuid;

use crate::runtime::Timestamp;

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

/// A type that the server can index.
///
/// Floats are left out because the server has no such kind, and `u64`, `usize` and the 128-bit
/// integers because they do not always fit its `i64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a named key or an Index field",
    label = "the server cannot index this type",
    note = "it indexes booleans, integers that fit `i64`, text and bytes; store a float as a scaled integer"
)]
pub trait ToValue {
    /// The value as the server holds it.
    fn to_value(&self) -> Value;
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
    Timestamp => |time| Value::I64(time.as_nanos());
    // Text, as in a JSON payload: it sorts like the UUID, and range reads fail on zero bytes.
    Uuid => |id| Value::Text(id.to_string());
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
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

/// The whole value of a named key, or values for an Index's fields: one part, or a tuple of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a named key or an Index field",
    label = "the server cannot index this type",
    note = "it indexes booleans, integers that fit `i64`, text and bytes, and tuples of those; store a float as a scaled integer"
)]
pub trait ToTuple {
    /// The parts, in order.
    fn to_tuple(&self) -> Vec<Value>;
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
