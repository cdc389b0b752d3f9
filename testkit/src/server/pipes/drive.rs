//! One drive of one Pipe: read a page, write what it gives, and move the Subscription.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use uuid::Uuid;

use super::{enrich, window};
use crate::clock::nanos;
use crate::server::catalog::{Pipe, PipeOperation, Start, Subscription};
use crate::server::error::{ApiError, Result};
use crate::server::feed::{Logs, NewRecord, Record};
use crate::server::state::State;
use crate::server::stores::{Failure, Store, Stores};
use crate::server::subscriptions::{Frontier, Page, Progress};

const PAGE_RECORDS: usize = 64;

/// A record that a drive will append.
#[derive(Debug)]
pub(super) struct Output {
    pub feed_id: Uuid,
    /// What it was made from, so that a repeated drive appends nothing twice.
    pub identity: Vec<u8>,
    pub key: Vec<u8>,
    pub payload: Vec<u8>,
    pub metadata: BTreeMap<String, Vec<u8>>,
    pub event_time_ns: i64,
}

impl Output {
    pub fn copy_of(record: &Record, feed_id: Uuid) -> Self {
        Self {
            feed_id,
            identity: [record.cursor.as_bytes(), &record.position.to_be_bytes()].concat(),
            key: record.key().to_vec(),
            payload: record.payload().to_vec(),
            metadata: record
                .metadata()
                .map(|(name, value)| (name.to_owned(), value.to_vec()))
                .collect(),
            event_time_ns: record.event_time_ns,
        }
    }
}

/// What a drive did.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub records: usize,
    pub bytes: usize,
    pub outputs: usize,
    pub state_mutations: usize,
    pub emissions: usize,
    pub refused: usize,
    /// The rows that a window with a limit holds, and their cost in bytes.
    pub panes: (usize, usize),
}

/// Drives a Pipe as at `time_ns`, counts it on its owner, and returns whether it had work.
pub(super) fn drive(state: &mut State, pipe: &Pipe, time_ns: i64) -> bool {
    let began = Instant::now();
    let result = run(state, pipe, time_ns);
    let wall_ns = nanos(began.elapsed()).unsigned_abs() as usize;
    let telemetry = state
        .demand
        .telemetry(state.nodes.owner(pipe.pipe_id), pipe.pipe_id)
        .add("drives", 1)
        .add("drive_wall_ns_total", wall_ns)
        .set("last_drive_wall_ns", wall_ns)
        .set("last_drive_at_ns", time_ns)
        .set("last_page_limit", PAGE_RECORDS);
    let (tally, worked) = match result {
        Ok(tally) => {
            let worked = tally.records + tally.state_mutations > 0;
            telemetry
                .add(if worked { "applied" } else { "idle" }, 1)
                .unset("last_error");
            (tally, worked)
        }
        Err(error) => {
            telemetry.add("failed", 1).set("last_error", error.message);
            (Tally::default(), false)
        }
    };
    telemetry
        .add("records_fetched", tally.records)
        .add("fetch_bytes", tally.bytes)
        .add("outputs", tally.outputs)
        .add("state_mutations", tally.state_mutations)
        .add("emissions", tally.emissions)
        .add("records_refused", tally.refused)
        .set("last_page_records", tally.records)
        .set("pane_rows_last", tally.panes.0)
        .set("pane_bytes_last", tally.panes.1);
    worked
}

