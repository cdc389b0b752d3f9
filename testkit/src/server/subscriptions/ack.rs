//! `ack`, which replaces the frontier and ends the lease.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::frontier::{self, Frontier, Positions, cursor_set, total};
use super::leases::{Holder, Refusal};
use super::members::{receive, release, reply};
use super::progress::Change;
use super::{CursorLists, conflict, count, log_of, source_feed};
use crate::server::error::{ApiError, Result};
use crate::server::limits::MAX_DEFERRED_RECORDS;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// Which records of a scan a windowed lease was given, and which it left to others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Evidence {
    v: u32,
    delivered: CursorLists,
    withheld: CursorLists,
}

impl Evidence {
    const VERSION: u32 = 1;

    pub fn encode(delivered: CursorLists, withheld: CursorLists) -> String {
        STANDARD.encode(
            json!(Self {
                v: Self::VERSION,
                delivered,
                withheld
            })
            .to_string(),
        )
    }

    fn decode(text: &str) -> Result<Self> {
        let evidence = STANDARD
            .decode(text)
            .ok()
            .and_then(|json| serde_json::from_slice::<Self>(&json).ok())
            .filter(|evidence| evidence.v == Self::VERSION)
            .filter(|evidence| {
                cursor_set(&evidence.delivered).is_disjoint(&cursor_set(&evidence.withheld))
            })
            .ok_or_else(|| {
                ApiError::bad_request("delivery_evidence is not what a fetch returns")
            })?;
        if total(&evidence.delivered) + total(&evidence.withheld) > MAX_DEFERRED_RECORDS {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "delivery_evidence names too many positions",
            ));
        }
        Ok(evidence)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Acknowledgement {
    feed_id: Uuid,
    cursor: String,
    positions: Positions,
    evidence: Option<Evidence>,
    quarantine: CursorLists,
    release_quarantine: CursorLists,
}

#[derive(Deserialize)]
struct Ack {
    #[serde(flatten)]
    holder: Holder,
    cursor: Option<String>,
    positions: Option<Positions>,
    feed: Option<String>,
    delivery_evidence: Option<String>,
    quarantine: Option<CursorLists>,
    release_quarantine: Option<CursorLists>,
}

pub(crate) fn ack(state: &mut State, request: &Request) -> Result<Reply> {
    let (subscription, request_id, body) = receive::<Ack>(state, request)?;
    let (cursor, positions) = match (body.cursor, body.positions) {
        (None, None) => return release(state, request),
        (Some(cursor), Some(positions)) if !cursor.is_empty() && !positions.is_empty() => {
            (cursor, positions)
        }
        _ => {
            return Err(ApiError::bad_request(
                "cursor and positions must come together, and neither empty",
            ));
        }
    };
    let feed_id = source_feed(state, &subscription, body.feed.as_deref())?;
    let ack = Acknowledgement {
        feed_id,
        cursor,
        positions,
        evidence: body
            .delivery_evidence
            .as_deref()
            .map(Evidence::decode)
            .transpose()?,
        quarantine: body.quarantine.unwrap_or_default(),
        release_quarantine: body.release_quarantine.unwrap_or_default(),
    };
    let id = subscription.subscription_id;
    let progress = state.subscriptions.get_mut(&id).ok_or(Refusal::Stale)?;
    let asked = Change::Ack(Box::new(ack.clone()));
    if progress.is_resend(request_id, &asked)? {
        return Ok(reply(
            &subscription,
            &progress.leases,
            Some(body.holder.member_epoch),
            None,
        ));
    }

    // The server looks at the window of whoever holds the work now, before it checks the holder.
    let lease = progress.leases.by_work.get(&body.holder.work_id);
    ack.check(lease.is_some_and(|lease| lease.key_window.is_some()))?;
    progress.leases.stored(body.holder)?;
    let log = log_of(&state.logs, feed_id)?;
    let mut frontier = progress.frontier(&state.logs, feed_id)?.clone();
    ack.edit_lists(&mut frontier)?;
    let ranges = ack.positions.len();
    frontier.replace(log, ack.cursor, ack.positions);
    frontier.is_misplaced =
        state.options.strict_range_positions && frontier.has_foreign_cursor(log);
    progress.leases.release(body.holder)?;
    progress.commit_frontier(request_id, asked, feed_id, frontier);

    let reply = reply(
        &subscription,
        &progress.leases,
        Some(body.holder.member_epoch),
        None,
    );
    count(state, request, id, ("ack", "acks"))
        .add("ack_ranges", ranges)
        .add("quarantined_records", total(&ack.quarantine))
        .add(
            "released_quarantined_records",
            total(&ack.release_quarantine),
        );
    Ok(reply)
}

impl Acknowledgement {
    fn check(&self, windowed: bool) -> Result<()> {
        match (windowed, &self.evidence) {
            (true, None) => Err(conflict(
                "a windowed lease must return its fetch's delivery_evidence",
            )),
            (false, Some(_)) => Err(ApiError::bad_request(
                "delivery_evidence is only for a windowed lease",
            )),
            (_, Some(evidence))
                if !cursor_set(&self.quarantine).is_subset(&cursor_set(&evidence.delivered)) =>
            {
                Err(conflict(
                    "a windowed lease may quarantine only what it was given",
                ))
            }
            _ if !self
                .quarantine
                .keys()
                .all(|range| self.positions.contains_key(range)) =>
            {
                Err(conflict("a quarantined range must appear in positions"))
            }
            _ => Ok(()),
        }
    }

    fn edit_lists(&self, frontier: &mut Frontier) -> Result<()> {
        frontier::remove(&mut frontier.quarantined, &self.release_quarantine);
        frontier::add(&mut frontier.quarantined, &self.quarantine);
        if let Some(evidence) = &self.evidence {
            frontier::remove(&mut frontier.deferred, &evidence.delivered);
            frontier::add(&mut frontier.deferred, &evidence.withheld);
        }
        frontier.check_lists()
    }
}
