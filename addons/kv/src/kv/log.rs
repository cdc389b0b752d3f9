//! The commit log: a ring of rows that holds the last `length` commits.
//!
//! Commit `n` is one write, to slot `n % length`, under an id that only one writer can win. That
//! write is the commit point. It replaces commit `n - length`, so its writer first *retires* that
//! commit: each of its writes that no later commit supersedes moves to a data row. Hence:
//!
//! - The state at commit `n` is the ring laid over the data rows.
//! - What retiring writes depends only on commits that are already decided, so all who try send
//!   the same writes under the same ids. Every one of those ids is used before commit `n` exists,
//!   so a slow or resurrected writer is deduplicated, and cannot set a row back.
//! - A writer that dies has changed nothing visible, or has committed. It holds no lock.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use whitewater_client::{
    Error, ErrorKind, NamedKey, Result, Value,
    store::{Consistency, Freshness},
    wire::limits,
};

use super::commit::{Commit, Key, Writes};
use crate::{
    arbiter::{self, Cas, Claim},
    foreign::Lookout,
    row::{self, Kind, Rows, Stored},
};

/// Lists the ring's slots by commit number.
pub(super) const BY_NUMBER: NamedKey<Bytes, i64> = NamedKey::new("kv_commit", false);
/// Lists the data rows in key order, free of the limits of `iterate`.
pub(super) const BY_KEY: NamedKey<Bytes, Bytes> = NamedKey::new("kv_key", false);

/// Goes before a slot's number in the key of its row.
const SLOT_ROW: &str = "log/";

/// The ring can turn under a read of several pages. A gap that lasts this many reads is damage.
const MAX_GAP_RETRIES: usize = 4;
/// A read of several pages gives up once it has fetched the ring this many times over.
const MAX_LAPS: u64 = 8;

/// The ring as it stood at one commit, oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Ring(VecDeque<Arc<Commit>>);

impl Ring {
    pub fn head(&self) -> u64 {
        self.0.back().map_or(0, |commit| commit.number)
    }

    /// A replica that has applied this has every data row that the ring rests on.
    pub fn sequence(&self) -> u64 {
        self.0.back().map_or(0, |commit| commit.sequence)
    }

    pub fn get(&self, key: &Key) -> Option<&Option<Bytes>> {
        self.0
            .iter()
            .rev()
            .find_map(|commit| commit.writes.get(key))
    }

    /// Every write in `range`, oldest first.
    pub fn writes_in(&self, range: &Range<Key>) -> impl Iterator<Item = (&Key, &Option<Bytes>)> {
        self.0
            .iter()
            .flat_map(|commit| commit.writes.range(range.clone()))
    }

    pub fn commits_after(&self, number: u64) -> impl Iterator<Item = &Arc<Commit>> {
        self.0
            .range(self.0.partition_point(|commit| commit.number <= number)..)
    }

    fn push(&mut self, commit: Commit, length: u64) {
        if commit.number != self.head() + 1 {
            self.0.clear();
        }
        if self.0.len() as u64 == length {
            self.0.pop_front();
        }
        self.0.push_back(Arc::new(commit));
    }

    /// What must move to data rows before the next commit takes the oldest one's slot.
    fn retiring(&self, length: u64) -> Vec<(u64, &Key, &Option<Bytes>)> {
        let Some(oldest) = self.0.front().filter(|_| self.0.len() as u64 == length) else {
            return Vec::new();
        };
        let superseded = |key| {
            self.0
                .range(1..)
                .any(|later| later.writes.contains_key(key))
        };
        let current = oldest.writes.iter().filter(|(key, _)| !superseded(*key));
        current
            .map(|(key, value)| (oldest.number, key, value))
            .collect()
    }
}

#[derive(Debug)]
pub(super) struct Log {
    pub rows: Rows,
    pub lookout: Lookout,
    pub length: u64,
    /// Spares the handles of one process from racing each other for a commit number.
    pub turn: tokio::sync::Mutex<()>,
    latest: Mutex<Arc<Ring>>,
}

impl Log {
    pub fn new(rows: Rows, length: u64) -> Self {
        Self {
            lookout: Lookout::new(&rows),
            rows,
            length,
            turn: Default::default(),
            latest: Default::default(),
        }
    }

    /// The newest ring that this process has seen.
    pub fn latest(&self) -> Arc<Ring> {
        self.latest.lock().clone()
    }

    fn publish(&self, ring: Ring) -> Arc<Ring> {
        let mut latest = self.latest.lock();
        if ring.head() > latest.head() {
            *latest = Arc::new(ring);
        }
        latest.clone()
    }

