//! What the journal and the row engine take.
//!
//! The server journals a put before its row engine sees it. One that the engine then refuses is
//! lost, though a resend reports success, so every put is checked here first.

use crate::wire::limits;
use crate::{Error, Result, Value};

/// The ids, counters and field names around an operation in the journal.
const ENVELOPE_BYTES: usize = 768;
/// The field names around one named key or one row of an accumulate.
const ENTRY_BYTES: usize = 96;
/// The engine's key for a row has a version and the store's id; a listing has its own ahead of it.
const ROW_PREFIX_BYTES: usize = 17;
const LISTING_PREFIX_BYTES: usize = 18;

/// A named key's name, and the row's tuple under it.
pub(super) type Named = (String, Vec<Value>);

/// Fails if the row engine would refuse a row with this key and these named values.
pub(super) fn check_row(key: &[u8], named: &[Named]) -> Result<()> {
    let most = limits::MAX_STORE_KEY_BYTES;
    let row = ROW_PREFIX_BYTES + escaped(key);
    if key.is_empty() || row > most {
        let (most, length) = (most - ROW_PREFIX_BYTES - escaped(&[]), key.len());
        return Err(Error::invalid(format!(
            "a key has 1 to {most} bytes, a zero byte counting twice; this one has {length}"
        )));
    }
    for (index, (name, tuple)) in named.iter().enumerate() {
        let fault = if named.iter().take(index).any(|(earlier, _)| earlier == name) {
            "is given twice".to_owned()
        } else if !(1..=limits::MAX_TUPLE_PARTS).contains(&tuple.len()) {
            format!(
                "has {} parts, and takes 1 to {}",
                tuple.len(),
                limits::MAX_TUPLE_PARTS
            )
        } else if LISTING_PREFIX_BYTES + tuple.iter().map(listed).sum::<usize>() + row > most {
            format!("is too long: with the row's key it must fit in {most} bytes")
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the named key `{name}` {fault}")));
    }
    Ok(())
}

fn escaped(bytes: &[u8]) -> usize {
    bytes.len() + bytes.iter().filter(|byte| **byte == 0).count() + 2
}

fn listed(part: &Value) -> usize {
    1 + match part {
        Value::Null => 0,
        Value::Bool(_) => 1,
        Value::I64(_) => 8,
        Value::Bytes(bytes) => escaped(bytes),
        Value::Text(text) => escaped(text.as_bytes()),
    }
}

/// How much of the journal's entry a row takes, at most.
pub(super) fn journalled(key: &[u8], payload: &[u8], named: &[Named]) -> usize {
    let part = |part: &Value| match part {
        Value::Bytes(bytes) => 12 + decimal(bytes),
        Value::Text(text) => 12 + quoted(text),
        _ => 30,
    };
    let named = named
        .iter()
        .map(|(name, tuple)| ENTRY_BYTES + quoted(name) + tuple.iter().map(part).sum::<usize>());
    ENTRY_BYTES + decimal(key) + decimal(payload) + named.sum::<usize>()
}

fn decimal(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .map(|byte| 2 + usize::from(*byte >= 10) + usize::from(*byte >= 100))
        .sum()
}

fn quoted(text: &str) -> usize {
    let width = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    text.bytes().map(width).sum()
}

/// Fails if rows of this [journalled] size do not fit one write. Far past the limit the server
/// would answer as if it were busy, for ever.
pub(super) fn check_write(rows: usize) -> Result<usize> {
    let (size, most) = (ENVELOPE_BYTES + rows, limits::MAX_STORE_MUTATION_BYTES);
    if size > most {
        return Err(Error::invalid(format!(
            "the write is too large: the server journals each byte as a decimal number, which makes \
             {size} bytes of the {most} allowed; keep key, payload and named values under 60 KB"
        )));
    }
    Ok(size)
}
