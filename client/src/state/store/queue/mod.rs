//! Sends one client's writes to one store in order, one at a time, and sees each through.
//!
//! The server has a single slot for a store's write. A rival is turned away, and a write that stops
//! halfway keeps the slot until it is sent again. So each write runs in a task of its own, which
//! waits for the one before and outlives its caller. In case the whole process dies, each write is
//! first saved in the [`log`], from which any other client can [`recover`].

mod log;
mod recover;
mod reply;
mod request;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;
use tracing::Instrument;
use uuid::Uuid;

use self::recover::{RECOVER_AFTER, Recovery};
use self::reply::{Fallback, Reply, Unreported};
pub(super) use self::request::Request;
use self::request::Tries;
use super::unique::Claims;
use super::{StoreRef, Written};
use crate::error::alert;
use crate::{Error, ErrorKind, Result};

const MAX_QUEUED_BYTES: usize = 8 << 20;
/// What a queued write's task takes, whatever it holds.
const TASK_BYTES: usize = 4 << 10;
/// How long a write whose outcome is unknown is resent after its caller has been told so.
const BACKGROUND_RESEND_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Job {
    request: Request,
    has_callers_id: bool,
    bytes: usize,
    pub claims: Option<Claims>,
    /// For a barrier: any new write that began after this many will serve in its place.
    pub barrier_after: Option<u64>,
}

impl Job {
    pub fn new(mut request: Request, id: Option<Uuid>, bytes: usize) -> Self {
        let minted = request.mutation_id_mut();
        *minted = id.unwrap_or(*minted);
        Self {
            request,
            has_callers_id: id.is_some(),
            bytes,
            claims: None,
            barrier_after: None,
        }
    }
}

pub(super) struct Queue {
    capacity: Arc<Semaphore>,
    state: Mutex<State>,
    log: log::Log,
    unreported: Arc<Unreported>,
    recovery: Recovery,
}

#[derive(Default)]
struct State {
    /// Closes when the last task in the queue ends.
    tail: Option<oneshot::Receiver<()>>,
    begun: u64,
    succeeded: u64,
    /// The last write known to be new: its number among those begun, and its sequence.
    newest: (u64, u64),
    /// When a caller's id was first found taken, since the last success or recovery.
    conflicts_since: Option<Instant>,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            capacity: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
            state: Mutex::default(),
            log: log::Log::default(),
            unreported: Arc::default(),
            recovery: Recovery::default(),
        }
    }

    pub fn writes_begun(&self) -> u64 {
        self.state.lock().begun
    }
}

impl StoreRef {
    pub(super) async fn submit(&self, job: Job) -> Result<Written> {
        let is_barrier = job.barrier_after.is_some();
        let fallback =
            (!is_barrier).then(|| (self.name.clone(), self.shared.queue.unreported.clone()));
        self.enqueue(job.bytes, fallback, async move |store, reply| {
            store.perform(&job, reply).await
        })
        .await
    }

    pub(super) async fn flush(&self) -> Result<()> {
        let nothing = Written {
            sequence: 0,
            deduplicated: false,
        };
        self.enqueue(0, None, async move |_, mut reply| reply.send(Ok(nothing)))
            .await?;
        drop(self.shared.queue.recovery.finishing.lock().await);
        self.shared.queue.unreported.take()
    }

    /// Runs `work` in a task, after all that was queued before it.
    async fn enqueue<Work: Future<Output = ()> + Send>(
        &self,
        bytes: usize,
        fallback: Fallback,
        work: impl FnOnce(Self, Reply) -> Work + Send + 'static,
    ) -> Result<Written> {
        let queue = &self.shared.queue;
        let charge = (TASK_BYTES + bytes).min(MAX_QUEUED_BYTES) as u32;
        let permit = self
            .unless_stalled(queue.capacity.clone().acquire_many_owned(charge))
            .await?;
        let (done, tail) = oneshot::channel();
        let (mut reply, result) = reply::channel(fallback);
        let previous = queue.state.lock().tail.replace(tail);
        let store = self.clone();
        let task = async move {
            let _until_the_task_ends = (permit, done);
            if let Some(mut previous) = previous
                && let Err(stalled) = store.unless_stalled(&mut previous).await
            {
                reply.send(Err(stalled));
                let _ended = previous.await;
                return;
            }
            // Boxed, so that a write that is only waiting takes little memory.
            Box::pin(work(store, reply)).await;
        };
        tokio::spawn(task.in_current_span());
        result.await
    }

    /// Waits for `event`, unless a whole deadline goes by in which no write succeeds.
    async fn unless_stalled<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        let succeeded = || self.shared.queue.state.lock().succeeded;
        let mut event = pin!(event);
        loop {
            let before = succeeded();
            if let Ok(outcome) =
                tokio::time::timeout(self.client.retry_policy().deadline(), &mut event).await
            {
                return Ok(outcome);
            }
            if succeeded() == before {
                let name = &self.name;
                let message = format!(
                    "nothing was sent, because an earlier write to {name} is still unanswered"
                );
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
        }
    }

