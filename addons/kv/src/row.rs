//! The key and format of every row that this crate writes, and the mutation id it is written under.
//!
//! A payload is `0xF7 'W'`, the format, the [`Kind`], a big-endian `u64` version, and the body.
//! No UTF-8 text begins with `0xF7`, so a plain string or JSON row is never taken for ours.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;
use whitewater_client::{
    Error, ErrorKind, Result, Store,
    store::{RESERVED_KEY_PREFIX, Row},
};

/// A store without its types.
pub(crate) type Rows = Store<Bytes, Bytes>;

const MAGIC: [u8; 2] = [0xF7, b'W'];

/// Begins the key of each row of ours. It sorts above any text, and any integer or UUID in binary.
const OWN_PREFIX: [u8; 17] = [0xFF; 17];

/// How many lookups one call has in flight.
pub(crate) const CONCURRENT_READS: usize = 32;

/// Follows the version where two writers might otherwise send equal bytes, and both seem to win.
pub(crate) const NONCE_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// Says which layer the store holds.
    Marker = b'm',
    /// A nonce, then 0 if deleted, or 1 and the value.
    Register = b'r',
    /// A commit's record. The version is the commit's number.
    Commit = b'c',
    /// A value or counter that has left the log. The version is that of its commit.
    Data = b'd',
}

impl Kind {
    /// The newest format of this kind of row. Every earlier one is still read.
    pub fn format(self) -> u8 {
        match self {
            Self::Register | Self::Data => 1,
            Self::Marker | Self::Commit => 2,
        }
    }
}

/// A row of ours, as it was read.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub format: u8,
    pub version: u64,
    pub body: Bytes,
    /// Where its write stands in the store's journal.
    pub sequence: u64,
}

