//! The end of a flow, and the loop of sinks that queue an event and confirm it later.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use whitewater_client::{Error, ErrorKind, Result};

use crate::control::Control;
use crate::event::Envelope;
use crate::{Event, Flow};

const MAX_UNCONFIRMED: usize = 32 << 10;
const SUBMITS_PER_YIELD: usize = 1024;
pub(crate) const STALL_REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Something that a pipeline writes events to.
pub trait Sink<K, V>: Send + 'static {
    /// Takes events until the flow ends, and calls [`Event::done`] on each once it is durable.
    ///
    /// Sources wait for that, so never hold events while waiting for more without a time limit;
    /// [`Flow::next_batch`] gathers them safely.
    /// An error stops the pipeline.
    fn run(self, events: Flow<K, V>) -> impl Future<Output = Result<()>> + Send;
}

/// A destination with a bounded queue of its own, which it keeps in order and retries.
pub(crate) trait Queue<K, V>: Sync {
    type Confirmation: Future<Output = Result<Delivered>> + Send + Unpin;

    fn submit(
        &self,
        event: &Event<K, V>,
    ) -> impl Future<Output = Result<Self::Confirmation>> + Send;

    /// Whether a confirmation's error is one for [`settle`](Self::settle).
    fn can_settle(_error: &Error) -> bool {
        false
    }

    /// Finishes or rejects a refused event and all that were submitted after it. Nothing else is
    /// submitted meanwhile.
    fn settle(
        &self,
        _answered: Vec<Answered<Self::Confirmation>>,
    ) -> impl Future<Output = Result<()>> + Send {
        std::future::ready(Ok(()))
    }
}

pub(crate) type Answered<Confirmation> = (Envelope, Confirmation, Result<Delivered>);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Delivered {
    Written,
    /// The destination already had it.
    Replayed,
}

/// Whether a destination's refusal is about the event, so that others may pass.
pub(crate) fn is_bad_event(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Codec | ErrorKind::Invalid | ErrorKind::Handler
    )
}

pub(crate) async fn deliver<K, V, Q: Queue<K, V>>(
    events: Flow<K, V>,
    queue: &Q,
    destination: &str,
) -> Result<()> {
    let control = events.control.clone();
    let delivery = Delivery {
        queue,
        unconfirmed: VecDeque::new(),
        stall: StallReporter::new(destination, &control),
    };
    let outcome = delivery.run(events).await;
    outcome.map_err(|error| error.with_context(destination))
}

/// Submits and confirms by turns, as many events as are ready, so that none needs a lock.
struct Delivery<'a, K, V, Q: Queue<K, V>> {
    queue: &'a Q,
    unconfirmed: VecDeque<(Envelope, Q::Confirmation)>,
    stall: StallReporter<'a>,
}

impl<K, V, Q: Queue<K, V>> Delivery<'_, K, V, Q> {
    async fn run(mut self, events: Flow<K, V>) -> Result<()> {
        let mut open = Some(events);
        while open.is_some() || !self.unconfirmed.is_empty() {
            let count = self.unconfirmed.len();
            let oldest = OptionFuture::from(self.unconfirmed.front_mut().map(|it| &mut it.1));
            let events = open.as_mut().filter(|_| count < MAX_UNCONFIRMED);
            let next = OptionFuture::from(events.map(async |events| (events.next().await, events)));
            tokio::select! {
                biased;
                Some(answer) = oldest => self.confirm(answer).await?,
                Some((first, events)) = next => {
                    let is_open = match first {
                        Some(first) => self.submit(first, events).await?.is_continue(),
                        None => false,
                    };
                    if !is_open {
                        // Sources wait for the events that are held upstream.
                        open = None;
                    }
                }
                () = self.stall.report(), if count > 0 => {}
            }
        }
        Ok(())
    }

    /// Submits `first`, and the events that are ready after it. After `Break`, none may follow.
    async fn submit(
        &mut self,
        first: Event<K, V>,
        events: &mut Flow<K, V>,
    ) -> Result<ControlFlow<()>> {
        if self.unconfirmed.is_empty() {
            self.stall.end();
        }
        let (mut next, mut count) = (Some(first), 0);
        while let Some(event) = &next {
            let outcome = {
                let mut submitting = pin!(self.queue.submit(event));
                match submitting.as_mut().now_or_never() {
                    Some(outcome) => outcome,
                    None => self.stall.until(submitting).await,
                }
            };
            let Some(Event { envelope, .. }) = next else {
                break;
            };
            match outcome {
                Ok(confirmation) => self.unconfirmed.push_back((envelope, confirmation)),
                Err(error) if !is_bad_event(&error) => return Err(error),
                Err(error) => {
                    let error = error.with_context(self.stall.destination);
                    if envelope.reject(error).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            count += 1;
            if count == SUBMITS_PER_YIELD {
                // The task that sends them may share this thread.
                tokio::task::yield_now().await;
                break;
            }
            next = None;
            events.fill_if_ready(&mut next);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Takes the answer to the oldest event, and those that have come with it.
    async fn confirm(&mut self, first: Result<Delivered>) -> Result<()> {
        let mut next = Some(first);
        while let Some(answer) = next
            && let Some((envelope, confirmation)) = self.unconfirmed.pop_front()
        {
            match answer {
                Ok(Delivered::Written) => envelope.written(),
                Ok(Delivered::Replayed) => envelope.replayed(),
                Err(error) if Q::can_settle(&error) => {
                    let mut answered = vec![(envelope, confirmation, Err(error))];
                    for (envelope, mut later) in self.unconfirmed.drain(..) {
                        let outcome = self.stall.until(&mut later).await;
                        answered.push((envelope, later, outcome));
                    }
                    self.queue.settle(answered).await?;
                }
                Err(error) => return Err(envelope.name_in_error(error)),
            }
            next = (self.unconfirmed.front_mut()).and_then(|(_, oldest)| oldest.now_or_never());
        }
        self.stall.end();
        Ok(())
    }
}

/// Tells the application, now and then, that a destination does not answer.
pub(crate) struct StallReporter<'a> {
    destination: &'a str,
    control: &'a Control,
    since: Instant,
    reported: Instant,
}

impl<'a> StallReporter<'a> {
    pub fn new(destination: &'a str, control: &'a Control) -> Self {
        let since = Instant::now();
        Self {
            destination,
            control,
            since,
            reported: since,
        }
    }

    fn end(&mut self) {
        *self = Self::new(self.destination, self.control);
    }

    async fn report(&mut self) {
        tokio::time::sleep_until(self.reported + STALL_REPORT_INTERVAL).await;
        self.reported = Instant::now();
        let (destination, seconds) = (self.destination, self.since.elapsed().as_secs());
        let message = format!("{destination} has not answered for {seconds} s");
        self.control
            .report(&Error::new(ErrorKind::TimedOut, message));
    }

    pub async fn until<T>(&mut self, mut answer: impl Future<Output = T> + Unpin) -> T {
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => {
                    self.end();
                    return answer;
                }
                () = self.report() => {}
            }
        }
    }
}
