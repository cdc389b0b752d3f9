//! The codecs of strings, bytes and numbers, which every language can read.

use std::error::Error;
use std::fmt::NumBuffer;
use std::str::FromStr;

use bytes::Bytes;
use uuid::Uuid;

use super::{Codec, CodecError, Json, KeyText, WwCodec};
use crate::runtime::{Name, Timestamp};

/// Implements `WwCodec` from an expression for the bytes and a decoding function.
macro_rules! plain {
    ($($ty:ty),+ => |$value:ident| $bytes:expr, $decode:expr) => {$(
        impl WwCodec for $ty {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
                let $value = self;
                out.extend_from_slice($bytes);
                Ok(())
            }

            #[inline]
            fn decode(bytes: Bytes) -> Result<Self, CodecError> {
                $decode(bytes)
            }

            fn key_text() -> Option<KeyText> {
                Some(KeyText::plain())
            }
        }
    )+};
}

plain!(Bytes => |bytes| bytes, Ok);
plain!(Vec<u8> => |bytes| bytes, |bytes| Ok(Vec::from(bytes)));
plain!(String, Name => |text| text.as_str().as_bytes(), parse);
plain!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
    => |number| number.format_into(&mut NumBuffer::new()).as_bytes(), parse);
plain!(bool, f32, f64 => |value| value.to_string().as_bytes(), parse);
plain!(Uuid => |id| id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes(), parse);
plain!(Timestamp => |time| time.as_nanos().format_into(&mut NumBuffer::new()).as_bytes(),
    |bytes| parse(bytes).map(Timestamp::from_nanos));

fn parse<T>(bytes: Bytes) -> Result<T, CodecError>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    str::from_utf8(&bytes)
        .map_err(|error| CodecError::reading::<T>("UTF-8", error))?
        .parse()
        .map_err(|error| CodecError::reading::<T>("text", error))
}

impl WwCodec for serde_json::Value {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        Json.encode(self, out)
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        Json.decode(bytes)
    }
}
