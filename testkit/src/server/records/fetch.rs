//! A named Reader's fetch, with its rules for a repeated request.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::pacing::Grant;
use super::scan::{Page, Served, View};
use super::session::{commit, count, note_ack, reader_for};
use crate::server::catalog::{Delivery, Mark, Reader, Start};
use crate::server::error::{ApiError, Result};
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

#[derive(Deserialize)]
struct Body {
    request_id: Uuid,
    reader: String,
    session_epoch: u64,
    limit: Option<usize>,
    ack_cursor: Option<String>,
}

pub(crate) fn reader_fetch(state: &mut State, request: &Request) -> Result<Reply> {
    let body: Body = request.json()?;
    let (reader, _) = reader_for(state, request, &body.reader)?;
    let local = state
        .catalog_on(request.node)
        .readers
        .get(reader.reader_id)
        .unwrap_or(reader);
    if !local.session_active || local.session_epoch != body.session_epoch {
        let mut error = ApiError::bad_request("Reader session is stale or inactive");
        error.awaits_catalog = body.session_epoch > local.session_epoch;
        return Err(error);
    }
    let reader_id = reader.reader_id;
    let has_acknowledged = reader.acknowledged_by == Some(body.request_id);
    let positions = positions_on(state, request, reader);
    if let Some(cursor) = &body.ack_cursor
        && !state.options.no_ack_cursor
        && !Mark::is_at(&positions.acknowledged, cursor)
    {
        if !Mark::is_at(&positions.delivered, cursor) {
            return Err(ApiError::bad_request(
                "ack_cursor must match the latest delivered Cursor",
            ));
        }
        acknowledge(state, request, &body, reader_id, cursor)?;
    }

    let (reader, _) = reader_for(state, request, &body.reader)?;
    let (reply, served) = match &reader.last_delivery {
        Some(last) if last.request_id == body.request_id => repeat(state, request, &body, last)?,
        _ => deliver(state, request, &body, has_acknowledged)?,
    };
    served.count(state, request);
    let counters = count(state, request, reader_id, "fetch");
    counters.fetches += 1;
    counters.fetch_records += served.records as u64;
    Ok(reply)
}

/// The copy of a Reader by whose positions a node serves a fetch.
fn positions_on<'a>(state: &'a State, request: &Request, reader: &'a Reader) -> &'a Reader {
    let local = state.catalog_on(request.node).readers.get(reader.reader_id);
    local
        .filter(|_| state.options.fragile_reader_fetches)
        .unwrap_or(reader)
}

/// A commit of its own, which stands even if the fetch then fails.
fn acknowledge(
    state: &mut State,
    request: &Request,
    body: &Body,
    reader_id: Uuid,
    cursor: &str,
) -> Result<()> {
    state.require_voter(request)?;
    state.preserve_catalog();
    if let Some(reader) = state.catalog.readers.get_mut(reader_id) {
        let outcome = reader
            .require_session(body.session_epoch)
            .and_then(|()| reader.acknowledge(cursor));
        outcome.map_err(|refusal| {
            ApiError::bad_request(format!("Control Plane rejected command: {refusal}"))
        })?;
        reader.acknowledged_by = Some(body.request_id);
        state.catalog.revision += 1;
    }
    note_ack(state, request, reader_id);
    Ok(())
}

/// Reads the latest page again, and serves it only if it still ends where it did.
fn repeat(
    state: &State,
    request: &Request,
    body: &Body,
    last: &Delivery,
) -> Result<(Reply, Served)> {
    let (reader, feed) = reader_for(state, request, &body.reader)?;
    let view = View::new(state, request, feed)?;
    let page = read(&view, reader, last.previous.as_ref(), last.limit)?;
    let end = page.records.last().map(|record| record.position + 1);
    if end != reader.delivered.as_ref().and_then(|mark| mark.next) {
        return Err(ApiError::unavailable(
            "Reader fetch request already delivered; reopen the session \
             to replay unacknowledged progress",
        ));
    }
    let grant = Grant {
        records: last.limit,
        retry_after_ms: last.retry_after_ms,
    };
    let reply = answer(&view, &page, reader, reader.delivered.as_ref(), grant);
    Ok((reply, view.served(&page)))
}

