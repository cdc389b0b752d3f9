//! The calls that a hand-made worker is built from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use whitewater_client::{BoxError, Error, Result};

use super::Workflows;
use crate::engine::{Finder, TaskFilter, log_failure};
use crate::machine::{Event, Outcome};
use crate::task::{Failure, Task, Token};
use crate::time::{Millis, millis};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(30);

pub(crate) fn check_lease(lease: Duration) -> Result<Millis> {
    if lease.is_zero() {
        Err(Error::invalid("a lease cannot be zero"))
    } else {
        Ok(millis(lease))
    }
}

/// Claims tasks from some queues, for a hand-made worker. Keep one: it remembers its place.
#[derive(Debug)]
#[must_use]
pub struct Poller {
    workflows: Workflows,
    queues: BTreeSet<String>,
    workflow: Option<String>,
    lease: Duration,
    /// Made at the first poll after a change of options.
    finder: Option<Finder>,
}

/// What became of a report on a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// It was recorded.
    Accepted,
    /// It changed nothing: the attempt has been reported on before, another attempt has begun, or
    /// the instance has ended. For a heartbeat, it is enough that the task's branch is stopping or its time is up.
    Obsolete,
}

impl Workflows {
    /// A source of the tasks on these queues.
    pub fn poller(&self, queues: impl IntoIterator<Item = impl Into<String>>) -> Poller {
        let queues = queues.into_iter().map(Into::into).collect();
        Poller {
            workflows: self.clone(),
            queues,
            workflow: None,
            lease: DEFAULT_LEASE,
            finder: None,
        }
    }

    /// Records a task's result: [`Changes`](crate::Changes) for a step, `()` for an effect, a `bool`
    /// for a predicate. Changes that take the context past its limit fail the instance.
    ///
    /// If it is cancelled or fails, the result may have been recorded, and it is safe to call again.
    pub async fn complete(&self, token: Token, outcome: impl Into<Outcome>) -> Result<Report> {
        self.report(
            token,
            Event::Complete {
                attempt: token.attempt,
                outcome: &outcome.into(),
            },
        )
        .await
    }

    /// Records a task's failure. Its retry policy applies, unless the error is
    /// [`Permanent`](crate::Permanent).
    ///
    /// If it is cancelled or fails, the failure may have been recorded, and it is safe to call again.
    pub async fn fail(&self, token: Token, error: impl Into<BoxError>) -> Result<Report> {
        self.report(token, Failure::from(error.into()).event(token))
            .await
    }

    /// Records that a task was not run, as this worker cannot decode its context. The instance is
    /// [blocked](crate::List::blocked), and no retry is used up.
    ///
    /// If it is cancelled or fails, it may have been recorded, and it is safe to call again.
    pub async fn block(&self, token: Token, error: impl Into<BoxError>) -> Result<Report> {
        self.report(token, Failure::undecodable(error).event(token))
            .await
    }

    /// Holds a task for `lease` from now, within its step's timeout. On [`Report::Obsolete`], stop
    /// and report: the attempt has timed out, or its instance is stopping and waits for that.
    ///
    /// If cancelled, the lease may still have been renewed.
    pub async fn heartbeat(&self, token: Token, lease: Duration) -> Result<Report> {
        self.report(
            token,
            Event::Heartbeat {
                attempt: token.attempt,
                lease: check_lease(lease)?,
            },
        )
        .await
    }

    async fn report(&self, token: Token, event: Event<'_>) -> Result<Report> {
        Ok(if self.apply(token.instance, event).await? {
            Report::Accepted
        } else {
            Report::Obsolete
        })
    }
}

impl Poller {
    /// Claims only tasks of this workflow. Without it, a queue's tasks may be of any workflow.
    pub fn workflow(self, name: impl Into<String>) -> Self {
        Self {
            workflow: Some(name.into()),
            finder: None,
            ..self
        }
    }

    /// Sets how long a task is held without a heartbeat. The default is 30 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self {
            lease,
            finder: None,
            ..self
        }
    }

    /// Fires the timers and schedules that are due, then claims at most `max` tasks. It does not
    /// wait for any. A task that has lost two attempts in a row comes alone, as it may be the cause.
    ///
    /// What fails for one store or instance is logged, and is returned only if no task was claimed.
    ///
    /// If cancelled, tasks may have been claimed. They are offered again when their leases end.
    pub async fn poll(&mut self, max: usize) -> Result<Vec<Task>> {
        let engine = &self.workflows.0;
        let finder = match self.finder.take() {
            Some(finder) => finder,
            None => Finder::new(engine, self.filter()?),
        };
        let finder = self.finder.insert(finder);
        let timers = engine.shards.iter().map(|shard| engine.fire_timers(shard));
        let timers = join_all(timers).await.into_iter();
        let mut failures: Vec<_> = timers.filter_map(Result::err).collect();
        if engine.schedule_polls.allows(engine.now()) {
            failures.extend(self.workflows.fire_schedules().await.err());
        }
        failures.iter().for_each(log_failure);
        let failure = failures.pop();
        let claimed = finder.claim(engine, max).await?;
        if let Some(error) = failure.filter(|_| claimed.is_empty()) {
            return Err(error);
        }
        Ok(claimed.iter().flat_map(Task::claimed_in).collect())
    }

    fn filter(&self) -> Result<TaskFilter> {
        let (queues, only) = (self.queues.clone(), self.workflow.clone());
        Ok(TaskFilter {
            workflows: only.clone().map(|name| BTreeSet::from([name])),
            serves: Arc::new(move |workflow, step| {
                queues.contains(&step.queue) && only.as_ref().is_none_or(|only| only == workflow)
            }),
            lease: check_lease(self.lease)?,
        })
    }
}
