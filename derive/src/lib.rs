//! The `WwCodec` derive. Use it through `whitewater-client`, which re-exports it.

mod attr;
mod check;
mod declared;
mod errors;
mod expand;
mod format;
mod model;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Gives a struct or an enum its own codec, and declares its key, event time,
/// metadata and named keys.
///
/// On the type:
///
/// | Attribute | Meaning |
/// |---|---|
/// | none, or `format = "json"` | JSON, through serde |
/// | `format = "msgpack"` | MessagePack, through serde (feature `msgpack`) |
/// | `format = "protobuf"` | Protocol Buffers, through prost (feature `protobuf`) |
/// | `format = "ordered"` | a key whose bytes sort as the struct's fields do |
/// | `transparent` | the codec of the struct's only field |
/// | `with = EXPR` | any `Codec<Self>` |
/// | `bound = "T: Trait"` | more bounds for the implementation, which `with` may need |
/// | `crate = PATH` | where `whitewater_client` is, if renamed or re-exported |
///
/// On a field:
///
/// | Attribute | Meaning |
/// |---|---|
/// | `key` | the record's key; several make a tuple |
/// | `event_time`, `event_time = "millis"` | the record's event time; an integer needs `seconds`, `millis`, `micros` or `nanos` |
/// | `metadata`, `metadata = "name"` | also written as record metadata |
/// | `index`, `index = "name"` | a named key of a StateStore, with a constant `BY_NAME` for lookups |
/// | `unique`, `unique = "name"` | the same, held by at most one row |
#[proc_macro_derive(WwCodec, attributes(ww))]
pub fn derive_ww_codec(input: TokenStream) -> TokenStream {
    expand::derive(&parse_macro_input!(input as DeriveInput)).into()
}
