//! Writes request bodies, with a short cut for base64.

use std::any::type_name;
use std::cell::Cell;
use std::io::{self, Write};

use base64::Engine;
use serde::{Serialize, Serializer};
use serde_json::ser::{CompactFormatter, Formatter};

use super::binary::ENGINE;

/// Appends `value` to `out`: the same bytes as `serde_json::to_writer`, but [`Base64`](super::Base64)
/// fields need no string of their own and no scan for characters to escape.
pub fn to_writer<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) -> serde_json::Result<()> {
    let formatter = Base64Formatter([0; CHUNK / 3 * 4]);
    value.serialize(&mut Direct::with_formatter(out, formatter))
}

type Direct<'a> = serde_json::Serializer<&'a mut Vec<u8>, Base64Formatter>;

/// How many bytes are encoded at a time. A multiple of three, so only the last chunk is padded.
const CHUNK: usize = 1536;

thread_local! {
    /// Tells the formatter that the next bytes are a `Base64`, and not some other type's.
    static NEXT_IS_BASE64: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn serialize_base64<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    // Serializers borrow, so they have no `TypeId`; the name tells ours from every other.
    if type_name::<S>() == type_name::<&mut Direct<'_>>() {
        NEXT_IS_BASE64.set(true);
        out.serialize_bytes(bytes)
    } else {
        out.serialize_str(&ENGINE.encode(bytes))
    }
}

struct Base64Formatter([u8; CHUNK / 3 * 4]);

impl Formatter for Base64Formatter {
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        if !NEXT_IS_BASE64.replace(false) {
            return CompactFormatter.write_byte_array(out, bytes);
        }
        out.write_all(b"\"")?;
        for chunk in bytes.chunks(CHUNK) {
            let length = ENGINE
                .encode_slice(chunk, &mut self.0)
                .map_err(io::Error::other)?;
            out.write_all(&self.0[..length])?;
        }
        out.write_all(b"\"")
    }
}
