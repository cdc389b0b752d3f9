//! Between a source and its flow: a bounded window of chunks, given back in order when finished.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use whitewater_client::{Error, Result};

use crate::chunk::{Chunk, Records, Unread};
use crate::control::{Control, WaitingGuard};
use crate::event::Envelope;
use crate::identity::Lineage;
use crate::sink::is_bad_event;
use crate::{Flow, Pipeline};

/// How much of one source may be read and not yet finished.
pub(crate) const WINDOW_BYTES: usize = 16 << 20;
/// What an event counts for beside its bytes.
const EVENT_BYTES: usize = 128;

/// How much of the window these records take.
pub(crate) fn window_bytes(records: &impl Records) -> usize {
    (records.bytes() + records.len() * EVENT_BYTES).min(WINDOW_BYTES)
}

/// Records, and how many of them, from the first, may be committed.
pub(crate) type Finished<R> = BoxStream<'static, (Arc<R>, usize)>;

pub(crate) struct Inlet<R> {
    pub control: Arc<Control>,
    pub lineage: Lineage,
    chunks: mpsc::UnboundedSender<(Arc<R>, Unread)>,
}

struct InFlight<R> {
    records: Arc<R>,
    finished: oneshot::Receiver<usize>,
    _permit: Option<OwnedSemaphorePermit>,
    _waiting: Option<WaitingGuard>,
}

impl<R: Records> Inlet<R> {
    /// Runs `source` as a task of `pipeline`, and gives the flow of what it reads. Each event is
    /// decoded when it is asked for.
    pub fn attach<K, V, Running>(
        pipeline: &Pipeline,
        mut decode: impl FnMut(&R, usize) -> Result<(K, V)> + Send + 'static,
        source: impl FnOnce(Self) -> Running,
    ) -> Flow<K, V>
    where
        K: 'static,
        V: 'static,
        Running: Future<Output = Result<()>> + Send + 'static,
    {
        let control = Arc::clone(&pipeline.control);
        let lineage = Lineage(control.source_count.fetch_add(1, Relaxed));
        let (chunks, mut queued) = mpsc::unbounded_channel();
        control.spawn(source(Self {
            control: Arc::clone(&control),
            lineage,
            chunks,
        }));

        let mut current: Option<(Arc<R>, Unread)> = None;
        Flow::from_fn(Arc::clone(&control), move |context, slot| {
            // What has not been handed out by the time of a stop is left for the next run.
            if control.is_stopping() {
                return Poll::Ready(ControlFlow::Break(()));
            }
            if let Some((records, unread)) = &mut current
                && let Some(index) = unread.indices.next()
            {
                let envelope = Envelope::new(Arc::clone(&unread.chunk), index, lineage);
                if records.abandon_if_revoked(index) {
                    envelope.done();
                    return Poll::Ready(ControlFlow::Continue(()));
                }
                match decode(records, index) {
                    Ok((key, value)) => *slot = Some(envelope.into_event(key, value)),
                    Err(error) if is_bad_event(&error) => {
                        return Poll::Ready(envelope.reject(error));
                    }
                    Err(error) => {
                        control.fail(envelope.name_in_error(error));
                        return Poll::Ready(ControlFlow::Break(()));
                    }
                }
            } else {
                // The source may be waiting for this chunk before it sends another.
                current = None;
                current = ready!(queued.poll_recv(context));
                if current.is_none() {
                    return Poll::Ready(ControlFlow::Break(()));
                }
            }
            Poll::Ready(ControlFlow::Continue(()))
        })
    }

    /// Reads `batches` until they end or the pipeline stops, while `commit` takes what is finished.
    ///
    /// An error in reading is returned once all that came before it has been dealt with.
    pub async fn run<Committing: Future<Output = Result<()>>>(
        self,
        batches: impl Stream<Item = Result<R>>,
        commit: impl FnOnce(Finished<R>) -> Committing,
    ) -> Result<()> {
        let control = Arc::clone(&self.control);
        let (in_flight, released) = mpsc::unbounded_channel();
        let reading = async {
            let outcome = tokio::select! {
                biased;
                () = control.stopping() => Ok(()),
                outcome = self.read(batches, in_flight) => outcome,
            };
            // A flow that is merged with another does not end with this source.
            Ok((outcome, control.wait_on_sinks()))
        };
        let finished = finished(released, Arc::clone(&control));
        let ((outcome, _waiting), ()) = tokio::try_join!(reading, commit(finished))?;
        outcome
    }

    async fn read(
        self,
        batches: impl Stream<Item = Result<R>>,
        in_flight: mpsc::UnboundedSender<InFlight<R>>,
    ) -> Result<()> {
        let window = Arc::new(Semaphore::new(WINDOW_BYTES));
        let mut batches = pin!(batches);
        while let Some(records) = batches.next().await {
            let records = Arc::new(records?);
            let cost = window_bytes(&*records);
            let is_full = window.available_permits() < cost;
            let waiting = is_full.then(|| self.control.wait_on_sinks());
            let _permit = Arc::clone(&window)
                .acquire_many_owned(cost as u32)
                .await
                .ok();
            drop(waiting);
            let (chunk, finished) =
                Chunk::open(records.clone(), Arc::clone(&self.control), self.lineage);
            // A chunk that nobody takes comes back unfinished, which stops the pipeline.
            let _ = self.chunks.send((Arc::clone(&records), chunk));
            let _ = in_flight.send(InFlight {
                _waiting: records
                    .blocks_source()
                    .then(|| self.control.wait_on_sinks()),
                records,
                finished,
                _permit,
            });
        }
        Ok(())
    }
}

fn finished<R: Records>(
    released: mpsc::UnboundedReceiver<InFlight<R>>,
    control: Arc<Control>,
) -> Finished<R> {
    let start = (released, control, false);
    let next = stream::unfold(start, async |(mut released, control, mut has_gap)| {
        let chunk = released.recv().await?;
        let count = chunk.finished.await.unwrap_or(0);
        // Nothing past an unfinished event is ever committed.
        let count = if has_gap { 0 } else { count };
        has_gap |= count < chunk.records.len();
        if has_gap && !control.is_stopping() {
            control.note_dropped_event(|| {
                Error::invalid("a flow was dropped before its end; each needs a sink")
            });
        }
        let finished = count - chunk.records.abandoned(count);
        control.finished_events.fetch_add(finished as u64, Relaxed);
        Some(((chunk.records, count), (released, control, has_gap)))
    });
    next.boxed()
}
