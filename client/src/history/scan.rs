//! Pages through a Feed without a session.

use std::time::Duration;

use crate::feed::FeedRef;
use crate::page::RawPage;
use crate::page_size::PageSize;
use crate::wire::{self, ErrorCode};
use crate::{Cursor, Result};

const LONGEST_POLL: Duration = Duration::from_secs(10);

pub(super) struct Scan {
    feed: FeedRef,
    position: Option<Cursor>,
    size: PageSize,
    /// The node that read the last page has its place cached, and is known to have that record.
    node: Option<usize>,
}

impl Scan {
    pub fn new(feed: FeedRef, after: Option<Cursor>, page_size: usize) -> Self {
        Self::sized(feed, after, PageSize::growing(page_size))
    }

    pub fn sized(feed: FeedRef, after: Option<Cursor>, size: PageSize) -> Self {
        Self {
            feed,
            position: after,
            size,
            node: None,
        }
    }

    pub fn position(&self) -> Option<&Cursor> {
        self.position.as_ref()
    }

    /// The next page. With `wait`, the server holds an empty one back for a while.
    pub async fn next_page(&mut self, wait: bool) -> Result<RawPage> {
        let client = &self.feed.client;
        let mut request = wire::ReaderTemporaryFetch::new(self.feed.name.clone());
        request.after = self.position.clone();
        if wait {
            let allowed = client
                .request_timeout()
                .min(client.retry_policy().deadline());
            request = request.with_wait_ms((allowed / 2).min(LONGEST_POLL).as_millis() as u64);
        }
        loop {
            request = request.with_limit(self.size.get() as u64);
            let answer = match client
                .request(&request)
                .prefer_node(self.node)
                .send_page()
                .await
            {
                Err(error) if error.is(ErrorCode::PageTooLarge) && self.size.shrink() => continue,
                other => other?,
            };
            let page = answer.value.records;
            self.node = Some(answer.node);
            self.size.observe(&page);
            if let Some(last) = page.iter().next_back() {
                self.position = Some(last.cursor());
            }
            return Ok(page);
        }
    }
}
