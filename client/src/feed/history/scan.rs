//! Pages through a Feed without a session.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use crate::feed::FeedRef;
use crate::feed::page_size::PageSize;
use crate::protocol::RawPage;
use crate::protocol::fetch::Fetched;
use crate::runtime::raw::Answer;
use crate::wire::{self, ErrorCode};
use crate::{Client, Cursor, Result};

const MAX_POLL_WAIT: Duration = Duration::from_secs(10);
/// How long a node that is away may hold up [`ask_other_nodes`].
const OTHER_NODE_TIMEOUT: Duration = Duration::from_secs(2);

type PageAnswer = Answer<Fetched<wire::ReaderTemporaryFetchResponse>>;

pub(crate) struct Scan {
    feed: FeedRef,
    position: Option<Cursor>,
    size: PageSize,
    /// The node that read the last page has its place cached, and is known to have that record.
    node: Option<usize>,
    was_full: bool,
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
            was_full: false,
        }
    }

    pub fn position(&self) -> Option<&Cursor> {
        self.position.as_ref()
    }

    pub fn node(&self) -> Option<usize> {
        self.node
    }

    pub fn try_next_node(&mut self) {
        self.node = self.node.map(|node| node + 1);
    }

    /// Whether the last page was as long as was asked for.
    pub fn was_full(&self) -> bool {
        self.was_full
    }

    /// The next page, as one node has it. With `wait`, the server holds an empty one back for a
    /// while.
    pub async fn fetch(&mut self, wait: bool) -> Result<RawPage> {
        let client = &self.feed.client;
        let timeout = client.service().request_timeout();
        let allowed = timeout.min(client.retry_policy().deadline());
        let wait = wait.then(|| (allowed / 2).min(MAX_POLL_WAIT));
        loop {
            let (limit, sent_at) = (self.size.get(), Instant::now());
            let mut request = self.request(limit);
            request.wait_ms = wait.map_or(0, |wait| wait.as_millis() as u64);
            let mut call = client.request(&request).prefer_node(self.node);
            if let Some(wait) = wait {
                call = call.timeout(wait + allowed / 2);
            }
            match call.send_page().await {
                Err(error) if self.size.shrink_after(&error) => {}
                Err(error) => return Err(error),
                Ok(answer) => {
                    self.size.observe(&answer.value.records, sent_at.elapsed());
                    return Ok(self.advance(answer, limit));
                }
            }
        }
    }

    /// As [`fetch`](Self::fetch), asking the other nodes before it believes that there is nothing.
    pub async fn next_page(&mut self, wait: bool) -> Result<RawPage> {
        let result = self.fetch(wait).await;
        let asked = match &result {
            Ok(records) if records.is_empty() => self.node,
            Err(error) if error.is(ErrorCode::CursorUnknown) => None,
            _ => return result,
        };
        let others = ask_other_nodes(&self.feed.client, &self.request(1), asked).await;
        match others
            .into_iter()
            .max_by_key(|other| other.value.records.len())
        {
            Some(other) if result.is_err() || !other.value.records.is_empty() => {
                Ok(self.advance(other, 1))
            }
            _ => result,
        }
    }

    fn request(&self, limit: usize) -> wire::ReaderTemporaryFetch {
        let mut request = wire::ReaderTemporaryFetch::new(self.feed.name.clone());
        request.after = self.position.clone();
        request.with_limit(limit as u64)
    }

    fn advance(&mut self, answer: PageAnswer, limit: usize) -> RawPage {
        let page = answer.value.records;
        (self.node, self.was_full) = (Some(answer.node), page.len() >= limit);
        if let Some(last) = page.iter().next_back() {
            self.position = Some(last.cursor());
        }
        page
    }
}

/// The answers of the nodes other than `asked`, as far as they give one at the first try.
///
/// A node whose copy lags, or which has lost its peers, takes the end of that copy for the Feed's.
pub(super) async fn ask_other_nodes(
    client: &Client,
    request: &wire::ReaderTemporaryFetch,
    asked: Option<usize>,
) -> Vec<PageAnswer> {
    let others = (0..client.endpoints().len()).filter(|node| Some(*node) != asked);
    let ask = |node| {
        let call = client.request(request).prefer_endpoint(node);
        call.once().timeout(OTHER_NODE_TIMEOUT).send_page()
    };
    join_all(others.map(ask))
        .await
        .into_iter()
        .flatten()
        .collect()
}