/// `has_acknowledged` says that an earlier sending of this request committed its `ack_cursor`.
fn deliver(
    state: &mut State,
    request: &Request,
    body: &Body,
    has_acknowledged: bool,
) -> Result<(Reply, Served)> {
    let (reader, feed) = reader_for(state, request, &body.reader)?;
    let (reader_id, reader) = (reader.reader_id, positions_on(state, request, reader));
    let pacers = &state.nodes[request.node].pacers;
    let mut pacer = pacers.get(&reader_id).copied().unwrap_or_default();
    if reader.delivered == reader.acknowledged {
        pacer.settle();
    }
    let budget = state.options.limits.max_committed_read_bytes;
    let mut grant = pacer.grant(reader.session_capacity, state.pressure, budget);
    grant.records = grant.records.min(body.limit.unwrap_or(usize::MAX).max(1));

    let view = View::new(state, request, feed)?;
    let page = read(&view, reader, reader.delivered.as_ref(), grant.records)?;
    let tracks_ranges = tracks_ranges(&view, reader, reader.delivered.as_ref());
    let mark = page.records.last().map(|last| Mark {
        cursor: match tracks_ranges {
            true => frontier_token(reader, body.request_id),
            false => last.cursor.as_str().to_owned(),
        },
        next: Some(last.position + 1),
        ranges_begun: if tracks_ranges {
            view.log.ranges_begun(last.position + 1)
        } else {
            0
        },
    });
    let delivered = mark.as_ref().or(reader.delivered.as_ref());
    let (reply, served) = (
        answer(&view, &page, reader, delivered, grant),
        view.served(&page),
    );

    if mark.is_some() {
        if state.outcomes.contains_key(&(body.request_id, 0))
            || (has_acknowledged && state.options.fragile_reader_fetches)
        {
            return Err(ApiError::unavailable(
                "Reader fetch identity resolved to a different delivery; \
                 reopen the session from acknowledged progress",
            ));
        }
        commit(state, request, body.request_id, reader_id, |reader| {
            reader.require_session(body.session_epoch)?;
            reader.tracks_ranges = tracks_ranges;
            reader.last_delivery = Some(Delivery {
                request_id: body.request_id,
                previous: std::mem::replace(&mut reader.delivered, mark),
                limit: grant.records,
                retry_after_ms: grant.retry_after_ms,
            });
            Ok(())
        })?;
    }
    pacer.delivered(
        served.bytes,
        served.records == grant.records,
        state.now_ns(),
    );
    state.nodes[request.node].pacers.insert(reader_id, pacer);
    Ok((reply, served))
}

/// `START AT NOW` pins nothing, so it reads from the beginning too.
fn read<'a>(
    view: &View<'a>,
    reader: &Reader,
    from: Option<&Mark>,
    limit: usize,
) -> Result<Page<'a>> {
    let position = match (from, &reader.start) {
        (Some(mark), _) => mark.resolve(view.log)?,
        (None, Start::Timestamp(time_ns)) => return view.page_from_event_time(*time_ns, limit),
        (None, _) => view.position_after(None)?,
    };
    let merging = view.is_split() && !tracks_ranges(view, reader, from);
    view.page_from(position, limit, merging)
}

fn tracks_ranges(view: &View, reader: &Reader, from: Option<&Mark>) -> bool {
    let from_beginning = from.is_none() && !matches!(reader.start, Start::Timestamp(_));
    reader.tracks_ranges || (from_beginning && view.is_split())
}

fn frontier_token(reader: &Reader, request_id: Uuid) -> String {
    let digest = blake3::Hasher::new()
        .update(b"whitewater-reader-frontier-v1")
        .update(reader.reader_id.as_bytes())
        .update(&reader.session_epoch.to_be_bytes())
        .update(request_id.as_bytes())
        .finalize();
    format!("rf1_{}", URL_SAFE_NO_PAD.encode(digest.as_bytes()))
}

fn answer(
    view: &View,
    page: &Page,
    reader: &Reader,
    delivered: Option<&Mark>,
    grant: Grant,
) -> Reply {
    #[derive(Serialize)]
    struct Progress<'a> {
        delivered_cursor: Option<&'a Mark>,
        acknowledged_cursor: Option<&'a Mark>,
        recommended_capacity: usize,
        retry_after_ms: u64,
    }
    let Some(reply) = view.frames(page, delivered.map(|mark| mark.cursor.as_str())) else {
        let progress = Progress {
            delivered_cursor: delivered,
            acknowledged_cursor: reader.acknowledged.as_ref(),
            recommended_capacity: grant.records,
            retry_after_ms: grant.retry_after_ms,
        };
        return view.json_object(page, &progress);
    };
    let reply = reply
        .with_header("x-whitewater-recommended-capacity", grant.records)
        .with_header("x-whitewater-retry-after-ms", grant.retry_after_ms);
    match &reader.acknowledged {
        Some(mark) => reply.with_header("x-whitewater-acknowledged-cursor", &mark.cursor),
        None => reply,
    }
}
