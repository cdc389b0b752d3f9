//! Open maps of counters, and how those of several nodes add up.

use std::collections::BTreeMap;

use serde_json::Value;

/// Counters, gauges and notes by the server's names, such as `fetch_records` or `last_error`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Counters(BTreeMap<String, Value>);

impl Counters {
    /// The counter called `name`, or 0 if there is none.
    pub fn count(&self, name: &str) -> u64 {
        self.get(name).and_then(Value::as_u64).unwrap_or(0)
    }

    /// The note called `name`.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// The entry called `name`, of whatever type.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Every entry, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Adds another node's counters. A gauge or note is that of the node which was active last,
    /// or else the greater.
    pub(super) fn add(&mut self, other: &Self) {
        let recency = other.last_active().cmp(&self.last_active());
        // A note that only the earlier node has, such as its last error, is outdated too.
        let is_note = |name: &str| name.starts_with("last_");
        self.0.retain(|name, _| !(recency.is_gt() && is_note(name)));
        for (name, theirs) in other
            .0
            .iter()
            .filter(|(name, _)| !(recency.is_lt() && is_note(name)))
        {
            let ours = self.0.entry(name.clone()).or_insert(Value::Null);
            match (ours.as_u64(), theirs.as_u64()) {
                (Some(a), Some(b)) if !is_gauge(name) => *ours = a.saturating_add(b).into(),
                (a, b) if ours.is_null() || recency.then(b.cmp(&a)).is_gt() => {
                    *ours = theirs.clone()
                }
                _ => {}
            }
        }
    }

    /// Works out a Domain's gauges from those of its resources, which run on different nodes.
    pub(super) fn sum_gauges_of<'a>(&mut self, resources: impl Iterator<Item = &'a Self> + Clone) {
        for (name, sum) in self
            .0
            .iter_mut()
            .filter(|(name, _)| name.starts_with("pane_"))
        {
            let gauge = format!("{name}_last");
            let parts = resources.clone().map(|resource| resource.count(&gauge));
            *sum = parts.fold(0, u64::saturating_add).into();
        }
    }

    fn last_active(&self) -> Option<i64> {
        self.iter()
            .filter(|(name, _)| name.ends_with("_at_ns"))
            .filter_map(|(_, at)| at.as_i64())
            .max()
    }
}

/// Whether `name` describes the resource, and so is the same on every node that knows it.
fn is_gauge(name: &str) -> bool {
    const RESOURCE_COUNTS: [&str; 5] = ["feeds", "readers", "subscriptions", "indexes", "pipes"];
    RESOURCE_COUNTS.contains(&name)
        || name == "members_active"
        || ["last_", "pane_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

impl From<BTreeMap<String, Value>> for Counters {
    fn from(entries: BTreeMap<String, Value>) -> Self {
        Self(entries)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn counters(value: Value) -> Counters {
        Counters(serde_json::from_value(value).unwrap())
    }

    #[test]
    fn counters_add_up_and_gauges_come_from_the_latest_node() {
        let old = counters(
            json!({"acks": 2, "novel": 1, "members_active": 5, "last_op": "ack", "last_op_at_ns": 10}),
        );
        let new = counters(
            json!({"acks": 3, "novel": 1, "members_active": 2, "last_op": "join", "last_op_at_ns": 20}),
        );
        let sum = counters(
            json!({"acks": 5, "novel": 2, "members_active": 2, "last_op": "join", "last_op_at_ns": 20}),
        );
        for (mut first, second) in [(old.clone(), &new), (new.clone(), &old)] {
            first.add(second);
            assert_eq!(first, sum);
        }
    }

    #[test]
    fn an_error_of_a_pipes_earlier_node_is_forgotten() {
        let failed = counters(json!({"failed": 1, "last_error": "x", "last_drive_at_ns": 10}));
        let healthy = counters(json!({"failed": 0, "last_drive_at_ns": 20}));
        for (mut first, second) in [(failed.clone(), &healthy), (healthy.clone(), &failed)] {
            first.add(second);
            assert_eq!(
                first,
                counters(json!({"failed": 1, "last_drive_at_ns": 20}))
            );
        }
    }

    #[test]
    fn resource_counts_are_not_added() {
        let mut total = Counters::default();
        for pipes in [2, 3, 2] {
            total.add(&counters(json!({"pipes": pipes, "drives": u64::MAX})));
        }
        assert_eq!((total.count("pipes"), total.count("drives")), (3, u64::MAX));
    }
}
