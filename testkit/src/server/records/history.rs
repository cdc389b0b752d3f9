//! Reading without a session.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::scan::{Page, View, feed_for};
use crate::server::auth::Action;
use crate::server::error::{ApiError, Result};
use crate::server::limits::MAX_FETCH_WAIT_MS;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

const DEFAULT_LIMIT: usize = 100;
const LONG_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) fn feed_records(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Query {
        feed: String,
        after: Option<String>,
        limit: Option<usize>,
    }
    let query: Query = request.query()?;
    let feed = feed_for(state, request, Action::Read, &query.feed)?;
    let view = View::new(state, request, feed)?;
    let max = state.options.limits.max_logical_read_frames;
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT).min(max);
    let after = query.after.as_deref();
    let page = view.page_from(view.position_after(after)?, limit, view.is_split())?;
    let reply = view.frames(&page, page.last_cursor().or(after));
    let reply = reply.unwrap_or_else(|| view.json_array(&page));
    view.served(&page).count(state, request);
    Ok(reply)
}

#[derive(Deserialize)]
struct TemporaryFetch {
    feed: String,
    after: Option<String>,
    limit: Option<usize>,
    wait_ms: Option<u64>,
    #[serde(default)]
    tail: bool,
    #[serde(default)]
    new_only: bool,
    after_event_time_ns: Option<String>,
}

pub(crate) fn temporary_fetch(state: &mut State, request: &Request) -> Result<Reply> {
    let body: TemporaryFetch = request.json()?;
    let feed = feed_for(state, request, Action::Read, &body.feed)?;
    let threshold_ns = body.threshold_ns()?;
    let view = View::new(state, request, feed)?;
    let after = body.after.as_deref();
    if ((body.tail || body.new_only) && view.is_split()) || (body.tail && after.is_some()) {
        view.require_scannable()?;
    }
    if body.new_only {
        let last = view.log.between(0, view.end).next_back();
        let end = last.map(|record| record.cursor.as_str());
        return Ok(view.json_object(&Page::default(), &json!({ "next_cursor": end })));
    }

    let max = state.options.limits.max_logical_read_frames;
    let limit = body.limit.unwrap_or(DEFAULT_LIMIT).min(max).max(1);
    let page = match threshold_ns {
        Some(threshold_ns) => view.page_from_event_time(threshold_ns, limit)?,
        None if body.tail => {
            let start = after.map_or(Ok(0), |_| view.position_after(after))?;
            let oldest = view.log.between(start, view.end).nth_back(limit - 1);
            view.page_from(oldest.map_or(start, |record| record.position), limit, false)?
        }
        None => view.page_from(view.position_after(after)?, limit, view.is_split())?,
    };
    let wait_ms = body.wait_ms.unwrap_or(0).min(MAX_FETCH_WAIT_MS as u64);
    if page.records.is_empty() && request.may_wait(wait_ms) {
        return Ok(Reply::pending_for(LONG_POLL_INTERVAL));
    }
    let next = page.last_cursor().or(after);
    let reply = view.frames(&page, next);
    let reply = reply.unwrap_or_else(|| view.json_object(&page, &json!({ "next_cursor": next })));
    view.served(&page).count(state, request);
    Ok(reply)
}

impl TemporaryFetch {
    /// The event-time threshold, once the options are known to go together.
    fn threshold_ns(&self) -> Result<Option<i64>> {
        if self.new_only && self.after.is_some() {
            return Err(ApiError::bad_request(
                "new_only cannot be combined with after",
            ));
        }
        let Some(text) = &self.after_event_time_ns else {
            return Ok(None);
        };
        if self.new_only || self.after.is_some() {
            return Err(ApiError::bad_request(
                "after_event_time_ns cannot be combined with after or new_only",
            ));
        }
        let invalid =
            |_| ApiError::bad_request("after_event_time_ns must be a signed 64-bit integer");
        text.parse().map(Some).map_err(invalid)
    }
}
