//! Values that may be absent, as a tombstone's is.

use whitewater_client::codec::Codec;
use whitewater_client::{Bytes, CodecError};

/// A codec that reads an empty payload as `None`, and writes `None` as one.
///
/// A [tombstone](crate::TOMBSTONE) has an empty payload, which most types cannot be decoded from.
///
/// ```
/// use whitewater_client::codec::{Codec, Json};
/// use whitewater_connect::Optional;
///
/// assert_eq!(Optional(Json).decode("[1]".into())?, Some(vec![1]));
/// assert_eq!(Optional(Json).decode("".into())?, None::<Vec<u8>>);
/// # Ok::<_, whitewater_client::CodecError>(())
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Optional<C>(pub C);

impl<T, C: Codec<T>> Codec<Option<T>> for Optional<C> {
    fn encode(&self, value: &Option<T>, out: &mut Vec<u8>) -> Result<(), CodecError> {
        value
            .as_ref()
            .map_or(Ok(()), |value| self.0.encode(value, out))
    }

    fn decode(&self, bytes: Bytes) -> Result<Option<T>, CodecError> {
        (!bytes.is_empty())
            .then(|| self.0.decode(bytes))
            .transpose()
    }
}
