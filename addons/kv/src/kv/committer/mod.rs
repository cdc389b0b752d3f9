//! Group commit: the writes that wait in one process go to the log together.
//!
//! Callers queue their work. One task, which lives while any is queued, takes as much as fits a
//! commit, [stages](stage) it at the head of the log and [appends](append) it.

mod append;
mod stage;

use std::{collections::BTreeMap, fmt, mem::DropGuard, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};
use tracing::Instrument;
use whitewater_client::{Error, ErrorKind, Result, runtime::saturating_deadline};

use self::{append::Appender, stage::stage};
use super::{
    attempt::{Attempt, Isolation},
    commit::{self, MAX_COMMIT_BYTES},
    log::Log,
    op::{Op, Outcome},
    turns::Turns,
};
use crate::{arbiter, read_index::Access};

pub(super) enum Work {
    /// Run at the head of the log, so they never conflict. As many as fit one commit take effect.
    Ops(Vec<Op>),
    /// Has run at a snapshot of its own, and its writes fit one commit.
    Transaction(Box<Attempt>, Isolation),
}

pub(super) enum Verdict {
    Committed(Vec<Outcome>),
    /// Nothing was changed, and the transaction must run again.
    Conflict,
}

/// `None` while the work has to be tried again.
type Answer = Option<Result<Verdict>>;

struct Request {
    id: u64,
    work: Work,
    /// How much of a commit it takes, as far as is known before it runs.
    size: usize,
    deadline: Instant,
    reply: oneshot::Sender<Result<Verdict>>,
}

pub(super) struct Committer {
    log: Arc<Log>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: BTreeMap<u64, Request>,
    next_id: u64,
    is_running: bool,
    /// Kept from one task to the next.
    turns: Turns,
}

impl Committer {
    pub fn new(log: Arc<Log>) -> Arc<Self> {
        let queue = Mutex::default();
        Arc::new(Self { log, queue })
    }

    /// Commits `work`, unless others go first for all of `patience`. If cancelled, it takes effect
    /// whole or not at all.
    pub async fn submit(self: &Arc<Self>, work: Work, patience: Duration) -> Result<Verdict> {
        if self.log.index.access == Access::ReadOnly {
            let name = self.log.rows.name();
            return Err(Error::invalid(format!("{name} was opened read-only")));
        }
        let size = match &work {
            Work::Ops(ops) => ops.iter().map(Op::size).sum(),
            Work::Transaction(attempt, _) => commit::size(&attempt.writes),
        };
        let deadline = saturating_deadline(Instant::now(), patience);
        let (reply, mut replied) = oneshot::channel();
        let (id, was_running, turns) = {
            let mut queue = self.queue.lock();
            let id = queue.next_id;
            queue.next_id += 1;
            let request = Request {
                id,
                work,
                size,
                deadline,
                reply,
            };
            queue.waiting.insert(id, request);
            (
                id,
                std::mem::replace(&mut queue.is_running, true),
                queue.turns,
            )
        };
        let withdraw = || self.queue.lock().waiting.remove(&id).is_some();
        let _if_cancelled = DropGuard::new((), |()| _ = withdraw());

        let answer = if was_running {
            match tokio::time::timeout_at(deadline, &mut replied).await {
                Ok(answer) => answer,
                Err(_) if withdraw() => return Err(arbiter::contention_timeout(&self.log.rows)),
                Err(_) => replied.await,
            }
        } else {
            let task = Task {
                appender: Appender::new(self.log.clone(), turns),
                committer: self.clone(),
                attempt: None,
                has_finished: false,
            };
            tokio::spawn(task.run().in_current_span());
            replied.await
        };
        answer.map_err(|_| {
            let message = "the task that was committing the write was stopped";
            Error::new(ErrorKind::Ambiguous, message)
        })?
    }
}

impl fmt::Debug for Committer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Committer").finish_non_exhaustive()
    }
}

struct Task {
    committer: Arc<Committer>,
    appender: Appender,
    /// Keeps its reads after a lost race, so that the next try is as quick as a rival's.
    attempt: Option<Attempt>,
    has_finished: bool,
}

impl Task {
    async fn run(mut self) {
        while !self.finish_if_idle() {
            let turn = self.appender.wait_for_turn().await;
            let mut group = self.take_group();
            let answers = match turn {
                Ok(()) => self.commit(&mut group).await,
                Err(error) => Err(error),
            };
            let failed = |error: Error| group.iter().map(|_| Some(Err(error.clone()))).collect();
            let answers = answers.unwrap_or_else(failed);
            for (request, answer) in group.into_iter().zip(answers) {
                self.answer(request, answer);
            }
        }
    }

    fn finish_if_idle(&mut self) -> bool {
        let mut queue = self.committer.queue.lock();
        self.has_finished = queue.waiting.is_empty();
        (queue.is_running, queue.turns) = (!self.has_finished, self.appender.turns);
        self.has_finished
    }

    fn take_group(&self) -> Vec<Request> {
        let mut queue = self.committer.queue.lock();
        let (mut group, mut size) = (Vec::new(), 0);
        while let Some(next) = queue.waiting.first_entry() {
            size += next.get().size;
            if size > MAX_COMMIT_BYTES && !group.is_empty() {
                break;
            }
            group.push(next.remove());
        }
        group
    }

    fn answer(&self, request: Request, answer: Answer) {
        let rows = &self.committer.log.rows;
        let too_late = request.deadline <= Instant::now();
        match answer.or_else(|| too_late.then(|| Err(arbiter::contention_timeout(rows)))) {
            Some(answer) => drop(request.reply.send(answer)),
            None if request.reply.is_closed() => {}
            None => drop((self.committer.queue.lock().waiting).insert(request.id, request)),
        }
    }

    /// Tries once to commit `group`, and gives an answer for each of its requests.
    async fn commit(&mut self, group: &mut [Request]) -> Result<Vec<Answer>> {
        let log = self.committer.log.clone();
        let mut lost = self.attempt.take();
        // A transaction has read the log itself. One request more would lose it every race.
        let has_ops = (group.iter()).any(|request| matches!(request.work, Work::Ops(_)));
        if has_ops && !self.appender.has_just_read_the_log() {
            log.refresh().await?;
        }
        let mut is_current = false;
        loop {
            let mut attempt = lost.map_or_else(|| Attempt::begin(&log), Attempt::restart);
            let (mut answers, transactions) = stage(&mut attempt, group).await?;
            let is_conflict = |answer: &Answer| matches!(answer, Some(Ok(Verdict::Conflict)));
            let holds = if attempt.expired {
                false
            } else if !transactions.is_empty() {
                // Winning also proves that all which was read is current.
                (self.appender.append(&attempt.snapshot, &transactions)).await?
            } else if is_current || answers.iter().all(is_conflict) {
                true
            } else {
                log.catch_up().await?;
                (is_current, lost) = (true, Some(attempt));
                continue;
            };
            if !holds {
                answers.iter_mut().for_each(|answer| {
                    answer.take_if(|answer| !matches!(answer, Ok(Verdict::Conflict)));
                });
                self.attempt = Some(attempt);
            }
            return Ok(answers);
        }
    }
}

/// If the task's runtime shuts down, those who wait are told, and the next call starts another.
impl Drop for Task {
    fn drop(&mut self) {
        if !self.has_finished {
            let mut queue = self.committer.queue.lock();
            queue.is_running = false;
            queue.waiting.clear();
        }
    }
}
