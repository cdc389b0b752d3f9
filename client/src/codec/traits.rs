use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::{CodecError, Encoding, Form, KeyOrder, KeyText};
use crate::codec::{NamedKeyDef, Value};
use crate::runtime::Timestamp;

/// Turns a `T` into bytes and back.
///
/// Decoding what `encode` wrote must give an equal value. A key codec must
/// also write equal keys as equal bytes, because the server compares bytes.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a codec for `{T}`")]
pub trait Codec<T>: Send + Sync + 'static {
    /// Appends the encoding of `value` to `out`.
    ///
    /// After an error, `out` may end in part of an encoding.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Decodes all of `bytes`.
    fn decode(&self, bytes: Bytes) -> Result<T, CodecError>;

    /// How a [`KeyFilter`](super::KeyFilter) finds the text of an encoded key.
    ///
    /// The default, `None`, says that the keys are not text, so a pattern is
    /// refused. A codec that writes text returns [`KeyText::plain`].
    fn key_text(&self) -> Option<KeyText> {
        None
    }

    /// How encoded keys sort. With the default, `None`, a range of keys is refused.
    fn key_order(&self) -> Option<KeyOrder> {
        None
    }

    #[doc(hidden)]
    fn encoding(&self) -> Encoding {
        Encoding::Unknown
    }
}

impl<T, C: Codec<T> + ?Sized> Codec<T> for Arc<C> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        (**self).encode(value, out)
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        (**self).decode(bytes)
    }

    fn key_text(&self) -> Option<KeyText> {
        (**self).key_text()
    }

    fn key_order(&self) -> Option<KeyOrder> {
        (**self).key_order()
    }

    fn encoding(&self) -> Encoding {
        (**self).encoding()
    }
}

/// A type that has a codec of its own, and may declare an event time, metadata
/// and named keys. Usually derived.
///
/// | Type | Encoding |
/// |---|---|
/// | `String`, `Name` | UTF-8 |
/// | `Bytes`, `Vec<u8>` | unchanged |
/// | integers, floats, `bool` | as `Display` writes them; a float must be finite |
/// | `Uuid` | hyphenated, in lower case |
/// | `Timestamp` | Unix nanoseconds, in decimal |
/// | `serde_json::Value` | JSON |
/// | tuples of two to six of these | the parts joined by `.`, with `%2E` for a `.` and `%25` for a `%` inside a part |
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no codec of its own",
    note = "add `#[derive(WwCodec)]` to it, or pass a codec such as `codec::Json`"
)]
pub trait WwCodec: Sized + Send + Sync + 'static {
    /// The named keys of a StateStore that holds this type.
    const NAMED_KEYS: &'static [NamedKeyDef] = &[];

    /// Appends the encoding of `self` to `out`. See [`Codec::encode`].
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Decodes all of `bytes`.
    fn decode(bytes: Bytes) -> Result<Self, CodecError>;

    /// See [`Codec::key_text`].
    fn key_text() -> Option<KeyText> {
        None
    }

    /// See [`Codec::key_order`].
    fn key_order() -> Option<KeyOrder> {
        None
    }

    /// The record's event time. With `None`, it is the time of the append.
    fn event_time(&self) -> Result<Option<Timestamp>, CodecError> {
        Ok(None)
    }

    /// Calls `put` with the name and value of each metadata entry.
    fn metadata(&self, put: &mut dyn FnMut(&str, &[u8])) -> Result<(), CodecError> {
        let _ = put;
        Ok(())
    }

    /// One value for each of [`NAMED_KEYS`](Self::NAMED_KEYS), in that order.
    /// [`Value::Null`] claims no unique key.
    fn named_values(&self) -> Vec<Value> {
        Vec::new()
    }

    /// Fails if a named value is not the field's own.
    #[doc(hidden)]
    fn check_named_values(&self) -> Result<(), CodecError> {
        Ok(())
    }

    #[doc(hidden)]
    fn encoding() -> Encoding {
        Encoding::Unknown
    }

    /// The payload's fields, if its codec writes JSON.
    #[doc(hidden)]
    fn json_form() -> Form {
        Form::Any
    }

    /// The JSON Schema of what the type writes, if it has one and the Schema Registry is on.
    #[doc(hidden)]
    fn json_schema() -> Option<serde_json::Value> {
        None
    }
}

/// A value that knows its own key. `#[ww(key)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say what its key is",
    note = "mark a field with `#[ww(key)]`, or pass the key beside the value",
    note = "to take the key of a flattened field, write `#[ww(flatten, key)]` on it"
)]
pub trait Keyed: WwCodec {
    /// The type of the key field, or a tuple if there are several.
    type Key: Clone;

    /// The key of this value.
    fn key(&self) -> Cow<'_, Self::Key>;
}
