//! What each node reports about its own traffic, its peers and the cluster's health.

mod hot_keys;
mod load;
mod node;
mod resources;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::Value as Json;
use uuid::Uuid;

pub(crate) use hot_keys::hot_keys;
pub(crate) use load::sample_load;
pub(crate) use node::{explain, members, metrics};
pub(crate) use resources::{feeds, indexes, pipes, readers, subscriptions};

use super::nodes::NodeId;
use super::state::State;

#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// For each node, the Subscriptions, Indexes and Pipes that it has served, by id.
    served: [HashMap<Uuid, Telemetry>; 3],
    load: load::Load,
}

impl Demand {
    pub fn telemetry(&mut self, node: NodeId, resource: Uuid) -> &mut Telemetry {
        self.served[node.index()].entry(resource).or_default()
    }
}

/// Counters are kept in memory only, so they restart with their node.
pub(crate) fn forget_node(state: &mut State, node: NodeId) {
    state.demand.served[node.index()].clear();
}

/// One resource's counters and latest values, under their names on the wire.
#[derive(Clone, Debug, Default)]
pub(crate) struct Telemetry(BTreeMap<&'static str, Json>);

impl Telemetry {
    pub fn add(&mut self, counter: &'static str, amount: usize) -> &mut Self {
        self.set(counter, self.count(counter).saturating_add(amount as u64))
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<Json>) -> &mut Self {
        self.0.insert(name, value.into());
        self
    }

    pub fn unset(&mut self, name: &str) {
        self.0.remove(name);
    }

    fn count(&self, counter: &str) -> u64 {
        self.0.get(counter).and_then(Json::as_u64).unwrap_or(0)
    }
}
