//! Runs the application's handler on a consumer's records.

use std::future::poll_fn;
use std::mem::DropGuard;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::Consumer;
use super::batch::{Batch, RecordState};
use super::control::Control;
use super::dispatcher::Dispatcher;
use super::failure::handler_failed;
use super::retry::Attempts;
use super::scheduler::{Job, Scheduler};
use crate::runtime::panic_message;
use crate::{BoxError, Error, ErrorKind, Record, Result};

/// Reading the clock costs as much as a light handler does, so few calls that do not wait are timed.
const TIMED_CALL_INTERVAL: u64 = 256;

/// Makes one attempt at a record. Gives the time of the next, if there is to be one.
///
/// Not a function, since the compiler cannot prove a future `Send` that lends a handler to another.
macro_rules! attempt {
    ($dispatcher:expr, $batch:expr, $index:expr, $attempts:expr, |$record:ident| $call:expr) => {{
        let (batch, index, attempts): (&Batch, _, &mut Attempts) = ($batch, $index, $attempts);
        let number = attempts.number();
        if batch.try_start(index, number) || Box::pin(batch.start(index, number)).await {
            let call = pin!(async {
                let $record = $dispatcher.decode(batch, index, number)?;
                Ok($call.await)
            });
            match $dispatcher.guard(call, number).await {
                Ok(()) => {
                    $dispatcher.count_handled(1);
                    batch.finish(index);
                    None
                }
                Err(error) => {
                    Box::pin(
                        $dispatcher
                            .retries
                            .after_failure(batch, index, error, attempts),
                    )
                    .await
                }
            }
        } else {
            None
        }
    }};
}

/// Makes attempts at a record until none is to follow.
macro_rules! attempt_until_settled {
    ($dispatcher:expr, $batch:expr, $index:expr, |$record:ident| $call:expr) => {{
        let mut attempts = Attempts::default();
        while let Some(time) = attempt!($dispatcher, $batch, $index, &mut attempts, |$record| $call)
            && Box::pin($batch.turn.sleep_until(time)).await
        {}
    }};
}

impl<K: 'static, V: 'static> Consumer<K, V> {
    /// Hands each record to `handler`, one at a time and in the Feed's order, until the consumer
    /// ends.
    ///
    /// A record is finished when the handler returns `Ok`. After an error, a panic or a timeout it
    /// is tried again. Cancelling stops the consumer: the running call's record stays unfinished,
    /// and those before it are committed in the background.
    ///
    /// To spawn this, let the handler own what it uses, as an `async move` closure does.
    pub async fn run<E: Into<BoxError>>(
        self,
        mut handler: impl AsyncFnMut(Record<K, V>) -> Result<(), E>,
    ) -> Result<()> {
        let Some((dispatcher, mut inbox)) = self.launch().await? else {
            return Ok(());
        };
        until_ended(&dispatcher.control, dispatcher.span(1), async {
            while let Some(batch) = inbox.next().await {
                for index in 0..batch.ids.len() {
                    if batch.is_finished(index) {
                        continue;
                    }
                    attempt_until_settled!(dispatcher, &batch, index, |record| handler(record));
                    if !batch.is_finished(index) {
                        break;
                    }
                }
            }
        })
        .await
    }

    /// As [`run`](Self::run), with up to `limit` calls at once. Records of one key still come one
    /// at a time, in order, and a key that is slow or failing holds up no other.
    ///
    /// The calls share this task, so one that computes for long should spawn its work.
    pub async fn run_concurrent<E: Into<BoxError>>(
        self,
        limit: usize,
        handler: impl AsyncFn(Record<K, V>) -> Result<(), E>,
    ) -> Result<()> {
        let Some((dispatcher, mut inbox)) = self.launch().await? else {
            return Ok(());
        };
        let control = &dispatcher.control;
        until_ended(control, dispatcher.span(1), async {
            let (mut scheduler, mut calls) = (Scheduler::new(true), FuturesUnordered::new());
            loop {
                let mut is_starved = false;
                while calls.len() < limit.max(1) && !is_starved && !control.is_stopping() {
                    match scheduler.next(control.handled.load(Relaxed), Instant::now) {
                        Some(job) => calls.push(dispatcher.attempt_job(job, &handler)),
                        None => is_starved = true,
                    }
                }
                tokio::select! {
                    biased;
                    Some((job, retry_at)) = calls.next() => match retry_at {
                        Some(time) => scheduler.retry(job, time, control.handled.load(Relaxed)),
                        None => scheduler.finished(&job),
                    },
                    () = inbox.feed(&mut scheduler), if is_starved => {}
                    else => break,
                }
            }
        })
        .await
    }

    /// As [`run`](Self::run), a page at a time. `Ok` finishes every record of the page.
    ///
    /// A page that is rejected, or fails all its attempts, is handed over again in pages of one
    /// record, so that only the records at fault count as failed.
    pub async fn run_pages<E: Into<BoxError>>(
        self,
        mut handler: impl AsyncFnMut(Vec<Record<K, V>>) -> Result<(), E>,
    ) -> Result<()> {
        let Some((dispatcher, mut inbox)) = self.launch().await? else {
            return Ok(());
        };
        until_ended(&dispatcher.control, dispatcher.span(1), async {
            while let Some(batch) = inbox.next().await {
                dispatcher.handle_pages(&batch, &mut handler).await;
            }
        })
        .await
    }
}

