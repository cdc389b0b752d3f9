//! Runs transactions and batches until they commit. Nothing here knows the user's types.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use whitewater_client::runtime::Backoff;
use whitewater_client::{Error, ErrorKind, Result};

use super::{
    attempt::{Attempt, Isolation},
    batch::{Batch, Chains, Task},
    commit::{self, MAX_COMMIT_BYTES},
    committer::{Committer, Verdict, Work},
    log::Log,
    op::{self, Op, Outcome},
    step::Step,
};
use crate::{arbiter, spawned::spawned};

tokio::task_local! {
    /// The stores whose transactions' closures are being polled, further up this very stack.
    static IN_TRANSACTION_OF: Vec<Arc<Log>>;
}

/// A transaction's attempt, shared by the handles inside it until it ends.
#[derive(Clone, Debug)]
pub(super) struct Scope(Arc<Mutex<Option<Attempt>>>);

impl Scope {
    /// Call it, and use the guard, only inside [`spawned`].
    pub async fn attempt(&self) -> Result<MappedMutexGuard<'_, Attempt>> {
        MutexGuard::try_map(self.0.lock().await, Option::as_mut).map_err(|_| ended())
    }

    async fn round(self, ops: Vec<Op>) -> Result<Vec<Outcome>> {
        let mut attempt = self.attempt().await?;
        let (outcomes, writes) = op::apply(&mut attempt, &ops, usize::MAX).await?;
        if outcomes.len() < ops.len() || outcomes.iter().any(|outcome| outcome.rest.is_some()) {
            attempt.overflowed = true;
            return Err(Error::invalid(format!(
                "a commit holds at most {MAX_COMMIT_BYTES} bytes of keys and values, and this \
                 delete-range has more: lower its `max`, or keep it out of transactions and `and_then`"
            )));
        }
        attempt.writes.extend(writes);
        Ok(outcomes)
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "this handle's transaction has ended")
}

/// A store, the options of one handle to it, and the transaction that the handle is inside.
#[derive(Clone, Debug)]
pub(super) struct Session {
    pub log: Arc<Log>,
    pub committer: Arc<Committer>,
    pub scope: Option<Scope>,
    pub isolation: Isolation,
    pub linearizable: bool,
    pub deadline: Option<Duration>,
    pub scan_batch: usize,
    pub scans_resume: bool,
}

/// Why a group of a batch's tasks was not committed.
enum Refusal {
    /// Its writes take at least this many bytes.
    TooLarge(usize),
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Session {
    pub fn backoff(&self) -> Backoff {
        arbiter::backoff(&self.log.rows, self.deadline)
    }

    /// A snapshot of everything committed so far, unless a stale one will do.
    pub async fn begin(&self) -> Result<Attempt> {
        if self.linearizable {
            self.log.catch_up().await?;
        } else {
            self.log.refresh().await?;
        }
        Ok(Attempt::begin(&self.log))
    }

    /// Pauses, and takes a newer snapshot in place of one that expired or conflicted.
    pub async fn begin_again(&self, backoff: &mut Backoff) -> Result<Attempt> {
        if !backoff.wait().await {
            return Err(arbiter::contention_timeout(&self.log.rows));
        }
        self.log.refresh().await?;
        Ok(Attempt::begin(&self.log))
    }

    /// Whether this handle is a transaction's, or is being used within one's closure.
    pub fn is_in_transaction(&self) -> bool {
        let has_this = |logs: &Vec<_>| logs.iter().any(|log| Arc::ptr_eq(log, &self.log));
        self.scope.is_some() || IN_TRANSACTION_OF.try_with(has_this).unwrap_or(false)
    }

    /// The outer handle's calls would be repeated with each rerun, and checked by none.
    pub fn refuse_outer_handle(&self) -> Result<()> {
        if self.scope.is_none() && self.is_in_transaction() {
            return Err(Error::invalid(format!(
                "inside a transaction on {}, use the handle that the closure was given, and not \
                 the one outside it",
                self.log.rows.name()
            )));
        }
        Ok(())
    }

    pub async fn transaction<T, E, Run>(&self, mut body: impl FnMut(Self) -> Run) -> Result<T, E>
    where
        Run: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        if self.is_in_transaction() {
            return Err(Error::invalid("a transaction cannot begin inside another").into());
        }
        let mut enclosing = IN_TRANSACTION_OF.try_with(Vec::clone).unwrap_or_default();
        enclosing.push(self.log.clone());
        let mut backoff = self.backoff();
        let (mut attempt, mut runs) = (self.begin().await?, 0);
        loop {
            runs += 1;
            let after_reruns = move |error: Error| match runs {
                1 => error,
                _ => error.with_context(format_args!(
                    "after {runs} runs of a transaction, whose effects outside it stand"
                )),
            };
            let scope = Scope(Arc::new(Mutex::new(Some(attempt))));
            let run = body(Self {
                scope: Some(scope.clone()),
                ..self.clone()
            });
            let result = IN_TRANSACTION_OF.scope(enclosing.clone(), run).await;
            let ran = spawned(async move { scope.0.lock().await.take().ok_or_else(ended) }).await?;
            if !ran.expired {
                let value = result?;
                if self.commit(ran, &backoff).await.map_err(after_reruns)? {
                    return Ok(value);
                }
            }
            attempt = self.begin_again(&mut backoff).await.map_err(after_reruns)?;
        }
    }

