//! Codecs over serialization formats.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lossless::Lossless;
use super::{Codec, CodecError, Encoding};

/// Compact JSON, through the type's serde implementations.
///
/// What JSON cannot give back is refused: a NaN or infinite float, a `Some`
/// that holds a null, or more than 127 levels of nesting. Finite floats come
/// back bit for bit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    #[inline]
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        serde_json::to_writer(out, &Lossless::<_, true>::new(value))
            .map_err(|error| CodecError::writing::<T>("JSON", error))
    }

    #[inline]
    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        serde_json::from_slice(&bytes).map_err(|error| CodecError::reading::<T>("JSON", error))
    }

    fn encoding(&self) -> Encoding {
        Encoding::Json
    }
}

/// MessagePack, through the type's serde implementations.
///
/// Structs are maps keyed by field name, so fields can be added and reordered
/// as in JSON, and types such as `Uuid` take their text form. A `Some`
/// that holds a nil is refused, as is more than 127 levels of nesting.
#[cfg(feature = "msgpack")]
#[derive(Debug, Clone, Copy, Default)]
pub struct MessagePack;

#[cfg(feature = "msgpack")]
impl<T: Serialize + DeserializeOwned> Codec<T> for MessagePack {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        // Inside a flattened field or a tagged enum, serde reads only the human-readable forms.
        let mut serializer = rmp_serde::Serializer::new(out)
            .with_struct_map()
            .with_human_readable();
        Lossless::<_, false>::new(value)
            .serialize(&mut serializer)
            .map_err(|error| CodecError::writing::<T>("MessagePack", error))
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        let unreadable = |error| CodecError::reading::<T>("MessagePack", error);
        // rmp-serde does not count enum variants as nesting, so a recursive enum could use up the
        // stack. Skipping over the value first counts every level.
        let mut rest = &*bytes;
        let mut skipper = rmp_serde::Deserializer::new(&mut rest);
        skipper.set_max_depth(usize::from(super::lossless::MAX_DEPTH) + 1);
        serde::Deserializer::deserialize_any(&mut skipper, serde::de::IgnoredAny)
            .map_err(unreadable)?;
        if !rest.is_empty() {
            let cause = format!("{} bytes follow the value", rest.len());
            return Err(CodecError::reading::<T>("MessagePack", cause));
        }
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(&bytes).with_human_readable();
        T::deserialize(&mut deserializer).map_err(unreadable)
    }

    fn encoding(&self) -> Encoding {
        Encoding::Binary
    }
}
