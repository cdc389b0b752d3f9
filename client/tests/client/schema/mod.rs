//! Payload contracts.

mod check;
mod publish;
#[cfg(feature = "registry")]
mod registry;

use serde::{Deserialize, Serialize};
use whitewater_client::schema::{self, JsonSchema};
use whitewater_client::{Timestamp, assert_schema_snapshot};

/// An order that was placed.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    id: uuid::Uuid,
    placed: Timestamp,
    note: Option<String>,
}

const SNAPSHOT: &str = include_str!("snapshots/client__schema__order.snap");

#[test]
fn order() {
    assert_schema_snapshot!(Order);
    assert_schema_snapshot!(Vec<bool>, "named");
}

#[test]
fn a_snapshot_reads_back_however_it_was_saved() {
    let from_windows = format!("\u{feff}{}\r\n", SNAPSHOT.replace('\n', " \r\n"));
    for text in [SNAPSHOT, &from_windows, &SNAPSHOT.replace('\n', "\r")] {
        assert_eq!(schema::from_snapshot(text).unwrap(), schema::of::<Order>());
    }
    let error = |text| schema::from_snapshot(text).unwrap_err().to_string();
    assert!(error("{}").contains("no header"));
    assert!(error("---\nsource: a\n---\n{\n!").contains("line 5 column 1"));
}
