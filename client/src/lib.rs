//! An independent Rust client for the Whitewater streaming server.

// Generated and derived code names this crate by its path, here as in a user's crate.
extern crate self as whitewater_client;

pub mod codec;
pub use codec::{Codec, CodecError, Codecs, Keyed, WwCodec};

mod value;
pub use value::{NamedKey, NamedKeyDef, ToValue, Value};

pub mod runtime;
pub mod wire;
