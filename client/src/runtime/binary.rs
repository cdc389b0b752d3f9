//! Bytes, in the two forms that they take in JSON.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::LazyLock;

use base64::engine::general_purpose::PAD;
use base64::{DecodeSliceError, Engine};
use bytes::Bytes;
use serde::de::{DeserializeSeed, Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::json;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) static ENGINE: LazyLock<base64::engine::Simd> =
    LazyLock::new(|| base64::engine::Simd::standard(PAD));

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) static ENGINE: LazyLock<base64::engine::GeneralPurpose> =
    LazyLock::new(|| base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, PAD));

macro_rules! bytes_scalar {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Bytes);

        impl Deref for $name {
            type Target = [u8];

            fn deref(&self) -> &[u8] {
                &self.0
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        impl From<$name> for Bytes {
            fn from(value: $name) -> Self {
                value.0
            }
        }

        impl<const N: usize> From<&'static [u8; N]> for $name {
            fn from(bytes: &'static [u8; N]) -> Self {
                Self(Bytes::from_static(bytes))
            }
        }

        bytes_scalar!($name from Bytes, Vec<u8>, &'static [u8]);
    };
    ($name:ident from $($source:ty),*) => {$(
        impl From<$source> for $name {
            fn from(bytes: $source) -> Self {
                Self(bytes.into())
            }
        }
    )*};
}

bytes_scalar! {
    /// Bytes that JSON carries as a string of standard, padded base64.
    Base64
}

bytes_scalar! {
    /// Bytes that JSON carries as an array of numbers.
    ByteArray
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json::serialize_base64(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Base64Text(decode).deserialize(deserializer)
    }
}

const SHORT_TEXT_BYTES: usize = 4096;

thread_local! {
    static SCRATCH: RefCell<[u8; SHORT_TEXT_BYTES]> = const { RefCell::new([0; SHORT_TEXT_BYTES]) };
}

#[inline]
fn decode(text: &[u8]) -> Result<Base64, DecodeSliceError> {
    match text.len() {
        0 => Ok(Base64::default()),
        // A zeroed allocation bypasses the allocator's cache, and costs more than this copy.
        1..=SHORT_TEXT_BYTES => SCRATCH.with_borrow_mut(|scratch| {
            let length = ENGINE.decode_slice(text, scratch)?;
            Ok(Bytes::copy_from_slice(&scratch[..length]).into())
        }),
        _ => Ok(ENGINE.decode(text)?.into()),
    }
}

/// Reads a [`Base64`] onto the end of `out`, and says where it lies.
pub(crate) fn base64_into<'de>(
    out: &mut Vec<u8>,
) -> impl DeserializeSeed<'de, Value = Range<usize>> {
    Base64Text(|text: &[u8]| {
        let start = out.len();
        ENGINE.decode_vec(text, out)?;
        Ok(start..out.len())
    })
}

struct Base64Text<F>(F);

impl<'de, T, F: FnOnce(&[u8]) -> Result<T, DecodeSliceError>> DeserializeSeed<'de>
    for Base64Text<F>
{
    type Value = T;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        // Asked for bytes, serde_json lends the string's content and skips its UTF-8 check.
        deserializer.deserialize_bytes(self)
    }
}

impl<T, F: FnOnce(&[u8]) -> Result<T, DecodeSliceError>> Visitor<'_> for Base64Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a base64 string")
    }

    #[inline]
    fn visit_bytes<E: Error>(self, text: &[u8]) -> Result<T, E> {
        self.0(text).map_err(|cause| E::custom(format_args!("invalid base64: {cause}")))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.visit_bytes(text.as_bytes())
    }
}

impl Serialize for ByteArray {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for ByteArray {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<u8>::deserialize(deserializer).map(Self::from)
    }
}
