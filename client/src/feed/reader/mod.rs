//! Read a Feed by yourself, a page at a time.
//!
//! Each record has a *cursor*, an opaque position in its Feed. A [`Reader`] is a named position
//! that the server keeps: you fetch a [`Page`], process it, and *acknowledge* it. It has one
//! *session* at a time, and opening a new one *fences* the old, whose calls then fail. [`History`]
//! reads with no name and stores nothing. For a service, a [`consumer`](crate::consumer) does all
//! of this for you.
//!
//! ```
//! use futures_util::TryStreamExt;
//!
//! # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
//! # let cluster = whitewater_testkit::Cluster::start().await?;
//! # let totals = cluster.client().feed::<String, i64>("shop.totals")?;
//! # totals.declare().await?;
//! # totals.writer("checkout").await?.append((&"o1".to_owned(), &1250)).await?;
//! let records: Vec<_> = totals.history().stream().try_collect().await?;
//! assert_eq!(records[0].value, 1250);
//! # Ok(()) }
//! ```

mod declare;
mod session;

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub(crate) use self::session::{Delivered, Session, lag, was_closed};
pub use super::history::History;
pub use super::page::Page;
use crate::codec::Codecs;
use crate::feed::ScopedName;
use crate::feed::page_size::PageSize;
pub use crate::protocol::Metadata;
use crate::wire::limits::MAX_READER_CAPACITY;
use crate::wire::{self, ErrorCode, ResourceKind};
use crate::{Error, Feed, Name, Result, Start};

const MAX_COUNTS: usize = 20;
pub(crate) const DEFAULT_CAPACITY: usize = 1000;

/// The settings of a [`Reader`], from [`Feed::reader`]. Await it to open the Reader.
///
/// Cancelling that may leave a new session open, which the next opening replaces.
#[must_use = "await it to open the Reader"]
pub struct ReaderBuilder<K, V> {
    feed: Feed<K, V>,
    name: ScopedName,
    start: Start,
    capacity: usize,
}

impl<K, V> Feed<K, V> {
    /// Begins a Reader called `<feed>.<name>`, which is created if it is missing.
    ///
    /// Opening it fences whoever held that name before. For a service, [`consumer`](Self::consumer)
    /// does the fetching, acknowledging and recovering.
    pub fn reader(&self, name: impl AsRef<str>) -> ReaderBuilder<K, V> {
        let name = ScopedName::short(name);
        ReaderBuilder {
            feed: self.clone(),
            name,
            start: Start::Beginning,
            capacity: DEFAULT_CAPACITY,
        }
    }
}

impl<K, V> ReaderBuilder<K, V> {
    /// Takes the name as the Reader's whole name, and does not put it under the Feed's.
    pub fn exact_name(mut self) -> Self {
        self.name.is_exact = true;
        self
    }

    /// Sets where a new Reader begins. One that exists goes on from its last ack.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Sets the most records in a page: 1,000 by default, and 10,000 at most.
    pub fn capacity(self, records: usize) -> Self {
        Self {
            capacity: records.clamp(1, MAX_READER_CAPACITY),
            ..self
        }
    }

    /// How many of the Feed's records the Reader has not acknowledged, or `None` if the server
    /// cannot count them. This neither creates nor opens it, and so disturbs no consumer.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn lag(self) -> Result<Option<u64>> {
        let feed = &self.feed.target;
        let name = self.name.locate(feed, ResourceKind::Reader, None).await?;
        lag(&feed.client, &name).await
    }

    /// Where the Reader will go on, as a start for [`History`]. This neither creates nor opens it.
    /// On a split Feed the place is found by counting, which fails if its lag never stands still.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn position(self) -> Result<Start> {
        let feed = &self.feed.target;
        let name = self.name.locate(feed, ResourceKind::Reader, None).await?;
        let reader: wire::ReaderResource = feed.client.describe(&name).await?;
        feed.check_binding(ResourceKind::Reader, &name, reader.feed_id)
            .await?;
        let Some(cursor) = reader.acknowledged_cursor else {
            return Ok(match reader.start {
                wire::Start::Timestamp(start) => Start::At(start.cursor.into()),
                _ => Start::Beginning,
            });
        };
        let start = Start::After(cursor);
        match start.resolve(feed).await {
            // A Reader of several ranges has a cursor that only it can use.
            Err(error) if error.is_history_lost() => {
                let mut before = lag(&feed.client, &name).await?.ok_or(error)?;
                for _ in 0..MAX_COUNTS {
                    let start = self.feed.start_of_last(before as usize).await?;
                    match lag(&feed.client, &name).await? {
                        Some(after) if after == before => return Ok(start),
                        after => before = after.unwrap_or(before),
                    }
                }
                let message = format!(
                    "{} has split, and records arrive too fast to find the place of {name} by counting",
                    feed.name
                );
                Err(Error::new(crate::ErrorKind::Conflict, message))
            }
            other => other.map(|_| start),
        }
    }
}

