//! `lookup`, `get-by`, `iterate` and `journal-entries`, each answered from one node's replica.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::rows::{Match, Rows};
use super::store::Replica;
use super::value::{Blob, Bound, TypedValue, Value, untag};
use super::{Failure, declared, named_key, require_manual};
use crate::server::auth::Action;
use crate::server::error::{ApiError, Result};
use crate::server::limits::{
    MAX_ITERATE_ROWS, MAX_ITERATE_SCAN_BYTES, MAX_JOURNAL_PAGE_ENTRIES, MAX_QUERY_ROWS,
    MAX_STORE_KEY_BYTES, MAX_STRICT_WAIT_MS,
};
use crate::server::nodes::NodeId;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// Whether a strict read that finds its node behind should look again.
pub(crate) fn strict_read_may_wait(request: &Request, wait_ms: Option<u64>) -> bool {
    request.may_wait(wait_ms.unwrap_or(500).min(MAX_STRICT_WAIT_MS as u64))
}

pub(crate) fn lookup(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Lookup {
        store: String,
        key_base64: String,
        #[serde(default)]
        strict: bool,
        wait_ms: Option<u64>,
    }
    let body: Lookup = request.json()?;
    let store = declared(state, request, &body.store, Action::Read)?;
    let key = Blob::from_base64("key_base64", &body.key_base64)?;
    if !(1..=MAX_STORE_KEY_BYTES).contains(&key.len()) {
        return Err(ApiError::bad_request(
            "key_base64 is empty or too long for a row key",
        ));
    }
    serve(
        state,
        request,
        store.store_id,
        (body.strict, body.wait_ms),
        |rows| {
            let row = rows.get(&key);
            Ok(json!({
                "found": row.is_some(),
                "payload_base64": row.map(|row| row.payload.to_base64()),
                "applied_cursor": row.map(|row| applied_cursor(row.sequence)),
            }))
        },
    )
}

pub(crate) fn get_by(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct GetBy {
        store: String,
        named_key: String,
        #[serde(default)]
        values: Vec<TypedValue>,
        lower: Option<Bound<TypedValue>>,
        upper: Option<Bound<TypedValue>>,
        limit: Option<usize>,
        #[serde(default)]
        strict: bool,
        wait_ms: Option<u64>,
    }
    let body: GetBy = request.json()?;
    let store = declared(state, request, &body.store, Action::Read)?;
    let name = &named_key(&store, &body.named_key)?.name;
    let values = untag(body.values)?;
    let lower = body.lower.map(Bound::untag).transpose()?;
    let upper = body.upper.map(Bound::untag).transpose()?;
    let is_range = lower.is_some() || upper.is_some();
    if is_range != values.is_empty() {
        return Err(ApiError::bad_request(
            "give either values or range bounds, and not both",
        ));
    }
    if lower
        .as_ref()
        .zip(upper.as_ref())
        .is_some_and(|(lower, upper)| lower.value > upper.value)
    {
        return Err(Failure::Conflict.into());
    }
    let limit = body.limit.unwrap_or(64).clamp(1, MAX_QUERY_ROWS);
    let fragile = state.options.stores.fragile_range_reads;
    serve(
        state,
        request,
        store.store_id,
        (body.strict, body.wait_ms),
        |rows| {
            let found: Vec<_> = if is_range {
                rows.between(name, &[], lower.as_ref(), upper.as_ref())
                    .take(limit)
                    .collect()
            } else {
                rows.exact(name, &values).take(limit).collect()
            };
            let fails = || match is_range {
                true => meets_zero_byte(lower.iter().chain(&upper), &found),
                false => rows.between(name, &values, None, None).next().is_some(),
            };
            if fragile && fails() {
                return Err(Failure::ApplyFailed.into());
            }
            let row = |found: &Match| {
                json!({
                    "key_base64": found.key.to_base64(),
                    "payload_base64": found.row.payload.to_base64(),
                    "applied_cursor": applied_cursor(found.row.sequence),
                })
            };
            Ok(json!({"rows": Json::from_iter(found.iter().map(row))}))
        },
    )
}

/// Whether a range read has a zero byte in its bounds or in what it found.
pub(crate) fn meets_zero_byte<'a>(
    bounds: impl IntoIterator<Item = &'a Bound>,
    found: &[Match],
) -> bool {
    let has_zero = |value: &Value| value.content().contains(&0);
    bounds.into_iter().any(|bound| has_zero(&bound.value))
        || found.iter().flat_map(|found| found.values).any(has_zero)
}

