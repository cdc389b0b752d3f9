//! The end of a flow, and the loop of sinks that queue an event and confirm it later.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use whitewater_client::{Error, ErrorKind, Result};

use crate::control::Control;
use crate::{Event, Flow};

const MOST_UNCONFIRMED: usize = 32 << 10;
const CONFIRMED_AT_ONCE: usize = 1024;
const REPORT_SILENCE_EVERY: Duration = Duration::from_secs(10);

/// Something that a pipeline writes events to.
pub trait Sink<K, V>: Send + 'static {
    /// Takes events until the flow ends, and calls [`Event::done`] on each once it is durable.
    ///
    /// Sources wait for that, so never hold events while waiting for more without a time limit.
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
}

/// Whether a destination's refusal is about the event, so that others may pass.
pub(crate) fn is_bad_event(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Codec | ErrorKind::Invalid | ErrorKind::Handler
    )
}

pub(crate) async fn deliver<K, V>(
    mut events: Flow<K, V>,
    queue: &impl Queue<K, V>,
    destination: &str,
) -> Result<()> {
    let control = events.control.clone();
    let (submitted, mut unconfirmed) = mpsc::channel(MOST_UNCONFIRMED);
    let submit = async move {
        while let Some(event) = events.next().await {
            match queue.submit(&event).await {
                Ok(confirmation) => drop(submitted.send((event.envelope, confirmation)).await),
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
            for (envelope, mut confirmation) in waiting.drain(..) {
                // Most are confirmed together with the one before, and need no timer.
                let outcome = match (&mut confirmation).now_or_never() {
                    Some(outcome) => outcome,
                    None => reporting_silence(confirmation, destination, &control).await,
                };
                outcome.map_err(|error| error.with_context(envelope.origin()))?;
                envelope.done();
            }
        }
        Ok(())
    };
    let outcome = tokio::try_join!(submit, confirm);
    outcome.map(drop).map_err(|e| e.with_context(destination))
}

async fn reporting_silence<T>(
    mut answer: impl Future<Output = T> + Unpin,
    destination: &str,
    control: &Control,
) -> T {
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
