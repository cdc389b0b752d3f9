//! Reads every commit in order: from the log while it has them, and else from the store's journal.

use std::sync::Arc;

use futures_util::TryStreamExt;
use whitewater_client::{Error, ErrorKind, Result, store::Change};

use super::{
    commit::{Commit, SLOT_ROW},
    log::Log,
    window::Window,
};
use crate::row::{self, Kind, Stored};

/// Bounds the memory that one read of the journal takes.
const MAX_JOURNAL_COMMITS: usize = 64;

/// A place between two commits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Follower {
    sequence: u64,
    /// The last commit that was read, unless it has yet to read one after resuming at a sequence.
    pub number: Option<u64>,
}

impl Follower {
    pub fn after(window: &Window) -> Self {
        Self {
            sequence: window.sequence(),
            number: Some(window.head()),
        }
    }

    pub fn after_sequence(sequence: u64) -> Self {
        Self {
            sequence,
            number: None,
        }
    }

    /// Some of the next commits, or `None` at the head of `window`. Cancelling is safe.
    ///
    /// It fails as [`Unsupported`](ErrorKind::Unsupported) if they are gone for good.
    pub async fn next(&mut self, log: &Log, window: &Window) -> Result<Option<Vec<Arc<Commit>>>> {
        let commits = match window.oldest() {
            Some(oldest)
                if oldest.sequence > self.sequence
                    && !window.reaches_back_to(self.number.unwrap_or(0)) =>
            {
                self.read_journal(log, oldest.number).await?
            }
            _ => {
                let commits = window.commits_after(self.number.unwrap_or(0));
                let unread = commits
                    .skip_while(|commit| self.number.is_none() && commit.sequence <= self.sequence);
                unread.cloned().collect()
            }
        };
        let Some(last) = commits.last() else {
            return Ok(None);
        };
        (self.sequence, self.number) = (last.sequence, Some(last.number));
        Ok(Some(commits))
    }

    /// Reads at least one commit, and stops before the one numbered `end`.
    async fn read_journal(&self, log: &Log, end: u64) -> Result<Vec<Arc<Commit>>> {
        let (rows, name) = (&log.rows, log.rows.name());
        let mut changes = rows.watch_after(">", self.sequence).await.map_err(|error| {
            if error.kind() != ErrorKind::Unsupported {
                return error;
            }
            let message = format!(
                "commits that have left the log of {name} cannot be read, since this server does \
                 not serve its journal"
            );
            Error::new(ErrorKind::Unsupported, message).with_source(error)
        })?;
        let patience = rows.client().retry_policy().deadline();
        let (mut commits, mut last) = (Vec::new(), self.number);
        while commits.len() < MAX_JOURNAL_COMMITS && last.is_none_or(|last| last + 1 < end) {
            let change = tokio::time::timeout(patience, changes.try_next()).await;
            let change = change.map_err(|_| {
                let message = format!("no replica of {name} served commit {end} in time");
                Error::new(ErrorKind::TimedOut, message)
            })?;
            let put = match change? {
                Some(Change::Put(put)) => put,
                Some(Change::Clear) | None => return Err(row::rows_removed(rows)),
                Some(_) => continue,
            };
            let Some(slot) = row::own_suffix(SLOT_ROW, &put.key) else {
                continue;
            };
            // A damaged row may have been mended by repeating its put, so neither counts.
            let stored = Stored::decode(Kind::Commit, &put.key, put.value, put.sequence);
            if let Ok(commit) = stored.and_then(|stored| Commit::decode(&slot, stored, log.length))
                && last.is_none_or(|last| commit.number == last + 1)
            {
                last = Some(commit.number);
                commits.push(Arc::new(commit));
            }
        }
        Ok(commits)
    }
}
