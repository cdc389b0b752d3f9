//! Ordered scans, fetched a batch at a time.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use whitewater_client::{Error, ErrorKind, Result};

use super::{
    attempt::{Attempt, Slice},
    commit::Key,
    follower::Follower,
    session::Session,
    window::Window,
};
use crate::spawned::spawned;

/// The most keys and values that a scan holds when it rebuilds its snapshot.
const MAX_REBUILT_BYTES: usize = 64 << 20;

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
    let range = session.refuse_outer_handle().and(range);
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

/// All of `range`, and the snapshot that it is from.
pub(super) async fn read_all(
    session: &Session,
    range: &Range<Key>,
) -> Result<(BTreeMap<Key, Bytes>, Arc<Window>)> {
    let mut scan = Scan {
        session: Session {
            scans_resume: false,
            ..session.clone()
        },
        rest: range.clone(),
        pinned: None,
    };
    let mut rows = BTreeMap::new();
    while !scan.rest.is_empty() {
        rows.extend(scan.next_batch().await?);
    }
    let snapshot = scan.pinned.map(|attempt| attempt.snapshot);
    Ok((rows, snapshot.unwrap_or_else(|| session.log.latest())))
}

impl Scan {
    async fn next_batch(&mut self) -> Result<BTreeMap<Key, Bytes>> {
        let slice = match self.session.scope.clone() {
            Some(scope) => {
                let (rest, limit) = (self.rest.clone(), self.session.scan_batch);
                let read = async move {
                    let mut attempt = scope.attempt().await?;
                    let slice = attempt.slice(&rest, limit).await?;
                    attempt.depend_on(rest.start..slice.end.clone());
                    Ok(slice)
                };
                spawned(read).await?
            }
            None => self.slice_own_snapshot().await?,
        };
        self.rest.start = slice.end;
        Ok(slice.rows)
    }

    async fn slice_own_snapshot(&mut self) -> Result<Slice> {
        let session = &self.session;
        let may_move_on = self.pinned.is_none() || session.scans_resume;
        let attempt = match &mut self.pinned {
            Some(attempt) => attempt,
            none => none.insert(session.begin().await?),
        };
        let mut backoff = session.backoff();
        loop {
            match attempt.slice(&self.rest, session.scan_batch).await {
                Err(_) if attempt.expired && may_move_on => {
                    *attempt = session.begin_again(&mut backoff).await?;
                }
                Err(too_old) if attempt.expired => {
                    let rebuilt = rebuild(session, &attempt.snapshot, &self.rest).await;
                    return rebuilt.map_err(|cause| too_old.with_source(cause));
                }
                slice => return slice,
            }
        }
    }
}

/// Replays the store's history up to `snapshot`, for keys whose data rows have changed since.
async fn rebuild(session: &Session, snapshot: &Window, range: &Range<Key>) -> Result<Slice> {
    let (backoff, mut follower) = (session.backoff(), Follower::after(&Window::default()));
    let (mut rows, mut size) = (BTreeMap::new(), 0);
    while let Some(commits) = follower.next(&session.log, snapshot).await? {
        let writes = commits.iter();
        for (key, value) in writes.flat_map(|commit| commit.writes.range(range.clone())) {
            let row_size = |value: &Bytes| key.write_size(value.len());
            size -= rows.remove(key).as_ref().map_or(0, row_size);
            if let Some(value) = value {
                size += row_size(value);
                // Copies, or each row would keep its whole commit in memory.
                let key = Key(Bytes::copy_from_slice(&key.0));
                rows.insert(key, Bytes::copy_from_slice(value));
            }
        }
        if size > MAX_REBUILT_BYTES || backoff.remaining().is_zero() {
            let message = format!(
                "rebuilding it from the journal takes longer than the deadline, or more than \
                 {MAX_REBUILT_BYTES} bytes; `with_resuming_scans` goes on from a newer one"
            );
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
    }
    let end = range.end.clone();
    Ok(Slice { rows, end })
}
