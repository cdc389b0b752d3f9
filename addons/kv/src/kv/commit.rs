//! Keys, and the commit record that holds one transaction's writes.
//!
//! After its nonce, a record lists the writes in key order. Each is a big-endian `u16` length and
//! the [`Key`], then 0 for a delete, or 1, a `u16` length and the value.

use std::{collections::BTreeMap, ops::Range};

use bytes::{Buf, BufMut, Bytes};
use whitewater_client::{Error, Result};

use crate::{
    foreign::Keys,
    row::{self, NONCE_BYTES, Stored},
    sortable,
};

/// The most that one commit can hold: its keys and values, and 6 bytes for each write.
///
/// The server journals a write as up to four characters a byte, in at most 256 KiB.
pub const MAX_COMMIT_BYTES: usize = 60_000;

/// The longest encoded key. A row holds its key up to three times over beside a full-size value.
pub const MAX_KEY_BYTES: usize = 2_048;

/// Goes before a [`Key`] in that of its data row.
const DATA_ROW: &str = "data/";

/// A value to put, or `None` to delete.
pub(super) type Writes = BTreeMap<Key, Option<Bytes>>;

/// Values and counters have separate keys.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(super) enum Space {
    Counters = b'c',
    Values = b'v',
}

/// A [`Space`] followed by the user's encoded key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(Bytes);

impl Key {
    pub fn new(space: Space, user_key: &[u8]) -> Self {
        Self([&[space as u8], user_key].concat().into())
    }

    pub fn all_of(space: Space) -> Range<Self> {
        Self::new(space, b"")..Self(vec![space as u8 + 1].into())
    }

    pub fn of_row(row_key: &Bytes) -> Option<Self> {
        row::own_suffix(DATA_ROW, row_key).map(Self)
    }

    /// The least key above this one.
    pub fn successor(&self) -> Self {
        Self([&self.0[..], &[0]].concat().into())
    }

    pub fn user_key(&self) -> Bytes {
        self.0.slice(1..)
    }

    pub fn row_key(&self) -> Bytes {
        row::own_key(DATA_ROW, &self.0)
    }

    /// The named-key value that orders its row.
    pub fn listing(&self) -> Bytes {
        let mut packed = Vec::with_capacity(self.0.len());
        sortable::push_bytes(&mut packed, &self.0);
        packed.into()
    }

    /// How much of a commit a write of this key takes, at most.
    pub fn write_size(&self, value_bytes: usize) -> usize {
        5 + self.0.len() + value_bytes
    }
}

/// The user's keys in `range`, which must not be empty.
pub(super) fn user_keys(range: &Range<Key>) -> Keys {
    let ends_within_the_space = range.end.0.first() == range.start.0.first();
    Keys::Range {
        start: range.start.user_key(),
        end: ends_within_the_space.then(|| range.end.user_key()),
    }
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_COMMIT_BYTES {
        return Err(Error::invalid(format!(
            "a commit holds at most {MAX_COMMIT_BYTES} bytes of keys and values, and these writes need {bytes}"
        )));
    }
    Ok(())
}

pub(super) fn size<'a>(writes: impl IntoIterator<Item = (&'a Key, &'a Option<Bytes>)>) -> usize {
    let sizes = writes
        .into_iter()
        .map(|(key, value)| key.write_size(value.as_deref().map_or(0, <[u8]>::len)));
    sizes.sum()
}

pub(super) fn encode(writes: &Writes) -> Result<Bytes> {
    // This bound also keeps every length within a `u16`.
    check_size(size(writes))?;
    let mut body = row::nonce();
    for (key, value) in writes {
        put_chunk(&mut body, &key.0);
        body.put_u8(value.is_some().into());
        if let Some(value) = value {
            put_chunk(&mut body, value);
        }
    }
    Ok(body.into())
}

fn put_chunk(body: &mut Vec<u8>, chunk: &[u8]) {
    body.put_u16(chunk.len() as u16);
    body.put_slice(chunk);
}

fn take_chunk(body: &mut Bytes) -> Option<Bytes> {
    let length = body.try_get_u16().ok()?.into();
    (length <= body.len()).then(|| body.split_to(length))
}

#[derive(Debug)]
pub(super) struct Commit {
    pub number: u64,
    /// Where it stands in the store's journal.
    pub sequence: u64,
    pub writes: Writes,
}

impl Commit {
    pub fn decode(row: &Stored) -> Option<Self> {
        let mut body = row.body.slice_ref(row.body.get(NONCE_BYTES..)?);
        let mut writes = Writes::new();
        while body.has_remaining() {
            let key = take_chunk(&mut body).filter(|key| !key.is_empty())?;
            let value = match body.try_get_u8().ok()? {
                0 => None,
                1 => Some(take_chunk(&mut body)?),
                _ => return None,
            };
            writes.insert(Key(key), value);
        }
        Some(Self {
            number: row.version,
            sequence: row.sequence,
            writes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes_round_trip_and_a_cut_record_is_refused() {
        let (counter, value) = (
            Key::new(Space::Counters, b"n"),
            Key::new(Space::Values, b"k\0"),
        );
        assert_eq!(counter.row_key(), row::own_key("data/cn", b""));
        assert_eq!(value.listing(), b"vk\x02\x01"[..]);
        assert_eq!(Key::of_row(&counter.row_key()).unwrap(), counter);

        let writes = Writes::from([(counter, None), (value, Some("hi".into()))]);
        let body = encode(&writes).unwrap();
        assert_eq!(&body[NONCE_BYTES..], b"\0\x02cn\0\0\x03vk\0\x01\0\x02hi");

        let decode = |body| {
            Commit::decode(&Stored {
                version: 1,
                body,
                sequence: 1,
            })
        };
        assert_eq!(decode(body.clone()).unwrap().writes, writes);
        assert!(decode(body.slice(..body.len() - 1)).is_none());
        assert!(decode(body.slice(..3)).is_none());
    }
}
