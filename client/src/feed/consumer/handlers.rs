//! Runs the application's handler on a consumer's records.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::control::{Control, InHand};
use super::failure::{Verdict, handler_failed, handler_panicked};
use super::window::Work;
use super::{Consumer, Running};
use crate::{BoxError, Record, Result};

/// Hands one record to a handler, until it is finished or the consumer stops.
///
/// Not a function, since the compiler cannot prove a future `Send` that lends a handler to another.
macro_rules! attempt {
    ($running:expr, $work:expr, $index:expr, |$record:ident| $call:expr) => {{
        let (work, index, failures): (&Work, _, _) = ($work, $index, &$running.failures);
        let mut attempts = None;
        while !work.is_finished(index) && !failures.control.is_stopping() {
            let call = pin!(async {
                let $record = work.records.record(index).decode(&$running.codecs)?;
                Ok($call.await)
            });
            match guarded(call).await {
                Ok(()) => work.finish(index),
                Err(error) => {
                    Box::pin(failures.should_retry(work, index, error, &mut attempts)).await;
                }
            }
        }
    }};
}

impl<K: 'static, V: 'static> Consumer<K, V> {
    /// Hands each record to `handler`, one at a time, until the consumer ends.
    ///
    /// A record is finished when the handler returns `Ok`. After an error or a panic it is tried
    /// again. Cancelling stops the consumer: the record in hand stays unfinished, and those before
    /// it are committed in the background.
    pub async fn run<E: Into<BoxError>>(
        self,
        mut handler: impl AsyncFnMut(Record<K, V>) -> Result<(), E>,
    ) -> Result<()> {
        let Some(mut running) = self.launch().await? else {
            return Ok(());
        };
        let control = Arc::clone(&running.failures.control);
        until_ended(&control, async {
            while let Some((work, _in_hand)) = running.next_page().await {
                for index in 0..work.records.len() {
                    attempt!(running, &work, index, |record| handler(record));
                }
            }
        })
        .await
    }

    /// As [`run`](Self::run), with up to `limit` records in hand at once. Records of one key still
    /// come one at a time, in order.
    ///
    /// The handlers share this task, so one that computes for long should spawn its work.
    pub async fn run_concurrent<E: Into<BoxError>>(
        self,
        limit: usize,
        handler: impl AsyncFn(Record<K, V>) -> Result<(), E>,
    ) -> Result<()> {
        let Some(mut running) = self.launch().await? else {
            return Ok(());
        };
        let control = Arc::clone(&running.failures.control);
        until_ended(&control, async {
            while let Some((work, _in_hand)) = running.next_page().await {
                let mut keys_in_hand = FuturesUnordered::new();
                for records in by_key(&work) {
                    if keys_in_hand.len() >= limit {
                        keys_in_hand.next().await;
                    }
                    keys_in_hand.push(running.handle_in_order(&work, records, &handler));
                }
                while keys_in_hand.next().await.is_some() {}
            }
        })
        .await
    }

    /// As [`run`](Self::run), a page at a time. `Ok` finishes every record of the page.
    ///
    /// A page that fails all its attempts is handed over again in pages of one record, so that
    /// only the records at fault count as failed.
    pub async fn run_pages<E: Into<BoxError>>(
        self,
        mut handler: impl AsyncFnMut(Vec<Record<K, V>>) -> Result<(), E>,
    ) -> Result<()> {
        let Some(mut running) = self.launch().await? else {
            return Ok(());
        };
        let control = Arc::clone(&running.failures.control);
        until_ended(&control, async {
            while let Some((work, _in_hand)) = running.next_page().await {
                running.handle_page(&work, &mut handler).await;
            }
        })
        .await
    }
}

/// Runs `handling`, and then waits for the final commit. A handler that outlasts the stop timeout
/// is cancelled.
async fn until_ended(control: &Arc<Control>, handling: impl Future<Output = ()>) -> Result<()> {
    let to_the_end = async {
        control.as_handler(handling).await;
        control.stop();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        outcome = to_the_end => outcome,
        outcome = control.ended() => outcome,
    }
}

/// The unfinished records of each key, in order.
fn by_key(work: &Work) -> Vec<Vec<usize>> {
    let mut places = HashMap::<Bytes, usize>::new();
    let mut groups = Vec::<Vec<_>>::new();
    for (index, record) in work.unfinished() {
        let place = *places.entry(record.key_bytes()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// Runs a call of the handler, which fails if its input did not decode, or by an error or a panic.
///
/// The call is pinned by the caller, since moving it costs as much as a light handler does.
fn guarded<E: Into<BoxError>>(
    call: Pin<&mut impl Future<Output = Result<Result<(), E>>>>,
) -> impl Future<Output = Result<()>> {
    AssertUnwindSafe(call)
        .catch_unwind()
        .map(|caught| match caught {
            Ok(outcome) => outcome?.map_err(handler_failed),
            Err(panic) => Err(handler_panicked(&*panic)),
        })
}

impl<K: 'static, V: 'static> Running<K, V> {
    async fn next_page(&mut self) -> Option<(Arc<Work>, InHand)> {
        let control = &self.failures.control;
        let work = control.unless_stopped(self.pages.recv()).await??;
        Some((work, control.take_in_hand()?))
    }

    async fn handle_in_order<E: Into<BoxError>>(
        &self,
        work: &Work,
        indexes: Vec<usize>,
        handler: &impl AsyncFn(Record<K, V>) -> Result<(), E>,
    ) {
        for index in indexes {
            attempt!(self, work, index, |record| handler(record));
        }
    }

    async fn handle_page<E: Into<BoxError>>(
        &self,
        work: &Work,
        handler: &mut impl AsyncFnMut(Vec<Record<K, V>>) -> Result<(), E>,
    ) {
        let indexes: Vec<_> = (0..work.records.len())
            .filter(|index| !work.is_finished(*index))
            .collect();
        let (mut rest, mut attempts) = (&indexes[..], None);
        while !rest.is_empty() && !self.failures.control.is_stopping() {
            // A page ends before an undecodable record, which is dealt with in its turn.
            let decode = |index: &usize| work.records.record(*index).decode(&self.codecs).ok();
            let page: Vec<_> = rest.iter().map_while(decode).collect();
            let (these, later) = rest.split_at(page.len().max(1));
            if page.len() > 1 {
                match guarded(pin!(async { Ok(handler(page).await) })).await {
                    Ok(()) => these.iter().for_each(|index| work.finish(*index)),
                    Err(error) => match self.failures.judge(&error, &mut attempts).await {
                        Verdict::TryAgain | Verdict::Stopping => continue,
                        Verdict::GiveUp => {}
                    },
                }
            }
            for index in these {
                attempt!(self, work, *index, |record| handler(vec![record]));
            }
            (rest, attempts) = (later, None);
        }
    }
}