pub(crate) fn iterate(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Iterate {
        store: String,
        after_key_base64: Option<String>,
        limit: Option<usize>,
    }
    let body: Iterate = request.json()?;
    let store = declared(state, request, &body.store, Action::Read)?;
    let after = Blob::from_base64(
        "after_key_base64",
        &body.after_key_base64.unwrap_or_default(),
    )?;
    let limit = body.limit.unwrap_or(MAX_ITERATE_ROWS).max(1);
    if limit > MAX_ITERATE_ROWS {
        return Err(Failure::TooLarge.into());
    }
    let has_budget = state.options.stores.iterate_budget;
    let (replica, _) = replica_on(state, request.node, store.store_id);
    let page: Vec<_> = replica.rows.after(&after).take(limit).collect();
    let last_key = page.last().map(|(key, _)| *key);
    if has_budget && exceeds_iterate_budget(&replica.rows, last_key.unwrap_or(&after)) {
        return Err(Failure::ApplyFailed.into());
    }
    let rows = page.iter().map(|(key, row)| {
        json!({
            "key_base64": key.to_base64(),
            "payload_base64": row.payload.to_base64(),
            "applied_seq": row.sequence,
        })
    });
    Ok(Reply::json(&json!({
        "store_id": store.store_id,
        "rows": Json::from_iter(rows),
        "next_key_base64": last_key.filter(|_| page.len() == limit).map(Blob::to_base64),
        "pinned_seq": replica.applied,
        "served_by": request.node.storage_name(),
    })))
}

/// The server finds each page by reading from the first key, with bytes stored as JSON numbers.
fn exceeds_iterate_budget(rows: &Rows, last_key: &Blob) -> bool {
    let mut spent = 0;
    rows.after(&[])
        .take_while(|(key, _)| *key <= last_key)
        .any(|(key, row)| {
            spent += serde_json::to_vec(&(key, &row.payload)).map_or(0, |json| json.len());
            spent > MAX_ITERATE_SCAN_BYTES
        })
}

pub(crate) fn journal_entries(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct JournalEntries {
        store: String,
        #[serde(default)]
        after_seq: usize,
        limit: Option<usize>,
    }
    #[derive(serde::Serialize)]
    struct Page<'a> {
        store_id: Uuid,
        entries: Vec<Entry<'a>>,
        committed_seq: u64,
    }
    #[derive(serde::Serialize)]
    struct Entry<'a> {
        sequence: usize,
        op: &'a super::Op,
        issued_at_ns: String,
    }
    let body: JournalEntries = request.json()?;
    let store = declared(state, request, &body.store, Action::Read)?;
    require_manual(&store)?;
    let limit = body
        .limit
        .unwrap_or(MAX_JOURNAL_PAGE_ENTRIES)
        .clamp(1, MAX_JOURNAL_PAGE_ENTRIES);
    let (_, committed_seq) = replica_on(state, request.node, store.store_id);
    let journal = &state.stores.entry(store.store_id).or_default().journal;
    let unread = journal
        .get(body.after_seq..committed_seq as usize)
        .unwrap_or_default();
    let entries = unread
        .iter()
        .take(limit)
        .enumerate()
        .map(|(index, entry)| Entry {
            sequence: body.after_seq + index + 1,
            op: &entry.op,
            issued_at_ns: entry.issued_at_ns.to_string(),
        });
    Ok(Reply::json(&Page {
        store_id: store.store_id,
        entries: entries.collect(),
        committed_seq,
    }))
}

fn applied_cursor(sequence: u64) -> String {
    format!("{sequence:020}")
}

/// A node's replica, and the highest sequence that the node knows to be committed.
fn replica_on(state: &mut State, node: NodeId, store_id: Uuid) -> (&Replica, u64) {
    let until_ns = state.replicated_until(node);
    let knows_all = state.options.stores.lag_is_reported && state.nodes.has_quorum(node);
    let store = state.stores.entry(store_id).or_default();
    let committed = store.current.applied;
    let replica = store.replica(node, until_ns);
    (
        replica,
        if knows_all {
            committed
        } else {
            replica.applied
        },
    )
}

/// Reads the contacted node's rows and adds the freshness fields. A strict read waits for that
/// node to apply what it knows of, and then tries the others.
fn serve(
    state: &mut State,
    request: &Request,
    store_id: Uuid,
    (strict, wait_ms): (bool, Option<u64>),
    read: impl Fn(&Rows) -> Result<Json>,
) -> Result<Reply> {
    let candidates: Vec<_> = [request.node]
        .into_iter()
        .chain(state.nodes.connected())
        .collect();
    for node in candidates {
        let (replica, committed) = replica_on(state, node, store_id);
        let behind = replica.applied < committed;
        if strict && behind {
            if strict_read_may_wait(request, wait_ms) {
                return Ok(Reply::pending());
            }
            continue;
        }
        let mut reply = read(&replica.rows)?;
        reply["store_id"] = json!(store_id);
        reply["applied_seq"] = json!(replica.applied);
        reply["committed_seq"] = json!(committed);
        reply["behind"] = json!(behind);
        reply["served_by"] = json!(node.storage_name());
        return Ok(Reply::json(&reply));
    }
    Err(
        ApiError::conflict("no replica has applied the committed sequence")
            .with_code("index_behind"),
    )
}
