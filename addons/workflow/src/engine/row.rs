//! The format of this crate's registers, and the named keys through which instances are found.
//!
//! A value is one byte, the format, and then JSON.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use whitewater_client::codec::NamedKeyDef;
use whitewater_client::codec::{Codec, Json};
use whitewater_client::{Bytes, CodecError, NamedKey, Value, WwCodec};

use crate::graph::Graph;
use crate::id::{Version, fingerprint};
use crate::machine::State;
use crate::status::StatusKind;
use crate::time::Millis;

const FORMAT: u8 = 1;

/// Instances with a task on offer: workflow, lane, and since when.
///
/// A row has one value per key, but may have tasks on several queues. So its lane stands for the
/// whole set of steps on offer. A worker that has no use for one row has none for that row's lane,
/// and passes over all of it at once.
pub(super) const READY: NamedKey<State, String> = NamedKey::new("ready", false);
/// Instances that time will change, by when.
pub(super) const DUE: NamedKey<State, i64> = NamedKey::new("due", false);
/// Every instance: status, workflow, and when it started.
pub(crate) const LISTED: NamedKey<State, String> = NamedKey::new("listed", false);

/// The text values that begin with certain parts. A tab ends a part, and no name has one.
pub(crate) struct Prefix(String);

impl Prefix {
    pub fn workflow(workflow: &str) -> Self {
        Self(workflow.to_owned())
    }

    pub fn lane(state: &State) -> Self {
        let mut steps: Vec<_> = state
            .offers()
            .map(|(at, _)| (at as u64).to_be_bytes())
            .collect();
        steps.sort_unstable();
        steps.dedup();
        let lane = fingerprint(
            "lane",
            &[state.version.to_string().as_bytes(), steps.as_flattened()],
        );
        Self(format!("{}\t{lane}", state.workflow))
    }

    pub fn listing(status: StatusKind, workflow: Option<&str>) -> Self {
        Self(workflow.map_or_else(
            || status.to_string(),
            |workflow| format!("{status}\t{workflow}"),
        ))
    }

    /// Sorts below all of them.
    pub fn start(&self) -> String {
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
        encode(self, out)
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        decode(&bytes)
    }

    fn named_values(&self) -> Vec<Value> {
        let since = self.offers().map(|(_, since)| since).min();
        vec![
            since.map_or(Value::Null, |since| Prefix::lane(self).at(since)),
            self.due()
                .map_or(Value::Null, |due| Value::I64(due_value(due))),
            Prefix::listing(self.status.kind(), Some(&self.workflow)).at(self.started_at),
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
}

impl WwCodec for Record {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        encode(self, out)
    }

    fn decode(bytes: Bytes) -> Result<Self, CodecError> {
        decode(&bytes)
    }
}

fn encode<T: Serialize + DeserializeOwned>(value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
    out.push(FORMAT);
    Json.encode(value, out)
}

fn decode<T: Serialize + DeserializeOwned>(bytes: &Bytes) -> Result<T, CodecError> {
    match bytes.first() {
        Some(&FORMAT) => Json.decode(bytes.slice(1..)),
        _ => Err(CodecError::new(format!(
            "this whitewater-workflow reads only rows of format {FORMAT}"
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
                r#"{"graph":{"format":1,"name":"w","nodes":[{"step":"a"}]}}"#,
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
