//! Carries each record's outcome to its caller, with one allocation for a whole batch.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use uuid::Uuid;

use super::ledger::UnseenFailure;
use crate::{Cursor, Error, ErrorKind, Result, wire};

/// Proof that a record is committed on a majority of its copies.
///
/// It shares the reply to its batch. To remember a few records of many, keep their cursors.
#[derive(Clone)]
pub struct Receipt {
    results: Option<Arc<Vec<wire::WriterAppendResponse>>>,
    index: usize,
}

impl Receipt {
    /// For a derived id that the Feed holds with other content.
    pub(super) const ALREADY_WRITTEN: Self = Self {
        results: None,
        index: 0,
    };

    pub(super) fn for_each(
        results: Vec<wire::WriterAppendResponse>,
    ) -> impl ExactSizeIterator<Item = Self> {
        let results = Arc::new(results);
        (0..results.len()).map(move |index| Self {
            results: Some(Arc::clone(&results)),
            index,
        })
    }

    fn result(&self) -> Option<&wire::WriterAppendResponse> {
        self.results.as_ref()?.get(self.index)
    }

    /// The record's position. It is `None` only where a [derived id](crate::Append::derived_id)
    /// was already stored with other content, since the server then does not say where.
    pub fn cursor(&self) -> Option<&Cursor> {
        Some(&self.result()?.cursor)
    }

    /// The id that the server gave the record. It is `None` where [`cursor`](Self::cursor) is.
    pub fn message_id(&self) -> Option<Uuid> {
        Some(self.result()?.message_id)
    }

    /// Whether the record was stored before, by a retry or an earlier run. It is there once.
    pub fn is_duplicate(&self) -> bool {
        self.result().is_none_or(|result| result.deduplicated)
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
pub(super) struct Ticket(Mutex<Vec<Slot>>);

#[derive(Default)]
pub(super) enum Slot {
    #[default]
    Empty,
    Awaited(Waker),
    Stored(Receipt),
    Failed(Box<UnseenFailure>),
}

impl Ticket {
    /// Fills slots under one lock, and only then wakes those who wait for them.
    pub fn settle(&self, count: usize, outcomes: impl Iterator<Item = (usize, Slot)>) {
        let mut wakers = Vec::new();
        {
            let mut slots = self.0.lock();
            let missing = count.saturating_sub(slots.len());
            slots.reserve(missing);
            for (index, outcome) in outcomes {
                if let Slot::Awaited(waker) = std::mem::replace(slot_at(&mut slots, index), outcome)
                {
                    wakers.push(waker);
                }
            }
        }
        wakers.into_iter().for_each(Waker::wake);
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
/// [`flush`](crate::Writer::flush), and goes to [`on_undelivered`](crate::WriterBuilder::on_undelivered).
#[must_use = "await the receipt, or flush the Writer, to learn whether the record was stored"]
pub struct PendingReceipt {
    ticket: Option<Arc<Ticket>>,
    index: usize,
}

impl PendingReceipt {
    pub(super) fn new(ticket: Arc<Ticket>, index: usize) -> Self {
        Self {
            ticket: Some(ticket),
            index,
        }
    }
}

impl Future for PendingReceipt {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(ticket) = &self.ticket else {
            return Poll::Ready(Err(Error::new(
                ErrorKind::Closed,
                "the receipt was already taken",
            )));
        };
        let mut slots = ticket.0.lock();
        let slot = slot_at(&mut slots, self.index);
        let outcome = match std::mem::take(slot) {
            Slot::Stored(receipt) => Ok(receipt),
            Slot::Failed(failure) => Err(failure.observe()),
            Slot::Empty | Slot::Awaited(_) => {
                *slot = Slot::Awaited(context.waker().clone());
                return Poll::Pending;
            }
        };
        drop(slots);
        self.ticket = None;
        Poll::Ready(outcome)
    }
}

impl fmt::Debug for PendingReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingReceipt").finish_non_exhaustive()
    }
}
