//! The format of this crate's registers, and the named keys through which instances are found.
//!
//! A value is one byte, the format, and then JSON.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use whitewater_client::codec::{Codec, Json, NamedKeyDef};
use whitewater_client::{Bytes, CodecError, NamedKey, Value, WwCodec};
use whitewater_kv::Registers;
use whitewater_kv::register::Query;

use crate::graph::Graph;
use crate::id::{Version, fingerprint};
use crate::machine::State;
use crate::schedule::Schedule;
use crate::time::Millis;

/// Format 2 only adds fields, but a reader of format 1 would drop them when it wrote the row.
const INSTANCE_FORMAT: u8 = 2;
const CATALOG_FORMAT: u8 = 1;
/// Stands for the status `running` while a task is blocked.
const BLOCKED: &str = "blocked";

/// Instances with a task on offer: workflow, lane, and since when.
///
/// A row has one value per key, but may have tasks on several queues. So its lane stands for the
/// whole set of steps on offer. A worker that has no use for one row has none for that row's lane,
/// and passes over all of it at once. Suspects run one at a time, so they have lanes of their own.
pub(super) const READY: NamedKey<State, String> = NamedKey::new("ready", false);
/// Instances that time will change, by when.
pub(super) const DUE: NamedKey<State, i64> = NamedKey::new("due", false);
/// Every instance: status, workflow, and when it started.
const LISTED: NamedKey<State, String> = NamedKey::new("listed", false);

/// The text values that begin with certain parts. A tab ends a part, and no name has one.
pub(crate) struct Prefix(String);

impl Prefix {
    pub fn workflow(workflow: &str) -> Self {
        Self(workflow.to_owned())
    }

    pub fn lane(state: &State) -> Self {
        let mut steps: Vec<_> = state
            .offers()
            .map(|offer| (offer.at as u64).to_be_bytes())
            .collect();
        steps.sort_unstable();
        steps.dedup();
        let lane = fingerprint(
            "lane",
            &[state.version.to_string().as_bytes(), steps.as_flattened()],
        );
        let suspect = if state.offers().any(|offer| offer.is_suspect) {
            "?"
        } else {
            ""
        };
        Self(format!("{}\t{lane}{suspect}", state.workflow))
    }

    pub fn blocked(workflow: Option<&str>) -> Self {
        Self::listing(BLOCKED, workflow)
    }

    pub fn listing(status: impl std::fmt::Display, workflow: Option<&str>) -> Self {
        Self(workflow.map_or_else(
            || status.to_string(),
            |workflow| format!("{status}\t{workflow}"),
        ))
    }

    /// The instances whose listings begin with it.
    pub fn listed(&self, instances: &Registers<Uuid, State>) -> Query<Uuid, State, ()> {
        instances.query(LISTED).range(self.start()..self.end())
    }

    /// Sorts below all of them.
    fn start(&self) -> String {
        format!("{}\t", self.0)
    }

    /// Sorts above all of them, and below whatever follows.
    pub fn end(&self) -> String {
        format!("{}\n", self.0)
    }

    fn at(&self, time: Millis) -> Value {
        Value::Text(format!("{}{time:016x}", self.start()))
    }
}

pub(super) fn due_value(time: Millis) -> i64 {
    time.try_into().unwrap_or(i64::MAX)
}

impl WwCodec for State {
    const NAMED_KEYS: &'static [NamedKeyDef] = &[READY.def(), DUE.def(), LISTED.def()];

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        encode(INSTANCE_FORMAT, self, out)
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        decode(INSTANCE_FORMAT, &bytes)
    }

    fn named_values(&self) -> Vec<Value> {
        let since = self.offers().map(|offer| offer.since).min();
        let listing = if self.is_blocked() {
            Prefix::blocked(Some(&self.workflow))
        } else {
            Prefix::listing(self.status.kind(), Some(&self.workflow))
        };
        vec![
            since.map_or(Value::Null, |since| Prefix::lane(self).at(since)),
            self.due()
                .map_or(Value::Null, |due| Value::I64(due_value(due))),
            listing.at(self.started_at),
        ]
    }
}

/// A register of the catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    /// At `stores`: how many stores the instances are spread over.
    Stores(usize),
    /// At `versions/<workflow>`, the latest last.
    Versions(Vec<Version>),
    /// At `graph/<version>`.
    Graph(Graph),
    /// At `schedules`, by name.
    Schedules(BTreeMap<String, Schedule>),
}

impl WwCodec for Record {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        encode(CATALOG_FORMAT, self, out)
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        decode(CATALOG_FORMAT, &bytes)
    }
}

fn encode<T: Serialize + DeserializeOwned>(
    format: u8,
    value: &T,
    out: &mut Vec<u8>,
) -> Result<(), CodecError> {
    out.push(format);
    Json.encode(value, out)
}

fn decode<T: Serialize + DeserializeOwned>(
    latest_format: u8,
    bytes: &Bytes,
) -> Result<T, CodecError> {
    match bytes.first() {
        Some(format) if (1..=latest_format).contains(format) => Json.decode(bytes.slice(1..)),
        _ => Err(CodecError::new(format!(
            "this whitewater-workflow reads such rows up to format {latest_format}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Node;

    #[test]
    fn golden_catalog_rows() {
        let rows = [
            (Record::Stores(4), r#"{"stores":4}"#),
            (
                Record::Versions(vec!["00000000000000ff".parse().unwrap()]),
                r#"{"versions":["00000000000000ff"]}"#,
            ),
            (
                Record::Graph(Graph::new("w").then(Node::step("a"))),
                r#"{"graph":{"format":2,"name":"w","nodes":[{"step":"a"}]}}"#,
            ),
            (
                Record::Schedules([("s".into(), Schedule::new("s", "0 9 * * *", "w"))].into()),
                r#"{"schedules":{"s":{"name":"s","cron":"0 9 * * *","time_zone":"UTC","workflow":"w","skips_missed":false,"next":null,"context":{}}}}"#,
            ),
        ];
        for (record, json) in rows {
            let mut bytes = Vec::new();
            record.encode(&mut bytes).unwrap();
            assert_eq!(bytes, [b"\x01", json.as_bytes()].concat());
            assert_eq!(Record::decode(bytes.into()).unwrap(), record);
        }
        assert!(Record::decode(Bytes::from_static(b"\x02{\"stores\":4}")).is_err());
    }
}
