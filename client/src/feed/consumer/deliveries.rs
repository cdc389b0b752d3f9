//! A consumer as a `Stream`, whose items the application marks as finished.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::control::InHand;
use super::failure::{Attempts, handler_failed};
use super::window::Work;
use super::{Consumer, ConsumerHandle, Running};
use crate::{BoxError, Error, ErrorKind, Record, Result};

impl<K: Send + 'static, V: Send + 'static> Consumer<K, V> {
    /// Starts the consumer, and gives its records as a `Stream`.
    ///
    /// Call [`PendingRecord::done`] on each. Cancelling this, or dropping the stream, stops the
    /// consumer, and what was finished is committed in the background.
    pub async fn stream(self) -> Result<Deliveries<K, V>> {
        let handle = self.handle();
        let dispenser = self.launch().await?.map(|running| Dispenser {
            running,
            returns: Arc::default(),
            page: None,
            next_index: 0,
            next_number: 0,
        });
        let items = stream::unfold(dispenser, async |dispenser| {
            let mut dispenser = dispenser?;
            if let Some(delivery) = dispenser.next().await {
                return Some((Ok(delivery), Some(dispenser)));
            }
            let control = &dispenser.running.failures.control;
            // The final commit waits for records in hand, whose holder may be waiting for this.
            let outcome = if control.has_records_in_hand() {
                control.outcome()
            } else {
                control.ended().await
            };
            outcome.err().map(|error| (Err(error), None))
        });
        Ok(Deliveries {
            items: items.fuse().boxed(),
            handle,
        })
    }
}

/// A consumer's records. An `Err` is what ended the consumer, and is the last item.
///
/// Progress is committed when every record fetched so far is done, and after a few pages the
/// stream waits for that. So never hold deliveries while waiting for more without a time limit:
/// gather them with `ready_chunks`, not `chunks`.
pub struct Deliveries<K, V> {
    items: BoxStream<'static, Result<PendingRecord<K, V>>>,
    handle: ConsumerHandle,
}

impl<K, V> Deliveries<K, V> {
    /// A handle that stops this consumer, waits for it and shows its last error.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }
}

impl<K, V> Stream for Deliveries<K, V> {
    type Item = Result<PendingRecord<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.items.poll_next_unpin(context)
    }
}

impl<K, V> fmt::Debug for Deliveries<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Deliveries").field(&self.handle).finish()
    }
}

/// A record in the application's hands.
///
/// Dropping it without [`done`](Self::done) is a failed attempt: the record comes again, ahead of
/// any that the stream has not yet given out.
#[derive(Debug)]
#[must_use = "call `done`, or the record counts as failed"]
pub struct PendingRecord<K, V> {
    record: Record<K, V>,
    completion: Completion,
}

impl<K, V> PendingRecord<K, V> {
    /// Marks the record as finished, so that progress can be committed past it.
    pub fn done(self) {
        self.completion.done();
    }

    /// Marks this attempt as failed, for this reason.
    pub fn fail(self, cause: impl Into<BoxError>) {
        self.completion.fail(cause);
    }

    /// Separates the record from the duty to finish it.
    pub fn into_parts(self) -> (Record<K, V>, Completion) {
        (self.record, self.completion)
    }
}

impl<K, V> Deref for PendingRecord<K, V> {
    type Target = Record<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.record
    }
}

/// The duty to finish one record. Dropping it is a failed attempt.
#[must_use = "call `done`, or the record counts as failed"]
pub struct Completion {
    claim: Option<Claim>,
    returns: Arc<Returns>,
    _in_hand: InHand,
}

struct Claim {
    work: Arc<Work>,
    index: usize,
    /// The record's place in the stream.
    number: u64,
    attempts: Option<Attempts>,
}

impl Completion {
    /// Marks the record as finished, so that progress can be committed past it.
    pub fn done(mut self) {
        if let Some(claim) = self.claim.take() {
            claim.work.finish(claim.index);
        }
    }

    /// Marks this attempt as failed, for this reason.
    pub fn fail(mut self, cause: impl Into<BoxError>) {
        self.give_back(|| handler_failed(cause));
    }

    fn give_back(&mut self, error: impl FnOnce() -> Error) {
        if let Some(claim) = self.claim.take() {
            self.returns.add(claim, error());
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.give_back(|| Error::new(ErrorKind::Handler, "the delivery was dropped unfinished"));
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

/// Records whose attempt has failed, oldest first.
#[derive(Default)]
struct Returns {
    claims: Mutex<BTreeMap<u64, (Claim, Error)>>,
    /// Spares the usual record a lock.
    has_any: AtomicBool,
    added: Notify,
}

impl Returns {
    fn add(&self, claim: Claim, error: Error) {
        let mut claims = self.claims.lock();
        claims.insert(claim.number, (claim, error));
        self.has_any.store(true, Release);
        self.added.notify_one();
    }

    fn take_oldest(&self) -> Option<(Claim, Error)> {
        if !self.has_any.load(Acquire) {
            return None;
        }
        let mut claims = self.claims.lock();
        self.has_any.store(claims.len() > 1, Release);
        claims.pop_first().map(|(_, returned)| returned)
    }
}

struct Dispenser<K, V> {
    running: Running<K, V>,
    returns: Arc<Returns>,
    page: Option<Arc<Work>>,
    next_index: usize,
    next_number: u64,
}

impl<K: 'static, V: 'static> Dispenser<K, V> {
    /// The next record, or `None` once the consumer is stopping.
    async fn next(&mut self) -> Option<PendingRecord<K, V>> {
        while !self.running.failures.control.is_stopping() {
            let claim = if let Some((mut claim, error)) = self.returns.take_oldest() {
                let verdict = self.running.failures.should_retry(
                    &claim.work,
                    claim.index,
                    error,
                    &mut claim.attempts,
                );
                if !Box::pin(verdict).await {
                    continue;
                }
                claim
            } else if let Some(claim) = self.next_of_page() {
                claim
            } else {
                Box::pin(self.wait_for_work()).await?;
                continue;
            };
            match claim
                .work
                .records
                .record(claim.index)
                .decode(&self.running.codecs)
            {
                Ok(record) => {
                    let _in_hand = self.running.failures.control.take_in_hand()?;
                    let returns = Arc::clone(&self.returns);
                    let completion = Completion {
                        claim: Some(claim),
                        returns,
                        _in_hand,
                    };
                    return Some(PendingRecord { record, completion });
                }
                Err(undecodable) => self.returns.add(claim, undecodable),
            }
        }
        None
    }

    fn next_of_page(&mut self) -> Option<Claim> {
        let work = self.page.as_ref()?;
        let index =
            (self.next_index..work.records.len()).find(|index| !work.is_finished(*index))?;
        self.next_index = index + 1;
        self.next_number += 1;
        Some(Claim {
            work: Arc::clone(work),
            index,
            number: self.next_number,
            attempts: None,
        })
    }

    async fn wait_for_work(&mut self) -> Option<()> {
        (self.page, self.next_index) = (None, 0);
        let page_or_return = async {
            tokio::select! {
                biased;
                () = self.returns.added.notified() => Some(None),
                page = self.running.pages.recv() => page.map(Some),
            }
        };
        self.page = self
            .running
            .failures
            .control
            .unless_stopped(page_or_return)
            .await??;
        Some(())
    }
}
