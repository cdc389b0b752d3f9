//! Runs the application's handler on a consumer's records.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};

use super::control::{Control, InHand};
use super::failure::{Attempts, Verdict, handler_failed, handler_panicked};
use super::window::Work;
use super::{Consumer, Running};
use crate::{BoxError, Error, RawRecord, Record, Result};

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
                for (index, record) in work.unfinished() {
                    if !running.handle(&work, index, record, &mut handler).await {
                        return;
                    }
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
                let in_order = |records| running.handle_in_order(&work, records, &handler);
                stream::iter(by_key(&work))
                    .for_each_concurrent(limit.max(1), in_order)
                    .await;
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
                let records: Vec<_> = work.unfinished().collect();
                running.handle_page(&work, &records, &mut handler).await;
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

fn by_key(work: &Work) -> Vec<Vec<(usize, RawRecord)>> {
    let mut places = HashMap::<Bytes, usize>::new();
    let mut groups = Vec::<Vec<_>>::new();
    for (index, record) in work.unfinished() {
        let place = *places.entry(record.key_bytes()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push((index, record)),
            None => groups.push(vec![(index, record)]),
        }
    }
    groups
}

async fn call<T, E: Into<BoxError>>(
    handler: &mut impl AsyncFnMut(T) -> Result<(), E>,
    input: T,
) -> Result<()> {
    match AssertUnwindSafe(async { handler(input).await })
        .catch_unwind()
        .await
    {
        Ok(outcome) => outcome.map_err(handler_failed),
        Err(panic) => Err(handler_panicked(&*panic)),
    }
}

impl<K: 'static, V: 'static> Running<K, V> {
    async fn next_page(&mut self) -> Option<(Arc<Work>, InHand)> {
        let control = &self.failures.control;
        let work = control.unless_stopped(self.pages.recv()).await??;
        Some((work, control.take_in_hand()?))
    }

    /// Returns whether the record is finished. If it is not, the consumer is stopping.
    async fn handle<E: Into<BoxError>>(
        &self,
        work: &Work,
        index: usize,
        mut raw: RawRecord,
        handler: &mut impl AsyncFnMut(Record<K, V>) -> Result<(), E>,
    ) -> bool {
        let mut attempts = None;
        while !self.failures.control.is_stopping() {
            let error = match raw.decode(&self.codecs).map(|record| call(handler, record)) {
                Ok(handling) => match handling.await {
                    Ok(()) => {
                        work.finish(index);
                        return true;
                    }
                    Err(error) => error.with_record(work.records.record(index)),
                },
                Err(undecodable) => undecodable,
            };
            if !Box::pin(self.should_retry(work, index, error, &mut attempts)).await {
                break;
            }
            raw = work.records.record(index);
        }
        work.is_finished(index)
    }

    /// Deals with a record's failed attempt. Unless it is to be tried again, it is finished or the
    /// consumer is stopping.
    pub(super) async fn should_retry(
        &self,
        work: &Work,
        index: usize,
        error: Error,
        attempts: &mut Option<Attempts>,
    ) -> bool {
        match self.failures.judge(&error, attempts).await {
            Verdict::TryAgain => return true,
            Verdict::GiveUp
                if self
                    .failures
                    .give_up(&work.records.record(index), error)
                    .await =>
            {
                work.finish(index);
            }
            Verdict::GiveUp | Verdict::Stopping => {}
        }
        false
    }

    async fn handle_in_order<E: Into<BoxError>>(
        &self,
        work: &Work,
        records: Vec<(usize, RawRecord)>,
        mut handler: &impl AsyncFn(Record<K, V>) -> Result<(), E>,
    ) {
        for (index, record) in records {
            if !self.handle(work, index, record, &mut handler).await {
                return;
            }
        }
    }

    async fn handle_page<E: Into<BoxError>>(
        &self,
        work: &Work,
        mut rest: &[(usize, RawRecord)],
        handler: &mut impl AsyncFnMut(Vec<Record<K, V>>) -> Result<(), E>,
    ) {
        let (mut attempts, mut to_try_alone) = (None, 0);
        while let Some((first, first_record)) = rest.first()
            && !self.failures.control.is_stopping()
        {
            // A page ends before an undecodable record, which is dealt with in its turn.
            let mut page = Vec::new();
            let mut undecodable = None;
            for (_, raw) in &rest[..if to_try_alone > 0 { 1 } else { rest.len() }] {
                match raw.clone().decode(&self.codecs) {
                    Ok(record) => page.push(record),
                    Err(error) => {
                        undecodable = Some(error);
                        break;
                    }
                }
            }
            let count = page.len().max(1);
            let outcome = match undecodable.filter(|_| page.is_empty()) {
                Some(error) => Err(error),
                None if count == 1 => call(handler, page)
                    .await
                    .map_err(|error| error.with_record(first_record.clone())),
                None => call(handler, page).await,
            };
            match outcome {
                Ok(()) => rest[..count]
                    .iter()
                    .for_each(|(index, _)| work.finish(*index)),
                Err(error) if count > 1 => {
                    if let Verdict::GiveUp = self.failures.judge(&error, &mut attempts).await {
                        (attempts, to_try_alone) = (None, count);
                    }
                    continue;
                }
                Err(error) => {
                    if self.should_retry(work, *first, error, &mut attempts).await {
                        continue;
                    }
                }
            }
            (rest, attempts) = (&rest[count..], None);
            to_try_alone = usize::saturating_sub(to_try_alone, count);
        }
    }
}
