//! What the journal and the row engine take.
//!
//! The server journals a put before its row engine sees it. One that the engine then refuses is
//! lost, though a resend reports success, so every put is checked here first.

use crate::wire::limits::{
    self, STORE_ENTRY_OVERHEAD_BYTES, STORE_MUTATION_OVERHEAD_BYTES, STORE_NAMED_KEY_PREFIX_BYTES,
    STORE_ROW_PREFIX_BYTES,
};
use crate::{Error, Result, Value};

/// A named key's name, and the row's tuple under it.
pub(super) type Named = (String, Vec<Value>);

/// Fails if the row engine would refuse a row with this key and these named values.
pub(super) fn check_row(key: &[u8], named: &[Named]) -> Result<()> {
    let max = limits::MAX_STORE_KEY_BYTES;
    let row = STORE_ROW_PREFIX_BYTES + escaped_len(key);
    if key.is_empty() || row > max {
        let (max, length) = (max - STORE_ROW_PREFIX_BYTES - escaped_len(&[]), key.len());
        return Err(Error::invalid(format!(
            "a key has 1 to {max} bytes, a zero byte counting twice; this one has {length}"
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
        } else if STORE_NAMED_KEY_PREFIX_BYTES
            + tuple.iter().map(index_entry_len).sum::<usize>()
            + row
            > max
        {
            format!("is too long: with the row's key it must fit in {max} bytes")
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the named key `{name}` {fault}")));
    }
    Ok(())
}

fn escaped_len(bytes: &[u8]) -> usize {
    bytes.len() + bytes.iter().filter(|byte| **byte == 0).count() + 2
}

fn index_entry_len(part: &Value) -> usize {
    1 + match part {
        Value::Null => 0,
        Value::Bool(_) => 1,
        Value::I64(_) => 8,
        Value::Bytes(bytes) => escaped_len(bytes),
        Value::Text(text) => escaped_len(text.as_bytes()),
    }
}

/// How much of the journal's entry a row takes, at most.
pub(super) fn journalled(key: &[u8], payload: &[u8], named: &[Named]) -> usize {
    let part = |part: &Value| match part {
        Value::Bytes(bytes) => 12 + json_array_len(bytes),
        Value::Text(text) => 12 + json_string_len(text),
        _ => 30,
    };
    let named = named.iter().map(|(name, tuple)| {
        STORE_ENTRY_OVERHEAD_BYTES + json_string_len(name) + tuple.iter().map(part).sum::<usize>()
    });
    STORE_ENTRY_OVERHEAD_BYTES
        + json_array_len(key)
        + json_array_len(payload)
        + named.sum::<usize>()
}

fn json_array_len(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .map(|byte| 2 + usize::from(*byte >= 10) + usize::from(*byte >= 100))
        .sum()
}

fn json_string_len(text: &str) -> usize {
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
    let (size, max) = (
        STORE_MUTATION_OVERHEAD_BYTES + rows,
        limits::MAX_STORE_MUTATION_BYTES,
    );
    if size > max {
        return Err(Error::invalid(format!(
            "the write is too large: the server journals each byte as a decimal number, which makes \
             {size} bytes of the {max} allowed; keep key, payload and named values under 60 KB"
        )));
    }
    Ok(size)
}