    /// Saves and sends a write whose turn has come, and answers its caller.
    async fn perform(&self, job: &Job, mut reply: Reply) {
        let queue = &self.shared.queue;
        let number = {
            let mut state = queue.state.lock();
            if job
                .barrier_after
                .is_some_and(|begun| state.newest.0 > begun)
            {
                let sequence = state.newest.1;
                drop(state);
                return reply.send(Ok(Written {
                    sequence,
                    deduplicated: false,
                }));
            }
            state.begun += 1;
            state.begun
        };
        let saving = match self.save(&job.request).await {
            Ok(saving) => saving,
            Err(error) => return reply.send(Err(error)),
        };
        let session = saving.session_id();
        reply.is_sent = true;
        let result = self
            .send(job, session, self.client.retry_policy().deadline())
            .await;
        if !result.as_ref().is_err_and(Error::is_ambiguous) {
            self.settle(saving, result.is_ok());
        }
        match result {
            Ok(written) => {
                if !(job.has_callers_id && written.deduplicated) {
                    queue.state.lock().newest = (number, written.sequence);
                }
                let checked = match &job.claims {
                    Some(claims) => self.check_claims(claims, written.sequence).await,
                    None => Ok(()),
                };
                reply.send(checked.map(|()| written));
            }
            Err(error) if error.is_ambiguous() && is_busy(job, &error) => {
                reply.send(Err(error));
                if let Err(error) = self.send(job, session, BACKGROUND_RESEND_TIMEOUT).await
                    && is_busy(job, &error)
                {
                    alert(format_args!(
                        "gave up on a write to {}, which may be blocking it: {}",
                        self.name,
                        error.reason()
                    ));
                }
            }
            Err(error) => {
                if job.has_callers_id && error.is_conflict() && self.have_conflicts_lasted() {
                    // The failure has been logged, and the caller is told of the conflict.
                    _ = tokio::time::timeout(
                        self.client.retry_policy().deadline(),
                        self.recover(session),
                    )
                    .await;
                }
                reply.send(Err(error));
            }
        }
    }

    /// Whether it is time to see if an id that keeps being refused belongs to a half-done write.
    /// That gets a conflict at once, and never the "busy" that other writes wait on.
    fn have_conflicts_lasted(&self) -> bool {
        let since = &mut self.shared.queue.state.lock().conflicts_since;
        since.get_or_insert_with(Instant::now);
        since
            .take_if(|since| since.elapsed() >= RECOVER_AFTER)
            .is_some()
    }

    /// Sends a write until the deadline. If that takes long, it tries meanwhile to free the store.
    async fn send(&self, job: &Job, session: Option<Uuid>, deadline: Duration) -> Result<Written> {
        let mut recovery_failure = None;
        let result = tokio::select! {
            biased;
            result = self.resend_while_busy(job, deadline) => result,
            never = self.keep_recovering(session, &mut recovery_failure) => never,
        };
        // The deadline can cut the last try short, so its own error may not say "busy".
        let was_never_free =
            |error: &Error| is_busy(job, error) && (error.is_ambiguous() || error.is_conflict());
        result.map_err(|error| {
            if !was_never_free(&error) {
                return error;
            }
            let why = recovery_failure.map_or_else(String::new, |failure| {
                format!(" (freeing it failed: {})", failure.reason())
            });
            error.with_context(format_args!(
                "{} took no write in time; if the cluster is up, a write left half done may be \
                 holding the store's only slot{why}",
                self.name
            ))
        })
    }

    async fn resend_while_busy(&self, job: &Job, deadline: Duration) -> Result<Written> {
        let mut backoff = self.client.retry_policy().with_deadline(deadline).start();
        let mut in_doubt = false;
        let reply = loop {
            let error = match job
                .request
                .send(&self.client, Tries::Until(backoff.remaining()))
                .await
            {
                Ok(reply) => break reply,
                Err(error) => error,
            };
            in_doubt |= error.is_ambiguous();
            if !(is_older_servers_busy(job, &error) && backoff.wait().await) {
                return Err(error.with_ambiguity(in_doubt));
            }
        };
        let mut state = self.shared.queue.state.lock();
        (state.succeeded, state.conflicts_since) = (state.succeeded + 1, None);
        self.note_write(reply.store_id, reply.sequence);
        Ok(Written {
            sequence: reply.sequence,
            deduplicated: reply.deduplicated,
        })
    }
}

/// No one else can have used an id that was just minted.
fn is_older_servers_busy(job: &Job, error: &Error) -> bool {
    !job.has_callers_id && error.is_conflict()
}

fn is_busy(job: &Job, error: &Error) -> bool {
    error.is_transient() || is_older_servers_busy(job, error)
}
