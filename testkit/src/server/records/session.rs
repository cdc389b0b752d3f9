//! A named Reader's session: open, acknowledge, close and lag. Each change is a catalog commit.

use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::scan::unknown_cursor;
use crate::server::auth::Action;
use crate::server::catalog::{Feed, Mark, Outcome, Reader, Refusal, Start, ensure};
use crate::server::counters::ReaderCounters;
use crate::server::error::{ApiError, Result};
use crate::server::feed::{AppendError, Log, Range};
use crate::server::limits::MAX_READER_CAPACITY;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// The reply to open, ack and close.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Session {
    reader_id: Uuid,
    feed_id: Uuid,
    session_epoch: u64,
    capacity: usize,
    delivered_cursor: Option<Mark>,
    acknowledged_cursor: Option<Mark>,
}

pub(crate) fn reader_open(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        request_id: Uuid,
        reader: String,
        capacity: usize,
    }
    let body: Body = request.json()?;
    let reader_id = reader_for(state, request, &body.reader)?.0.reader_id;
    count(state, request, reader_id, "open").opens += 1;
    let session = commit(state, request, body.request_id, reader_id, |reader| {
        ensure(
            (1..=MAX_READER_CAPACITY).contains(&body.capacity),
            format!("Reader capacity must be between 1 and {MAX_READER_CAPACITY}"),
        )?;
        reader.fence();
        reader.session_active = true;
        reader.session_capacity = body.capacity;
        Ok(())
    })?;
    Ok(Reply::json(&session))
}

pub(crate) fn reader_ack(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        request_id: Uuid,
        reader: String,
        session_epoch: u64,
        cursor: String,
    }
    let body: Body = request.json()?;
    let reader_id = reader_for(state, request, &body.reader)?.0.reader_id;
    let session = commit(state, request, body.request_id, reader_id, |reader| {
        reader.require_session(body.session_epoch)?;
        reader.acknowledge(&body.cursor)
    })?;
    note_ack(state, request, reader_id);
    count(state, request, reader_id, "ack");
    Ok(Reply::json(&session))
}

pub(crate) fn reader_close(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        request_id: Uuid,
        reader: String,
        session_epoch: u64,
    }
    let body: Body = request.json()?;
    let reader_id = reader_for(state, request, &body.reader)?.0.reader_id;
    count(state, request, reader_id, "close").closes += 1;
    let session = commit(state, request, body.request_id, reader_id, |reader| {
        reader.require_session(body.session_epoch)?;
        reader.session_active = false;
        reader.session_capacity = 0;
        Ok(())
    })?;
    state.nodes[request.node].pacers.remove(&reader_id);
    Ok(Reply::json(&session))
}

pub(crate) fn reader_frontier(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        reader: String,
    }
    let body: Body = request.json()?;
    let (reader, feed) = reader_for(state, request, &body.reader)?;
    let log = state.log_of(feed)?;
    let mark = reader.acknowledged.as_ref();
    let position = mark.map_or(Ok(0), |mark| mark.resolve(log))?;
    let is_partly_begun = (1..log.ranges().len()).contains(&log.ranges_begun(position));
    if reader.lacks_range_positions(log)
        || (state.options.lag_unknown_after_split && is_partly_begun)
    {
        return Err(unknown_cursor());
    }
    let unread = log.counts_from(position);
    let ranges = log.ranges().iter().zip(&unread).map(|(range, unread)| {
        let (committed, acknowledged) = (range.committed, range.committed - unread);
        json!({ "range_id": range.id, "committed": committed, "acknowledged": acknowledged })
    });
    Ok(Reply::json(&json!({
        "reader": reader.name,
        "feed": feed.name,
        "committed": log.end(),
        "unacknowledged": unread.iter().sum::<u64>(),
        "ranges": Vec::from_iter(ranges),
    })))
}

/// A split or merge ends the session of every Reader of the Feed.
pub(crate) fn fence_readers(state: &mut State, feed_id: Uuid, _: &[Range]) {
    let Some(log) = state.logs.get(feed_id) else {
        return;
    };
    let readers = state.catalog.readers.iter_mut();
    for reader in readers.filter(|reader| reader.feed_id == feed_id) {
        if let Some(mark) = &mut reader.acknowledged {
            mark.ranges_begun = mark.position(log).map_or(0, |next| log.ranges_begun(next));
        }
        reader.fence();
        reader.tracks_ranges |= reader.acknowledged.is_some() || reader.start == Start::Beginning;
    }
}

