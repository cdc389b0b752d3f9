//! Finds rows that something else wrote at a user's key.
//!
//! This crate keeps its own rows [elsewhere](row::own_key), so neither side can replace the other's.
//! They sort last, and the small marker is the first of them. One row of `iterate` therefore shows
//! that a store has no foreign row at all, whatever its size.

use std::iter;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use whitewater_client::{
    Error, ErrorKind, Result,
    store::Consistency,
    wire::{self, ErrorCode},
};

use crate::row::{self, CONCURRENT_READS, Rows};

/// The encoded keys that a call is about.
pub(crate) enum Keys {
    These(Vec<Bytes>),
    /// From `start`, and up to but not including `end`.
    Range {
        start: Bytes,
        end: Option<Bytes>,
    },
}

impl Keys {
    /// Fails if one of them has a row, on a replica that has reached `sequence`.
    pub async fn check(&self, rows: &Rows, sequence: u64) -> Result<()> {
        if self.taken(rows, sequence).await?.is_none() {
            return Ok(());
        }
        // A replica that lags may still show a row that has been deleted.
        match self.taken(rows, rows.barrier().await?).await? {
            Some(key) => Err(row::foreign(&key).with_context(rows.name())),
            None => Ok(()),
        }
    }

    async fn taken(&self, rows: &Rows, sequence: u64) -> Result<Option<Bytes>> {
        if let Self::These(keys) = self
            && keys.len() <= 1
        {
            return first_with_a_row(rows, sequence, keys.clone()).await;
        }
        let Some(first) = next_row(rows, sequence, None).await? else {
            return Ok(None);
        };
        let (start, end) = match self {
            Self::These(keys) => return first_with_a_row(rows, sequence, keys.clone()).await,
            Self::Range { start, end } => (start, end),
        };
        let found = if first >= start {
            Some(first)
        } else if let at_start @ Some(_) =
            first_with_a_row(rows, sequence, vec![start.clone()]).await?
        {
            at_start
        } else {
            match next_row(rows, sequence, Some(start)).await {
                // More foreign rows come before the range than the server can pass.
                Err(error) if error.is(ErrorCode::StoreApplyFailed) => return Ok(Some(first)),
                after_start => after_start?,
            }
        };
        Ok(found.filter(|key| end.as_ref().is_none_or(|end| key < end)))
    }
}

async fn first_with_a_row(rows: &Rows, sequence: u64, keys: Vec<Bytes>) -> Result<Option<Bytes>> {
    let rows = &rows.with_consistency(Consistency::AtLeast(sequence));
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

/// The key of the first foreign row. `Store::iterate` would fetch a whole page of ours with it.
async fn next_row(rows: &Rows, sequence: u64, after: Option<&Bytes>) -> Result<Option<Bytes>> {
    let client = rows.client();
    let mut request = wire::StateStoreIterate::new(rows.name().clone()).with_limit(1);
    request.after_key_base64 = after.cloned().map(Into::into);
    let mut backoff = client.retry_policy().start();
    loop {
        // The client's own choice of node comes first, and then each in turn.
        for node in iter::once(None).chain((0..client.endpoints().len()).map(Some)) {
            let mut call = client.request(&request);
            if let Some(node) = node {
                call = call.prefer_endpoint(node);
            }
            let page = call.send().await?;
            if page.pinned_seq >= sequence {
                let key = page.rows.into_iter().next().map(|row| row.key_base64.0);
                return Ok(key.filter(|key| !row::is_own_key(key)));
            }
        }
        if !backoff.wait().await {
            let name = rows.name();
            let message = format!("no replica of {name} reached write {sequence} in time");
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
    }
}
