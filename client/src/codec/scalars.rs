//! The codecs of strings, bytes and numbers, which every language can read.

use std::error::Error;
use std::fmt::NumBuffer;
use std::str::FromStr;

use bytes::Bytes;
use uuid::Uuid;

use super::{Codec, CodecError, Encoding, Json, KeyOrder, KeyText, WwCodec};
use crate::runtime::{Name, Timestamp};

/// Implements `WwCodec` from an expression for the bytes, a decoding function, a key order and
/// an encoding.
macro_rules! plain {
    ($($ty:ty),+ => |$value:ident| $bytes:expr, $decode:expr, $order:expr, $encoding:ident) => {$(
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

            fn key_order() -> Option<KeyOrder> {
                $order
            }

            fn encoding() -> Encoding {
                Encoding::$encoding
            }
        }
    )+};
}

const SORTED: Option<KeyOrder> = Some(KeyOrder::Bytes);
const DECIMAL: Option<KeyOrder> = Some(KeyOrder::Decimal);

plain!(Bytes => |bytes| bytes, Ok, SORTED, Text);
plain!(Vec<u8> => |bytes| bytes, |bytes| Ok(Vec::from(bytes)), SORTED, Text);
plain!(String, Name => |text| text.as_str().as_bytes(), parse, SORTED, Text);
plain!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
    => |number| number.format_into(&mut NumBuffer::new()).as_bytes(), parse, DECIMAL, Unknown);
plain!(bool => |value| value.to_string().as_bytes(), parse, SORTED, Unknown);
plain!(f32, f64 => |value| finite(*value)?.to_string().as_bytes(), parse, None, Unknown);
plain!(Uuid => |id| id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes(),
    parse, SORTED, Text);
plain!(Timestamp => |time| time.as_nanos().format_into(&mut NumBuffer::new()).as_bytes(),
    |bytes| parse(bytes).map(Timestamp::from_nanos), DECIMAL, Unknown);

/// Other languages read these bytes as JSON, which has no form for the rest.
fn finite<T: Copy + Into<f64>>(float: T) -> Result<T, CodecError> {
    let wide: f64 = float.into();
    if wide.is_finite() {
        return Ok(float);
    }
    let cause = format!("the float {wide} is not a JSON number, so other programs cannot read it");
    Err(CodecError::writing::<T>("text", cause))
}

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
