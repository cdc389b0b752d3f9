//! Enrich: look each record up in a store, and attach the result as metadata.

use uuid::Uuid;

use super::drive::Output;
use crate::server::catalog::{Enrich, OnMiss};
use crate::server::feed::Record;
use crate::server::stores::{Blob, Store, Value, extract};

/// The enriched record, or `None` for a miss that is dropped.
pub(super) fn apply(
    enrich: &Enrich,
    store: &Store,
    record: &Record,
    feed_id: Uuid,
) -> Option<Output> {
    let value = extract(&enrich.key, record)
        .ok()
        .filter(|value| *value != Value::Null);
    let sequence = if value.is_some() {
        store.current.applied
    } else {
        0
    };
    let row = value.and_then(|value| look_up(enrich, store, value));

    let mut output = Output::copy_of(record, feed_id);
    let mut attach =
        |name: &str, bytes: &[u8]| output.metadata.insert(name.to_owned(), bytes.to_vec());
    attach("enrich.matched", row.is_some().to_string().as_bytes());
    attach("enrich.seq", sequence.to_string().as_bytes());
    match (row, enrich.on_miss) {
        (Some(payload), _) if !payload.is_empty() => _ = attach("enrich.payload", &payload),
        (None, OnMiss::Drop) => return None,
        (None, OnMiss::Quarantine) => {
            attach("enrich.quarantine", b"true");
            output.feed_id = enrich.quarantine_feed_id?;
        }
        _ => {}
    }
    Some(output)
}

fn look_up(enrich: &Enrich, store: &Store, value: Value) -> Option<Blob> {
    let rows = &store.current.rows;
    if let Some(name) = &enrich.named {
        return rows
            .exact(name, &[value])
            .next()
            .map(|found| found.row.payload.clone());
    }
    let row = match value {
        Value::Bool(flag) => rows.get(flag.to_string().as_bytes()),
        Value::I64(number) => rows.get(number.to_string().as_bytes()),
        other => rows.get(other.content()),
    };
    row.map(|row| row.payload.clone())
}
