//! Reversible steps from bytes to bytes, chained on top of a codec.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde::de::IgnoredAny;

use super::{Codec, CodecError, Encoding, FnCodec, Inferred, Json, KeyText, Ordered, Raw, Utf8};

/// A reversible step from bytes to bytes, such as compression or encryption.
///
/// `decode` must give back exactly what `encode` was given. On keys, `encode`
/// must also be deterministic.
pub trait Transform: Send + Sync + 'static {
    /// Appends the transformed `input` to `out`.
    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Undoes [`encode`](Self::encode).
    fn decode(&self, bytes: Bytes) -> Result<Bytes, CodecError>;

    /// The byte that separates tokens in the keys that this transform is given,
    /// if it cares. The first transform of a chain that names one decides how
    /// a key pattern is split; without any, it is `.`.
    fn separator(&self) -> Option<u8> {
        None
    }
}

/// A codec followed by a transform. Every built-in codec has a `then` method
/// that makes one.
#[derive(Debug)]
pub struct Chain<C, X> {
    codec: C,
    transform: Arc<X>,
}

impl<C, X: Transform> Chain<C, X> {
    /// Encodes with `codec` and then `transform`; decodes in reverse.
    pub fn new(codec: C, transform: X) -> Self {
        Self {
            codec,
            transform: Arc::new(transform),
        }
    }
}

impl<C: Clone, X> Clone for Chain<C, X> {
    fn clone(&self) -> Self {
        Self {
            codec: self.codec.clone(),
            transform: Arc::clone(&self.transform),
        }
    }
}

impl<T, C: Codec<T>, X: Transform> Codec<T> for Chain<C, X> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let mut encoded = Vec::new();
        self.codec.encode(value, &mut encoded)?;
        self.transform.encode(&encoded, out)
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        self.codec.decode(self.transform.decode(bytes)?)
    }

    fn key_text(&self) -> Option<KeyText> {
        Some(self.codec.key_text()?.under(self.transform.clone()))
    }

    fn encoding(&self) -> Encoding {
        let mut out = Vec::new();
        match self.transform.encode(b"{}", &mut out) {
            Ok(()) if serde_json::from_slice::<IgnoredAny>(&out).is_err() => Encoding::Binary,
            _ => Encoding::Unknown,
        }
    }
}

// `then` is not a method of `Codec<T>`, because `Json.then(..)` could not infer that `T`.
macro_rules! chainable {
    ($($codec:ident $(<$($param:ident),+>)?),+) => {$(
        impl $(<$($param),+>)? $codec $(<$($param),+>)? {
            /// Applies `transform` to what this codec writes.
            pub fn then<Next: Transform>(self, transform: Next) -> Chain<Self, Next> {
                Chain::new(self, transform)
            }
        }
    )+};
}

chainable!(Inferred, Utf8, Raw, Json, Ordered, FnCodec<E, D>, Chain<C, X>);
#[cfg(feature = "avro")]
use super::Avro;
#[cfg(feature = "avro")]
chainable!(Avro);
#[cfg(feature = "msgpack")]
use super::MessagePack;
#[cfg(feature = "msgpack")]
chainable!(MessagePack);
#[cfg(feature = "protobuf")]
use super::Protobuf;
#[cfg(feature = "protobuf")]
chainable!(Protobuf);

/// The transform that changes nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct NoOp;

impl Transform for NoOp {
    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(input);
        Ok(())
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes, CodecError> {
        Ok(bytes)
    }
}

/// URL-safe Base64 without padding, in the two forms of NATS's kvcodec.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base64 {
    /// Each dot-separated token by itself: `a.b` is `YQ.Yg`.
    Key,
    /// The whole input at once: `a.b` is `YS5i`.
    Value,
}

impl Base64 {
    fn map_tokens(
        self,
        input: &[u8],
        out: &mut Vec<u8>,
        map: impl Fn(&[u8], &mut Vec<u8>) -> Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        if self == Self::Value {
            return map(input, out);
        }
        for (index, token) in input.split(|byte| *byte == b'.').enumerate() {
            if index > 0 {
                out.push(b'.');
            }
            map(token, out)?;
        }
        Ok(())
    }
}

impl Transform for Base64 {
    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        self.map_tokens(input, out, |token, out| {
            out.extend_from_slice(URL_SAFE_NO_PAD.encode(token).as_bytes());
            Ok(())
        })
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes, CodecError> {
        let mut decoded = Vec::new();
        self.map_tokens(&bytes, &mut decoded, |token, out| {
            let start = out.len();
            URL_SAFE_NO_PAD
                .decode_vec(token, out)
                .map_err(|error| CodecError::new(error).context("not unpadded URL-safe Base64"))?;
            // It would be written back as two tokens, and so as another key.
            if *self == Self::Key && out[start..].contains(&b'.') {
                let token = token.escape_ascii();
                return Err(CodecError::new(format!(
                    "the Base64 token `{token}` holds a dot; `Base64::Value` reads such keys"
                )));
            }
            Ok(())
        })?;
        Ok(decoded.into())
    }

    fn separator(&self) -> Option<u8> {
        (*self == Self::Key).then_some(b'.')
    }
}

/// Stores a path as a dotted key.
///
/// Every key that NATS's kvcodec gives back unchanged is stored as it stores
/// it. The others use forms that it never writes, so they come back too.
///
/// | Key | Stored |
/// |---|---|
/// | `a/b` | `a.b` |
/// | `/config/app` | `_root_.config.app` |
/// | `/` | `_root_` |
/// | `a.b/c` | `a/b.c` |
/// | `a/b/` | `a.b.` |
/// | `_root_/a` | `._root_.a` |
#[derive(Debug, Clone, Copy, Default)]
pub struct Path;

const ROOT: &[u8] = b"_root_";

/// What follows `_root_`, if that is the whole first token.
fn after_root(key: &[u8], separator: u8) -> Option<&[u8]> {
    key.strip_prefix(ROOT)
        .filter(|rest| rest.first().is_none_or(|next| *next == separator))
}

fn swap_separators(key: &[u8]) -> impl Iterator<Item = u8> {
    key.iter().map(|byte| match byte {
        b'/' => b'.',
        b'.' => b'/',
        other => *other,
    })
}

impl Transform for Path {
    fn encode(&self, path: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        if path.starts_with(b"/") {
            out.extend_from_slice(ROOT);
        } else if after_root(path, b'/').is_some() {
            out.push(b'.');
        }
        if path != b"/" {
            out.extend(swap_separators(path));
        }
        Ok(())
    }

    fn decode(&self, key: Bytes) -> Result<Bytes, CodecError> {
        let dotted = match (after_root(&key, b'.'), key.strip_prefix(b".")) {
            (Some(b""), _) => b".",
            (Some(rest), _) if rest != b"." => rest,
            (None, Some(rest)) if after_root(rest, b'.').is_some() => rest,
            (None, None) => &*key,
            // Any reading of these would be written back as a different key.
            _ => {
                let key = key.escape_ascii();
                return Err(CodecError::new(format!("no path is stored as `{key}`")));
            }
        };
        Ok(swap_separators(dotted).collect())
    }

    fn separator(&self) -> Option<u8> {
        Some(b'/')
    }
}
