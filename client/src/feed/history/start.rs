//! Where reading begins.

use std::collections::VecDeque;

use super::scan::{Scan, ask_other_nodes};
use crate::feed::FeedRef;
use crate::protocol::RawPage;
use crate::wire::{self, ErrorCode};
use crate::{Cursor, Error, RawRecord, Result, Timestamp};

/// Every server gives a tail of this many records, and some silently cut a longer one.
const MAX_TAIL_RECORDS: usize = 10_000;

/// Where reading begins.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Start {
    /// At the first record.
    #[default]
    Beginning,
    /// After the last record that is there now.
    Now,
    /// After the record with this cursor.
    After(Cursor),
    /// At the first record of this time or later. A future time that no record has reached is
    /// refused.
    ///
    /// History and Readers go by event time, and read the Feed from its beginning to find the
    /// place. Subscriptions go by ingest time.
    At(Timestamp),
}

impl Start {
    /// The cursor to read after, or `None` for the beginning.
    ///
    /// The server takes a Reader's "now" for the beginning, looks for a time among the first
    /// records only, and does not check a cursor, so the client resolves all three itself.
    pub(crate) async fn resolve(&self, feed: &FeedRef) -> Result<Option<Cursor>> {
        match self {
            Self::Beginning => Ok(None),
            Self::Now => match end_cursor(feed).await {
                // The server will not look for the end of a large Feed that has split.
                Err(error) if error.is(ErrorCode::PageTooLarge) => {
                    Ok(last_before(feed, |_| false).await?.cursor)
                }
                other => other,
            },
            Self::After(cursor) => {
                Scan::new(feed.clone(), Some(cursor.clone()), 1)
                    .next_page(false)
                    .await?;
                Ok(Some(cursor.clone()))
            }
            Self::At(time) => {
                let place = last_before(feed, |record| record.event_time() >= *time).await?;
                if place.is_end && *time > Timestamp::now() {
                    return Err(Error::invalid(
                        "a start time in the future has no position in the Feed yet",
                    ));
                }
                Ok(place.cursor)
            }
        }
    }

    /// The start to give a Reader, so that it really begins here.
    pub(crate) async fn for_reader(&self, feed: &FeedRef) -> Result<wire::Start> {
        Ok(match self.resolve(feed).await? {
            Some(cursor) => wire::StartCursor::new(cursor).into(),
            None => wire::Start::Beginning,
        })
    }
}

/// The start in front of the Feed's last `count` records.
pub(super) async fn before_last(feed: &FeedRef, count: usize) -> Result<Start> {
    let mut cursors = VecDeque::new();
    let mut keep_last = |page: &RawPage| {
        cursors.extend(page.iter().map(|record| record.cursor()));
        cursors.drain(..cursors.len().saturating_sub(count.saturating_add(1)));
    };
    let tail = wire::ReaderTemporaryFetch::new(feed.name.clone()).with_tail(true);
    let tail = tail.with_limit((count as u64).saturating_add(1));
    let page = match count < MAX_TAIL_RECORDS {
        true => match feed.client.request(&tail).send_page().await {
            // The server will not look for the end of a large Feed that has split.
            Err(error) if error.is(ErrorCode::PageTooLarge) => None,
            other => Some(other?.value.records),
        },
        false => None,
    };
    if let Some(page) = page {
        keep_last(&page);
    } else {
        let mut scan = Scan::new(feed.clone(), None, super::DEFAULT_PAGE_SIZE);
        while let Some(page) = Some(scan.next_page(false).await?).filter(|page| !page.is_empty()) {
            keep_last(&page);
        }
    }
    let has_more = cursors.len() > count;
    Ok((cursors.pop_front().filter(|_| has_more)).map_or(Start::Beginning, Start::After))
}

/// The cursor of the newest record that any node has.
async fn end_cursor(feed: &FeedRef) -> Result<Option<Cursor>> {
    let request = wire::ReaderTemporaryFetch::new(feed.name.clone())
        .with_tail(true)
        .with_limit(1u64);
    let first = feed.client.request(&request).send_page().await?;
    let others = ask_other_nodes(&feed.client, &request, Some(first.node)).await;
    let tails = others.into_iter().chain([first]);
    let newest = tails
        .flat_map(|answer| answer.value.records.iter())
        .max_by_key(RawRecord::ingest_time);
    Ok(newest.map(|record| record.cursor()))
}

struct Place {
    cursor: Option<Cursor>,
    is_end: bool,
}

/// The place in front of the first record that `is_first`, or else the Feed's end.
async fn last_before(feed: &FeedRef, is_first: impl Fn(&RawRecord) -> bool) -> Result<Place> {
    let mut scan = Scan::new(feed.clone(), None, super::DEFAULT_PAGE_SIZE);
    loop {
        let page_start = scan.position().cloned();
        let page = scan.next_page(false).await?;
        let cursor = match page.iter().position(|record| is_first(&record)) {
            None if !page.is_empty() => continue,
            None | Some(0) => page_start,
            Some(index) => Some(page.record(index - 1).cursor()),
        };
        let is_end = page.is_empty();
        return Ok(Place { cursor, is_end });
    }
}
