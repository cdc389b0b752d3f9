//! Writes request bodies, with short cuts for text that holds nothing to escape.
//!
//! serde_json looks at every byte of every string, and a formatter cannot stop it. So such text
//! reaches the formatter by a way that is not scanned, and a thread-local says what it is.

use std::any::type_name;
use std::cell::Cell;
use std::io::{self, Write};

use base64::Engine;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::ser::{CompactFormatter, Formatter};

use super::binary::ENGINE;

/// Appends `value` to `out`: the same bytes as `serde_json::to_writer`, but sooner for generated
/// types. Their field names, ids, times, names and base64 need no scan for characters to escape.
pub fn to_writer<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) -> serde_json::Result<()> {
    let formatter = ShortCuts([0; CHUNK / 3 * 4]);
    value.serialize(&mut Direct::with_formatter(out, formatter))
}

type Direct<'a> = serde_json::Serializer<&'a mut Vec<u8>, ShortCuts<VERSION>>;

/// Part of the formatter's name, since another version of this crate has other thread-locals.
const VERSION: u128 = {
    let (mut text, mut number) = (env!("CARGO_PKG_VERSION").as_bytes(), 0u128);
    while let [byte, rest @ ..] = text {
        (text, number) = (rest, number.rotate_left(8) ^ *byte as u128);
    }
    number
};

/// How many bytes are encoded at a time. A multiple of three, so only the last chunk is padded.
const CHUNK: usize = 1536;

/// How the formatter writes bytes.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// As serde_json does, for every type but ours.
    Numbers,
    Base64,
    Text,
}

// Reached through `with`, which is inlined where `set` is not.
thread_local! {
    static NEXT_BYTES: Cell<Form> = const { Cell::new(Form::Numbers) };
    /// Written in place of the next boolean, which serde_json puts in quotes when it is a key.
    static NEXT_NAME: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Serializers borrow, so they have no `TypeId`; the name tells ours from every other.
#[inline]
fn is_same<A, B>() -> bool {
    type_name::<A>() == type_name::<B>()
}

#[inline]
pub(super) fn serialize_base64<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    if !is_same::<S, &mut Direct<'_>>() {
        return out.serialize_str(&ENGINE.encode(bytes));
    }
    NEXT_BYTES.with(|next| next.set(Form::Base64));
    out.serialize_bytes(bytes)
}

/// `text` must hold nothing that JSON escapes.
#[inline]
pub(super) fn serialize_plain<S: Serializer>(text: &str, out: S) -> Result<S::Ok, S::Error> {
    if !is_same::<S, &mut Direct<'_>>() {
        return out.serialize_str(text);
    }
    NEXT_BYTES.with(|next| next.set(Form::Text));
    out.serialize_bytes(text.as_bytes())
}

/// `name` must hold nothing that JSON escapes.
#[inline]
pub(super) fn serialize_name<M: SerializeMap>(
    name: &'static str,
    map: &mut M,
) -> Result<(), M::Error> {
    if !is_same::<M, <&mut Direct<'_> as Serializer>::SerializeMap>() {
        return map.serialize_key(name);
    }
    NEXT_NAME.with(|next| next.set(Some(name)));
    map.serialize_key(&true)
}

struct ShortCuts<const V: u128>([u8; CHUNK / 3 * 4]);

impl ShortCuts<VERSION> {
    fn write_base64<W: Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(CHUNK) {
            let length = ENGINE
                .encode_slice(chunk, &mut self.0)
                .map_err(io::Error::other)?;
            out.write_all(&self.0[..length])?;
        }
        Ok(())
    }
}

impl Formatter for ShortCuts<VERSION> {
    #[inline]
    fn write_bool<W: Write + ?Sized>(&mut self, out: &mut W, value: bool) -> io::Result<()> {
        match NEXT_NAME.with(Cell::take) {
            Some(name) => out.write_all(name.as_bytes()),
            None => CompactFormatter.write_bool(out, value),
        }
    }

    #[inline]
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        let form = NEXT_BYTES.with(|next| next.replace(Form::Numbers));
        if form == Form::Numbers {
            return CompactFormatter.write_byte_array(out, bytes);
        }
        out.write_all(b"\"")?;
        match form {
            Form::Base64 => self.write_base64(out, bytes)?,
            _ => out.write_all(bytes)?,
        }
        out.write_all(b"\"")
    }
}