/// Runs `handling`, and then waits for the final commit. A handler that outlasts the stop timeout
/// is cancelled.
async fn until_ended(
    control: &Arc<Control>,
    span: Span,
    handling: impl Future<Output = ()>,
) -> Result<()> {
    let _on_cancel = DropGuard::new(control, |control| {
        control.calls_are_cancelled.store(true, Relaxed);
    });
    let to_the_end = async {
        control.as_handler(handling).instrument(span).await;
        control.stop();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        outcome = to_the_end => outcome,
        outcome = control.ended() => outcome,
    }
}

impl<K: 'static, V: 'static> Dispatcher<K, V> {
    /// Only the handlers' one task writes the count, which saves an atomic addition.
    #[inline]
    fn count_handled(&self, records: usize) {
        let handled = &self.control.handled;
        handled.store(handled.load(Relaxed) + records as u64, Relaxed);
    }

    /// Runs a call of the handler, which fails if its input did not decode, or by an error, a
    /// panic or its timeout.
    ///
    /// The call is pinned by the caller, since moving it costs as much as a light handler does.
    /// For the same reason first attempts share a span, and only a call that waits gets a timer.
    #[inline]
    fn guard<'a, E: Into<BoxError>, F: Future<Output = Result<Result<(), E>>>>(
        &'a self,
        mut call: Pin<&'a mut F>,
        attempt: u32,
    ) -> impl Future<Output = Result<()>> + use<'a, K, V, E, F> {
        let span = (attempt > 1).then(|| Box::new(self.span(attempt)));
        let (limit, mut timer) = (self.retries.handler_timeout, None);
        let is_sampled = self
            .control
            .handled
            .load(Relaxed)
            .is_multiple_of(TIMED_CALL_INTERVAL);
        let mut began = is_sampled.then(Instant::now);
        poll_fn(move |context| {
            let _entered = span.as_ref().map(|span| span.enter());
            let outcome = match catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(context))) {
                Ok(Poll::Ready(outcome)) => {
                    outcome.and_then(|result| result.map_err(handler_failed))
                }
                Ok(Poll::Pending) => {
                    began.get_or_insert_with(Instant::now);
                    let timer = timer.get_or_insert_with(|| Box::pin(sleep(limit)));
                    ready!(timer.as_mut().poll(context));
                    Err(timed_out(limit))
                }
                Err(panic) => {
                    let message = format!("the handler panicked: {}", panic_message(&*panic));
                    Err(Error::new(ErrorKind::Handler, message))
                }
            };
            if let Some(began) = began
                && let Some(meter) = self.control.meter.get()
            {
                meter.handler_time.observe(began.elapsed());
            }
            Poll::Ready(outcome)
        })
    }

    async fn attempt_job<E: Into<BoxError>>(
        &self,
        mut job: Job,
        handler: &impl AsyncFn(Record<K, V>) -> Result<(), E>,
    ) -> (Job, Option<Instant>) {
        let retry_at = attempt!(self, &job.batch, job.index, &mut job.attempts, |record| {
            handler(record)
        });
        (job, retry_at)
    }

    async fn handle_pages<E: Into<BoxError>>(
        &self,
        batch: &Batch,
        handler: &mut impl AsyncFnMut(Vec<Record<K, V>>) -> Result<(), E>,
    ) {
        let indexes = Vec::from_iter((0..batch.ids.len()).filter(|i| !batch.is_finished(*i)));
        let (mut rest, mut attempts) = (&indexes[..], Attempts::default());
        while let Some(&first) = rest.first() {
            // A page ends before an undecodable record, which is dealt with in its turn.
            let number = attempts.number();
            let decode = |index: &usize| self.decode(batch, *index, number).ok();
            let page: Vec<_> = rest.iter().map_while(decode).collect();
            let (these, later) = rest.split_at(page.len().max(1));
            if page.len() > 1 {
                if !batch.start(first, number).await {
                    return;
                }
                match self
                    .guard(pin!(async { Ok(handler(page).await) }), number)
                    .await
                {
                    Ok(()) => {
                        self.count_handled(these.len());
                        // The first stands for the call, which a stop waits for.
                        these.iter().rev().for_each(|index| batch.finish(*index));
                    }
                    Err(error) => match self.retries.judge(batch, first, &error, &mut attempts) {
                        Some(time) if batch.turn.sleep_until(time).await => continue,
                        Some(_) => return,
                        None => batch.set_state(first, RecordState::RETRYING),
                    },
                }
            }
            for &index in these {
                if !batch.is_finished(index) {
                    attempt_until_settled!(self, batch, index, |record| handler(vec![record]));
                    if !batch.is_finished(index) {
                        return;
                    }
                }
            }
            (rest, attempts) = (later, Attempts::default());
        }
    }
}

#[cold]
fn timed_out(limit: Duration) -> Error {
    let message = format!("the handler was cancelled after its timeout of {limit:?}");
    Error::new(ErrorKind::TimedOut, message)
}
