//! `POST /v1/indexes/query` and `GET INDEX`.

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::build::FIELDS;
use crate::server::auth::Action;
use crate::server::catalog::IndexStage;
use crate::server::error::{ApiError, Result};
use crate::server::limits::{MAX_INDEX_RESULT_BYTES, MAX_QUERY_ROWS};
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;
use crate::server::stores::{
    Bound, Match, Rows, TypedValue, Value, meets_zero_byte, strict_read_may_wait, untag,
};

/// The typed command `get_index`.
#[derive(Debug, Deserialize)]
pub(crate) struct GetIndex {
    #[serde(flatten)]
    query: Query,
    predicate: Predicate,
}

impl GetIndex {
    pub fn index(&self) -> &str {
        &self.query.index
    }
}

#[derive(Debug, Deserialize)]
struct Query {
    index: String,
    limit: Option<usize>,
    #[serde(default)]
    strict: bool,
    wait_ms: Option<u64>,
}

/// What to find, in the form of the typed command.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Predicate {
    Exact {
        values: Vec<Value>,
    },
    Prefix {
        #[serde(default)]
        leading: Vec<Value>,
        partial_text: Option<String>,
    },
    Range {
        #[serde(default)]
        leading: Vec<Value>,
        lower: Bound,
        upper: Bound,
    },
}

/// The same in the form of the query route.
#[derive(Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
enum Mode {
    Exact {
        values: Vec<TypedValue>,
    },
    Prefix {
        #[serde(default)]
        leading: Vec<TypedValue>,
        partial_text: Option<String>,
    },
    Range {
        #[serde(default)]
        leading: Vec<TypedValue>,
        lower: Bound<TypedValue>,
        upper: Bound<TypedValue>,
    },
}

pub(crate) fn query(state: &mut State, request: &Request) -> Result<Reply> {
    let (query, mode): (Query, Mode) = (request.json()?, request.json()?);
    let caller = state.authenticate(request)?;
    if state.catalog.indexes.named(&query.index).is_some() {
        state.permit(caller, Action::Read, &query.index)?;
    }
    let predicate = match mode {
        Mode::Exact { values } => Predicate::Exact {
            values: untag(values)?,
        },
        Mode::Prefix {
            leading,
            partial_text,
        } => Predicate::Prefix {
            leading: untag(leading)?,
            partial_text,
        },
        Mode::Range {
            leading,
            lower,
            upper,
        } => Predicate::Range {
            leading: untag(leading)?,
            lower: lower.untag()?,
            upper: upper.untag()?,
        },
    };
    let result = run(state, request, &query, &predicate)?;
    Ok(result.map_or_else(Reply::pending, |result| Reply::json(&result)))
}

pub(crate) fn get_index(
    state: &mut State,
    request: &Request,
    command: &GetIndex,
) -> Result<Option<Json>> {
    run(state, request, &command.query, &command.predicate)
}

