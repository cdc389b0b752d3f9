//! `fetch`: the page after the frontier, cut down to a lease's key windows.

use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::ack::Evidence;
use super::frontier::{self, Frontier, Page, lists_of};
use super::leases::{Holder, Refusal};
use super::members::receive;
use super::progress::{Change, Progress};
use super::{CursorLists, OWNERSHIP_EPOCH, conflict, count, log_of, source_feed};
use crate::server::catalog::Disposition;
use crate::server::error::{ApiError, Result};
use crate::server::feed::{Log, Record, Source, write_frame_page, write_json_records};
use crate::server::reply::{JSON, Reply};
use crate::server::request::Request;
use crate::server::state::State;

const MEMBER_FRAMES: &str = "application/vnd.whitewater.member-frames";
const DEFAULT_LIMIT: usize = 64;

/// The records that a lease past its retry budget has set aside.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Exhausted {
    disposition: Disposition,
    positions: CursorLists,
}

#[derive(Deserialize)]
struct Fetch {
    #[serde(flatten)]
    holder: Holder,
    limit: Option<usize>,
    feed: Option<String>,
}

/// How one request reads its Feed.
struct Scan<'a> {
    feed_id: Uuid,
    log: &'a Log,
    limit: usize,
    max_bytes: usize,
    due_ns: i64,
    /// `None` for a lease without a window, which takes every key.
    coverage: Option<[bool; 256]>,
}

impl<'a> Scan<'a> {
    fn page(&self, frontier: &mut Frontier) -> Result<Page<'a>> {
        frontier.page(self.log, self.limit, self.max_bytes, self.due_ns)
    }

    fn covers(&self, record: &Record) -> bool {
        let window = record.token().to_be_bytes()[7];
        self.coverage
            .as_ref()
            .is_none_or(|coverage| coverage[usize::from(window)])
    }

    /// The lease's own records, and the others.
    fn divide(&self, page: &Page<'a>) -> (Vec<&'a Record>, Vec<&'a Record>) {
        page.records.iter().partition(|record| self.covers(record))
    }

    /// The oldest of the records that other leases have left for this one.
    fn deferred(&self, frontier: &Frontier) -> Vec<&'a Record> {
        let cursors = frontier
            .deferred
            .values()
            .flatten()
            .filter(|_| self.coverage.is_some());
        let mut records: Vec<_> = cursors
            .filter_map(|cursor| self.log.find(cursor))
            .filter(|record| self.covers(record))
            .collect();
        records.sort_by_key(|record| record.position);
        records.truncate(self.limit);
        records
    }
}

