//! The `WwCodec` derive. Use it through `whitewater-client`, which re-exports it.

mod attr;
mod check;
mod declared;
mod errors;
mod expand;
mod flatten;
mod format;
mod json;
mod key;
mod model;
mod value;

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
/// | `custom_value` | leaves `ToValue` to you; a newtype or a unit enum otherwise gets it |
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
/// | `flatten` | the marks of the field's own type count as this type's; with `key`, the key is that type's |
/// | `ignore_marks` | they do not; a `#[serde(flatten)]` field or a newtype's content that has marks needs one of the two |
///
/// The last two may also stand on a variant with one field. Each named field of a JSON type gets a
/// constant `FIELD_NAME`, for Indexes, Pipes and Feed-sourced stores.
#[proc_macro_derive(WwCodec, attributes(ww))]
pub fn derive_ww_codec(input: TokenStream) -> TokenStream {
    expand::derive(&parse_macro_input!(input as DeriveInput)).into()
}
