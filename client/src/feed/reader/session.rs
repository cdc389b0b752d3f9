//! A Reader's session, which never moves past a page that did not arrive.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use crate::feed::FeedRef;
use crate::feed::page_size::PageSize;
use crate::protocol::RawPage;
use crate::wire::{self, ErrorCode, ReaderResource};
use crate::{Client, Cursor, Error, Name, Result};

/// A server cannot silence a Reader for longer than this with one reply.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);
/// A node that is cut off from its peers answers with empty pages for ever. So after this many in
/// a row, each fetch asks the next node.
const MAX_EMPTY_PAGES_PER_NODE: u32 = 8;

/// Every method can be cancelled: a request of unknown outcome is kept, and the next call resends it.
pub(crate) struct Session {
    pub feed: FeedRef,
    pub name: Name,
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
#[derive(Default)]
pub(crate) struct Delivered {
    pub records: RawPage,
    /// Whether everything before this page is now committed.
    pub committed: bool,
    /// Whether the page was as long as the server allowed, so that more is likely waiting.
    pub is_full: bool,
    pub pause: Duration,
    /// The page may not follow the earlier ones: the position was moved, or the node lags.
    pub is_suspect: bool,
}

impl Session {
    /// A session that is not open yet.
    pub fn new(feed: FeedRef, name: Name) -> Self {
        Self {
            feed,
            name,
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

    pub async fn describe(&self) -> Result<ReaderResource> {
        self.feed.client.describe(&self.name).await
    }

    pub async fn frontier(&self) -> Result<Option<wire::ReaderFrontierResponse>> {
        frontier(&self.feed.client, &self.name).await
    }

    pub fn is_opening(&self) -> bool {
        self.open_in_doubt.is_some()
    }

    pub fn has_unacknowledged(&self) -> bool {
        self.unacknowledged.is_some()
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn position(&self) -> Option<&Cursor> {
        self.unacknowledged.as_ref().or(self.acknowledged.as_ref())
    }

    /// Opens a new session, which fences any other and goes back to the last ack. Returns whether
    /// that is where this session left it.
    ///
    /// After an open of unknown outcome, it resends that one.
    pub async fn open(&mut self, capacity: usize) -> Result<bool> {
        let fresh = || wire::ReaderOpen::new(self.name.clone(), capacity as u64);
        let request = self.open_in_doubt.get_or_insert_with(fresh);
        let outcome = self.feed.client.request(request).send_for_answer().await;
        // The server keeps a refusal under its id for ever.
        if !outcome.as_ref().is_err_and(Error::is_transient) {
            self.open_in_doubt = None;
        }
        let answer = outcome?;
        // A node whose catalog lags would take the new session for a stale one.
        let session = answer.value;
        self.node = Some(answer.node);
        let before = std::mem::replace(&mut self.acknowledged, session.acknowledged_cursor);
        let tried = self.ack_in_doubt.take();
        (self.epoch, self.unacknowledged, self.fetch_in_doubt) =
            (session.session_epoch, None, None);
        Ok(self.acknowledged == before || (tried.is_some() && self.acknowledged == tried))
    }

    /// The next page, of up to `limit` records. With `commit`, everything before it is
    /// acknowledged first.
    pub async fn fetch(
        &mut self,
        size: &mut PageSize,
        limit: usize,
        commit: bool,
    ) -> Result<Delivered> {
        if commit && !self.acks_on_fetch {
            self.ack().await?;
        }
        loop {
            let sent_at = Instant::now();
            match self.try_fetch(size.get().min(limit), commit).await {
                Err(error) if size.shrink_after(&error) => {}
                // A node whose catalog lags refuses a valid cursor; the leader judges a plain ack.
                Err(error)
                    if error.is(ErrorCode::AckCursorMismatch) && self.unacknowledged.is_some() =>
                {
                    self.ack().await?;
                }
                other => {
                    return other.inspect(|page| size.observe(&page.records, sent_at.elapsed()));
                }
            }
        }
    }

    async fn try_fetch(&mut self, limit: usize, commit: bool) -> Result<Delivered> {
        let mut request =
            wire::ReaderFetch::new(self.name.clone(), self.epoch).with_limit(limit as u64);
        request.ack_cursor = self.unacknowledged.clone().filter(|_| commit);
        let was_in_doubt = self.fetch_in_doubt.is_some();
        let (random, _) = request.request_id.as_u64_pair();
        let fresh_id = Uuid::from_u64_pair(random, epoch_tag(self.epoch));
        request.request_id = *self.fetch_in_doubt.get_or_insert(fresh_id);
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
                // A node that lags does not know the newest cursors or session, and another may.
                if error.is_history_lost() || error.is_stale_session() {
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
        let is_suspect = reply.acknowledged_cursor != self.acknowledged;
        if is_suspect {
            self.node = Some(answer.node + 1);
        }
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
            is_suspect,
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
        if self.is_opening() {
            self.open(1).await?;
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

/// The Reader's counts of records. There are none on an older server, and for a Reader that has no
/// position in each range.
async fn frontier(client: &Client, name: &Name) -> Result<Option<wire::ReaderFrontierResponse>> {
    match client.call(&wire::ReaderFrontier::new(name.clone())).await {
        Err(error) if error.is_history_lost() || error.is(ErrorCode::RouteUnknown) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) async fn lag(client: &Client, name: &Name) -> Result<Option<u64>> {
    Ok(frontier(client, name)
        .await?
        .map(|counts| counts.unacknowledged))
}

/// The second half of a fetch's request id: the UUID variant, format 1, and the epoch.
fn epoch_tag(epoch: u64) -> u64 {
    0x8001_0000_0000_0000 | (epoch & 0xffff_ffff_ffff)
}

/// Whether a session that is not active was closed by its holder. A split also ends it, but raises
/// the epoch past that of the last fetch.
pub(crate) fn was_closed(reader: &ReaderResource) -> bool {
    let last = reader.last_delivery.as_ref();
    last.is_some_and(|last| last.request_id.as_u64_pair().1 == epoch_tag(reader.session_epoch))
}

#[test]
fn the_epoch_tag_never_changes() {
    let id = Uuid::from_u64_pair(0, epoch_tag(0x1_0203));
    assert_eq!(id.to_string(), "00000000-0000-0000-8001-000000010203");
}
