//! Refuses, before anything is created, a field that the server would take for null.
//!
//! The server accepts any path. The record's type knows most of what is wrong with one, and the
//! Feed's latest records show the rest.

use std::time::Duration;

use super::field::{Field, INTEGER_TIME_HINT};
use crate::codec::{Form, RecordType};
use crate::feed::FeedRef;
use crate::{RawRecord, Result, Value, wire};

const SAMPLE_RECORDS: u64 = 16;
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);

/// What the server is to do with a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Index,
    NamedKey,
    Group,
    Sum,
}

/// Checks the `fields` of a new resource over `feed`.
pub(super) async fn check_new(
    feed: Option<&FeedRef>,
    record: &RecordType,
    fields: &[(Field, Purpose)],
) -> Result<()> {
    let sample = match feed {
        Some(feed) if fields.iter().any(|(field, _)| field.json_path().is_some()) => {
            latest_records(feed).await
        }
        _ => Vec::new(),
    };
    for (field, purpose) in fields {
        check_type(field, *purpose, record)?;
        // The type may be only a part of what others write.
        if !check_sample(field, *purpose, &sample)? && field.form(record)?.is_none() {
            return Err(field.refusal("is not in the payload's type"));
        }
    }
    Ok(())
}

/// A key may have the right to declare and not to read, so a failure gives no records.
async fn latest_records(feed: &FeedRef) -> Vec<RawRecord> {
    let request = wire::ReaderTemporaryFetch::new(feed.name.clone())
        .with_tail(true)
        .with_limit(SAMPLE_RECORDS);
    let call = feed.client.request(&request).deadline(SAMPLE_TIMEOUT);
    let page = call.send_page().await;
    page.map_or_else(|_| Vec::new(), |page| page.value.records.iter().collect())
}

pub(super) fn check_type(field: &Field, purpose: Purpose, record: &RecordType) -> Result<()> {
    if field.json_path().is_some() && record.payload.is_none() {
        return Err(field.refusal("needs JSON, and the Feed's codec writes another format"));
    }
    match (field.form(record)?, purpose) {
        (Some(Form::ForeignTime), Purpose::Index | Purpose::NamedKey) => {
            Err(field.refusal(format_args!(
                "holds a time whose JSON the server can neither order nor match; {INTEGER_TIME_HINT}"
            )))
        }
        (_, Purpose::Sum) if field.holds_bytes() => {
            Err(field.refusal("holds bytes, and the server sums only integers of the payload"))
        }
        (Some(form), Purpose::Sum) if !matches!(form, Form::Integer | Form::Any) => Err(field.refusal(
            "is not known to hold an integer, and the server skips each record that has anything \
             else there; keep an amount as an integer of a fixed unit, such as cents",
        )),
        _ => Ok(()),
    }
}

/// Whether any record has a value in the field.
fn check_sample(field: &Field, purpose: Purpose, sample: &[RawRecord]) -> Result<bool> {
    if field.json_path().is_none() {
        return Ok(true);
    }
    let (mut has_value, mut not_json) = (false, 0);
    for record in sample {
        let Some(member) = field.member_of(record.payload()) else {
            not_json += 1;
            continue;
        };
        let what = match &member {
            serde_json::Value::String(_) => "text".to_owned(),
            serde_json::Value::Array(_) => "an array".to_owned(),
            serde_json::Value::Object(_) => "an object".to_owned(),
            scalar => scalar.to_string(),
        };
        let what = format!("{what} in the record {}", record.cursor());
        match (Value::from_json(member), purpose) {
            (Some(Value::Null), _) => {}
            (None, _) => return Err(field.unextractable(what)),
            (Some(Value::Text(_) | Value::Bool(_)), Purpose::Sum) => {
                return Err(field.refusal(format_args!(
                    "holds {what}, and the server sums only integers"
                )));
            }
            _ => has_value = true,
        }
    }
    // One such payload stalls an Index. Stores and Pipes pass over it.
    if not_json > 0 && (purpose == Purpose::Index || not_json == sample.len()) {
        return Err(field.refusal("needs JSON, and the Feed has payloads that are not JSON"));
    }
    Ok(has_value)
}
