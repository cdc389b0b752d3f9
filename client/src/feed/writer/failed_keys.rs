//! Keys that take no records, because one failed and the caller does not know yet.
//!
//! A later record would be stored after a hole, and could not be taken back.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Error;

/// Past this many, all keys are refused, which bounds the memory of a caller that never looks.
const MAX_KEYS: usize = 1 << 16;

/// The failure of one key, shared by each of its records that failed with it.
pub(super) struct KeyFailure {
    cause: Error,
    is_seen: AtomicBool,
    /// A receipt was dropped unread, so a refusal may be the caller's only way to learn of it.
    is_dropped: AtomicBool,
}

impl KeyFailure {
    pub fn mark_seen(&self) {
        self.is_seen.store(true, Relaxed);
    }

    pub fn mark_dropped(&self) {
        self.is_dropped.store(true, Relaxed);
    }

    fn is_seen(&self) -> bool {
        self.is_seen.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct FailedKeys {
    keys: HashMap<Vec<u8>, Arc<KeyFailure>>,
    /// The size at which seen failures are next swept out.
    sweep_at: usize,
    /// The failure of all keys that found no room.
    overflow: Option<Arc<KeyFailure>>,
}

impl FailedKeys {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.overflow.is_none()
    }

    pub fn insert(&mut self, key: &[u8], cause: &Error) -> Arc<KeyFailure> {
        if self.keys.len() >= self.sweep_at {
            self.keys.retain(|_, failure| !failure.is_seen());
            self.sweep_at = 2 * self.keys.len() + 64;
        }
        if let Some(failure) = self.unseen(key) {
            return failure;
        }
        let failure = Arc::new(KeyFailure {
            cause: cause.clone(),
            is_seen: AtomicBool::new(false),
            is_dropped: AtomicBool::new(false),
        });
        match self.keys.len() < MAX_KEYS {
            true => self.keys.insert(key.into(), Arc::clone(&failure)),
            false => self.overflow.replace(Arc::clone(&failure)),
        };
        failure
    }

    /// Why `key` takes no record, if so. The caller must be told.
    pub fn refusal(&mut self, key: &[u8]) -> Option<Error> {
        let failure = self.unseen(key)?;
        if failure.is_dropped.load(Relaxed) {
            failure.mark_seen();
        }
        Some(failure.cause.clone())
    }

    fn unseen(&mut self, key: &[u8]) -> Option<Arc<KeyFailure>> {
        if self.overflow.take_if(|failure| failure.is_seen()).is_some() {
            self.sweep_at = 0;
        }
        if self.keys.get(key).is_some_and(|failure| failure.is_seen()) {
            self.keys.remove(key);
        }
        self.keys.get(key).or(self.overflow.as_ref()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_no_failed_key_is_forgotten() {
        let (mut failed, cause) = (FailedKeys::default(), Error::invalid("no"));
        let keys = || (0..MAX_KEYS + 10).map(usize::to_be_bytes);
        keys().for_each(|key| drop(failed.insert(&key, &cause)));
        assert_eq!(failed.keys.len(), MAX_KEYS);
        assert!(keys().all(|key| failed.refusal(&key).is_some()));
    }
}
