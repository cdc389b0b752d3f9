//! Reading a Feed without a Reader: nothing is stored on the server, and nothing is committed.

mod scan;
mod start;

use std::fmt;

use futures_util::stream::{self, BoxStream, StreamExt};

pub(super) use self::scan::Scan;
pub use self::start::Start;
use crate::codec::KeyFilter;
use crate::feed::page_size::PageSize;
use crate::protocol::RawPage;
use crate::reader::Page;
use crate::{Error, Feed, RawRecord, Record, Result, wire};

const DEFAULT_PAGE_SIZE: usize = 1000;

/// A read of a Feed's history, from [`Feed::history`].
#[must_use = "nothing is read until a page or a stream is asked for"]
pub struct History<K, V> {
    feed: Feed<K, V>,
    start: Start,
    page_size: usize,
}

impl<K, V> Feed<K, V> {
    /// Begins a read of this Feed, from its beginning unless told otherwise.
    pub fn history(&self) -> History<K, V> {
        History {
            feed: self.clone(),
            start: Start::Beginning,
            page_size: DEFAULT_PAGE_SIZE,
        }
    }

    /// The start in front of the last `count` records that the Feed holds now. Finding it reads
    /// the whole Feed if `count` is 10,000 or more, or if the Feed is large and has split.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn start_of_last(&self, count: usize) -> Result<Start> {
        start::before_last(&self.target, count).await
    }
}

impl<K, V> History<K, V> {
    /// Sets where to begin.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Sets the most records in a page, 1,000 by default. The server may give fewer.
    pub fn page_size(self, records: usize) -> Self {
        Self {
            page_size: records.clamp(1, wire::limits::MAX_PAGE_RECORDS),
            ..self
        }
    }

    /// Reads one page. Go on with [`Start::After`] its [cursor](Page::cursor).
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn page(&self) -> Result<Page<K, V>> {
        let mut scan = self.scan(PageSize::full(self.page_size)).await?;
        let records = scan.next_page(false).await?;
        Ok(Page::new(
            records,
            scan.position().cloned(),
            self.feed.codecs.clone(),
        ))
    }

    async fn scan(&self, size: PageSize) -> Result<Scan> {
        let after = match &self.start {
            // The first fetch checks it.
            Start::After(cursor) => Some(cursor.clone()),
            other => other.resolve(&self.feed.target).await?,
        };
        Ok(Scan::sized(self.feed.target.clone(), after, size))
    }
}

impl<K: Send + 'static, V: Send + 'static> History<K, V> {
    /// Every record from the start to the Feed's present end.
    ///
    /// A record that cannot be decoded is an `Err` item, and the stream goes on. Any other error
    /// is its last item.
    pub fn stream(self) -> BoxStream<'static, Result<Record<K, V>>> {
        stream::once(async move {
            match self.scan(PageSize::growing(self.page_size)).await {
                Ok(scan) => self.records(scan, ReadMode::ToEnd, None),
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        })
        .flatten()
        .boxed()
    }

    /// Every record from the start on, waiting for new ones. The start is fixed when this returns.
    ///
    /// An undecodable record, or an outage that outlasts the retry deadline, is an `Err` item, and
    /// the stream goes on with no gap. Cancelling has no effect on the cluster.
    pub async fn follow(self) -> Result<BoxStream<'static, Result<Record<K, V>>>> {
        let scan = self.scan(PageSize::growing(self.page_size)).await?;
        Ok(self.records(scan, ReadMode::Follow, None))
    }

    /// As [`follow`](Self::follow), for the keys that match `pattern`: `*` stands for one token,
    /// and `>` for the rest. The client filters, so every record is still fetched.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn watch(self, pattern: &str) -> Result<BoxStream<'static, Result<Record<K, V>>>> {
        let filter = KeyFilter::new(pattern, self.feed.codecs.key())?;
        let scan = self.scan(PageSize::growing(self.page_size)).await?;
        Ok(self.records(scan, ReadMode::Follow, Some(filter)))
    }

    fn records(
        self,
        scan: Scan,
        mode: ReadMode,
        filter: Option<KeyFilter>,
    ) -> BoxStream<'static, Result<Record<K, V>>> {
        let codecs = self.feed.codecs;
        pages(scan, mode)
            .flat_map(|page| {
                let (records, error) = match page {
                    Ok(records) => (records, None),
                    Err(error) => (RawPage::default(), Some(Err::<RawRecord, Error>(error))),
                };
                stream::iter(records.iter().map(Ok).chain(error))
            })
            .filter(move |item| {
                std::future::ready(match (item, &filter) {
                    (Ok(record), Some(filter)) => filter.matches(record.key()),
                    _ => true,
                })
            })
            .map(move |item| item?.decode(&codecs))
            .boxed()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadMode {
    ToEnd,
    Follow,
}

fn pages(scan: Scan, mode: ReadMode) -> BoxStream<'static, Result<RawPage>> {
    stream::unfold(Some(scan), move |scan| async move {
        let mut scan = scan?;
        let page = scan.next_page(mode == ReadMode::Follow).await;
        let goes_on = match (&page, mode) {
            (Ok(page), ReadMode::ToEnd) => !page.is_empty(),
            (Ok(_), ReadMode::Follow) => true,
            (Err(error), _) => mode == ReadMode::Follow && error.is_transient(),
        };
        Some((page, goes_on.then_some(scan)))
    })
    .boxed()
}

impl<K, V> fmt::Debug for History<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History")
            .field("feed", &self.feed)
            .field("start", &self.start)
            .finish()
    }
}
