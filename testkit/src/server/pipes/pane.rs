//! How a window's panes are laid out as rows of its store.

use crate::server::stores::{Blob, Named, Value};

/// The named key that holds a row's group.
const GROUP_KEY: &str = "key";
/// The named key that holds a row's pane number.
pub(super) const PANE_KEY: &str = "pane";
/// Late and over-limit records are counted under this pane, which is never emitted.
pub(super) const REFUSED_PANE: u64 = u64::MAX;
/// No group is this long, so these keys do not parse as panes.
pub(super) const MARKER_PREFIX: [u8; 4] = [0xff; 4];
pub(super) const WATERMARK_ROW: &[u8] = b"__watermark__";

/// One group in one pane. The order is the order of emission.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pane {
    pub number: u64,
    pub group: Value,
}

impl Pane {
    pub fn refused(group: Value) -> Self {
        Self {
            number: REFUSED_PANE,
            group,
        }
    }

    pub fn parse(row_key: &[u8]) -> Option<Self> {
        let (length, rest) = row_key.split_first_chunk()?;
        let (tagged, number) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let group = match tagged.split_first()? {
            (0, [flag]) => Value::Bool(*flag != 0),
            (1, number) => Value::I64(i64::from_be_bytes(number.try_into().ok()?)),
            (2, text) => Value::Text(str::from_utf8(text).ok()?.to_owned()),
            (3, bytes) => Value::Bytes(bytes.into()),
            _ => return None,
        };
        Some(Self {
            number: u64::from_be_bytes(number.try_into().ok()?),
            group,
        })
    }

    /// The group behind a byte for its kind, which is also the key of an emitted record.
    pub fn tagged_group(&self) -> Vec<u8> {
        match &self.group {
            Value::Bool(flag) => vec![0, u8::from(*flag)],
            Value::I64(number) => [&[1][..], &number.to_be_bytes()].concat(),
            Value::Text(text) => [&[2], text.as_bytes()].concat(),
            other => [&[3], other.content()].concat(),
        }
    }

    pub fn row_key(&self) -> Blob {
        let group = self.tagged_group();
        [
            &(group.len() as u32).to_be_bytes()[..],
            &group,
            &self.number.to_be_bytes(),
        ]
        .concat()
        .into()
    }

    /// The key of the row that counts this pane's emissions. Markers sort by pane.
    pub fn marker_key(&self) -> Blob {
        [
            &MARKER_PREFIX[..],
            &self.number.to_be_bytes(),
            &self.tagged_group(),
        ]
        .concat()
        .into()
    }

    /// The pane number in a marker's key.
    pub fn of_marker(key: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(
            *key.strip_prefix(&MARKER_PREFIX)?.first_chunk()?,
        ))
    }

    pub fn named(&self) -> Vec<Named> {
        vec![
            Named::new(GROUP_KEY, vec![self.group.clone()], false),
            Named::new(PANE_KEY, vec![Value::I64(self.number.cast_signed())], false),
        ]
    }

    /// What the row counts towards `LIMIT BYTES`.
    pub fn cost(&self) -> usize {
        36 + self.tagged_group().len()
    }
}
