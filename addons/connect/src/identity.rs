//! The ids by which a replayed event is recognised. Feeds remember them, so they never change.

use twox_hash::{XxHash3_64, XxHash3_128};
use uuid::Uuid;
use whitewater_client::{RawRecord, derived_request_id};

/// What a source knows an event by.
pub(crate) enum Identity<'a> {
    Record(&'a RawRecord),
    Digest(Digest),
}

impl Identity<'_> {
    /// The id of what `pipeline` derives from this event along `lineage`.
    pub fn derive(&self, pipeline: &str, lineage: Lineage) -> Uuid {
        match self {
            Self::Record(record) => derived_request_id(record, pipeline, lineage.0),
            Self::Digest(digest) => Uuid::new_v5(
                &digest.0,
                &[&lineage.0.to_be_bytes(), pipeline.as_bytes()].concat(),
            ),
        }
    }
}

/// A hash of a series of byte strings.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Digest(pub Uuid);

impl Digest {
    pub const FORMAT_1: Self = Self(uuid::uuid!("3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001"));

    /// The hash of this series followed by `part`.
    #[inline]
    pub fn then(self, part: &[u8]) -> Self {
        let pair = [
            self.0.into_bytes(),
            XxHash3_128::oneshot(part).to_be_bytes(),
        ];
        Self(Uuid::from_u128(XxHash3_128::oneshot(pair.as_flattened())))
    }
}

/// Tells apart the events that stem from one source event: a hash of the turns that each took.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lineage(pub u64);

impl Lineage {
    pub fn turn(self, branch: u64) -> Self {
        Self(XxHash3_64::oneshot(
            [self.0.to_be_bytes(), branch.to_be_bytes()].as_flattened(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_golden_value() {
        let digest = Digest::FORMAT_1.then(b"/data/a").then(b"line");
        let id = Identity::Digest(digest).derive("import", Lineage(1).turn(2));
        assert_eq!(id.to_string(), "2a456f1e-3ecc-584a-b585-d4a895891099");
    }

    #[test]
    fn a_digest_depends_on_where_its_parts_end() {
        let of = |first, second| Digest::FORMAT_1.then(first).then(second);
        assert_ne!(of(b"ab", b"c"), of(b"a", b"bc"));
    }
}
