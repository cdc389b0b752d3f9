//! Ordered scans, fetched a batch at a time.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use whitewater_client::{Error, Result};

use super::{
    attempt::{Attempt, Slice},
    commit::Key,
    session::Session,
    spawned::spawned,
};

struct Scan {
    session: Session,
    rest: Range<Key>,
    /// The snapshot of a scan outside a transaction, once it has yielded from it.
    pinned: Option<Attempt>,
}

pub(super) fn scan(
    session: Session,
    range: Result<Range<Key>>,
) -> BoxStream<'static, Result<(Key, Bytes)>> {
    let scan = range.map(|rest| Scan {
        session,
        rest,
        pinned: None,
    });
    let batches = stream::try_unfold(scan, async |scan| {
        let mut scan = scan?;
        if scan.rest.is_empty() {
            return Ok::<_, Error>(None);
        }
        let rows = scan.next_batch().await?;
        Ok(Some((stream::iter(rows).map(Ok), Ok(scan))))
    });
    batches.try_flatten().boxed()
}

impl Scan {
    async fn next_batch(&mut self) -> Result<BTreeMap<Key, Bytes>> {
        let slice = match self.session.scope.clone() {
            Some(scope) => {
                let (rest, limit) = (self.rest.clone(), self.session.scan_batch);
                let read = async move { scope.attempt().await?.whole_slice(&rest, limit).await };
                spawned(read).await?
            }
            None => self.slice_own_snapshot().await?,
        };
        self.rest.start = slice.end;
        Ok(slice.rows)
    }

    async fn slice_own_snapshot(&mut self) -> Result<Slice> {
        let session = &self.session;
        match &mut self.pinned {
            None => session.barrier().await?,
            Some(attempt) => {
                let slice = attempt.whole_slice(&self.rest, session.scan_batch).await;
                if !(attempt.expired && session.scans_resume) {
                    return slice;
                }
            }
        }
        let mut backoff = session.backoff();
        loop {
            let attempt = self.pinned.insert(Attempt::begin(&session.log).await?);
            let slice = attempt.whole_slice(&self.rest, session.scan_batch).await;
            if !attempt.expired {
                return slice;
            }
            session.pause(&mut backoff).await?;
        }
    }
}
