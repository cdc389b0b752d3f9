//! Sends one client's writes to one store in order, one at a time, and sees each through.
//!
//! The server has a single slot for a store's write. A rival is turned away, and a write that stops
//! halfway keeps the slot until it is sent again. So each write runs in a task of its own, which
//! waits for the one before and outlives its caller.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tracing::Instrument;
use uuid::Uuid;

use super::unique::Claims;
use super::{StoreRef, Written};
use crate::runtime::Operation;
use crate::{Error, ErrorKind, Result, wire};

const MAX_QUEUED_BYTES: usize = 8 << 20;
/// What a queued write's task takes, whatever it holds.
const TASK_BYTES: usize = 4 << 10;
/// How long a write whose outcome is unknown is resent after its caller has been told so.
const BACKGROUND_RESEND_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) enum Request {
    Mutate(wire::StateStoreMutate),
    Clear(wire::StateStoreClear),
    Replay(wire::StateStoreReplay),
}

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
        let minted = match &mut request {
            Request::Mutate(request) => &mut request.mutation_id,
            Request::Clear(request) => &mut request.mutation_id,
            Request::Replay(request) => &mut request.mutation_id,
        };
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
}

#[derive(Default)]
struct State {
    /// Closes when the last task in the queue ends.
    tail: Option<oneshot::Receiver<()>>,
    begun: u64,
    succeeded: u64,
    /// The last write known to be new: its number among those begun, and its sequence.
    newest: (u64, u64),
}

impl Queue {
    pub fn new() -> Self {
        Self {
            capacity: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
            state: Mutex::default(),
        }
    }

    pub fn writes_begun(&self) -> u64 {
        self.state.lock().begun
    }
}

impl StoreRef {
    pub(super) async fn submit(&self, job: Job) -> Result<Written> {
        self.enqueue(job.bytes, async move |store, reply| {
            let result = store.perform(&job).await;
            let in_doubt = result.as_ref().is_err_and(|error| error.is_ambiguous() && is_busy(&job, error));
            let result = match (result, &job.claims) {
                (Ok(written), Some(claims)) => store.check_claims(claims, written.sequence).await.map(|()| written),
                (result, _) => result,
            };
            drop(reply.send(result));
            if in_doubt && let Err(error) = store.send(&job, BACKGROUND_RESEND_TIMEOUT).await && is_busy(&job, &error) {
                tracing::error!(store = %store.name, ?error, "gave up on a write, which may be blocking the store");
            }
        })
        .await
    }

    pub(super) async fn flush(&self) -> Result<()> {
        self.enqueue(0, async |_, reply| drop(reply.send(Ok(()))))
            .await
    }

    /// Runs `work` in a task, after all that was queued before it.
    async fn enqueue<T: Send + 'static, Work: Future<Output = ()> + Send>(
        &self,
        bytes: usize,
        work: impl FnOnce(Self, oneshot::Sender<Result<T>>) -> Work + Send + 'static,
    ) -> Result<T> {
        let queue = &self.shared.queue;
        let charge = (TASK_BYTES + bytes).min(MAX_QUEUED_BYTES) as u32;
        let permit = self
            .unless_stalled(queue.capacity.clone().acquire_many_owned(charge))
            .await?;
        let (done, tail) = oneshot::channel();
        let (reply, replied) = oneshot::channel();
        let previous = queue.state.lock().tail.replace(tail);
        let store = self.clone();
        let task = async move {
            let _until_the_task_ends = (permit, done);
            if let Some(mut previous) = previous
                && let Err(stalled) = store.unless_stalled(&mut previous).await
            {
                drop(reply.send(Err(stalled)));
                let _ended = previous.await;
                return;
            }
            work(store, reply).await;
        };
        tokio::spawn(task.in_current_span());
        replied.await.map_err(|_| {
            Error::new(
                ErrorKind::Ambiguous,
                "the task that was sending the write was stopped",
            )
        })?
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

    async fn perform(&self, job: &Job) -> Result<Written> {
        let queue = &self.shared.queue;
        let number = {
            let mut state = queue.state.lock();
            if job
                .barrier_after
                .is_some_and(|begun| state.newest.0 > begun)
            {
                return Ok(Written {
                    sequence: state.newest.1,
                    deduplicated: false,
                });
            }
            state.begun += 1;
            state.begun
        };
        let written = self
            .send(job, self.client.retry_policy().deadline())
            .await?;
        if !(job.has_callers_id && written.deduplicated) {
            queue.state.lock().newest = (number, written.sequence);
        }
        Ok(written)
    }

    async fn send(&self, job: &Job, deadline: Duration) -> Result<Written> {
        let mut backoff = self.client.retry_policy().with_deadline(deadline).start();
        let mut in_doubt = false;
        let reply = loop {
            let result = match &job.request {
                Request::Mutate(request) => self.call(request, backoff.remaining()).await,
                Request::Clear(request) => self.call(request, backoff.remaining()).await,
                Request::Replay(request) => self.call(request, backoff.remaining()).await,
            };
            let error = match result {
                Ok(reply) => break reply,
                Err(error) => error,
            };
            in_doubt |= error.is_ambiguous();
            if !(is_older_servers_busy(job, &error) && backoff.wait().await) {
                let error = error.with_ambiguity(in_doubt);
                // The deadline can cut the last try short, so its own error may not say "busy".
                let never_free = is_busy(job, &error) && (in_doubt || error.is_conflict());
                return Err(if never_free {
                    error.with_context(format_args!(
                        "{} took no write in time; if the cluster is up, a write left half done may \
                         be holding the store's only slot",
                        self.name
                    ))
                } else {
                    error
                });
            }
        };
        self.shared.queue.state.lock().succeeded += 1;
        self.note_write(reply.store_id, reply.sequence);
        Ok(Written {
            sequence: reply.sequence,
            deduplicated: reply.deduplicated,
        })
    }

    async fn call<O: Operation>(&self, request: &O, deadline: Duration) -> Result<O::Response> {
        self.client.request(request).deadline(deadline).send().await
    }
}

/// No one else can have used an id that was just minted.
fn is_older_servers_busy(job: &Job, error: &Error) -> bool {
    !job.has_callers_id && error.is_conflict()
}

fn is_busy(job: &Job, error: &Error) -> bool {
    error.is_transient() || is_older_servers_busy(job, error)
}