pub(crate) fn fetch(state: &mut State, request: &Request) -> Result<Reply> {
    let (subscription, request_id, body) = receive::<Fetch>(state, request)?;
    let (id, holder) = (subscription.subscription_id, body.holder);
    let feed_id = source_feed(state, &subscription, body.feed.as_deref());
    let progress = state.subscriptions.get_mut(&id).ok_or(Refusal::Stale)?;
    let key_window = progress.leases.live(holder)?.key_window;
    let feed_id = feed_id?;
    let (limits, delay_ns) = (&state.options.limits, subscription.delivery_delay_ns);
    let scan = Scan {
        feed_id,
        log: log_of(&state.logs, feed_id)?,
        limit: body
            .limit
            .unwrap_or(DEFAULT_LIMIT)
            .min(limits.subscription_member_fetch_max_limit)
            .max(1),
        max_bytes: limits.max_committed_read_bytes,
        due_ns: state.clock.now_ns().saturating_sub(delay_ns.unwrap_or(0)),
        coverage: key_window.map(|_| progress.leases.coverage(holder.work_id)),
    };

    let exhausted = match subscription.exhausted_policy {
        Some(policy) if holder.lease_epoch > policy.max_delivery_attempts => {
            let frontier = progress.frontier(&state.logs, feed_id)?.clone();
            exhaust(
                progress,
                frontier,
                &scan,
                request_id,
                holder,
                policy.disposition,
            )?
        }
        _ => None,
    };
    let frontier = progress.frontier(&state.logs, feed_id)?;
    let page = scan.page(frontier)?;
    let (own, withheld) = scan.divide(&page);
    let records = [scan.deferred(frontier), own].concat();
    // A windowed page needs an ack even when the frontier stays where it is.
    let cursor = page
        .cursor()
        .or_else(|| key_window.map(|_| frontier.cursor.clone()));
    let evidence = key_window
        .map(|_| Evidence::encode(lists_of(scan.log, &records), lists_of(scan.log, &withheld)));
    let next_delivery = page
        .held_ingest_ns
        .zip(delay_ns)
        .map(|(ingest, delay)| ingest.saturating_add(delay));
    let mut fields = json!({
        "request_id": request_id,
        "positions": page.positions,
        "ownership_epoch": OWNERSHIP_EPOCH,
        "delivery_attempt": holder.lease_epoch,
        "next_delivery_ns": next_delivery.map(|time_ns| time_ns.to_string()),
        "exhausted": exhausted,
        "key_window": key_window,
        "delivery_evidence": evidence,
    });

    let reply = if request.accepts(MEMBER_FRAMES) && !state.options.json_only {
        let fields = fields.to_string();
        let mut body = [&(fields.len() as u32).to_le_bytes(), fields.as_bytes()].concat();
        write_frame_page(
            &mut body,
            records.iter().copied(),
            cursor.as_deref(),
            &state.options,
        );
        Reply::streamed(MEMBER_FRAMES, body)
    } else {
        let feed = state
            .catalog
            .feeds
            .get(feed_id)
            .ok_or_else(|| ApiError::bad_request("Feed does not exist"))?;
        fields["cursor"] = json!(cursor);
        let mut body = br#"{"records":"#.to_vec();
        write_json_records(&mut body, records.iter().copied(), &Source::of(feed));
        body.extend_from_slice(fields.to_string().replacen('{', ",", 1).as_bytes());
        Reply::bytes(JSON, body)
    };
    let delivered = records.len();
    count(state, request, id, ("fetch", "fetches")).add("fetch_records", delivered);
    Ok(reply)
}

/// Sets the whole next page aside, once for each lease that is past the retry budget.
fn exhaust(
    progress: &mut Progress,
    mut frontier: Frontier,
    scan: &Scan,
    request_id: Uuid,
    holder: Holder,
    disposition: Disposition,
) -> Result<Option<Exhausted>> {
    match &progress.latest {
        (latest_id, _) if *latest_id != request_id => {}
        (_, Change::Exhaust { work_id, exhausted }) if *work_id == holder.work_id => {
            return Ok(Some(exhausted.clone()));
        }
        _ => {
            return Err(conflict(
                "request_id was already used with a different Subscription operation",
            ));
        }
    }
    let lease = progress.leases.live(holder)?;
    let page = scan.page(&mut frontier)?;
    if lease.exhausted_applied || page.records.is_empty() {
        return Ok(None);
    }
    let (own, others) = scan.divide(&page);
    let exhausted = Exhausted {
        disposition,
        positions: lists_of(scan.log, &own),
    };
    let list = match disposition {
        Disposition::Quarantine => &mut frontier.quarantined,
        Disposition::Skip => &mut frontier.skipped,
    };
    frontier::add(list, &exhausted.positions);
    frontier::add(&mut frontier.deferred, &lists_of(scan.log, &others));
    frontier.check_lists()?;
    frontier.pass(&page);
    lease.exhausted_applied = true;
    let change = Change::Exhaust {
        work_id: holder.work_id,
        exhausted: exhausted.clone(),
    };
    progress.commit_frontier(request_id, change, scan.feed_id, frontier);
    Ok(Some(exhausted))
}
