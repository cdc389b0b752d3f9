//! Bytes, in the two forms that they take in JSON.

use std::fmt;
use std::ops::Deref;
use std::range::Range;
use std::sync::LazyLock;

use base64::engine::general_purpose::PAD;
use base64::{DecodeError, Engine};
use bytes::Bytes;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
static ENGINE: LazyLock<base64::engine::Simd> =
    LazyLock::new(|| base64::engine::Simd::standard(PAD));

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
static ENGINE: LazyLock<base64::engine::GeneralPurpose> =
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
        serializer.serialize_str(&ENGINE.encode(self))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asked for bytes, serde_json lends the string's content and skips its UTF-8 check.
        deserializer.deserialize_bytes(Base64Visitor)
    }
}

/// Appends the standard, padded base64 of `bytes` to `out`.
#[inline]
pub fn encode_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // It fails only for lack of room.
    let _ = ENGINE.encode_slice(bytes, &mut out[start..]);
}

/// Appends the bytes that `text` encodes to `out`, and says where they lie.
#[inline]
pub fn decode_base64(text: &[u8], out: &mut Vec<u8>) -> Result<Range<usize>, DecodeError> {
    let start = out.len();
    ENGINE.decode_vec(text, out)?;
    Ok(Range {
        start,
        end: out.len(),
    })
}

struct Base64Visitor;

impl Visitor<'_> for Base64Visitor {
    type Value = Base64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a base64 string")
    }

    fn visit_bytes<E: Error>(self, text: &[u8]) -> Result<Base64, E> {
        (ENGINE.decode(text).map(Base64::from))
            .map_err(|cause| E::custom(format_args!("invalid base64: {cause}")))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Base64, E> {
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
