use bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::{Codec, CodecError, Encoding};

/// The deepest nesting that prost reads. It writes any.
const MAX_DEPTH: usize = 100;

/// Protocol Buffers, for a `prost::Message`, with no length prefix.
///
/// A message with more than 100 levels of messages inside it is refused,
/// because prost would not read it back.
#[derive(Debug, Clone, Copy, Default)]
pub struct Protobuf;

impl<T: prost::Message + Default> Codec<T> for Protobuf {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let start = out.len();
        value
            .encode(out)
            .map_err(|error| CodecError::writing::<T>("protobuf", error))?;
        let written = &out[start..];
        if may_exceed_depth(written, MAX_DEPTH) == Some(true) && T::decode(written).is_err() {
            let cause = format!("more than {MAX_DEPTH} levels of nesting could not be read back");
            return Err(CodecError::writing::<T>("protobuf", cause));
        }
        Ok(())
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        T::decode(bytes).map_err(|error| CodecError::reading::<T>("protobuf", error))
    }

    fn encoding(&self) -> Encoding {
        Encoding::Binary
    }
}

/// Whether `message` has more than `levels` levels inside it, or `None` if it is no message. Text
/// and bytes can look like messages, so only decoding is sure.
fn may_exceed_depth(mut message: &[u8], mut levels: usize) -> Option<bool> {
    // Each level takes two bytes or more, so most messages and fields are passed over at once.
    while message.len() > 2 * levels {
        let length = match decode_key(&mut message).ok()?.1 {
            WireType::Varint => decode_varint(&mut message).ok().map(|_| 0)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::LengthDelimited if levels == 0 => return Some(true),
            WireType::StartGroup => {
                levels -= 1;
                0
            }
            WireType::EndGroup => {
                levels = MAX_DEPTH.min(levels + 1);
                0
            }
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
                if may_exceed_depth(message.get(..length)?, levels - 1) == Some(true) {
                    return Some(true);
                }
                length
            }
        };
        message = message.get(length..)?;
    }
    Some(false)
}
