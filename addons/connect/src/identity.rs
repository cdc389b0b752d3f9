//! The ids by which a replayed event is recognised. Feeds remember them, so they never change.

use twox_hash::{XxHash3_64, XxHash3_128};
use uuid::Uuid;

/// A hash of a series of byte strings. A source knows each event by one.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(from = "Uuid", into = "Uuid")]
pub(crate) struct Digest(u128);

impl Digest {
    pub const FORMAT_1: Self = Self(0x3f6b2c84_51d7_4e0a_9b35_c0ec7a1d0001);

    /// The hash of this series followed by `part`.
    #[inline]
    pub fn then(self, part: &[u8]) -> Self {
        Self(hash([self.0, XxHash3_128::oneshot(part)]))
    }

    /// The id of what the pipeline of this name derives from this event along `lineage`.
    #[inline]
    pub fn id(self, pipeline: Self, lineage: Lineage) -> Uuid {
        let id = hash([self.0, pipeline.0, lineage.0.into()]);
        uuid::Builder::from_custom_bytes(id.to_be_bytes()).into_uuid()
    }
}

#[inline]
fn hash<const N: usize>(numbers: [u128; N]) -> u128 {
    XxHash3_128::oneshot(numbers.map(u128::to_le_bytes).as_flattened())
}

impl From<Uuid> for Digest {
    fn from(stored: Uuid) -> Self {
        Self(stored.as_u128())
    }
}

impl From<Digest> for Uuid {
    fn from(digest: Digest) -> Self {
        Self::from_u128(digest.0)
    }
}

/// What version 0.1.0 knew a row by. A Feed or a state may still hold the row under it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FormerIdentity {
    pub digest: Digest,
    /// If not, the row may have changed since it was stored under this identity.
    pub covers_content: bool,
}

/// Tells apart the events that stem from one source event: a hash of the branches that each took.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lineage(pub u64);

impl Lineage {
    pub fn branch(self, branch: u64) -> Self {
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
        let id = digest.id(Digest::FORMAT_1.then(b"import"), Lineage(1).branch(2));
        assert_eq!(id.to_string(), "7c0ada7b-a41d-8c49-954c-f6eb3ca9464e");
    }

    #[test]
    fn a_digest_depends_on_where_its_parts_end() {
        let of = |first, second| Digest::FORMAT_1.then(first).then(second);
        assert_ne!(of(b"ab", b"c"), of(b"a", b"bc"));
    }
}
