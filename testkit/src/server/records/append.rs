//! The three append routes.

use std::collections::BTreeMap;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::FRAMES;
use super::append_body::{JsonBatch, JsonRecord, Submitted, Text, parse_fsa1};
use super::feedback::{batch_reply, single_reply};
use super::scan::feed_for;
use crate::server::auth::{Action, Caller};
use crate::server::catalog::{Catalog, Refusal, Writer};
use crate::server::error::{ApiError, Result};
use crate::server::feed::{AppendError, Appended, Cursor, key_token};
use crate::server::limits::MAX_BATCH_RECORDS;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

const SMALL_BATCH_RECORDS: usize = 512;

pub(crate) fn writer_append(state: &mut State, request: &Request) -> Result<Reply> {
    let body: JsonRecord = parse(request, "invalid append body")?;
    let caller = state.authenticate(request)?;
    let decoded = body.decode()?;
    let mut records = [body.submit(&decoded)];
    let feeds = bind_to_writers(state, request, caller, &mut records)?;
    commit_one(state, request, feeds[0], &records)
}

pub(crate) fn writer_append_batch(state: &mut State, request: &Request) -> Result<Reply> {
    let batch: JsonBatch = if state.options.json_only {
        request.json()?
    } else if request.header(CONTENT_TYPE).starts_with(FRAMES) {
        let records = parse_fsa1(&request.body)?;
        let caller = state.authenticate(request)?;
        return append_batch(state, request, caller, records);
    } else {
        parse(request, "invalid append batch body")?
    };
    let caller = state.authenticate(request)?;
    let decoded = batch.records.iter().map(JsonRecord::decode);
    let decoded = decoded.collect::<Result<Vec<_>>>()?;
    let records = batch.records.iter().zip(&decoded);
    let records = records.map(|(record, decoded)| record.submit(decoded));
    append_batch(state, request, caller, records.collect())
}

pub(crate) fn feed_append(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body<'a> {
        request_id: Uuid,
        feed: String,
        writer_session_id: Uuid,
        writer_epoch: u64,
        sequence: u64,
        #[serde(borrow)]
        event_time_ns: Option<Text<'a>>,
        key_base64: String,
        payload_base64: String,
        #[serde(default, borrow)]
        metadata_base64: BTreeMap<Text<'a>, Text<'a>>,
        #[serde(default)]
        use_compression: bool,
        #[serde(default)]
        mint_sequence: bool,
        pending_effect: Option<IgnoredAny>,
    }
    let body: Body = parse(request, "invalid append body")?;
    let feed = feed_for(state, request, Action::Write, &body.feed)?;

    let feed_id = feed.feed_id;
    if body.pending_effect.is_some() {
        return Err(ApiError::bad_request(
            "pending_effect is not accepted on public appends",
        ));
    }
    let json = JsonRecord {
        request_id: body.request_id,
        writer: "".into(),
        session_epoch: body.writer_epoch,
        event_time_ns: body.event_time_ns,
        key_base64: body.key_base64.into(),
        payload_base64: body.payload_base64.into(),
        metadata_base64: body.metadata_base64,
        use_compression: body.use_compression,
    };
    let decoded = json.decode()?;
    let mut submitted = json.submit(&decoded);
    require_key(&submitted)?;
    submitted.record.producer_id = body.writer_session_id;
    submitted.record.sequence = (!body.mint_sequence).then_some(body.sequence);
    commit_one(state, request, feed_id, &[submitted])
}

/// These routes parse their own bodies, so every mistake is a JSON 400.
fn parse<'a, T: Deserialize<'a>>(request: &'a Request, prefix: &str) -> Result<T> {
    serde_json::from_slice(&request.body)
        .map_err(|error| ApiError::bad_request(format!("{prefix}: {error}")))
}

fn append_batch(
    state: &mut State,
    request: &Request,
    caller: Caller,
    mut records: Vec<Submitted>,
) -> Result<Reply> {
    let max = if state.options.small_batches {
        SMALL_BATCH_RECORDS
    } else {
        MAX_BATCH_RECORDS
    };
    if !(1..=max).contains(&records.len()) {
        return Err(ApiError::bad_request(format!(
            "an append batch must contain between 1 and {max} records"
        )));
    }
    let feeds = bind_to_writers(state, request, caller, &mut records)?;
    admit(state, request, &feeds, &records)?;
    let receipts = commit(state, request, &feeds, &records).map_err(|error| match error.code {
        Some(_) => error,
        None => ApiError::unavailable(error.message),
    })?;
    Ok(batch_reply(state, &receipts))
}

