//! Runs transactions and rounds until they commit. Nothing here knows the user's types.

use std::{sync::Arc, time::Duration};

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use whitewater_client::runtime::Backoff;
use whitewater_client::{Error, ErrorKind, Result};

use super::{
    attempt::{Attempt, Isolation},
    batch::{Batch, Step},
    commit::MAX_COMMIT_BYTES,
    log::Log,
    op::{self, Op, Outcome},
    spawned::spawned,
};
use crate::arbiter::{self, Cas};

/// A transaction's attempt, shared by the handles inside it until it ends.
#[derive(Clone, Debug)]
pub(super) struct Scope(Arc<Mutex<Option<Attempt>>>);

impl Scope {
    /// Call it, and use the guard, only inside [`spawned`].
    pub async fn attempt(&self) -> Result<MappedMutexGuard<'_, Attempt>> {
        MutexGuard::try_map(self.0.lock().await, Option::as_mut).map_err(|_| ended())
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "this handle's transaction has ended")
}

/// A store, the options of one handle to it, and the transaction that the handle is inside.
#[derive(Clone, Debug)]
pub(super) struct Session {
    pub log: Arc<Log>,
    pub scope: Option<Scope>,
    pub isolation: Isolation,
    pub linearizable: bool,
    pub deadline: Option<Duration>,
    pub scan_batch: usize,
    pub scans_resume: bool,
}

impl Session {
    pub fn backoff(&self) -> Backoff {
        arbiter::backoff(&self.log.rows, self.deadline)
    }

    /// Makes the snapshots that follow show everything committed so far, unless stale ones will do.
    pub async fn barrier(&self) -> Result<()> {
        if self.linearizable {
            self.log.rows.barrier().await?;
        }
        Ok(())
    }

    pub async fn pause(&self, backoff: &mut Backoff) -> Result<()> {
        backoff
            .wait()
            .await
            .then_some(())
            .ok_or_else(|| arbiter::contention_timeout(&self.log.rows))
    }

    /// Call it, and keep the guard, only inside [`spawned`].
    async fn turn(&self, backoff: &Backoff) -> Result<MutexGuard<'_, ()>> {
        let turn = tokio::time::timeout(backoff.remaining(), self.log.turn.lock());
        turn.await
            .map_err(|_| arbiter::contention_timeout(&self.log.rows))
    }

    pub async fn transaction<T, E, Run>(&self, mut body: impl FnMut(Self) -> Run) -> Result<T, E>
    where
        Run: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        if self.scope.is_some() {
            return Err(Error::invalid("a transaction cannot begin inside another").into());
        }
        let mut backoff = self.backoff();
        let mut is_rerun = false;
        self.barrier().await?;
        loop {
            let scope = Scope(Arc::new(Mutex::new(Some(Attempt::begin(&self.log).await?))));
            let result = body(Self {
                scope: Some(scope.clone()),
                ..self.clone()
            })
            .await;
            let attempt =
                spawned(async move { scope.0.lock().await.take().ok_or_else(ended) }).await?;
            if !attempt.expired {
                let value = result?;
                if attempt.writes.is_empty() {
                    return Ok(value);
                }
                match spawned(self.clone().commit(attempt, is_rerun, backoff)).await? {
                    Cas::Won(()) => return Ok(value),
                    Cas::Lost(rest) => backoff = rest,
                }
            }
            self.pause(&mut backoff).await?;
            is_rerun = true;
        }
    }

    /// A conflict gives back what is left of `backoff`.
    async fn commit(
        self,
        mut attempt: Attempt,
        is_rerun: bool,
        mut backoff: Backoff,
    ) -> Result<Cas<(), Backoff>> {
        let _turn = self.turn(&backoff).await?;
        // A rerun that took one request more than its rival's writes would lose every race.
        attempt.check_writes(!is_rerun).await?;
        let committed = attempt.commit(self.isolation, &mut backoff).await?;
        Ok(if committed {
            Cas::Won(())
        } else {
            Cas::Lost(backoff)
        })
    }

    /// Runs `batch` to its end, and counts the rounds.
    pub async fn run<T>(&self, mut batch: Batch<T>) -> Result<(T, usize)> {
        let mut rounds = 0;
        loop {
            let (ops, resume) = match batch.0 {
                Step::Ready(result) => return Ok((result?, rounds)),
                Step::Waiting { ops, resume, .. } => (ops, resume),
            };
            let outcomes = spawned(self.clone().round(ops)).await?;
            rounds += 1;
            batch = resume(&mut outcomes.into_iter());
        }
    }

    async fn round(self, ops: Vec<Op>) -> Result<Vec<Outcome>> {
        if let Some(scope) = &self.scope {
            let mut attempt = scope.attempt().await?;
            return op::apply(&mut attempt, &ops, usize::MAX).await;
        }
        let mut outcomes = Vec::with_capacity(ops.len());
        let mut all_checked = false;
        while outcomes.len() < ops.len() {
            let rest = &ops[outcomes.len()..];
            outcomes.extend(self.atomically(rest, &mut all_checked).await?);
        }
        Ok(outcomes)
    }

    /// Runs as many of `rest` as fit one commit, as a transaction of their own. Before the first
    /// of several commits, it looks for foreign rows on behalf of them all.
    ///
    /// Winning a commit proves that what was read is current, so a barrier is needed only when
    /// nothing comes to be written. No code of the user's sees the snapshot before then.
    async fn atomically(&self, rest: &[Op], all_checked: &mut bool) -> Result<Vec<Outcome>> {
        let ops = op::likely_to_fit(rest);
        let mut backoff = self.backoff();
        let read_only = ops.iter().all(|op| matches!(op, Op::Read(_)));
        let mut fresh = read_only;
        let _turn = if read_only {
            self.barrier().await?;
            None
        } else {
            Some(self.turn(&backoff).await?)
        };
        loop {
            let mut attempt = Attempt::begin(&self.log).await?;
            let result = op::apply(&mut attempt, ops, MAX_COMMIT_BYTES).await;
            if attempt.expired {
                self.pause(&mut backoff).await?;
            } else if !attempt.writes.is_empty() {
                if !*all_checked && result.as_ref().is_ok_and(|done| done.len() < rest.len()) {
                    if !attempt.store_is_clean().await? {
                        self.rehearse(rest, &mut backoff).await?;
                    }
                    *all_checked = true;
                } else {
                    attempt.check_writes(false).await?;
                }
                if attempt
                    .commit(Isolation::Serializable, &mut backoff)
                    .await?
                {
                    return result;
                }
                self.pause(&mut backoff).await?;
            } else if fresh || result.as_ref().is_err_and(is_outage) {
                return result;
            } else {
                self.log.rows.barrier().await?;
                fresh = true;
            }
        }
    }

    /// Fails as `ops` would, and commits nothing. Only running a delete-range shows how far it reaches.
    async fn rehearse(&self, ops: &[Op], backoff: &mut Backoff) -> Result<()> {
        self.log.rows.barrier().await?;
        loop {
            let mut attempt = Attempt::begin(&self.log).await?;
            let result = op::apply(&mut attempt, ops, usize::MAX).await;
            if !attempt.expired {
                result?;
                return attempt.check_writes(false).await;
            }
            self.pause(backoff).await?;
        }
    }
}

fn is_outage(error: &Error) -> bool {
    error.is_transient() || error.kind() == ErrorKind::TimedOut
}
