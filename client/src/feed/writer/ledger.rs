//! Keeps count of failures that no caller has seen, so that none passes in silence.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::failed_keys::KeyFailure;
use crate::error::alert;
use crate::{Error, Name, Result};

pub(super) type OnUndelivered = Arc<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Ledger {
    entries: Mutex<Entries>,
    writer: Name,
    on_undelivered: Option<OnUndelivered>,
}

#[derive(Default)]
struct Entries {
    next_id: u64,
    /// Failures whose receipts could still be awaited.
    awaitable: BTreeMap<u64, Error>,
    /// Of the rest only the first is kept, so that they take no memory.
    first_dropped: Option<Error>,
    dropped: usize,
    /// How many were ever dropped unread with no callback to tell.
    unheard: u64,
}

impl Ledger {
    pub fn new(writer: Name, on_undelivered: Option<OnUndelivered>) -> Arc<Self> {
        Arc::new(Self {
            entries: Mutex::default(),
            writer,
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

    fn report_unread(&self, error: &Error) {
        if let Some(callback) = &self.on_undelivered {
            return error.report_to(&**callback);
        }
        let mut entries = self.entries.lock();
        entries.unheard += 1;
        let count = entries.unheard;
        drop(entries);
        // An outage fails thousands at once, so each power of ten is enough.
        if count == 10u64.pow(count.ilog10()) {
            alert(format_args!(
                "a record of the Writer {} failed, and nobody awaited it ({count} so far): {error:?}",
                self.writer
            ));
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if let count @ 2.. = self.entries.get_mut().unheard {
            let writer = &self.writer;
            alert(format_args!(
                "{count} records of the Writer {writer} failed, and nobody awaited them"
            ));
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
        self.key_failure().inspect(|failure| failure.mark_seen());
        self.error.clone()
    }

    fn key_failure(&self) -> Option<&KeyFailure> {
        self.error.undelivered()?.key_failure.as_deref()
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
        self.key_failure().inspect(|failure| failure.mark_dropped());
        self.ledger.report_unread(&self.error);
    }
}
