//! Decides which writer gets a version of a row, by the one mutation id that they all use.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use whitewater_client::runtime::Backoff;
use whitewater_client::store::Written;
use whitewater_client::{Error, ErrorKind, Result};

use crate::{
    read_index::ReadIndex,
    row::{self, Kind, Rows, Stored},
};

/// How a compare-and-set ended. Either way, the outcome is certain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the write may have lost"]
pub enum Cas<W, L> {
    /// The write was made.
    Won(W),
    /// Nothing was written; this is what was found instead.
    Lost(L),
}

impl<W, L> Cas<W, L> {
    /// Whether the write was made.
    pub fn is_won(&self) -> bool {
        matches!(self, Self::Won(_))
    }

    /// The winner's result, if the write was made.
    pub fn won(self) -> Option<W> {
        match self {
            Self::Won(won) => Some(won),
            Self::Lost(_) => None,
        }
    }
}

/// Pauses between races. They stay short, or the longest waiter would have the fewest tries.
pub(crate) fn backoff(rows: &Rows, deadline: Option<Duration>) -> Backoff {
    let policy = rows.client().retry_policy();
    policy
        .with_deadline(deadline.unwrap_or(policy.deadline()))
        .with_backoff(Duration::from_millis(1), Duration::from_millis(25))
        .start()
}

pub(crate) fn contention_timeout(rows: &Rows) -> Error {
    let message = format!(
        "the deadline passed while other writers of {} went first, so this write was not made",
        rows.name()
    );
    Error::new(ErrorKind::TimedOut, message)
}

/// What a writer finds when its version is refused.
pub(crate) enum Found<L> {
    /// The version is yet to appear.
    Nothing,
    /// An earlier send of this very write, at this sequence.
    Ours(u64),
    Theirs(L),
    /// A later version, which hides who wrote this one.
    Later(L),
}

/// One version of one row.
pub(crate) struct Claim {
    pub kind: Kind,
    pub format: u8,
    pub key: Bytes,
    pub version: u64,
    pub body: Bytes,
    pub named: Vec<(&'static str, whitewater_client::Value)>,
}

impl Claim {
    pub async fn send(&self, rows: &Rows) -> Result<Written> {
        let write = rows.write().id(row::mutation_id(&self.key, self.version));
        let write = self
            .named
            .iter()
            .fold(write, |write, (name, value)| write.named(name, value));
        write
            .put(
                &self.key,
                &row::encode(self.kind, self.format, self.version, &self.body),
            )
            .await
    }

    /// Writes this version unless another writer has. A win gives the write's sequence, and a
    /// loss the row at this version or a later one.
    pub async fn try_write_row(&self, index: &Arc<ReadIndex>) -> Result<Cas<u64, Stored>> {
        self.try_write(&index.rows(), || self.find_row(index)).await
    }

    /// As [`try_write_row`](Self::try_write_row), where `find` looks for the winner after a refusal.
    pub async fn try_write<L, Find: Future<Output = Result<Found<L>>>>(
        &self,
        rows: &Rows,
        find: impl Fn() -> Find,
    ) -> Result<Cas<u64, L>> {
        let mut in_doubt = false;
        self.decide(rows, find, &mut in_doubt)
            .await
            .map_err(|error| {
                if in_doubt && !error.is_ambiguous() {
                    Error::new(
                        ErrorKind::Ambiguous,
                        "the outcome of a write could not be learned",
                    )
                    .with_source(error)
                } else {
                    error
                }
            })
    }

    async fn decide<L, Find: Future<Output = Result<Found<L>>>>(
        &self,
        rows: &Rows,
        find: impl Fn() -> Find,
        in_doubt: &mut bool,
    ) -> Result<Cas<u64, L>> {
        let mut backoff = backoff(rows, None);
        let mut overtaken = None;
        loop {
            match self.send(rows).await {
                Ok(written) => return Ok(Cas::Won(written.sequence)),
                Err(error) if error.is_conflict() => *in_doubt |= error.is_ambiguous(),
                Err(error) => return Err(error),
            }
            // A refusal alone proves nothing, since an older server words "busy" the same way.
            // One that follows the sight of a later version does: the id was settled by then.
            if let Some(later) = overtaken {
                return Ok(Cas::Lost(later));
            }
            match find().await? {
                Found::Later(later) => overtaken = Some(later),
                Found::Ours(sequence) => return Ok(Cas::Won(sequence)),
                Found::Theirs(winner) => return Ok(Cas::Lost(winner)),
                Found::Nothing if backoff.wait().await => {}
                Found::Nothing => return Err(self.missing_row_timeout(rows)),
            }
        }
    }

    /// Only a miss is worth asking every replica.
    async fn find_row(&self, index: &Arc<ReadIndex>) -> Result<Found<Stored>> {
        for is_retry in [false, true] {
            if is_retry {
                index.advance().await?;
            }
            match Stored::read(&index.rows(), self.kind, &self.key).await? {
                Some(row) if row.version < self.version => {}
                Some(row) if row.version > self.version => return Ok(Found::Later(row)),
                Some(row) if row.body == self.body => return Ok(Found::Ours(row.sequence)),
                Some(row) => return Ok(Found::Theirs(row)),
                None => {}
            }
        }
        Ok(Found::Nothing)
    }

    fn missing_row_timeout(&self, rows: &Rows) -> Error {
        let message = format!(
            "version {} of the row `{}` in {} was refused until the deadline, yet never appeared: \
             the store is busy, or something other than whitewater-kv deleted the row",
            self.version,
            row::shown(&self.key),
            rows.name()
        );
        Error::new(ErrorKind::TimedOut, message)
    }
}
