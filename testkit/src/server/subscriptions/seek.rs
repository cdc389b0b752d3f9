//! `POST /v1/subscriptions/seek`.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::progress::Change;
use super::{OWNERSHIP_EPOCH, count, declared, log_of, source_feed};
use crate::server::auth::Action;
use crate::server::catalog::Start;
use crate::server::error::{ApiError, Result};
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seek {
    subscription: String,
    request_id: Uuid,
    position: String,
    timestamp_ns: Option<String>,
    cursor: Option<String>,
    feed: Option<String>,
}

impl Seek {
    fn destination(&self) -> Result<Start> {
        match self.position.to_ascii_lowercase().as_str() {
            "beginning" => Ok(Start::Beginning),
            "now" => Ok(Start::Now),
            "timestamp" => self
                .timestamp_ns
                .as_ref()
                .and_then(|text| text.parse().ok())
                .map(Start::Timestamp)
                .ok_or("a timestamp seek needs timestamp_ns, as a decimal string"),
            "cursor" => self
                .cursor
                .clone()
                .filter(|cursor| !cursor.is_empty())
                .map(Start::Cursor)
                .ok_or("a cursor seek needs a cursor"),
            _ => Err("position must be beginning, now, timestamp or cursor"),
        }
        .map_err(ApiError::bad_request)
    }

    /// What stands for the frontier's cursor until the next acknowledgement.
    fn marker(&self, to: &Start) -> String {
        let position = self.position.to_ascii_lowercase();
        let time = self.timestamp_ns.as_deref().unwrap_or_default();
        let marker = format!("seek:{}:{position}:{time}", self.request_id);
        match to {
            Start::Cursor(cursor) => format!("{marker}:{cursor}"),
            _ => marker,
        }
    }
}

pub(crate) fn seek(state: &mut State, request: &Request) -> Result<Reply> {
    let body: Seek = request.json()?;
    let subscription = declared(state, request, &body.subscription, Action::Manage)?;
    let feed_id = source_feed(state, &subscription, body.feed.as_deref())?;
    let progress = state
        .subscriptions
        .get_mut(&subscription.subscription_id)
        .ok_or_else(|| {
            ApiError::conflict("Subscription has no committed frontier; the first join sets it")
        })?;
    let mut frontier = progress.frontiers.get(&feed_id).cloned().ok_or_else(|| {
        ApiError::conflict("the member Feed has no committed frontier; its first fetch sets it")
    })?;
    let to = body.destination()?;
    let asked = Change::Seek {
        feed_id,
        to: to.clone(),
    };

    if !progress.is_resend(body.request_id, &asked)? {
        let leases = progress.leases.by_work.len();
        if leases > 0 {
            let message = format!(
                "Subscription members hold {leases} active work leases; release them first"
            );
            return Err(ApiError::conflict(message));
        }
        let log = log_of(&state.logs, feed_id)?;
        if matches!(to, Start::Cursor(_)) && log.ranges().len() > 1 {
            return Err(ApiError::bad_request(
                "a cursor seek needs a Feed with a single range",
            ));
        }
        frontier.seek(log, &to, body.marker(&to))?;
        progress.commit_frontier(body.request_id, asked, feed_id, frontier.clone());
        count(
            state,
            request,
            subscription.subscription_id,
            ("seek", "seeks"),
        );
    }
    Ok(Reply::json(&json!({
        "request_id": body.request_id,
        "cursor": frontier.cursor,
        "positions": frontier.positions,
        "ownership_epoch": OWNERSHIP_EPOCH,
    })))
}
