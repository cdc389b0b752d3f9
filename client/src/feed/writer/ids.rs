//! Request ids: random ones drawn in bulk, and ones derived from an input record.

use chacha20::ChaCha12Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use uuid::Uuid;

use crate::client::random;
use crate::{RawRecord, Result};

const IDS_PER_REFILL: usize = 256;

/// Random ids. The system gives a key for each refill, which ChaCha stretches far more cheaply.
///
/// A pool belongs to one lane, whose task does not survive a fork, so no copy of it ever sends.
#[derive(Default)]
pub(super) struct IdPool(Vec<[u8; 16]>);

impl IdPool {
    #[inline]
    pub fn next_id(&mut self) -> Result<Uuid> {
        loop {
            match self.0.pop() {
                Some(random) => return Ok(uuid::Builder::from_random_bytes(random).into_uuid()),
                None => self.refill()?,
            }
        }
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        let key = random::secret()?;
        self.0.resize(IDS_PER_REFILL, [0; 16]);
        ChaCha12Rng::from_seed(key).fill_bytes(self.0.as_flattened_mut());
        Ok(())
    }
}

/// The request id of output `index` that `stage` makes from `input`.
///
/// Format 1: the UUID v5, in a namespace of its own, of the cursor's length (u64, big-endian),
/// the cursor, the index (u64, big-endian) and the stage. The server remembers these ids, so
/// they never change.
pub fn derived_request_id(input: &RawRecord, stage: &str, index: u64) -> Uuid {
    derive(input.cursor().as_str(), stage, index)
}

fn derive(cursor: &str, stage: &str, index: u64) -> Uuid {
    const FORMAT_1: Uuid = uuid::uuid!("7c1d0a52-93be-4f60-8a47-5e2b6d9f0001");
    let length = (cursor.len() as u64).to_be_bytes();
    let name = [
        &length,
        cursor.as_bytes(),
        &index.to_be_bytes(),
        stage.as_bytes(),
    ]
    .concat();
    Uuid::new_v5(&FORMAT_1, &name)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn derived_ids_keep_their_golden_value() {
        assert_eq!(
            derive("c7", "enrich", 2).to_string(),
            "aee102b9-7672-56f2-a28b-6f1385bc8f6d"
        );
    }

    #[test]
    fn random_ids_are_version_4_and_do_not_repeat_across_refills() {
        let mut pool = IdPool::default();
        let ids: HashSet<_> = (0..3 * IDS_PER_REFILL)
            .map(|_| pool.next_id().unwrap())
            .collect();
        assert_eq!(ids.len(), 3 * IDS_PER_REFILL);
        assert!(ids.iter().all(|id| id.get_version_num() == 4));
    }
}
