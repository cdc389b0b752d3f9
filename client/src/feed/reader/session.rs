//! A Reader's session, which never moves past a page that did not arrive.

use std::time::Duration;

use uuid::Uuid;

use crate::client::declare;
use crate::feed::FeedRef;
use crate::feed::page_size::PageSize;
use crate::protocol::RawPage;
use crate::wire::{self, ErrorCode, ReaderResource, ResourceKind};
use crate::{Cursor, Error, Name, Result, Start};

/// A server cannot silence a Reader for longer than this with one reply.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);
/// A node that is cut off from its peers answers with empty pages for ever. So after this many in
/// a row, each fetch asks the next node.
const MAX_EMPTY_PAGES_PER_NODE: u32 = 8;

/// Every method can be cancelled: a request of unknown outcome is kept, and the next call resends it.
pub(crate) struct Session {
    pub feed: FeedRef,
    pub name: Name,
    capacity: usize,
    epoch: u64,
    /// The end of the last page, until it is acknowledged.
    unacknowledged: Option<Cursor>,
    /// What this session last knew, or tried, to be acknowledged.
    acknowledged: Option<Cursor>,
    ack_in_doubt: Option<Cursor>,
    /// The id of a fetch that may have moved the Reader, or may yet. Under a new id its page
    /// would be skipped.
    fetch_in_doubt: Option<Uuid>,
    /// Under a new id, an open that arrives late would fence this very session.
    open_in_doubt: Option<wire::ReaderOpen>,
    acks_on_fetch: bool,
    /// Pacing is per node, and another node's catalog may lag.
    node: Option<usize>,
    empty_pages: u32,
}

/// One fetch's result.
pub(crate) struct Delivered {
    pub records: RawPage,
    /// Whether everything before this page is now committed.
    pub committed: bool,
    /// Whether the page was as long as the server allowed, so that more is likely waiting.
    pub is_full: bool,
    pub pause: Duration,
}

impl Session {
    /// A session that is not open yet.
    pub fn new(feed: FeedRef, name: Name, capacity: usize) -> Self {
        Self {
            feed,
            name,
            capacity,
            epoch: 0,
            unacknowledged: None,
            acknowledged: None,
            ack_in_doubt: None,
            fetch_in_doubt: None,
            open_in_doubt: None,
            acks_on_fetch: true,
            node: None,
            empty_pages: 0,
        }
    }

    /// Creates the Reader at `start` if it is missing, and checks that it reads this Feed.
    pub async fn declare(&self, start: &Start) -> Result<()> {
        let (feed, name, kind) = (&self.feed, &self.name, ResourceKind::Reader);
        let declared = async {
            let feed_id = feed.describe().await?.feed_id;
            let reader = match self.describe().await? {
                Some(reader) => reader,
                None => {
                    let start = start.for_reader(feed).await?;
                    let create =
                        wire::CommandCreateReader::new(name.clone(), feed.name.clone(), start);
                    declare::create_missing(&feed.client, kind.clone(), name, create).await?
                }
            };
            Ok::<_, Error>(reader.feed_id == feed_id)
        };
        let reads_this_feed = match declared.await {
            // A key that may only read the Feed can still use a Reader that exists.
            Err(denied) if denied.is_unauthorized() => match self.frontier().await {
                Ok(frontier) => frontier.feed == feed.name,
                Err(error) if error.is(ErrorCode::RouteUnknown) => true,
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => return Err(denied),
            },
            other => other?,
        };
        if reads_this_feed {
            Ok(())
        } else {
            Err(feed.bound_elsewhere(kind, name))
        }
    }

    pub async fn describe(&self) -> Result<Option<ReaderResource>> {
        declare::describe(&self.feed.client, ResourceKind::Reader, &self.name).await
    }