/// `None` while a strict query waits for the Index to catch up.
fn run(
    state: &mut State,
    request: &Request,
    query: &Query,
    predicate: &Predicate,
) -> Result<Option<Json>> {
    let name = &query.index;
    let is_known_here = state.catalog_on(request.node).indexes.named(name).is_some();
    // Each node builds its own copy, so one that lags is ready later.
    let copied_ns = state.replicated_until(request.node).unwrap_or(i64::MAX);
    let index = state
        .catalog
        .indexes
        .named(name)
        .filter(|_| is_known_here)
        .ok_or_else(|| {
            ApiError::new(
                StatusCode::NOT_FOUND,
                format!("Index does not exist: {name}"),
            )
            .with_code("index_not_found")
        })?;
    let (IndexStage::Active { generation }, Some(built)) = (
        index.stage,
        state
            .indexes
            .get(&index.index_id)
            .filter(|built| built.finished_ns <= copied_ns),
    ) else {
        let message = format!("Index {name} is not active; wait for a rebuild to finish");
        return Err(ApiError::conflict(message).with_code("index_not_ready"));
    };
    predicate.check_width(index.fields.len())?;
    let limit = query.limit.unwrap_or(256);
    if !(1..=MAX_QUERY_ROWS).contains(&limit) {
        return Err(ApiError::bad_request(format!(
            "limit must be between 1 and {MAX_QUERY_ROWS}"
        )));
    }
    let lacking = state
        .logs
        .get(index.feed_id)
        .and_then(|log| built.backlog(log).next());
    if query.strict && lacking.is_some() {
        if strict_read_may_wait(request, query.wait_ms) {
            return Ok(None);
        }
        return Err(
            ApiError::conflict("no Node's Index has reached the end of the Feed")
                .with_code("index_behind"),
        );
    }

    let found = predicate.find(&built.rows, limit);
    if let Predicate::Range { lower, upper, .. } = predicate
        && state.options.stores.fragile_range_reads
        && meets_zero_byte([lower, upper], &found)
    {
        let error = ApiError::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "an Index entry does not match its row",
        );
        return Err(error.with_code("index_corrupt"));
    }
    if found
        .iter()
        .map(|found| found.key.len() + found.row.payload.len())
        .sum::<usize>()
        > MAX_INDEX_RESULT_BYTES
    {
        return Err(ApiError::bad_request(
            "the result exceeds 16 MiB; lower the limit",
        ));
    }
    let rows = found.iter().map(|found| {
        json!({
            "key_base64": found.key.to_base64(),
            "payload_base64": found.row.payload.to_base64(),
            "conflicted": false,
        })
    });
    let (truncated, behind) = (found.len() == limit, lacking.is_some());
    let result = json!({
        "index": name,
        "index_id": index.index_id,
        "generation": generation,
        "rows": Json::from_iter(rows),
        "applied_cursor": built.applied_cursor,
        "target_cursor": lacking.map(|record| record.cursor.as_str()).or(built.applied_cursor.as_deref()),
        "behind": behind,
        "truncated": truncated,
        "served_by": request.node.storage_name(),
    });
    let (mode, mode_counter) = predicate.mode();
    state
        .demand
        .telemetry(request.node, index.index_id)
        .add("queries", 1)
        .add(mode_counter, 1)
        .add("rows_returned", found.len())
        .add("truncated_queries", truncated.into())
        .add("served_behind", behind.into())
        .set("last_mode", mode)
        .set("last_query_at_ns", state.clock.now_ns());
    Ok(Some(result))
}

impl Predicate {
    /// The mode's name, and the demand counter for it.
    fn mode(&self) -> (&'static str, &'static str) {
        match self {
            Self::Exact { .. } => ("exact", "exact_queries"),
            Self::Prefix { .. } => ("prefix", "prefix_queries"),
            Self::Range { .. } => ("range", "range_queries"),
        }
    }

    fn check_width(&self, fields: usize) -> Result<()> {
        match self {
            Self::Exact { values } if values.len() != fields => {
                Err(ApiError::bad_request(format!(
                    "an exact lookup needs {fields} values, one per field, and got {}",
                    values.len()
                )))
            }
            Self::Prefix { leading, .. } | Self::Range { leading, .. }
                if leading.len() >= fields =>
            {
                Err(ApiError::bad_request(format!(
                    "{} leading values leave none of the {fields} fields to search",
                    leading.len()
                )))
            }
            _ => Ok(()),
        }
    }

    fn find<'a>(&'a self, rows: &'a Rows, limit: usize) -> Vec<Match<'a>> {
        match self {
            Self::Exact { values } => rows.exact(FIELDS, values).take(limit).collect(),
            Self::Range {
                leading,
                lower,
                upper,
            } => rows
                .between(FIELDS, leading, Some(lower), Some(upper))
                .take(limit)
                .collect(),
            Self::Prefix {
                leading,
                partial_text: None,
            } => rows
                .between(FIELDS, leading, None, None)
                .take(limit)
                .collect(),
            Self::Prefix {
                leading,
                partial_text: Some(start),
            } => {
                let continues = |found: &Match| matches!(found.values.strip_prefix(&leading[..]), Some([Value::Text(text), ..]) if text.starts_with(start));
                let first = [&leading[..], &[Value::Text(start.clone())]].concat();
                rows.scan(FIELDS, first)
                    .take_while(continues)
                    .take(limit)
                    .collect()
            }
        }
    }
}