fn commit_one(
    state: &mut State,
    request: &Request,
    feed_id: Uuid,
    records: &[Submitted; 1],
) -> Result<Reply> {
    admit(state, request, &[feed_id], records)?;
    let forwarded = state.nodes.owner(feed_id) != request.node;
    let receipts = commit(state, request, &[feed_id], records).map_err(|mut error| {
        if forwarded && error.status == StatusCode::BAD_REQUEST {
            error.status = StatusCode::CONFLICT;
        }
        error
    })?;
    Ok(single_reply(state, &receipts[0]))
}

/// Checks every record's Writer, permission, key and epoch, and returns each one's Feed.
fn bind_to_writers(
    state: &State,
    request: &Request,
    caller: Caller,
    records: &mut [Submitted],
) -> Result<Vec<Uuid>> {
    let mut feeds = Vec::with_capacity(records.len());
    let catalog = state.catalog_on(request.node);
    let mut previous: Option<&Writer> = None;
    for submitted in records {
        let writer = match previous {
            Some(writer) if writer.name == submitted.writer => writer,
            _ => permitted_writer(state, catalog, caller, submitted.writer)?,
        };
        previous = Some(writer);
        require_key(submitted)?;
        let epoch = submitted.record.epoch;
        writer.require_session(epoch).map_err(|refusal: Refusal| {
            let mut error = ApiError::bad_request(refusal.to_string());
            error.awaits_catalog = epoch > writer.session_epoch;
            error
        })?;
        submitted.record.producer_id = writer.writer_id;
        feeds.push(writer.feed_id);
    }
    Ok(feeds)
}

fn permitted_writer<'a>(
    state: &State,
    catalog: &'a Catalog,
    caller: Caller,
    name: &str,
) -> Result<&'a Writer> {
    let writer = catalog.writers.named(name).ok_or_else(|| {
        ApiError::unavailable(format!(
            "Writer {name} is not available on this ingress Node"
        ))
        .after_catalog_wait()
    })?;
    let feed = catalog.feeds.get(writer.feed_id);
    let feed = feed.ok_or(AppendError::NoFeed)?;
    state.permit(caller, Action::Write, &feed.name)?;

    Ok(writer)
}

fn require_key(submitted: &Submitted) -> Result<()> {
    if submitted.record.key.is_empty() {
        return Err(ApiError::bad_request("a record requires a non-empty key"));
    }
    Ok(())
}

/// Requires a majority, and room for the records that are not stored already.
fn admit(state: &State, request: &Request, feeds: &[Uuid], records: &[Submitted]) -> Result<()> {
    state.require_quorum(request)?;
    let all = records.iter().map(|each| each.record.footprint()).sum();
    if state.memory.admit(all).is_ok() {
        return Ok(());
    }
    let is_new = |(feed_id, each): &(&Uuid, &Submitted)| {
        let cursor = Cursor::new(**feed_id, each.record.request_id);
        let log = state.logs.get(**feed_id);
        let stored = log.and_then(|log| log.find(cursor.as_str()));
        stored.is_none_or(|stored| stored.key() != each.record.key)
    };
    let new = feeds.iter().zip(records).filter(is_new);
    match new.map(|(_, each)| each.record.footprint()).sum() {
        0 => Ok(()),
        bytes => state.memory.admit(bytes),
    }
}

/// Commits range by range: a failure stops the records behind it in its own range, and no others.
fn commit(
    state: &mut State,
    request: &Request,
    feeds: &[Uuid],
    records: &[Submitted],
) -> Result<Vec<Appended>> {
    let ids = feeds.iter().zip(records);
    let arrivals = state.arrivals(ids.map(|(feed_id, each)| (*feed_id, each.record.request_id)));
    let mut receipts = Vec::with_capacity(records.len());
    let mut failed_ranges = Vec::new();
    let mut first_failure = None;
    let share = request.share_to_commit(records.len());
    for ((&feed_id, submitted), arrival) in feeds.iter().zip(records).zip(&arrivals).take(share) {
        let record = &submitted.record;
        let range = |state: &State| {
            let log = state.logs.get(feed_id);
            log.map(|log| log.range_of(key_token(record.key)).id)
        };
        if !failed_ranges.is_empty() && failed_ranges.contains(&range(state)) {
            continue;
        }
        let outcome = if submitted.bad_event_time {
            Err(ApiError::bad_request(
                "event_time_ns must be a signed 64-bit integer",
            ))
        } else {
            state.append(record, arrival).map_err(Into::into)
        };
        match outcome {
            Ok(receipt) => {
                if !receipt.deduplicated {
                    let counters = state.nodes[request.node].counters.feed(feed_id);
                    counters.appended_records += 1;
                    counters.appended_bytes += record.frame_len() as u64;
                }
                receipts.push(receipt);
            }
            Err(error) => {
                failed_ranges.push(range(state));
                first_failure.get_or_insert(error);
            }
        }
    }
    match first_failure {
        Some(error) => Err(error),
        None if request.commit_half => Err(ApiError::unavailable(
            "the append did not reach a majority of replicas in time",
        )),
        None => Ok(receipts),
    }
}