impl Stored {
    pub fn decode(kind: Kind, key: &[u8], payload: Bytes, sequence: u64) -> Result<Self> {
        let Some(([magic @ .., format, found], rest)) = payload.split_first_chunk::<4>() else {
            return Err(foreign(key));
        };
        if *magic == MAGIC && *found == kind as u8 && !(1..=kind.format()).contains(format) {
            let message = format!(
                "the row `{}` has format {format}, and this whitewater-kv reads none above {}",
                shown(key),
                kind.format()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if *magic != MAGIC || *found != kind as u8 {
            return Err(foreign(key));
        }
        let mut body = payload.slice_ref(rest);
        let version = body.try_get_u64().map_err(|_| foreign(key))?;
        Ok(Self {
            format: *format,
            version,
            body,
            sequence,
        })
    }

    pub async fn read(rows: &Rows, kind: Kind, key: &Bytes) -> Result<Option<Self>> {
        let found = rows.get(key).await?;
        let row = found.value.zip(found.sequence);
        row.map(|(payload, sequence)| Self::decode(kind, key, payload, sequence))
            .transpose()
    }
}

pub(crate) fn encode(kind: Kind, format: u8, version: u64, body: &[u8]) -> Bytes {
    let mut payload = Vec::with_capacity(12 + body.len());
    payload.put_slice(&MAGIC);
    payload.put_slice(&[format, kind as u8]);
    payload.put_u64(version);
    payload.put_slice(body);
    payload.into()
}

/// The beginning of a body that no other writer will send.
pub(crate) fn nonce() -> Vec<u8> {
    Uuid::new_v4().as_bytes().to_vec()
}

/// The id that every writer of this version of this row uses, so that the server admits one.
pub(crate) fn mutation_id(key: &[u8], version: u64) -> Uuid {
    let mut id = [0; 16];
    blake3::Hasher::new()
        .update(b"whitewater-kv 1")
        .update(&version.to_be_bytes())
        .update(key)
        .finalize_xof()
        .fill(&mut id);
    uuid::Builder::from_custom_bytes(id).into_uuid()
}

/// The key of a row of ours. No user's key equals it, so a plain put and ours never meet.
pub(crate) fn own_key(name: &str, suffix: &[u8]) -> Bytes {
    [&OWN_PREFIX, name.as_bytes(), suffix].concat().into()
}

/// The `suffix` that [`own_key`] was given with `name`.
pub(crate) fn own_suffix(name: &str, key: &Bytes) -> Option<Bytes> {
    let suffix = key.strip_prefix(&OWN_PREFIX)?.strip_prefix(name.as_bytes());
    suffix.map(|suffix| key.slice_ref(suffix))
}

/// The rows of a page that are ours, each with its [`own_suffix`].
///
/// Something else may have listed its rows among them. Only ours say where the next page begins, so
/// a full page with none of them cannot be passed.
pub(crate) fn own_rows(
    name: &str,
    rows: Vec<Row<Bytes, Bytes>>,
    truncated: bool,
) -> Result<Vec<(Bytes, Row<Bytes, Bytes>)>> {
    let first = rows.first().map(|row| row.key.clone());
    let with_suffix = |row: Row<Bytes, Bytes>| Some((own_suffix(name, &row.key)?, row));
    let ours = Vec::from_iter(rows.into_iter().filter_map(with_suffix));
    match first {
        Some(first) if truncated && ours.is_empty() => Err(foreign(&first)),
        _ => Ok(ours),
    }
}

pub(crate) fn is_own_key(key: &[u8]) -> bool {
    key.starts_with(&OWN_PREFIX)
}

/// A row's key, for a message.
pub(crate) fn shown(key: &[u8]) -> String {
    match key.strip_prefix(&OWN_PREFIX) {
        Some(rest) => format!("(17 x \\xff){}", rest.escape_ascii()),
        None => key.escape_ascii().to_string(),
    }
}

pub(crate) fn check_user_key(key: &[u8]) -> Result<()> {
    if key.is_empty() || key.starts_with(RESERVED_KEY_PREFIX) || is_own_key(key) {
        return Err(Error::invalid(format!(
            "a key may not be empty, or begin with `{}` or with 17 bytes of 0xFF",
            RESERVED_KEY_PREFIX.escape_ascii()
        )));
    }
    Ok(())
}

pub(crate) fn foreign(key: &[u8]) -> Error {
    let remedy = if is_own_key(key) {
        "it replaced one of the layer's own, whose last put is in the store's journal: repeat that put"
    } else {
        "it is listed under one of the layer's named keys: remove it with `Store::delete`"
    };
    let message = format!(
        "the row `{}` was written by something other than this layer of whitewater-kv; {remedy}",
        shown(key)
    );
    Error::new(ErrorKind::Conflict, message)
}

pub(crate) fn rows_removed(rows: &Rows) -> Error {
    let message = format!(
        "something other than whitewater-kv has cleared the store {} or deleted rows of it",
        rows.name()
    );
    Error::new(ErrorKind::Conflict, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        assert_eq!(
            encode(Kind::Data, 1, 258, b"hi"),
            b"\xF7W\x01d\0\0\0\0\0\0\x01\x02hi"[..]
        );
        assert_eq!(own_key("log/", b"7"), [&[0xFF; 17][..], b"log/7"].concat());
        assert_eq!(
            mutation_id(b"k", 1).to_string(),
            "cf5d7cca-1829-8f7d-9cb3-568eb91a9983"
        );
    }

    #[test]
    fn only_a_whole_row_of_the_right_kind_and_format_is_read() {
        let decode = |payload: &'static [u8]| Stored::decode(Kind::Data, b"k", payload.into(), 9);
        let row = decode(b"\xF7W\x01d\0\0\0\0\0\0\0\x02hi").unwrap();
        assert_eq!((row.version, &row.body[..]), (2, &b"hi"[..]));

        for other in [
            &b""[..],
            b"{\"plain\":\"json\"}",
            b"\xF7W\x01d\0",
            b"\xF7W\x01r\0\0\0\0\0\0\0\x02",
        ] {
            assert_eq!(decode(other).unwrap_err().kind(), ErrorKind::Conflict);
        }
        assert_eq!(
            decode(b"\xF7W\x02d").unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
}