/// The Reader as the leader has it, if the contacted node knows its name.
pub(super) fn reader_for<'a>(
    state: &'a State,
    request: &Request,
    name: &str,
) -> Result<(&'a Reader, &'a Feed)> {
    let caller = state.authenticate(request)?;
    let known = state.catalog_on(request.node).readers.named(name);
    let reader = known.and_then(|known| state.catalog.readers.get(known.reader_id));
    let reader = reader
        .ok_or_else(|| ApiError::bad_request("Reader does not exist").after_catalog_wait())?;
    let feed = state.catalog.feeds.get(reader.feed_id);
    let feed = feed.ok_or(AppendError::NoFeed)?;
    state.permit(caller, Action::Read, &feed.name)?;
    Ok((reader, feed))
}

/// Changes a Reader once for a request id. The id again gets the first outcome, whatever it asks.
pub(super) fn commit(
    state: &mut State,
    request: &Request,
    request_id: Uuid,
    reader_id: Uuid,
    change: impl FnOnce(&mut Reader) -> Result<(), Refusal>,
) -> Result<Session> {
    let outcome = state.commit(request, (request_id, 0), |state| {
        let reader = state.catalog.readers.get_mut(reader_id);
        let reader = reader.ok_or_else(|| Refusal::NotFound(format!("Reader {reader_id}")))?;
        change(reader)?;
        Ok(Outcome::Session(Box::new(reader.session())))
    })?;
    match outcome {
        Outcome::Session(session) => Ok(*session),
        Outcome::Statement(_) => Err(ApiError::unavailable("missing field `reader_id`")),
    }
}

pub(super) fn note_ack(state: &mut State, request: &Request, reader_id: Uuid) {
    let now_ns = state.now_ns();
    let node = &mut state.nodes[request.node];
    node.pacers
        .entry(reader_id)
        .or_default()
        .acknowledged(now_ns);
    node.counters.readers.entry(reader_id).or_default().acks += 1;
}

pub(super) fn count<'a>(
    state: &'a mut State,
    request: &Request,
    reader_id: Uuid,
    operation: &'static str,
) -> &'a mut ReaderCounters {
    let now_ns = state.now_ns();
    let readers = &mut state.nodes[request.node].counters.readers;
    let counters = readers.entry(reader_id).or_default();
    counters.requests += 1;
    counters.last_op = operation;
    counters.last_op_at_ns = now_ns;
    counters
}

impl Reader {
    /// Whether it stands on one cursor in a Feed of several ranges, having begun after the split.
    pub fn lacks_range_positions(&self, log: &Log) -> bool {
        log.ranges().len() > 1 && !self.tracks_ranges && self.acknowledged.is_some()
    }

    fn session(&self) -> Session {
        Session {
            reader_id: self.reader_id,
            feed_id: self.feed_id,
            session_epoch: self.session_epoch,
            capacity: self.session_capacity,
            delivered_cursor: self.delivered.clone(),
            acknowledged_cursor: self.acknowledged.clone(),
        }
    }

    /// Ends the session, and takes back what it had not acknowledged.
    fn fence(&mut self) {
        self.session_epoch += 1;
        self.session_active = false;
        self.session_capacity = 0;
        self.delivered = self.acknowledged.clone();
        self.last_delivery = None;
    }

    pub(super) fn require_session(&self, epoch: u64) -> Result<(), Refusal> {
        let current = self.session_epoch;
        ensure(
            self.session_active,
            format!("Reader {} has no active session", self.name),
        )?;
        ensure(
            epoch == current,
            format!("stale Reader session epoch: current={current}, supplied={epoch}"),
        )
    }

    pub(super) fn acknowledge(&mut self, cursor: &str) -> Result<(), Refusal> {
        ensure(
            Mark::is_at(&self.delivered, cursor),
            "Reader acknowledgement must match the latest delivered Cursor",
        )?;
        self.acknowledged = self.delivered.clone();
        Ok(())
    }
}

impl Mark {
    pub(super) fn is_at(mark: &Option<Self>, cursor: &str) -> bool {
        mark.as_ref().is_some_and(|mark| mark.cursor == cursor)
    }

    fn position(&self, log: &Log) -> Option<u64> {
        self.next
            .or_else(|| log.find(&self.cursor).map(|record| record.position + 1))
    }

    /// The position that follows it, for as long as the records that it stands on are kept.
    pub(super) fn resolve(&self, log: &Log) -> Result<u64> {
        let is_kept = |next: &u64| {
            log.get(next - 1).is_some() && log.ranges_begun(*next) >= self.ranges_begun
        };
        self.position(log)
            .filter(is_kept)
            .ok_or_else(unknown_cursor)
    }
}
