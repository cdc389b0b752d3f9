//! Pages through a Feed without a session.

use std::time::Duration;

use futures_util::future::join_all;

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
                .service()
                .request_timeout()
                .min(client.retry_policy().deadline());
            request = request.with_wait_ms((allowed / 2).min(MAX_POLL_WAIT).as_millis() as u64);
        }
        let mut result = loop {
            request = request.with_limit(self.size.get() as u64);
            match client
                .request(&request)
                .prefer_node(self.node)
                .send_page()
                .await
            {
                Err(error) if error.is(ErrorCode::PageTooLarge) && self.size.shrink() => {}
                other => break other,
            }
        };
        let may_lag = match &result {
            Ok(answer) => answer.value.records.is_empty(),
            Err(error) => error.is(ErrorCode::CursorUnknown),
        };
        if may_lag {
            let asked = result.as_ref().ok().map(|answer| answer.node);
            let request = request.with_limit(1u64).with_wait_ms(0u64);
            for other in ask_other_nodes(client, &request, asked).await {
                if result.is_err() || !other.value.records.is_empty() {
                    result = Ok(other);
                }
            }
        }
        let answer = result?;
        let page = answer.value.records;
        self.node = Some(answer.node);
        self.size.observe(&page);
        if let Some(last) = page.iter().next_back() {
            self.position = Some(last.cursor());
        }
        Ok(page)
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