impl<K: 'static, V: 'static> IntoFuture for ReaderBuilder<K, V> {
    type Output = Result<Reader<K, V>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            feed: Feed { target, codecs },
            name,
            start,
            capacity,
        } = self;
        Box::pin(async move {
            let name = (name.locate(&target, ResourceKind::Reader, Some(&start))).await?;
            let mut session = Session::new(target, name);
            session.declare(&start).await?;
            session.open(capacity).await?;
            Ok(Reader {
                session,
                capacity,
                size: PageSize::full(capacity),
                pause: Duration::ZERO,
                codecs,
            })
        })
    }
}

/// An open session of a named Reader, whose position the server keeps.
///
/// Dropping it acknowledges nothing, and the next session begins after the last ack.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let totals = cluster.client().feed::<String, i64>("shop.totals")?;
/// # totals.declare().await?;
/// # totals.writer("checkout").await?.append((&"o1".to_owned(), &1250)).await?;
/// let mut reader = totals.reader("audit").await?;
/// let page = reader.fetch().await?;
/// for record in page.records() {
///     assert_eq!(record?.value, 1250);
/// }
/// reader.ack(&page).await?;
/// assert!(reader.fetch().await?.is_empty());
/// # Ok(()) }
/// ```
pub struct Reader<K, V> {
    session: Session,
    capacity: usize,
    size: PageSize,
    pause: Duration,
    codecs: Codecs<K, V>,
}

impl<K, V> Reader<K, V> {
    /// The Reader's whole name.
    pub fn name(&self) -> &Name {
        &self.session.name
    }

    /// The page after the last one fetched. It is empty if nothing is there yet.
    ///
    /// If this fails or is cancelled, the next call gets the same page, so none is skipped. After
    /// a [stale session](Error::is_stale_session), [`reopen`](Self::reopen) first.
    pub async fn fetch(&mut self) -> Result<Page<K, V>> {
        if !self.pause.is_zero() {
            tokio::time::sleep(self.pause).await;
        }
        if self.session.is_opening() {
            self.reopen().await?;
        }
        let page = match self.session.fetch(&mut self.size, usize::MAX, false).await {
            // With nothing outstanding, going back to the last ack repeats nothing.
            Err(error)
                if error.is(ErrorCode::ReaderMustReopen) && !self.session.has_unacknowledged() =>
            {
                self.reopen().await?;
                self.session
                    .fetch(&mut self.size, usize::MAX, false)
                    .await?
            }
            other => other?,
        };
        self.pause = page.pause;
        Ok(Page::new(
            page.records,
            self.session.position().cloned(),
            self.codecs.clone(),
        ))
    }

    /// Commits `page` and every page before it. The server takes only the latest page.
    ///
    /// It can be cancelled and called again.
    pub async fn ack(&mut self, page: &Page<K, V>) -> Result<()> {
        if page.cursor() != self.session.position() {
            return Err(Error::invalid(
                "only the latest page of this session can be acknowledged; it covers the earlier ones",
            ));
        }
        self.session.ack().await
    }

    /// How many of the Feed's records have not been acknowledged, or `None` if the server cannot
    /// count them. [`ReaderBuilder::lag`] tells it without opening the Reader.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn lag(&self) -> Result<Option<u64>> {
        lag(&self.session.feed.client, self.name()).await
    }

    /// Opens a new session, which fences any other and goes back to the last ack.
    ///
    /// It can be cancelled and called again.
    pub async fn reopen(&mut self) -> Result<()> {
        self.session.open(self.capacity).await.map(drop)
    }

    /// Ends the session. It acknowledges nothing.
    ///
    /// If it is cancelled, the session may stay open until the next one replaces it.
    pub async fn close(mut self) -> Result<()> {
        self.session.close().await
    }
}

impl<K, V> fmt::Debug for Reader<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("name", self.name())
            .field("epoch", &self.session.epoch())
            .finish()
    }
}

impl<K, V> fmt::Debug for ReaderBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReaderBuilder")
            .field("feed", &self.feed)
            .field("name", &self.name.given)
            .finish_non_exhaustive()
    }
}
