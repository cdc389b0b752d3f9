//! Carries each record's outcome to its caller, with one allocation for a whole batch.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use uuid::Uuid;

use super::home::HomeRuntime;
use super::ledger::UnseenFailure;
use crate::protocol::append_reply::Results;
use crate::{Cursor, Error, ErrorKind, Result};

/// Proof that a record is committed on a majority of its copies.
///
/// It shares the reply to its batch. To remember a few records of many, keep their cursors.
#[derive(Clone)]
pub struct Receipt {
    ticket: Option<Arc<Ticket>>,
    index: usize,
}

impl Receipt {
    /// For a derived id that the Feed holds with other content.
    pub(super) const ALREADY_WRITTEN: Self = Self {
        ticket: None,
        index: 0,
    };

    /// The receipts for the results of a batch that was regrouped on its way.
    pub(super) fn for_each(results: Results) -> impl Iterator<Item = Self> {
        let (count, ticket) = (results.len(), Arc::<Ticket>::default());
        ticket.settle_all(results);
        (0..count).map(move |index| Self {
            ticket: Some(Arc::clone(&ticket)),
            index,
        })
    }

    fn results(&self) -> Option<&Results> {
        self.ticket.as_ref()?.results.get()
    }

    /// The record's position. It is `None` only where a [derived id](crate::Append::derived_id)
    /// was already stored with other content, since the server then does not say where.
    pub fn cursor(&self) -> Option<Cursor> {
        self.results()?.cursor(self.index)
    }

    /// The id that the server gave the record. It is `None` where [`cursor`](Self::cursor) is.
    pub fn message_id(&self) -> Option<Uuid> {
        self.results()?.message_id(self.index)
    }

    /// Whether the record was stored before, by a retry or an earlier run. It is there once.
    pub fn is_duplicate(&self) -> bool {
        let said = self.results().and_then(|all| all.is_duplicate(self.index));
        said.unwrap_or(true)
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("cursor", &self.cursor())
            .field("is_duplicate", &self.is_duplicate())
            .finish_non_exhaustive()
    }
}

/// The outcomes of the records that were queued into one batch.
#[derive(Default)]
pub(super) struct Ticket {
    /// How many receipts were given out.
    issued: AtomicUsize,
    /// Set if one reply has them all, as is usual. A receipt then takes no lock and no copy.
    results: OnceLock<Results>,
    slots: Mutex<Vec<Slot>>,
    home: Option<Arc<HomeRuntime>>,
}

#[derive(Default)]
pub(super) enum Slot {
    #[default]
    Empty,
    Awaited(Waker),
    Stored(Receipt),
    Failed(UnseenFailure),
}

impl Ticket {
    pub fn new(home: Option<Arc<HomeRuntime>>) -> Arc<Self> {
        Arc::new(Self {
            home,
            ..Self::default()
        })
    }

    pub fn issued(&self) -> usize {
        self.issued.load(Relaxed)
    }

    /// Every record is stored, with these results in turn.
    pub fn settle_all(&self, results: Results) {
        self.results.get_or_init(|| results);
        let slots = std::mem::take(&mut *self.slots.lock());
        slots.into_iter().for_each(Slot::wake);
    }

    pub fn settle(&self, index: usize, outcome: Slot) {
        let before = std::mem::replace(slot_at(&mut self.slots.lock(), index), outcome);
        before.wake();
    }

    fn poll_slot(&self, index: usize, waker: &Waker) -> Poll<Option<Result<Receipt>>> {
        let mut slots = self.slots.lock();
        // `settle_all` may have taken the wakers since the caller looked.
        if self.results.get().is_some() {
            return Poll::Ready(None);
        }
        let slot = slot_at(&mut slots, index);
        match std::mem::take(slot) {
            Slot::Stored(receipt) => Poll::Ready(Some(Ok(receipt))),
            Slot::Failed(failure) => Poll::Ready(Some(Err(failure.observe()))),
            Slot::Empty | Slot::Awaited(_) => {
                *slot = Slot::Awaited(waker.clone());
                Poll::Pending
            }
        }
    }
}

impl Slot {
    fn wake(self) {
        if let Self::Awaited(waker) = self {
            waker.wake();
        }
    }
}

fn slot_at(slots: &mut Vec<Slot>, index: usize) -> &mut Slot {
    if slots.len() <= index {
        slots.resize_with(index + 1, Slot::default);
    }
    &mut slots[index]
}

/// The receipt of a record that is queued: await it to learn the outcome.
///
/// Dropping it does not withdraw the record. A failure that nobody awaited is returned by the next
/// [`flush`](crate::Writer::flush), and goes to [`on_undelivered`](crate::writer::WriterBuilder::on_undelivered).
#[must_use = "await the receipt, or flush the Writer, to learn whether the record was stored"]
pub struct PendingReceipt {
    ticket: Option<Arc<Ticket>>,
    index: usize,
    /// Only for a caller on another runtime than the Writer's. The lock keeps the receipt `Sync`.
    stalled: Option<Box<Mutex<BoxFuture<'static, Error>>>>,
}

impl PendingReceipt {
    /// The lane's lock must be held, and `index` be the next of this ticket.
    #[inline]
    pub(super) fn new(ticket: Arc<Ticket>, index: usize) -> Self {
        ticket.issued.store(index + 1, Relaxed);
        Self {
            ticket: Some(ticket),
            index,
            stalled: None,
        }
    }

    #[inline]
    pub(super) fn is_first_of_batch(&self) -> bool {
        self.index == 0
    }

    fn poll_stalled(&mut self, context: &mut Context<'_>) -> Poll<Result<Receipt>> {
        let home = self
            .ticket
            .as_ref()
            .and_then(|ticket| ticket.home.as_deref());
        let Some(home) = home.filter(|home| home.is_elsewhere()) else {
            return Poll::Pending;
        };
        let watch = || {
            Box::new(Mutex::new(
                Box::pin(home.clone().stalled()) as BoxFuture<'_, _>
            ))
        };
        let stalled = self
            .stalled
            .get_or_insert_with(watch)
            .get_mut()
            .as_mut()
            .poll(context);
        stalled.map(|error| {
            // The record is still queued, and is sent if its runtime runs again.
            self.ticket = None;
            Err(error.with_ambiguity(true))
        })
    }
}

impl Future for PendingReceipt {
    type Output = Result<Receipt>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(ticket) = &self.ticket else {
            return Poll::Ready(Err(Error::new(
                ErrorKind::Closed,
                "the receipt was already taken",
            )));
        };
        let index = self.index;
        let own_outcome = match ticket.results.get() {
            Some(_) => None,
            None => match ticket.poll_slot(index, context.waker()) {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => return self.poll_stalled(context),
            },
        };
        let ticket = self.ticket.take();
        Poll::Ready(own_outcome.unwrap_or(Ok(Receipt { ticket, index })))
    }
}

impl fmt::Debug for PendingReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingReceipt").finish_non_exhaustive()
    }
}
