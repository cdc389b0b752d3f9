//! How keys and values become bytes, and back.
//!
//! A type that implements [`WwCodec`] brings its own codec, which a Feed or a
//! Store infers. A [`Codec`] is a value that does the same job for any type,
//! and [`Transform`]s chain on top of one:
//!
//! ```
//! use whitewater_client::codec::{Base64, Codecs, Json, Lz4, Path, Utf8};
//!
//! let codecs: Codecs<String, Vec<u32>> = Codecs::new(
//!     Utf8.then(Path).then(Base64::Key),
//!     Json.then(Lz4::new()),
//! );
//! let mut key = Vec::new();
//! codecs.key().encode(&"a/b".to_owned(), &mut key)?;
//! assert_eq!(key, b"YQ.Yg");
//! # Ok::<(), whitewater_client::codec::CodecError>(())
//! ```

#[cfg(feature = "avro")]
mod avro;
mod basic;
#[cfg(feature = "schemars")]
pub(crate) mod compat;
#[cfg(feature = "registry")]
mod enforce;
mod error;
mod filter;
mod flatten;
mod form;
mod formats;
mod key_order;
mod lossless;
mod lz4;
mod ordered;
mod pair;
#[cfg(feature = "protobuf")]
mod protobuf;
mod scalars;
mod traits;
mod transform;
mod tuple;
#[cfg(feature = "registry")]
pub(crate) mod validator;
mod value;

#[doc(hidden)]
pub mod derived;

#[cfg(feature = "avro")]
pub use avro::Avro;
pub use basic::{FnCodec, Inferred, Raw, Utf8};
pub use error::CodecError;
pub use filter::{KeyFilter, KeyText};
pub(crate) use form::{Encoding, Form, Found};
pub use formats::Json;
#[cfg(feature = "msgpack")]
pub use formats::MessagePack;
pub use key_order::KeyOrder;
pub use lz4::Lz4;
pub use ordered::{Ordered, OrderedKey};
pub use pair::Codecs;
pub(crate) use pair::RecordType;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
pub use traits::{Codec, Keyed, WwCodec};
pub use transform::{Base64, Chain, NoOp, Path, Transform};
pub(crate) use value::{Class, Term};
pub use value::{NamedKey, NamedKeyDef, Parts, ToTuple, ToValue, Value};
pub use whitewater_derive::WwCodec;
#[cfg(feature = "registry")]
pub(crate) use {
    enforce::Schemas,
    validator::{SchemaType, Validator},
};
