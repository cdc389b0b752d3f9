//! The end of a flow, and the loop of sinks that queue an event and confirm it later.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Mutex, mpsc};
use whitewater_client::{Error, ErrorKind, Result};

use crate::control::Control;
use crate::event::Envelope;
use crate::{Event, Flow};

const MOST_UNCONFIRMED: usize = 32 << 10;
const CONFIRMED_AT_ONCE: usize = 1024;
const REPORT_SILENCE_EVERY: Duration = Duration::from_secs(10);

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
    type Confirmation: Future<Output = Result<()>> + Send + Unpin;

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

pub(crate) type Answered<Confirmation> = (Envelope, Confirmation, Result<()>);

/// Whether a destination's refusal is about the event, so that others may pass.
pub(crate) fn is_bad_event(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Codec | ErrorKind::Invalid | ErrorKind::Handler
    )
}

pub(crate) async fn deliver<K, V, Q: Queue<K, V>>(
    mut events: Flow<K, V>,
    queue: &Q,
    destination: &str,
) -> Result<()> {
    let control = events.control.clone();
    let (submitted, mut unconfirmed) = mpsc::channel(MOST_UNCONFIRMED);
    let turn = &Mutex::new(());
    let submit = async move {
        while let Some(event) = events.next().await
            && let Ok(place) = submitted.reserve().await
        {
            let _turn = turn.lock().await;
            match queue.submit(&event).await {
                Ok(confirmation) => place.send((event.envelope, confirmation)),
                Err(error) if !is_bad_event(&error) => return Err(error),
                Err(error) => {
                    let error = error.with_context(destination);
                    if event.envelope.reject(error).is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    };
    let confirm = async {
        let mut waiting = Vec::new();
        while unconfirmed.recv_many(&mut waiting, CONFIRMED_AT_ONCE).await > 0 {
            let mut round: VecDeque<_> = waiting.drain(..).collect();
            while let Some((envelope, mut confirmation)) = round.pop_front() {
                match reporting_silence(&mut confirmation, destination, &control).await {
                    Ok(()) => envelope.done(),
                    Err(error) if Q::can_settle(&error) => {
                        let _turn = turn.lock().await;
                        round.extend(std::iter::from_fn(|| unconfirmed.try_recv().ok()));
                        let mut answered = vec![(envelope, confirmation, Err(error))];
                        for (envelope, mut later) in round.drain(..) {
                            let outcome =
                                reporting_silence(&mut later, destination, &control).await;
                            answered.push((envelope, later, outcome));
                        }
                        queue.settle(answered).await?;
                    }
                    Err(error) => return Err(error.with_context(envelope.origin())),
                }
            }
        }
        Ok(())
    };
    let outcome = tokio::try_join!(submit, confirm);
    outcome.map(drop).map_err(|e| e.with_context(destination))
}

pub(crate) async fn reporting_silence<T>(
    mut answer: impl Future<Output = T> + Unpin,
    destination: &str,
    control: &Control,
) -> T {
    // Most are confirmed together with the one before, and need no timer.
    if let Some(answer) = (&mut answer).now_or_never() {
        return answer;
    }
    let since = Instant::now();
    loop {
        if let Ok(answer) = tokio::time::timeout(REPORT_SILENCE_EVERY, &mut answer).await {
            return answer;
        }
        let seconds = since.elapsed().as_secs();
        let message = format!("{destination} has not answered for {seconds} s");
        control.report(&Error::new(ErrorKind::TimedOut, message));
    }
}
