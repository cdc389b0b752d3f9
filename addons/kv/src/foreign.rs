//! Finds rows that something else wrote at a user's key.
//!
//! This crate keeps its own rows [elsewhere](row::own_key), so neither side can replace the other's.
//! They sort last, and the small marker is the first of them. One row of `iterate` therefore shows
//! that a store has no foreign row at all, whatever its size.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use whitewater_client::{
    Error, ErrorKind, Result,
    store::Consistency,
    wire::{self, ErrorCode},
};

use crate::{
    arbiter, opening,
    row::{self, CONCURRENT_READS, Rows},
};

/// The encoded keys that a call is about.
pub(crate) enum Keys {
    These(Vec<Bytes>),
    /// From `start`, and up to but not including `end`.
    Range {
        start: Bytes,
        end: Option<Bytes>,
    },
}

/// Looks in one store. Each `sequence` is a write that the replica which answers must have reached.
#[derive(Clone, Debug)]
pub(crate) struct Lookout {
    rows: Rows,
    /// The endpoint that was last current enough, so that one which lags is not asked every time.
    node: Arc<AtomicUsize>,
}

impl Lookout {
    pub fn new(rows: &Rows) -> Self {
        Self {
            rows: rows.clone(),
            node: Arc::default(),
        }
    }

    /// Fails if one of `keys` has a row.
    pub async fn check(&self, keys: Keys, sequence: u64) -> Result<()> {
        if self.taken(&keys, sequence).await?.is_none() {
            return Ok(());
        }
        // A replica that lags may still show a row that has been deleted.
        match self.taken(&keys, self.rows.barrier().await?).await? {
            Some(key) => Err(row::foreign(&key).with_context(self.rows.name())),
            None => Ok(()),
        }
    }

    /// Whether one request proves that the store has no foreign row.
    pub async fn is_clean(&self, sequence: u64) -> Result<bool> {
        let (page, _) = self.page(None, sequence).await?;
        Ok(first_key(&page).is_some_and(|key| row::is_own_key(&key)))
    }

    async fn taken(&self, keys: &Keys, sequence: u64) -> Result<Option<Bytes>> {
        match keys {
            Keys::These(keys) if keys.len() > 1 && self.is_clean(sequence).await? => Ok(None),
            Keys::These(keys) => self.first_with_a_row(keys.clone(), sequence).await,
            // Every key from there up is one of ours.
            Keys::Range { start, .. } if row::is_own_key(start) => Ok(None),
            Keys::Range { start, end } => self.first_in_range(start, end.as_ref(), sequence).await,
        }
    }

    async fn first_in_range(
        &self,
        start: &Bytes,
        end: Option<&Bytes>,
        sequence: u64,
    ) -> Result<Option<Bytes>> {
        let is_foreign = |key: &Bytes| !row::is_own_key(key);
        let Some(first) = self.next_row(None, sequence).await?.filter(is_foreign) else {
            return Ok(None);
        };
        let found = if first >= start {
            Some(first)
        } else if let at_start @ Some(_) =
            self.first_with_a_row(vec![start.clone()], sequence).await?
        {
            at_start
        } else {
            match self.next_row(Some(start), sequence).await {
                // More foreign rows come before the range than the server can pass.
                Err(error) if error.is(ErrorCode::StoreApplyFailed) => return Ok(Some(first)),
                after_start => after_start?.filter(is_foreign),
            }
        };
        Ok(found.filter(|key| end.is_none_or(|end| key < end)))
    }

    async fn first_with_a_row(&self, keys: Vec<Bytes>, sequence: u64) -> Result<Option<Bytes>> {
        let rows = &self.rows.with_consistency(Consistency::AtLeast(sequence));
        let mut found = stream::iter(keys)
            .map(|key| async move { Ok::<_, Error>(rows.find(&key).await?.map(|_| key)) })
            .buffered(CONCURRENT_READS);
        while let Some(row) = found.try_next().await? {
            if row.is_some() {
                return Ok(row);
            }
        }
        Ok(None)
    }

    /// The key of the next row, whoever wrote it.
    ///
    /// The server leaves out a row that is newer than the page's `pinned_seq`. So an empty page
    /// counts only if its replica, asked afterwards, knows of no later write.
    pub async fn next_row(&self, after: Option<&Bytes>, sequence: u64) -> Result<Option<Bytes>> {
        let (client, name) = (self.rows.client(), self.rows.name());
        let mut backoff = arbiter::backoff(&self.rows, None);
        loop {
            let (page, node) = self.page(after, sequence).await?;
            if let key @ Some(_) = first_key(&page) {
                return Ok(key);
            }
            let probe = wire::StateStoreLookup::new(name.clone(), opening::marker_key());
            let later = client.request(&probe).prefer_endpoint(node).send().await?;
            if later.served_by == page.served_by && later.committed_seq == page.pinned_seq {
                return Ok(None);
            }
            if !backoff.wait().await {
                let message = format!(
                    "until the deadline, {name} was written too often for the server to list its \
                     next row: something other than whitewater-kv may be rewriting that row"
                );
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
        }
    }

    /// A page of one row, and the endpoint that gave it. In a longer one, a row that was left out
    /// would not show as a gap.
    async fn page(
        &self,
        after: Option<&Bytes>,
        sequence: u64,
    ) -> Result<(wire::StateStoreIterateResponse, usize)> {
        let (client, name) = (self.rows.client(), self.rows.name());
        let mut request = wire::StateStoreIterate::new(name.clone()).with_limit(1);
        request.after_key_base64 = after.cloned().map(Into::into);
        let (first, nodes) = (self.node.load(Ordering::Relaxed), client.endpoints().len());
        let mut backoff = client.retry_policy().start();
        loop {
            for node in (first..nodes).chain(0..first) {
                let page = client
                    .request(&request)
                    .prefer_endpoint(node)
                    .send()
                    .await?;
                if page.pinned_seq >= sequence {
                    self.node.store(node, Ordering::Relaxed);
                    return Ok((page, node));
                }
            }
            if !backoff.wait().await {
                let message = format!("no replica of {name} reached write {sequence} in time");
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
        }
    }
}

fn first_key(page: &wire::StateStoreIterateResponse) -> Option<Bytes> {
    page.rows.first().map(|row| row.key_base64.0.clone())
}
