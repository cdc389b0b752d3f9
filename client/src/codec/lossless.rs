//! A serde adapter that refuses, in the same pass that writes a value, what the
//! format would not give back.

use std::fmt::Display;

use serde::ser::{self, Error, Serialize, Serializer};

/// The deepest nesting that serde_json reads.
pub(super) const MAX_DEPTH: u8 = 127;

/// Wraps a value, a serializer or a compound serializer. `JSON` adds the rules
/// that only that format needs. `IN_SOME` says that nothing has been written
/// since a `Some`, so a null here reads as `None`.
///
/// With no third field it is passed in registers.
pub(super) struct Lossless<T, const JSON: bool, const IN_SOME: bool = false> {
    inner: T,
    depth: u8,
}

impl<T, const JSON: bool, const IN_SOME: bool> Lossless<T, JSON, IN_SOME> {
    #[inline]
    pub(super) fn new(inner: T) -> Self {
        Self::at(0, inner)
    }

    #[inline]
    fn at(depth: u8, inner: T) -> Self {
        Self { inner, depth }
    }

    /// Another thing in the same position as `self`.
    #[inline]
    fn wrap<U>(&self, inner: U) -> Lossless<U, JSON, IN_SOME> {
        Lossless::at(self.depth, inner)
    }

    #[inline]
    fn deeper<E: Error>(&self, levels: u8) -> Result<u8, E> {
        let depth = self.depth + levels;
        if depth > MAX_DEPTH {
            return Err(refuse(&"more than 127 levels of nesting"));
        }
        Ok(depth)
    }

    #[inline]
    fn check_null<E: Error>(&self) -> Result<(), E> {
        if IN_SOME {
            return Err(refuse(&"a `Some` that holds a null"));
        }
        Ok(())
    }
}

#[cold]
fn refuse<E: Error>(what: &dyn Display) -> E {
    E::custom(format_args!("{what} could not be read back"))
}

#[cold]
fn in_field<E: Error>(name: &str, error: E) -> E {
    E::custom(format_args!("in `{name}`: {error}"))
}

impl<T: Serialize + ?Sized, const JSON: bool, const IN_SOME: bool> Serialize
    for Lossless<&T, JSON, IN_SOME>
{
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.wrap(serializer))
    }
}

/// Methods that write a scalar, after the check if there is one.
macro_rules! scalars {
    ($($method:ident($($arg:ident: $ty:ty),*) $(|$this:ident| $check:expr)?;)*) => {$(
        #[inline]
        fn $method(self $(, $arg: $ty)*) -> Result<S::Ok, S::Error> {
            $(let $this = &self; $check?;)?
            self.inner.$method($($arg),*)
        }
    )*};
}

/// Methods that open a compound, with the levels of nesting that it takes.
macro_rules! compounds {
    ($($method:ident($($arg:ident: $ty:ty),*) -> $Compound:ident, $levels:literal;)*) => {$(
        type $Compound = Lossless<S::$Compound, JSON>;

        #[inline]
        fn $method(self $(, $arg: $ty)*) -> Result<Self::$Compound, S::Error> {
            let depth = self.deeper($levels)?;
            Ok(Lossless::at(depth, self.inner.$method($($arg),*)?))
        }
    )*};
}

#[inline]
fn check_float<E: Error>(json: bool, value: f64) -> Result<(), E> {
    if json && !value.is_finite() {
        return Err(refuse(&format_args!("the float {value}")));
    }
    Ok(())
}

type Label = &'static str;

impl<S: Serializer, const JSON: bool, const IN_SOME: bool> Serializer
    for Lossless<S, JSON, IN_SOME>
{
    type Ok = S::Ok;
    type Error = S::Error;

    scalars! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_unit_variant(name: Label, index: u32, variant: Label);
        serialize_f32(value: f32) |_this| check_float(JSON, value.into());
        serialize_f64(value: f64) |_this| check_float(JSON, value);
        serialize_none() |this| this.check_null();
        serialize_unit() |this| this.check_null();
        // JSON writes bytes as an array and a unit struct as null. In MessagePack that is an array.
        serialize_bytes(value: &[u8]) |this| this.deeper(JSON.into());
        serialize_unit_struct(name: Label) |this| if JSON { this.check_null() } else { this.deeper(1).map(drop) };
    }

    compounds! {
        serialize_seq(len: Option<usize>) -> SerializeSeq, 1;
        serialize_tuple(len: usize) -> SerializeTuple, 1;
        serialize_tuple_struct(name: Label, len: usize) -> SerializeTupleStruct, 1;
        serialize_map(len: Option<usize>) -> SerializeMap, 1;
        serialize_struct(name: Label, len: usize) -> SerializeStruct, 1;
        serialize_tuple_variant(name: Label, index: u32, variant: Label, len: usize)
            -> SerializeTupleVariant, 2;
        serialize_struct_variant(name: Label, index: u32, variant: Label, len: usize)
            -> SerializeStructVariant, 2;
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let value = Lossless::<_, JSON, true>::at(self.depth, value);
        self.inner.serialize_some(&value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Label,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let value = self.wrap(value);
        self.inner.serialize_newtype_struct(name, &value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Label,
        index: u32,
        variant: Label,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let value = Lossless::<_, JSON>::at(self.deeper(1)?, value);
        self.inner
            .serialize_newtype_variant(name, index, variant, &value)
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.collect_str(value)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// Implements a compound serializer whose parts have no names, or have names.
macro_rules! parts {
    ($Trait:ident: $($method:ident),+) => {
        parts!($Trait {$(
            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
                self.inner.$method(&self.wrap(value))
            }
        )+});
    };
    ($Trait:ident with names) => {
        parts!($Trait {
            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: Label,
                value: &T,
            ) -> Result<(), S::Error> {
                self.inner
                    .serialize_field(name, &self.wrap(value))
                    .map_err(|error| in_field(name, error))
            }

            #[inline]
            fn skip_field(&mut self, name: Label) -> Result<(), S::Error> {
                self.inner.skip_field(name)
            }
        });
    };
    ($Trait:ident { $($methods:tt)* }) => {
        impl<S: ser::$Trait, const JSON: bool> ser::$Trait for Lossless<S, JSON> {
            type Ok = S::Ok;
            type Error = S::Error;

            $($methods)*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    };
}

parts!(SerializeSeq: serialize_element);
parts!(SerializeTuple: serialize_element);
parts!(SerializeTupleStruct: serialize_field);
parts!(SerializeTupleVariant: serialize_field);
parts!(SerializeMap: serialize_key, serialize_value);
parts!(SerializeStruct with names);
parts!(SerializeStructVariant with names);