    /// Returns `false`, with nothing changed, if the transaction must run again.
    async fn commit(&self, mut attempt: Attempt, backoff: &Backoff) -> Result<bool> {
        if attempt.writes.is_empty() {
            return Ok(true);
        }
        commit::check_size(commit::size(&attempt.writes))?;
        // A long transaction catches up here, where it keeps no other waiting.
        if !attempt.validate(&self.log.latest(), self.isolation).await? {
            return Ok(false);
        }
        let work = Work::Transaction(Box::new(attempt), self.isolation);
        let verdict = self.committer.submit(work, backoff.remaining()).await?;
        Ok(matches!(verdict, Verdict::Committed(_)))
    }

    /// Runs `batch` to its end, and counts the rounds.
    pub async fn run<T>(&self, batch: Batch<T>) -> Result<(T, usize)> {
        self.refuse_outer_handle()?;
        let mut step = batch.start(match self.scope {
            Some(_) => Chains::Unroll,
            None => Chains::Keep,
        });
        let mut rounds = 0;
        loop {
            let (tasks, resume) = match step {
                Step::Ready(result) => return Ok((result?, rounds)),
                Step::Waiting { tasks, resume, .. } => (tasks, resume),
            };
            let (outcomes, taken) = match (Task::only_ops(tasks), &self.scope) {
                (Ok(ops), Some(scope)) => (spawned(scope.clone().round(ops)).await?, 1),
                (Ok(ops), None) => (self.round(ops).await?, 1),
                (Err(tasks), _) => self.run_in_transactions(tasks).await?,
            };
            rounds += taken;
            step = resume(&mut outcomes.into_iter());
        }
    }

    /// Runs operations that depend on none of each other's results, in as few commits as hold them.
    async fn round(&self, mut ops: Vec<Op>) -> Result<Vec<Outcome>> {
        if ops.iter().all(|op| matches!(op, Op::Read(_))) {
            return self.read(&ops).await;
        }
        let mut outcomes = Vec::with_capacity(ops.len());
        // By the commits so far of a delete-range that is not finished.
        let mut deleted = 0;
        while outcomes.len() < ops.len() {
            let work = Work::Ops(op::likely_to_fit(&ops[outcomes.len()..]).to_vec());
            let done = match self
                .committer
                .submit(work, self.backoff().remaining())
                .await
            {
                Ok(Verdict::Committed(done)) => done,
                Ok(Verdict::Conflict) => continue,
                Err(error) if outcomes.is_empty() && deleted == 0 => return Err(error),
                Err(error) => return Err(partly_committed(error)),
            };
            for mut outcome in done {
                outcome.written += std::mem::take(&mut deleted);
                match outcome.rest.take() {
                    Some(rest) => (ops[outcomes.len()], deleted) = (rest, outcome.written),
                    None => outcomes.push(outcome),
                }
            }
        }
        Ok(outcomes)
    }

    async fn read(&self, ops: &[Op]) -> Result<Vec<Outcome>> {
        let mut backoff = self.backoff();
        let mut attempt = self.begin().await?;
        loop {
            let result = op::apply(&mut attempt, ops, usize::MAX).await;
            if !attempt.expired {
                return Ok(result?.0);
            }
            attempt = self.begin_again(&mut backoff).await?;
        }
    }

    /// Runs `tasks` as one transaction or, if no commit holds that, each within one of several.
    fn run_in_transactions(
        &self,
        tasks: Vec<Task>,
    ) -> BoxFuture<'_, Result<(Vec<Outcome>, usize)>> {
        let run = async move {
            let (mut outcomes, mut rounds, mut group_size) = (Vec::new(), 0, tasks.len());
            let mut rest = tasks.into_iter();
            while rest.len() > 0 {
                let count = group_size.min(rest.len());
                let group = Task::only_ops(rest.as_slice()[..count].to_vec());
                let ran = match group.map_err(Task::batch) {
                    Ok(ops) => self
                        .round(ops)
                        .await
                        .map(|done| (done, 1))
                        .map_err(Refusal::Failed),
                    Err(group) => {
                        self.transaction(move |tx| tx.run_group(group.clone(), count))
                            .await
                    }
                };
                match ran {
                    Ok((done, taken)) => {
                        outcomes.extend(done);
                        rounds = rounds.max(taken);
                        rest.nth(count - 1);
                    }
                    Err(Refusal::TooLarge(size)) => {
                        group_size = (count / size.div_ceil(MAX_COMMIT_BYTES)).max(1);
                    }
                    Err(Refusal::Failed(error)) if outcomes.is_empty() => return Err(error),
                    Err(Refusal::Failed(error)) => return Err(partly_committed(error)),
                }
            }
            Ok((outcomes, rounds))
        };
        run.boxed()
    }

    async fn run_group(
        self,
        group: Batch<Vec<Outcome>>,
        count: usize,
    ) -> Result<(Vec<Outcome>, usize), Refusal> {
        let ran = self.run(group).await;
        let scope = self.scope.ok_or_else(ended)?;
        let size = spawned(async move {
            let attempt = scope.attempt().await?;
            let refused = if attempt.overflowed {
                MAX_COMMIT_BYTES + 1
            } else {
                0
            };
            Ok(commit::size(&attempt.writes) + refused)
        });
        match size.await? {
            size if size > MAX_COMMIT_BYTES && count > 1 => Err(Refusal::TooLarge(size)),
            _ => Ok(ran?),
        }
    }
}

fn partly_committed(error: Error) -> Error {
    error.with_context("the call takes several commits, of which the earlier ones stand")
}