    pub fn rows_at(&self, sequence: u64) -> Rows {
        self.rows.with_consistency(Consistency::AtLeast(sequence))
    }

    /// Fetches the commits that are new, from a replica that has reached `sequence`.
    pub async fn refresh(&self, mut sequence: u64) -> Result<(Arc<Ring>, Freshness)> {
        for _ in 0..MAX_GAP_RETRIES {
            let mut ring = Ring::clone(&self.latest());
            let mut fetched = 0;
            let freshness = loop {
                // The known head is asked for again, to notice a store that was cleared.
                let from = i64::try_from(ring.head()).unwrap_or(i64::MAX);
                let rows = self.rows_at(sequence.max(ring.sequence()));
                let mut page = rows
                    .get_by(BY_NUMBER)
                    .range(from..)
                    .limit(limits::MAX_QUERY_ROWS)
                    .fetch()
                    .await?;
                // A foreign row that is listed here must not stop the calls on other keys.
                page.rows
                    .retain(|found| row::own_suffix(SLOT_ROW, &found.key).is_some());
                if page.rows.is_empty() && from > 0 {
                    return Err(row::rows_removed(&self.rows));
                }
                for slot in page.rows {
                    let stored =
                        Stored::decode(Kind::Commit, &slot.key, slot.value, slot.sequence)?;
                    if stored.version > ring.head() {
                        let commit = Commit::decode(&stored)
                            .filter(|commit| i64::try_from(commit.number).is_ok());
                        ring.push(commit.ok_or_else(|| row::foreign(&slot.key))?, self.length);
                        fetched += 1;
                    }
                }
                sequence = page.freshness.applied;
                if !page.truncated {
                    break page.freshness;
                }
                if ring.head() == from.unsigned_abs() {
                    return Err(row::rows_removed(&self.rows));
                }
                if fetched > MAX_LAPS * self.length {
                    let message = format!(
                        "others commit to {} faster than this client can read; nothing was changed",
                        self.rows.name()
                    );
                    return Err(Error::new(ErrorKind::TimedOut, message));
                }
            };
            if ring.0.len() as u64 == ring.head().min(self.length) {
                return Ok((self.publish(ring), freshness));
            }
        }
        Err(row::rows_removed(&self.rows))
    }

    /// Tries to make `writes`, encoded as `body`, the commit that follows `ring`. A loss gives a
    /// sequence by which the winner can be read.
    pub async fn append(&self, ring: &Ring, writes: &Writes, body: &Bytes) -> Result<Cas<(), u64>> {
        for (number, key, value) in ring.retiring(self.length) {
            self.move_to_row(number, key, value.as_ref()).await?;
        }
        let number = ring.head() + 1;
        let claim = Claim {
            kind: Kind::Commit,
            key: row::own_key(SLOT_ROW, (number % self.length).to_string().as_bytes()),
            version: number,
            body: body.clone(),
            named: vec![(BY_NUMBER.name(), Value::I64(number.cast_signed()))],
        };
        Ok(match claim.try_write(&self.rows).await? {
            Cas::Lost(winner) => Cas::Lost(winner.sequence),
            Cas::Won(sequence) => {
                let mut ring = ring.clone();
                ring.push(
                    Commit {
                        number,
                        sequence,
                        writes: writes.clone(),
                    },
                    self.length,
                );
                self.publish(ring);
                Cas::Won(())
            }
        })
    }

    async fn move_to_row(&self, number: u64, key: &Key, value: Option<&Bytes>) -> Result<()> {
        let row_key = key.row_key();
        let mut backoff = arbiter::backoff(&self.rows, None);
        loop {
            let write = self.rows.write().id(row::mutation_id(&row_key, number));
            let written = match value {
                Some(value) => {
                    let payload = row::encode(Kind::Data, number, value);
                    write
                        .named(BY_KEY.name(), key.listing())
                        .put(&row_key, &payload)
                        .await
                }
                None => write.delete(&row_key).await,
            };
            match written {
                Ok(_) => return Ok(()),
                // All send the same bytes under this id, so it is an older server's "busy".
                Err(error) if error.is_conflict() && backoff.wait().await => {}
                // Whether this write was made has no bearing on the caller's own.
                Err(error) if error.is_conflict() || error.is_ambiguous() => {
                    let message = format!(
                        "the store {} took no write before the deadline; nothing was committed",
                        self.rows.name()
                    );
                    return Err(Error::new(ErrorKind::TimedOut, message).with_source(error));
                }
                Err(error) => return Err(error),
            }
        }
    }
}