fn run(state: &mut State, pipe: &Pipe, time_ns: i64) -> Result<Tally> {
    let subscription = state
        .catalog
        .subscriptions
        .get(pipe.subscription_id)
        .ok_or_else(|| gone("Subscription"))?;
    let progress = match state.subscriptions.entry(pipe.subscription_id) {
        Entry::Occupied(begun) => begun.into_mut(),
        Entry::Vacant(_) if !matches!(subscription.start, Start::Beginning | Start::Now) => {
            return Err(ApiError::conflict(
                "a Pipe cannot resolve a CURSOR or TIMESTAMP start; a member must join first",
            ));
        }
        Entry::Vacant(new) => {
            new.insert(Progress::begin(&state.catalog, &state.logs, subscription)?)
        }
    };
    let sequence = progress.sequence;
    let feeds = state
        .catalog
        .member_feeds(subscription)
        .into_iter()
        .map(|(feed, _)| feed.feed_id);
    let inputs = feeds.filter(|feed_id| !writes_to(pipe, *feed_id));
    let max_bytes = state.options.limits.max_committed_read_bytes;
    let input = next_page(
        &state.logs,
        progress,
        inputs,
        max_bytes,
        due_by(subscription, time_ns),
    )?;
    let records = input.as_ref().map_or(&[][..], |(.., page)| &page.records);
    let mut tally = Tally {
        records: records.len(),
        bytes: records.iter().map(|record| record.page_bytes()).sum(),
        ..Tally::default()
    };
    // Nothing may fail once a window has changed its rows, so these checks come first.
    let is_gone = |feed_id: Uuid| state.catalog.feeds.get(feed_id).is_none();
    if pipe.output_feed_id.is_some_and(is_gone) {
        return Err(gone("output Feed"));
    }
    if !records.is_empty() {
        state
            .memory
            .admit(records.iter().map(|record| record.footprint()).sum())?;
    }

    let store_id = pipe
        .output_store_id
        .filter(|id| state.catalog.stores.get(*id).is_some());
    let outputs = match &pipe.operation {
        PipeOperation::Forward => {
            let feed_id = pipe.output_feed_id.ok_or_else(|| gone("output Feed"))?;
            records
                .iter()
                .map(|record| Output::copy_of(record, feed_id))
                .collect()
        }
        PipeOperation::Enrich(_) if records.is_empty() => Vec::new(),
        PipeOperation::Enrich(enrich) => {
            let store = store(&mut state.stores, store_id)?;
            let feed_id = pipe.output_feed_id.ok_or_else(|| gone("output Feed"))?;
            records
                .iter()
                .filter_map(|record| enrich::apply(enrich, store, record, feed_id))
                .collect()
        }
        PipeOperation::Window(window) => {
            let store = store(&mut state.stores, store_id)?;
            if store.is_busy() {
                return Err(Failure::NoQuorum.into());
            }
            let (memory, tally, clock) = (&mut state.memory, &mut tally, &state.clock);
            window::Drive {
                window,
                store,
                memory,
                clock,
                tally,
                time_ns,
            }
            .run(records, pipe.output_feed_id)
        }
    };
    if outputs.iter().any(|output| is_gone(output.feed_id)) {
        return Err(gone("quarantine Feed"));
    }
    let moved = input.map(|(feed_id, mut frontier, page)| {
        frontier.pass(&page);
        (feed_id, frontier)
    });

    tally.outputs = outputs.len();
    for output in &outputs {
        append(state, pipe, sequence, output)?;
    }
    if let Some(((feed_id, frontier), progress)) =
        moved.zip(state.subscriptions.get_mut(&pipe.subscription_id))
    {
        progress.commit_drive(feed_id, frontier);
    }
    Ok(tally)
}

/// The page of whichever input has the oldest record waiting, with that Feed's id and frontier.
fn next_page<'a>(
    logs: &'a Logs,
    progress: &mut Progress,
    inputs: impl Iterator<Item = Uuid>,
    max_bytes: usize,
    due_ns: i64,
) -> Result<Option<(Uuid, Frontier, Page<'a>)>> {
    let mut waiting = Vec::new();
    for feed_id in inputs {
        let log = logs.get(feed_id).ok_or_else(|| gone("input Feed"))?;
        let frontier = progress.frontier(logs, feed_id)?;
        let page = frontier.page(log, PAGE_RECORDS, max_bytes, due_ns)?;
        if !page.records.is_empty() {
            waiting.push((feed_id, frontier.clone(), page));
        }
    }
    Ok(waiting
        .into_iter()
        .min_by_key(|(.., page)| page.records.first().map(|first| first.ingest_time_ns)))
}

fn due_by(subscription: &Subscription, time_ns: i64) -> i64 {
    subscription
        .delivery_delay_ns
        .map_or(i64::MAX, |delay_ns| time_ns.saturating_sub(delay_ns))
}

fn writes_to(pipe: &Pipe, feed_id: Uuid) -> bool {
    pipe.output_feed_id == Some(feed_id)
        || matches!(&pipe.operation, PipeOperation::Enrich(enrich) if enrich.quarantine_feed_id == Some(feed_id))
}

fn store(stores: &mut Stores, store_id: Option<Uuid>) -> Result<&mut Store> {
    Ok(stores
        .entry(store_id.ok_or_else(|| gone("StateStore"))?)
        .or_default())
}

fn append(state: &mut State, pipe: &Pipe, sequence: u64, output: &Output) -> Result<()> {
    // With the Subscription's sequence in it, a record read again after a seek is output again.
    let identity = [&sequence.to_be_bytes()[..], &output.identity].concat();
    let record = NewRecord {
        request_id: Uuid::new_v5(&pipe.pipe_id, &identity),
        producer_id: pipe.pipe_id,
        event_time_ns: Some(output.event_time_ns),
        key: &output.key,
        payload: &output.payload,
        metadata: output
            .metadata
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_slice()))
            .collect(),
        ..NewRecord::default()
    };
    let arrivals = state.arrivals(std::iter::once((output.feed_id, record.request_id)));
    state.append(&record, &arrivals[0])?;
    Ok(())
}

fn gone(what: &str) -> ApiError {
    ApiError::unavailable(format!("the Pipe's {what} does not exist"))
}
