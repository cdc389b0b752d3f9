//! The payload that the server's accumulate keeps.

use bytes::{Buf, Bytes};

use crate::codec::{CodecError, WwCodec};

/// A count and a sum, as [`Store::accumulate`](super::Store::accumulate) keeps them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The counts that were added.
    pub count: u64,
    /// The sums that were added.
    pub sum: i128,
}

impl Totals {
    const BYTES: usize = size_of::<u64>() + size_of::<i128>();

    pub(super) fn parse(mut payload: &[u8]) -> Option<Self> {
        (payload.len() == Self::BYTES).then(|| Self {
            count: payload.get_u64_le(),
            sum: payload.get_i128_le(),
        })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        [&self.count.to_le_bytes()[..], &self.sum.to_le_bytes()].concat()
    }
}

impl WwCodec for Totals {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend(self.to_bytes());
        Ok(())
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        Self::parse(&bytes).ok_or_else(|| {
            CodecError::new(format!(
                "totals have {} bytes, not {}",
                Self::BYTES,
                bytes.len()
            ))
        })
    }
}