    pub async fn frontier(&self) -> Result<wire::ReaderFrontierResponse> {
        self.feed
            .client
            .call(&wire::ReaderFrontier::new(self.name.clone()))
            .await
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn position(&self) -> Option<&Cursor> {
        self.unacknowledged.as_ref().or(self.acknowledged.as_ref())
    }

    /// Opens a new session, which fences any other and goes back to the last ack. Returns whether
    /// that is where this session left it.
    pub async fn open(&mut self) -> Result<bool> {
        let fresh = || wire::ReaderOpen::new(self.name.clone(), self.capacity as u64);
        let outcome = self
            .feed
            .client
            .call(self.open_in_doubt.get_or_insert_with(fresh))
            .await;
        // The server keeps a refusal under its id for ever.
        if !outcome.as_ref().is_err_and(Error::is_transient) {
            self.open_in_doubt = None;
        }
        let session = outcome?;
        let before = std::mem::replace(&mut self.acknowledged, session.acknowledged_cursor);
        let tried = self.ack_in_doubt.take();
        (self.epoch, self.unacknowledged, self.fetch_in_doubt) =
            (session.session_epoch, None, None);
        Ok(self.acknowledged == before || (tried.is_some() && self.acknowledged == tried))
    }

    /// The next page. With `commit`, everything before it is acknowledged first.
    pub async fn fetch(&mut self, size: &mut PageSize, commit: bool) -> Result<Delivered> {
        let mut has_reopened = self.open_in_doubt.is_some();
        if has_reopened {
            self.open().await?;
        }
        if commit && !self.acks_on_fetch {
            self.ack().await?;
        }
        loop {
            match self.try_fetch(size.get(), commit).await {
                Err(error) if error.is(ErrorCode::PageTooLarge) && size.shrink() => {}
                // A node whose catalog lags refuses a valid cursor; the leader judges a plain ack.
                Err(error)
                    if error.is(ErrorCode::AckCursorMismatch) && self.unacknowledged.is_some() =>
                {
                    self.ack().await?;
                }
                // With nothing outstanding, going back to the last ack repeats nothing.
                Err(error)
                    if error.is(ErrorCode::ReaderMustReopen)
                        && self.unacknowledged.is_none()
                        && !has_reopened =>
                {
                    has_reopened = true;
                    self.open().await?;
                }
                outcome => return outcome.inspect(|page| size.observe(&page.records)),
            }
        }
    }

    async fn try_fetch(&mut self, limit: usize, commit: bool) -> Result<Delivered> {
        let mut request =
            wire::ReaderFetch::new(self.name.clone(), self.epoch).with_limit(limit as u64);
        request.ack_cursor = self.unacknowledged.clone().filter(|_| commit);
        let was_in_doubt = self.fetch_in_doubt.is_some();
        request.request_id = *self.fetch_in_doubt.get_or_insert(request.request_id);
        if request.ack_cursor.is_some() {
            self.ack_in_doubt.clone_from(&request.ack_cursor);
        }

        let call = self.feed.client.request(&request).prefer_node(self.node);
        let answer = match call.send_page().await {
            Ok(answer) => answer,
            Err(error) => {
                if !was_in_doubt && !error.is_ambiguous() && error.is_refused() {
                    self.fetch_in_doubt = None;
                }
                // A copy that lags does not know the newest cursors, and another may.
                if error.is_history_lost() {
                    self.node = self.node.map(|node| node + 1);
                }
                return Err(error);
            }
        };
        let (records, reply) = (answer.value.records, answer.value.reply);
        self.empty_pages = if records.is_empty() {
            self.empty_pages.saturating_add(1)
        } else {
            0
        };
        self.node = Some(answer.node + usize::from(self.empty_pages >= MAX_EMPTY_PAGES_PER_NODE));

        if request.ack_cursor.is_some() {
            if reply.acknowledged_cursor == request.ack_cursor {
                self.mark_acknowledged();
            } else {
                self.acks_on_fetch = false;
            }
        }
        let committed = self.unacknowledged.is_none();
        if !records.is_empty() {
            let no_end = || Error::protocol("a page of records came without a delivered cursor");
            self.unacknowledged = Some(reply.delivered_cursor.ok_or_else(no_end)?);
        }
        // The server forgets an empty fetch, so a lost attempt that arrives later runs as new.
        if !records.is_empty() || !(was_in_doubt || answer.after_lost_attempt) {
            self.fetch_in_doubt = None;
        }
        let allowed = usize::try_from(reply.recommended_capacity)
            .unwrap_or(limit)
            .clamp(1, limit);
        Ok(Delivered {
            committed,
            is_full: records.len() >= allowed,
            pause: Duration::from_millis(reply.retry_after_ms).min(MAX_RETRY_AFTER),
            records,
        })
    }

    /// Acknowledges every page that was fetched.
    pub async fn ack(&mut self) -> Result<()> {
        let Some(cursor) = self.unacknowledged.clone() else {
            return Ok(());
        };
        self.ack_in_doubt = Some(cursor.clone());
        let request = wire::ReaderAck::new(self.name.clone(), self.epoch, cursor);
        let session = self
            .feed
            .client
            .request(&request)
            .prefer_node(self.node)
            .send()
            .await?;
        if session.acknowledged_cursor != self.unacknowledged {
            return Err(Error::protocol(
                "the server answered an ack without moving to its cursor",
            ));
        }
        self.mark_acknowledged();
        Ok(())
    }

    fn mark_acknowledged(&mut self) {
        (self.acknowledged, self.ack_in_doubt) = (self.unacknowledged.take(), None);
    }

    /// Ends the session, also one whose opening was cut off.
    pub async fn close(&mut self) -> Result<()> {
        if self.open_in_doubt.is_some() {
            self.open().await?;
        }
        if self.epoch == 0 {
            return Ok(());
        }
        self.feed
            .client
            .call(&wire::ReaderClose::new(self.name.clone(), self.epoch))
            .await
            .map(drop)
    }
}
