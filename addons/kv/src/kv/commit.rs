//! Keys, and the record of one commit.
//!
//! A record is a nonce, the [`Progress`], and the writes of one or more transactions in the order
//! they took effect. Each write is a big-endian `u16` length and the [`Key`], then 0 for a delete,
//! or 1, a `u16` length and the value. Format 1 has no progress, and one transaction.

use std::{collections::BTreeMap, ops::Range};

use bytes::{Buf, BufMut, Bytes};
use whitewater_client::{Error, Result};

use crate::{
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
pub(super) const DATA_ROW: &str = "data/";
/// Goes before a slot's number in the key of a commit's row.
pub(super) const SLOT_ROW: &str = "log/";
const NO_SLOT: u64 = u64::MAX;

/// A value to put, or `None` to delete.
pub(super) type Writes = BTreeMap<Key, Option<Bytes>>;

/// Values and counters have separate keys.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(super) enum Space {
    Counters = b'c',
    Values = b'v',
}

/// A [`Space`] followed by the user's key, in [its stored form](super::key_order).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(pub Bytes);

impl Key {
    pub fn new(space: Space, stored: &[u8]) -> Self {
        Self([&[space as u8], stored].concat().into())
    }

    pub fn all_of(space: Space) -> Range<Self> {
        Self::new(space, b"")..Self(vec![space as u8 + 1].into())
    }

    /// The least key above this one.
    pub fn successor(&self) -> Self {
        Self([&self.0[..], &[0]].concat().into())
    }

    pub fn without_space(&self) -> Bytes {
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

pub(super) fn slot_key(slot: u64) -> Bytes {
    row::own_key(SLOT_ROW, slot.to_string().as_bytes())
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

/// How far old commits had been [retired](super::retire) when a commit was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    /// The oldest commit that readers still need.
    pub oldest: u64,
    /// How many of that commit's keys, in order, have been dealt with.
    pub keys_done: u16,
    /// The most keys that are moved before the next commit.
    pub max_moves: u16,
    /// A slot that is no longer needed, and is deleted before the next commit.
    pub free_slot: Option<u64>,
}

/// The record of `transactions`, whose [`size`]s must fit one commit. That keeps lengths within `u16`.
pub(super) fn encode(progress: Progress, transactions: &[Writes]) -> Bytes {
    let mut body = row::nonce();
    body.put_u64(progress.oldest);
    body.put_u16(progress.keys_done);
    body.put_u16(progress.max_moves);
    body.put_u64(progress.free_slot.unwrap_or(NO_SLOT));
    for (key, value) in transactions.iter().flatten() {
        put_chunk(&mut body, &key.0);
        body.put_u8(value.is_some().into());
        if let Some(value) = value {
            put_chunk(&mut body, value);
        }
    }
    body.into()
}

fn put_chunk(body: &mut Vec<u8>, chunk: &[u8]) {
    body.put_u16(chunk.len() as u16);
    body.put_slice(chunk);
}

fn take_chunk(body: &mut Bytes) -> Option<Bytes> {
    let length = body.try_get_u16().ok()?.into();
    (length <= body.len()).then(|| body.split_to(length))
}

fn take_write(body: &mut Bytes) -> Option<(Key, Option<Bytes>)> {
    let key = take_chunk(body).filter(|key| !key.is_empty())?;
    let value = match body.try_get_u8().ok()? {
        0 => None,
        1 => Some(take_chunk(body)?),
        _ => return None,
    };
    Some((Key(key), value))
}

#[derive(Debug)]
pub(super) struct Commit {
    pub number: u64,
    /// Where it stands in the store's journal.
    pub sequence: u64,
    pub slot: u64,
    pub progress: Progress,
    /// The last write of each key.
    pub writes: Writes,
    pub record: Bytes,
    /// The part of the record that lists the writes.
    listed: Bytes,
}

impl Commit {
    /// Reads the row whose key ends in `slot`, in a log of `length` commits.
    pub fn decode(slot: &[u8], row: Stored, length: u64) -> Result<Self> {
        Self::parse(slot, row, length).ok_or_else(|| row::foreign(&row::own_key(SLOT_ROW, slot)))
    }

    fn parse(slot: &[u8], row: Stored, length: u64) -> Option<Self> {
        let number = u64::try_from(i64::try_from(row.version).ok()?).ok()?;
        let mut listed = row.body.slice_ref(row.body.get(NONCE_BYTES..)?);
        let progress = match row.format {
            // Its writers retire a whole commit before each of their own.
            1 => Progress {
                oldest: number.saturating_sub(length) + 1,
                keys_done: 0,
                max_moves: u16::MAX,
                free_slot: None,
            },
            _ => Progress {
                oldest: listed.try_get_u64().ok()?,
                keys_done: listed.try_get_u16().ok()?,
                max_moves: listed.try_get_u16().ok()?,
                free_slot: Some(listed.try_get_u64().ok()?).filter(|slot| *slot != NO_SLOT),
            },
        };
        let (mut writes, mut rest) = (Writes::new(), listed.clone());
        while rest.has_remaining() {
            writes.extend([take_write(&mut rest)?]);
        }
        (1..=number).contains(&progress.oldest).then_some(Self {
            number,
            sequence: row.sequence,
            slot: str::from_utf8(slot).ok()?.parse().ok()?,
            progress,
            writes,
            record: row.body,
            listed,
        })
    }

    /// Every write in the order it took effect, with those that a later transaction replaced.
    pub fn history(&self) -> impl Iterator<Item = (Key, Option<Bytes>)> + use<> {
        let mut rest = self.listed.clone();
        std::iter::from_fn(move || take_write(&mut rest))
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

        let first = Writes::from([
            (counter.clone(), Some("1".into())),
            (value, Some("hi".into())),
        ]);
        let transactions = [first, Writes::from([(counter.clone(), None)])];
        let progress = Progress {
            oldest: 2,
            keys_done: 3,
            max_moves: 8,
            free_slot: Some(1),
        };
        let body = encode(progress, &transactions);
        assert_eq!(
            &body[NONCE_BYTES..],
            b"\0\0\0\0\0\0\0\x02\0\x03\0\x08\0\0\0\0\0\0\0\x01\
              \0\x02cn\x01\0\x011\0\x03vk\0\x01\0\x02hi\0\x02cn\0"
        );

        let decode = |body| {
            let row = Stored {
                format: 2,
                version: 9,
                body,
                sequence: 1,
            };
            Commit::decode(b"7", row, 4)
        };
        let commit = decode(body.clone()).unwrap();
        assert_eq!((commit.slot, commit.progress), (7, progress));
        assert_eq!(commit.writes[&counter], None);
        assert!(commit.history().eq(transactions.into_iter().flatten()));
        assert!(decode(body.slice(..body.len() - 1)).is_err());
        assert!(decode(body.slice(..3)).is_err());
    }
}
