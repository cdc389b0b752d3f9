//! Keeps count of failures that no caller has seen, so that none passes in silence.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Error, Result};

pub(super) type OnUndelivered = Arc<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Ledger {
    entries: Mutex<Entries>,
    on_undelivered: OnUndelivered,
}

#[derive(Default)]
struct Entries {
    next_id: u64,
    /// Failures whose receipts could still be awaited.
    awaitable: BTreeMap<u64, Error>,
    /// Of the rest only the first is kept, so that they take no memory.
    first_dropped: Option<Error>,
    dropped: usize,
}

impl Ledger {
    pub fn new(on_undelivered: OnUndelivered) -> Arc<Self> {
        Arc::new(Self {
            entries: Mutex::default(),
            on_undelivered,
        })
    }

    pub fn record(self: &Arc<Self>, error: Error) -> UnseenFailure {
        let mut entries = self.entries.lock();
        let id = entries.next_id;
        entries.next_id += 1;
        entries.awaitable.insert(id, error.clone());
        UnseenFailure {
            ledger: Arc::clone(self),
            id,
            error,
            is_seen: false,
        }
    }

    /// Fails if any failure has gone unseen since the last call.
    pub fn check(&self) -> Result<()> {
        let mut entries = self.entries.lock();
        let awaitable = std::mem::take(&mut entries.awaitable);
        let count = std::mem::take(&mut entries.dropped) + awaitable.len();
        match entries
            .first_dropped
            .take()
            .or(awaitable.into_values().next())
        {
            Some(first) if count > 1 => {
                Err(first.with_context(format_args!("{count} records failed; the first")))
            }
            Some(only) => Err(only),
            None => Ok(()),
        }
    }
}

/// A failure on its way to a caller. Dropped unseen, it reports itself.
pub(super) struct UnseenFailure {
    ledger: Arc<Ledger>,
    id: u64,
    error: Error,
    is_seen: bool,
}

impl UnseenFailure {
    pub fn observe(mut self) -> Error {
        self.is_seen = true;
        self.error.clone()
    }
}

impl Drop for UnseenFailure {
    fn drop(&mut self) {
        let mut entries = self.ledger.entries.lock();
        let unreported = entries.awaitable.remove(&self.id);
        if self.is_seen {
            return;
        }
        if let Some(error) = unreported {
            entries.dropped += 1;
            entries.first_dropped.get_or_insert(error);
        }
        drop(entries);
        self.error.report_to(&*self.ledger.on_undelivered);
    }
}
