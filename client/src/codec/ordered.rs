//! Keys whose bytes sort as their values do.

use bytes::Bytes;
use storekey::{Decode, Encode};
use uuid::Uuid;

use super::{Codec, CodecError, Encoding, KeyOrder};
use crate::runtime::Timestamp;

/// Leads every key, which also keeps it from being empty.
const VERSION: u8 = 1;
const FORMAT: &str = "an ordered key";

/// A key format whose bytes sort in the type's own order, so that a scan of a
/// Store gives 9 before 10.
///
/// A key is the version byte `01` and then its fields in the encoding of the
/// `storekey` crate. It names no types: adding, reordering or widening a field
/// makes a different key.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ordered;

/// What [`Ordered`] can encode: fixed-width integers, `bool`, `char`, `String`,
/// `Bytes`, `Uuid`, `Timestamp`, an `Option` of these, tuples of up to six, and
/// structs with `#[ww(format = "ordered")]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of an ordered key",
    note = "use integers, strings, UUIDs, tuples of them, or a struct with `#[ww(format = \"ordered\")]`"
)]
pub trait OrderedKey: Encode + Decode {}

// Not every type that storekey takes: it misreads a field that follows a `Vec`
// or a map and begins with the byte 1.
macro_rules! ordered_keys {
    ($($ty:ty),+; $(($($Part:ident),+)),+) => {
        $(#[diagnostic::do_not_recommend] impl OrderedKey for $ty {})+
        $(#[diagnostic::do_not_recommend] impl<$($Part: OrderedKey),+> OrderedKey for ($($Part,)+) {})+
    };
}

ordered_keys! {
    u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, bool, char, String, Bytes, Uuid, Timestamp;
    (A), (A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E), (A, B, C, D, E, F)
}

#[diagnostic::do_not_recommend]
impl<T: OrderedKey> OrderedKey for Option<T> {}

impl<T: OrderedKey> Codec<T> for Ordered {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.push(VERSION);
        storekey::encode(out, value).map_err(|error| CodecError::writing::<T>(FORMAT, error))
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        let Some(fields) = bytes.strip_prefix(&[VERSION]) else {
            let cause = format!("it does not begin with the version byte {VERSION}");
            return Err(CodecError::reading::<T>(FORMAT, cause));
        };
        storekey::decode(fields).map_err(|error| CodecError::reading::<T>(FORMAT, error))
    }

    fn key_order(&self) -> Option<KeyOrder> {
        Some(KeyOrder::Bytes)
    }

    fn encoding(&self) -> Encoding {
        Encoding::Binary
    }
}
