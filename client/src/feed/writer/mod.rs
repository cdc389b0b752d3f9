//! Writing records, each stored once and in order per key.
//!
//! A *Writer* is a named producer on the server, bound to one Feed. [`Feed::writer`](crate::Feed::writer)
//! opens one. Its appends share batches, and each gives a [`Receipt`] once the record is committed.
//! To keep many records in flight from one task, [`enqueue`](Writer::enqueue) them and await the
//! receipts later:
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
//! # let cluster = whitewater_testkit::Cluster::start().await?;
//! # let client = cluster.client();
//! let clicks = client.feed::<String, u64>("web.clicks")?;
//! clicks.declare().await?;
//! let (writer, page) = (clicks.writer("edge").await?, "/home".to_owned());
//!
//! let mut pending = Vec::new();
//! for count in 1..=100 {
//!     pending.push(writer.enqueue((&page, &count)).await?);
//! }
//! for receipt in pending {
//!     assert!(!receipt.await?.is_duplicate());
//! }
//! # Ok(()) }
//! ```
//!
//! [`Append`] gives a record metadata, an event time or an id. A record that fails comes back as
//! [`Undelivered`].

// Each batch has one `Ticket`, and each of its records a `Slot` on that ticket. A `PendingReceipt`
// is a ticket and a slot's index, and becomes a `Receipt` when the driver settles the slot, or the
// whole ticket at once. A failure is also recorded in the Writer's `Ledger` until its receipt is
// awaited, so that `flush` can report those that nobody saw.

mod append;
mod batch;
mod builder;
mod core;
mod driver;
mod failed_keys;
mod home;
mod ids;
mod lane;
mod ledger;
mod receipt;
mod undelivered;

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::append::Append;
pub use self::builder::WriterBuilder;
use self::core::Core;
pub use self::ids::derived_request_id;
use self::lane::{Lane, Phase};
pub use self::receipt::{PendingReceipt, Receipt};
pub use self::undelivered::Undelivered;
use crate::codec::Codecs;
use crate::protocol::frames::append::{Frame, FrameWriter};
use crate::{Name, Result, Timestamp};

const MAX_SCRATCH_BYTES: usize = 256 << 10;

thread_local! {
    /// Where a record is encoded, outside any lock, before it joins a batch.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Appends to one Feed. Clones are cheap, and share their batches.
///
/// - Every `Ok` is stored exactly once, whatever was retried on the way.
/// - Records of one key are stored in the order in which they were queued. If one fails, those
///   of its key that are queued behind it fail too, as do new ones until you have seen the failure.
/// - A record leaves at once if it can, and otherwise with all that queued up meanwhile.
///
/// Dropping the last clone never blocks. What is queued is still sent while the runtime lives,
/// and what cannot be is [reported](WriterBuilder::on_undelivered). [`close`](Self::close) waits.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let totals = cluster.client().feed::<u64, i64>("shop.totals")?;
/// # totals.declare().await?;
/// let writer = totals.writer("checkout").await?;
/// let receipt = writer.append((&7, &1250)).await?;
/// assert!(receipt.cursor().is_some());
/// writer.close(std::time::Duration::from_secs(10)).await?;
/// # Ok(()) }
/// ```
pub struct Writer<K, V> {
    handle: Arc<Handle>,
    codecs: Codecs<K, V>,
}

struct Handle(Arc<Core>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.advance_to(Phase::Draining);
        let unsent = self.0.count(Lane::unreported_records);
        if unsent > 0 {
            tracing::warn!(writer = %self.0.name, unsent, "dropped with records still to be sent");
        }
    }
}

impl<K: 'static, V: 'static> Writer<K, V> {
    fn new(core: Arc<Core>, codecs: Codecs<K, V>) -> Self {
        Self {
            handle: Arc::new(Handle(core)),
            codecs,
        }
    }

    fn core(&self) -> &Core {
        &self.handle.0
    }

    /// The Writer's whole name.
    pub fn name(&self) -> &Name {
        &self.core().name
    }

    /// The session's epoch, at which another process can [attach](WriterBuilder::at_epoch).
    pub fn epoch(&self) -> u64 {
        self.core().epoch()
    }

