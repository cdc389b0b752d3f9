//! Decides which writer gets a version of a row, by the one mutation id that they all use.

use std::time::Duration;

use bytes::Bytes;
use whitewater_client::runtime::Backoff;
use whitewater_client::store::{Consistency, Written};
use whitewater_client::{Error, ErrorKind, Result};

use crate::row::{self, Kind, Rows, Stored};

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
        .with_backoff(Duration::from_millis(1), Duration::from_millis(100))
        .start()
}

pub(crate) fn contention_timeout(rows: &Rows) -> Error {
    let message = format!(
        "the deadline passed while other writers of {} went first; nothing was changed",
        rows.name()
    );
    Error::new(ErrorKind::TimedOut, message)
}

/// One version of one row.
pub(crate) struct Claim {
    pub kind: Kind,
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
            .put(&self.key, &row::encode(self.kind, self.version, &self.body))
            .await
    }

    /// Writes this version unless another writer has. A win gives the write's sequence, and a
    /// loss the row at this version or a later one.
    pub async fn try_write(&self, rows: &Rows) -> Result<Cas<u64, Stored>> {
        let mut in_doubt = false;
        self.decide(rows, &mut in_doubt).await.map_err(|error| {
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

    async fn decide(&self, rows: &Rows, in_doubt: &mut bool) -> Result<Cas<u64, Stored>> {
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
            match self.taken(rows).await? {
                Some(row) if row.version > self.version => overtaken = Some(row),
                Some(row) if row.body == self.body => return Ok(Cas::Won(row.sequence)),
                Some(row) => return Ok(Cas::Lost(row)),
                None if backoff.wait().await => {}
                None => return Err(self.missing_row_timeout(rows)),
            }
        }
    }

    /// The row, if it has reached this version. Only a miss is worth a barrier.
    async fn taken(&self, rows: &Rows) -> Result<Option<Stored>> {
        for consistency in [Consistency::OwnWrites, Consistency::Latest] {
            let row =
                Stored::read(&rows.with_consistency(consistency), self.kind, &self.key).await?;
            if let Some(row) = row.filter(|row| row.version >= self.version) {
                return Ok(Some(row));
            }
        }
        Ok(None)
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
