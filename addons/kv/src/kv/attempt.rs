//! One run of a transaction: reads at a snapshot, buffered writes, and the commit.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::try_join, stream};
use whitewater_client::runtime::Backoff;
use whitewater_client::store::Freshness;
use whitewater_client::{Error, ErrorKind, Result};

use super::{
    commit::{self, Key, Writes},
    log::{BY_KEY, Log, Ring},
};
use crate::{
    arbiter::{self, Cas},
    foreign::Keys,
    row::{self, CONCURRENT_READS, Kind, Stored},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Isolation {
    Serializable,
    Snapshot,
}

/// The rows of the first part of a range.
pub(super) struct Slice {
    pub rows: BTreeMap<Key, Bytes>,
    /// Where that part ends, exclusive.
    pub end: Key,
}

#[derive(Debug)]
pub(super) struct Attempt {
    log: Arc<Log>,
    snapshot: Arc<Ring>,
    /// How far the replica that gave the snapshot had got, which may be past its last commit.
    applied: u64,
    /// For each key written since the snapshot, the first commit that did, up to `followed_to`.
    changed: BTreeMap<Key, u64>,
    followed_to: u64,
    /// The snapshot can no longer be read or checked, so the transaction must run again.
    pub expired: bool,
    /// What was read from the snapshot.
    reads: HashMap<Key, Option<Bytes>>,
    ranges_read: Vec<Range<Key>>,
    pub writes: Writes,
}

impl Attempt {
    pub async fn begin(log: &Arc<Log>) -> Result<Self> {
        let (snapshot, freshness) = log.refresh(0).await?;
        Ok(Self {
            log: log.clone(),
            followed_to: snapshot.head(),
            snapshot,
            applied: freshness.applied,
            changed: BTreeMap::new(),
            expired: false,
            reads: HashMap::new(),
            ranges_read: Vec::new(),
            writes: Writes::new(),
        })
    }

    /// The value at a key that was written or [loaded](Self::load).
    pub fn value(&self, key: &Key) -> Option<Bytes> {
        self.writes
            .get(key)
            .or_else(|| self.reads.get(key))?
            .clone()
    }

    /// Reads `keys` from the snapshot, each once and all at the same time.
    pub async fn load(&mut self, mut keys: HashSet<Key>) -> Result<()> {
        keys.retain(|key| !self.writes.contains_key(key) && !self.reads.contains_key(key));
        let user_keys = Keys::These(keys.iter().map(Key::user_key).collect());
        let (mut in_ring, mut in_rows) = (Vec::new(), Vec::new());
        for key in keys {
            match self.snapshot.get(&key) {
                Some(value) => in_ring.push((key, value.clone())),
                None => in_rows.push(key),
            }
        }
        let (found, ()) = try_join(self.read_rows(in_rows), self.check(user_keys)).await?;
        self.reads.extend(in_ring);
        // A row says which commit wrote it. An absent one cannot, so the log must vouch for it.
        let absences = found.iter().filter(|(_, row, _)| row.is_none());
        self.follow_past(absences.map(|(_, _, freshness)| *freshness).collect())
            .await?;
        for (key, row, _) in found {
            let too_new = match &row {
                Some(row) => row.version > self.snapshot.head(),
                None => self
                    .changed
                    .get(&key)
                    .is_some_and(|first| self.may_be_retired(*first)),
            };
            self.expire_if(too_new)?;
            self.reads.insert(key, row.map(|row| row.body));
        }
        Ok(())
    }

    async fn check(&self, keys: Keys) -> Result<()> {
        self.log.lookout.check(keys, self.applied).await
    }

    /// Whether the store is sure to have no foreign row.
    pub async fn store_is_clean(&self) -> Result<bool> {
        self.log.lookout.is_clean(self.applied).await
    }

    /// Fails if a key that is to be written has a foreign row. One that was read was checked then,
    /// and is left out unless `recheck` is set.
    pub async fn check_writes(&self, recheck: bool) -> Result<()> {
        let keys = self.writes.keys();
        let keys = keys.filter(|key| recheck || !self.reads.contains_key(key));
        self.check(Keys::These(keys.map(Key::user_key).collect()))
            .await
    }

    /// Notes that the caller depends on all of `range`, and fails if it holds a foreign row.
    pub async fn use_range(&mut self, range: Range<Key>) -> Result<()> {
        self.check(commit::user_keys(&range)).await?;
        // A long scan then keeps one range, and not one for each batch.
        match self.ranges_read.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges_read.push(range),
        }
        Ok(())
    }

    async fn read_rows(&self, keys: Vec<Key>) -> Result<Vec<(Key, Option<Stored>, Freshness)>> {
        let rows = &self.log.rows_at(self.snapshot.sequence());
        let reads = stream::iter(keys).map(|key| async move {
            let row_key = key.row_key();
            let found = rows.get(&row_key).await?;
            let row = found
                .value
                .map(|payload| Stored::decode(Kind::Data, &row_key, payload, 0));
            Ok((key, row.transpose()?, found.freshness))
        });
        reads.buffer_unordered(CONCURRENT_READS).try_collect().await
    }

    /// Reads the first part of `range`, which must not be empty, through up to `limit` data rows.
    /// The caller passes what it uses to [`use_range`](Self::use_range).
    pub async fn slice(&mut self, range: &Range<Key>, limit: usize) -> Result<Slice> {
        let at_snapshot = self.log.rows_at(self.snapshot.sequence());
        let query = at_snapshot
            .get_by(BY_KEY)
            .range(range.start.listing()..range.end.listing());
        let page = query.limit(limit).fetch().await?;
        let mut rows = BTreeMap::new();
        for found in page.rows {
            let key = Key::of_row(&found.key).filter(|key| range.contains(key));
            let key = key.ok_or_else(|| row::foreign(&found.key))?;
            let stored = Stored::decode(Kind::Data, &found.key, found.value, found.sequence)?;
            rows.insert(key, stored.body);
        }
        let last = rows.last_key_value().filter(|_| page.truncated);
        let part = range.start.clone()..last.map_or(range.end.clone(), |(key, _)| key.successor());

        self.follow_past(vec![page.freshness]).await?;
        let mut changed = self.changed.range(part.clone());
        let too_new = changed
            .any(|(key, first)| self.may_be_retired(*first) && self.snapshot.get(key).is_none());
        self.expire_if(too_new)?;

        for (key, value) in self
            .snapshot
            .writes_in(&part)
            .chain(self.writes.range(part.clone()))
        {
            match value {
                Some(value) => rows.insert(key.clone(), value.clone()),
                None => rows.remove(key),
            };
        }
        Ok(Slice {
            rows,
            end: part.end,
        })
    }

    /// As [`slice`](Self::slice), for a caller that uses all of it.
    pub async fn whole_slice(&mut self, range: &Range<Key>, limit: usize) -> Result<Slice> {
        let slice = self.slice(range, limit).await?;
        self.use_range(range.start.clone()..slice.end.clone())
            .await?;
        Ok(slice)
    }

    /// Follows the log at least as far as any of these reads of data rows could have seen.
    async fn follow_past(&mut self, reads: Vec<Freshness>) -> Result<()> {
        let Some(sequence) = reads.iter().map(|read| read.applied).max() else {
            return Ok(());
        };
        let (mut ring, freshness) = self.log.refresh(sequence).await?;
        // A read may show more than its `applied` says. Only the same copy of the store, asked
        // later, is sure to have all of that without a barrier.
        if !reads.iter().all(|read| read.is_same_copy(&freshness)) {
            (ring, _) = self.log.refresh(self.log.rows.barrier().await?).await?;
        }
        self.follow(&ring);
        self.expire_if(self.expired)
    }

    fn follow(&mut self, ring: &Ring) {
        for commit in ring.commits_after(self.followed_to) {
            self.expired |= commit.number != self.followed_to + 1;
            self.followed_to = commit.number;
            for key in commit.writes.keys() {
                self.changed.entry(key.clone()).or_insert(commit.number);
            }
        }
    }

    /// The writer of the next commit may already be retiring the oldest in the ring.
    fn may_be_retired(&self, number: u64) -> bool {
        number + self.log.length <= self.followed_to + 1
    }

    fn expire_if(&mut self, too_old: bool) -> Result<()> {
        self.expired |= too_old;
        if !too_old {
            return Ok(());
        }
        let message = format!(
            "the snapshot of {} is too old: {} commits or more have followed it",
            self.log.rows.name(),
            self.log.length
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }

    fn conflicts(&self, isolation: Isolation) -> bool {
        let changed = |key| self.changed.contains_key(key);
        let changed_in = |range: &Range<Key>| self.changed.range(range.clone()).next().is_some();
        match isolation {
            Isolation::Snapshot => self.writes.keys().any(changed),
            Isolation::Serializable => {
                self.reads.keys().any(changed) || self.ranges_read.iter().any(changed_in)
            }
        }
    }

    /// Commits the writes. Returns `false`, with nothing changed, if the transaction must run again.
    pub async fn commit(&mut self, isolation: Isolation, backoff: &mut Backoff) -> Result<bool> {
        let body = commit::encode(&self.writes)?;
        let mut ring = self.log.latest();
        loop {
            self.follow(&ring);
            if self.expired || self.conflicts(isolation) {
                return Ok(false);
            }
            let Cas::Lost(winner) = self.log.append(&ring, &self.writes, &body).await? else {
                return Ok(true);
            };
            if !backoff.wait().await {
                return Err(arbiter::contention_timeout(&self.log.rows));
            }
            (ring, _) = self.log.refresh(winner).await?;
        }
    }
}