    /// The same Writer, with its batches and session, under other codecs.
    pub fn with_codecs<K2: 'static, V2: 'static>(&self, codecs: Codecs<K2, V2>) -> Writer<K2, V2> {
        #[cfg(feature = "registry")]
        let codecs = codecs.enforcing_as(&self.codecs);
        Writer {
            handle: Arc::clone(&self.handle),
            codecs,
        }
    }

    /// Appends a record, and waits until it is committed.
    ///
    /// `record` is a `&value` that declares its key, a pair `(&key, &value)`, or an [`Append`].
    /// Cancelling does not withdraw a record that has been queued.
    pub async fn append<'a>(&self, record: impl Into<Append<'a, K, V>>) -> Result<Receipt> {
        self.enqueue(record).await?.await
    }

    /// Queues a record, waiting only while the buffer is full. Await the result for the outcome.
    ///
    /// If this fails or is cancelled, the record was not queued.
    pub async fn enqueue<'a>(&self, record: impl Into<Append<'a, K, V>>) -> Result<PendingReceipt> {
        let (core, mut frame) = (self.core(), SCRATCH.take());
        let now = Timestamp::now();
        let identity = {
            let record = record.into();
            record.encode(
                &self.codecs,
                &core.name,
                core.settings.compress,
                now,
                &mut frame,
            )?;
            record.identity
        };
        let receipt = match core.try_enqueue(&mut frame, identity, now) {
            Some(receipt) => receipt,
            None => Box::pin(core.enqueue(&mut frame, identity)).await,
        };
        if frame.capacity() <= MAX_SCRATCH_BYTES {
            SCRATCH.set(frame);
        }
        receipt
    }

    /// Queues a record that was handed back, under its id and event time, so that it is stored
    /// once even if the earlier append landed.
    ///
    /// If this fails or is cancelled, the record was not queued.
    pub async fn resend(&self, record: &Undelivered) -> Result<PendingReceipt> {
        if let Some(failure) = &record.key_failure {
            failure.mark_seen();
        }
        let (old, mut bytes) = (Frame(&record.frame), Vec::new());
        let mut frame =
            FrameWriter::begin(&mut bytes, self.name(), old.event_time(), old.compress());
        let copy = |field: &'_ [u8], out: &mut Vec<u8>| {
            out.extend_from_slice(field);
            Ok(())
        };
        frame.key(|out| copy(old.key(), out))?;
        frame.payload(|out| copy(old.payload(), out))?;
        old.metadata()
            .try_for_each(|(name, value)| frame.metadata(name, value))?;
        frame.finish()?;
        self.core().enqueue(&mut bytes, record.identity()).await
    }

    /// Waits for the outcome of every record queued so far.
    ///
    /// It fails if a record failed and its receipt has not been awaited, once for each such
    /// failure, and as long as any record is unsettled. It can be cancelled and called again.
    pub async fn flush(&self) -> Result<()> {
        self.core().reported().await?;
        self.core().check_delivered()
    }

    /// Takes no more records, in any clone, and flushes for at most `deadline`. What is then left
    /// fails: as ambiguous if it was in flight, and otherwise as unsent.
    ///
    /// If it is cancelled, what is queued is still sent.
    pub async fn close(&self, deadline: Duration) -> Result<()> {
        self.core().close(deadline).await
    }

    /// Gives a fenced Writer a new session, for all its clones, and does nothing to one that is
    /// not fenced. Records that were left unsettled are then resent first.
    ///
    /// An [exclusive](WriterBuilder::exclusive) Writer fences the name's present holder in turn.
    /// It can be cancelled and called again.
    pub async fn reopen(&self) -> Result<()> {
        let core = self.core();
        let _one_at_a_time = core.reopening.lock().await;
        match core.check_open() {
            Err(error) if error.is_stale_session() => {
                core.resume(
                    builder::next_epoch(&core.feed, &core.name, core.settings.session).await?,
                );
                Ok(())
            }
            other => other,
        }
    }

    /// Moves to a session that an administrator opened, as a key that may only write must.
    pub fn reattach(&self, epoch: u64) {
        self.core().resume(epoch);
    }
}

impl<K, V> Clone for Writer<K, V> {
    fn clone(&self) -> Self {
        Self {
            handle: Arc::clone(&self.handle),
            codecs: self.codecs.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Writer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("name", &self.handle.0.name)
            .finish()
    }
}
