//! One run of a transaction: reads at a snapshot, buffered writes, and the check for conflicts.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use whitewater_client::store::Freshness;
use whitewater_client::{Error, ErrorKind, Result};

use super::{
    commit::{DATA_ROW, Key, Writes},
    follower::Follower,
    log::{BY_KEY, Log},
    window::Window,
};
use crate::row::{self, CONCURRENT_READS, Kind, Stored};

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
    pub snapshot: Arc<Window>,
    /// For each key deleted since the snapshot, the first commit that did, as far as `deletes_read`.
    deleted: BTreeMap<Key, u64>,
    deletes_read: Follower,
    /// No commit up to here conflicts.
    validated: Follower,
    /// The data rows no longer show the snapshot, so the transaction must run again.
    pub expired: bool,
    /// A delete-range was refused, since no commit would hold it.
    pub overflowed: bool,
    /// What was read from the snapshot.
    reads: HashMap<Key, Option<Bytes>>,
    ranges_read: Vec<Range<Key>>,
    pub writes: Writes,
}

impl Attempt {
    /// Begins at the newest commit that this process has seen.
    pub fn begin(log: &Arc<Log>) -> Self {
        let snapshot = log.latest();
        Self {
            log: log.clone(),
            deleted: BTreeMap::new(),
            deletes_read: Follower::after(&snapshot),
            validated: Follower::after(&snapshot),
            snapshot,
            expired: false,
            overflowed: false,
            reads: HashMap::new(),
            ranges_read: Vec::new(),
            writes: Writes::new(),
        }
    }

    /// Begins again, and keeps the reads that still hold.
    pub fn restart(mut self) -> Self {
        let (mut next, head) = (Self::begin(&self.log), self.snapshot.head());
        if next.snapshot.reaches_back_to(head) {
            for commit in next.snapshot.commits_after(head) {
                self.reads.retain(|key, _| !commit.writes.contains_key(key));
            }
            next.reads = self.reads;
        }
        next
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
        let mut in_rows = Vec::new();
        for key in keys {
            match self.snapshot.get(&key) {
                Some(value) => drop(self.reads.insert(key, value.clone())),
                None => in_rows.push(key),
            }
        }
        let found = self.read_rows(in_rows).await?;
        // A row says which commit wrote it. An absent one cannot, so the log must vouch for it.
        let absences = found.iter().filter(|(_, row, _)| row.is_none());
        self.read_deletes(absences.map(|(_, _, freshness)| *freshness).collect())
            .await?;
        for (key, row, _) in found {
            let too_new = match &row {
                Some(row) => row.version > self.snapshot.head(),
                None => self
                    .deleted
                    .get(&key)
                    .is_some_and(|first| self.may_be_retired(*first)),
            };
            self.expire_if(too_new)?;
            self.reads.insert(key, row.map(|row| row.body));
        }
        Ok(())
    }

    /// Notes that the caller depends on all of `range`.
    pub fn depend_on(&mut self, range: Range<Key>) {
        // A long scan then keeps one range, and not one for each batch.
        match self.ranges_read.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges_read.push(range),
        }
    }

    async fn read_rows(&self, keys: Vec<Key>) -> Result<Vec<(Key, Option<Stored>, Freshness)>> {
        let rows = &self.log.index.rows_at(self.snapshot.sequence());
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
    /// The caller passes what it uses to [`depend_on`](Self::depend_on).
    pub async fn slice(&mut self, range: &Range<Key>, limit: usize) -> Result<Slice> {
        let mut part = self.snapshot.first_part(range, limit);
        let query = self.log.index.rows_at(self.snapshot.sequence());
        let query = query.get_by(BY_KEY);
        let query = query.range(part.start.listing()..part.end.listing());
        let page = query.limit(limit).fetch().await?;
        let (mut rows, mut rewritten) = (BTreeMap::new(), Vec::new());
        for (key, found) in row::own_rows(DATA_ROW, page.rows, page.truncated)? {
            let key = Some(Key(key)).filter(|key| part.contains(key));
            let key = key.ok_or_else(|| row::foreign(&found.key))?;
            let stored = Stored::decode(Kind::Data, &found.key, found.value, found.sequence)?;
            if stored.version > self.snapshot.head() {
                rewritten.push(key.clone());
            }
            rows.insert(key, stored.body);
        }
        if let Some((last, _)) = rows.last_key_value().filter(|_| page.truncated) {
            part.end = last.successor();
        }

        self.read_deletes(vec![page.freshness]).await?;
        let deleted = self.deleted.range(part.clone());
        let removed = deleted.filter_map(|(key, first)| self.may_be_retired(*first).then_some(key));
        let mut changed = removed.chain(&rewritten);
        let too_new = changed.any(|key| self.snapshot.get(key).is_none());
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

    /// Learns of every delete that any of these reads of data rows could have seen.
    async fn read_deletes(&mut self, reads: Vec<Freshness>) -> Result<()> {
        if reads.is_empty() {
            return Ok(());
        }
        // A read may show more than its `applied` says. Only the same copy of the store, asked
        // later, is sure to have all of that without asking the others.
        let freshness = self.log.refresh().await?;
        if !reads.iter().all(|read| read.is_same_copy(&freshness)) {
            self.log.catch_up().await?;
        }
        let window = self.log.latest();
        loop {
            let commits = match self.deletes_read.next(&self.log, &window).await {
                Ok(Some(commits)) => commits,
                Ok(None) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return self.expire_if(true);
                }
                Err(error) => return Err(error),
            };
            for commit in commits {
                for (key, _) in commit.writes.iter().filter(|(_, value)| value.is_none()) {
                    // A copy, or each key would keep its whole commit in memory.
                    let key = Key(Bytes::copy_from_slice(&key.0));
                    self.deleted.entry(key).or_insert(commit.number);
                }
            }
        }
    }

    /// The writer of the next commit may already be retiring the one that is due.
    fn may_be_retired(&self, number: u64) -> bool {
        let head = self.deletes_read.number;
        head.is_none_or(|head| number + self.log.length <= head + 1)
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

    /// Whether the transaction may not follow one that made `writes`.
    pub fn conflicts_with(&self, writes: &Writes, isolation: Isolation) -> bool {
        let written = |key| writes.contains_key(key);
        let written_in = |range: &Range<Key>| writes.range(range.clone()).next().is_some();
        match isolation {
            Isolation::Snapshot => self.writes.keys().any(written),
            Isolation::Serializable => {
                self.reads.keys().any(written) || self.ranges_read.iter().any(written_in)
            }
        }
    }

    /// Whether the transaction may follow every commit of `window`. After `false` it must run again.
    pub async fn validate(&mut self, window: &Window, isolation: Isolation) -> Result<bool> {
        loop {
            let mut next = self.validated;
            let commits = match next.next(&self.log, window).await {
                Ok(Some(commits)) => commits,
                Ok(None) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(false),
                Err(error) => return Err(error),
            };
            let mut commits = commits.iter();
            if commits.any(|commit| self.conflicts_with(&commit.writes, isolation)) {
                return Ok(false);
            }
            self.validated = next;
        }
    }
}
