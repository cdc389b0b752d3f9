//! Finding records: by a scan with filters, or by cursor.

use base64::Engine;
use serde::Deserialize;
use serde_json::json;

use super::scan::{Page, View, feed_for, unknown_cursor};
use crate::server::auth::Action;
use crate::server::error::{ApiError, Result};
use crate::server::feed::{Record, base64};
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

const DEFAULT_MATCHES: usize = 64;
const MAX_MATCHES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    feed: String,
    key_base64: Option<String>,
    from_event_time_ns: Option<String>,
    to_event_time_ns: Option<String>,
    metadata_key: Option<String>,
    metadata_value_base64: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

impl Search {
    /// A test that all the given filters match.
    fn filter(&self) -> Result<impl Fn(&Record) -> bool> {
        let invalid = |field| ApiError::bad_request(format!("{field} is malformed"));
        let bytes = |field, text: &Option<String>| {
            text.as_ref()
                .map(|text| base64().decode(text).map_err(|_| invalid(field)))
                .transpose()
        };
        let time = |field, text: &Option<String>| {
            text.as_ref()
                .map(|text| text.parse::<i64>().map_err(|_| invalid(field)))
                .transpose()
        };
        let key = bytes("key_base64", &self.key_base64)?;
        let value = bytes("metadata_value_base64", &self.metadata_value_base64)?;
        let from = time("from_event_time_ns", &self.from_event_time_ns)?;
        let to = time("to_event_time_ns", &self.to_event_time_ns)?;
        let name = self.metadata_key.as_deref();
        let times = from.unwrap_or(i64::MIN)..=to.unwrap_or(i64::MAX);
        let problem = match name {
            None if value.is_some() => Some("metadata_value_base64 needs metadata_key"),
            None if key.is_none() && from.or(to).is_none() => {
                Some("search requires at least one filter")
            }
            Some("") => Some("metadata_key is empty"),
            _ => times
                .is_empty()
                .then_some("from_event_time_ns is above to_event_time_ns"),
        };
        if let Some(problem) = problem {
            return Err(ApiError::bad_request(problem));
        }
        Ok(move |record: &Record| {
            let is_wanted = |(found, bytes): (&str, &[u8])| {
                name == Some(found) && value.as_ref().is_none_or(|value| value == bytes)
            };
            times.contains(&record.event_time_ns)
                && key.as_ref().is_none_or(|key| key == record.key())
                && (name.is_none() || record.metadata().any(is_wanted))
        })
    }
}

pub(crate) fn search(state: &mut State, request: &Request) -> Result<Reply> {
    let query: Search = request.query()?;
    let feed = feed_for(state, request, Action::Read, &query.feed)?;
    let is_match = query.filter()?;
    let view = View::new(state, request, feed)?;
    let limit = query.limit.unwrap_or(DEFAULT_MATCHES).clamp(1, MAX_MATCHES);
    let max_scanned = state.options.limits.max_logical_read_frames;
    let mut unread = view
        .log
        .between(view.position_after(query.after.as_deref())?, view.end);
    let (mut page, mut scanned, mut last) = (Page::default(), 0, None);
    let exhausted = loop {
        if page.records.len() == limit || scanned == max_scanned {
            break false;
        }
        let Some(record) = unread.next() else {
            break true;
        };
        (scanned, last) = (scanned + 1, Some(record.cursor.as_str()));
        page.records.extend(is_match(record).then_some(record));
    };
    let rest = json!({ "scanned": scanned, "exhausted": exhausted, "next_after": last.filter(|_| !exhausted) });
    Ok(view.json_object(&page, &rest))
}

pub(crate) fn lookup(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Lookup {
        feed: String,
        cursor: String,
    }
    let query: Lookup = request.query()?;
    let feed = feed_for(state, request, Action::Read, &query.feed)?;
    let view = View::new(state, request, feed)?;
    let record = view
        .log
        .find(&query.cursor)
        .filter(|record| record.position < view.end);
    Ok(view.json_record(record.ok_or_else(unknown_cursor)?))
}
