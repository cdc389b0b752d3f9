//! The codecs that need no serialization format.

use std::fmt;

use bytes::Bytes;

use super::{Codec, CodecError, Encoding, KeyOrder, KeyText, WwCodec};

/// The type's own codec: see [`WwCodec`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Inferred;

/// A `String` as UTF-8. Other bytes are an error, never replaced.
#[derive(Debug, Clone, Copy, Default)]
pub struct Utf8;

/// `Bytes` or a `Vec<u8>`, unchanged. Decoding to `Bytes` copies nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Raw;

macro_rules! use_own_codec {
    ($([$($generics:tt)*] $codec:ty => $ty:ty;)*) => {$(
        impl<$($generics)*> Codec<$ty> for $codec {
            #[inline]
            fn encode(&self, value: &$ty, out: &mut Vec<u8>) -> Result<(), CodecError> {
                WwCodec::encode(value, out)
            }

            #[inline]
            fn decode(&self, bytes: Bytes) -> Result<$ty, CodecError> {
                WwCodec::decode(bytes)
            }

            fn key_text(&self) -> Option<KeyText> {
                <$ty as WwCodec>::key_text()
            }

            fn key_order(&self) -> Option<KeyOrder> {
                <$ty as WwCodec>::key_order()
            }

            fn encoding(&self) -> Encoding {
                <$ty as WwCodec>::encoding()
            }
        }
    )*};
}

use_own_codec! {
    [T: WwCodec] Inferred => T;
    [] Utf8 => String;
    [] Raw => Bytes;
    [] Raw => Vec<u8>;
}

/// A codec made of two closures.
#[derive(Clone, Copy)]
pub struct FnCodec<E, D> {
    encode: E,
    decode: D,
    text: bool,
    ordered: bool,
}

impl<E, D> FnCodec<E, D> {
    /// `encode` appends to its buffer; `decode` reads all of its bytes.
    pub const fn new<T>(encode: E, decode: D) -> Self
    where
        E: Fn(&T, &mut Vec<u8>) -> Result<(), CodecError>,
        D: Fn(Bytes) -> Result<T, CodecError>,
    {
        Self {
            encode,
            decode,
            text: false,
            ordered: false,
        }
    }

    /// Declares that `encode` writes text, so that key patterns apply to it.
    #[must_use]
    pub const fn text(mut self) -> Self {
        self.text = true;
        self
    }

    /// Declares that what `encode` writes sorts as the values do, so that ranges of keys apply.
    #[must_use]
    pub const fn ordered(mut self) -> Self {
        self.ordered = true;
        self
    }
}

impl<T, E, D> Codec<T> for FnCodec<E, D>
where
    E: Fn(&T, &mut Vec<u8>) -> Result<(), CodecError> + Send + Sync + 'static,
    D: Fn(Bytes) -> Result<T, CodecError> + Send + Sync + 'static,
{
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        (self.encode)(value, out)
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        (self.decode)(bytes)
    }

    fn key_text(&self) -> Option<KeyText> {
        self.text.then(KeyText::plain)
    }

    fn key_order(&self) -> Option<KeyOrder> {
        self.ordered.then_some(KeyOrder::Bytes)
    }
}

impl<E, D> fmt::Debug for FnCodec<E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnCodec").finish_non_exhaustive()
    }
}
