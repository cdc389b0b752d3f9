//! Earlier states of the catalog, kept for the nodes whose copies are behind.

use std::collections::VecDeque;
use std::time::Duration;

use super::Catalog;
use crate::clock::nanos;
use crate::server::nodes::NodeId;
use crate::server::state::State;

/// Each state with the time at which it was replaced, oldest first. Empty while no node is behind.
pub(crate) type CatalogHistory = VecDeque<(i64, Catalog)>;

impl State {
    /// The catalog as a node has it.
    pub fn catalog_on(&self, node: NodeId) -> &Catalog {
        let history = &self.catalog_history;
        let earlier = self.catalog_copied_until(node).and_then(|until_ns| {
            history.get(history.partition_point(|(replaced_ns, _)| *replaced_ns < until_ns))
        });
        earlier.map_or(&self.catalog, |(_, catalog)| catalog)
    }

    /// Changes a node's lag. It loses nothing that it already has.
    pub fn set_catalog_lag(&mut self, node: NodeId, lag: Duration) {
        let floor_ns = self
            .catalog_copied_until(node)
            .unwrap_or_else(|| self.now_ns());
        let node = &mut self.nodes[node];
        (node.catalog_lag, node.catalog_floor_ns) = (lag, floor_ns);
    }

    /// Keeps the present catalog for any node that will miss the next change. Call it before each.
    pub fn preserve_catalog(&mut self) {
        let copied = NodeId::ALL.map(|node| self.catalog_copied_until(node));
        let Some(oldest_ns) = copied.into_iter().flatten().min() else {
            return self.catalog_history.clear();
        };
        let history = &mut self.catalog_history;
        history.drain(..history.partition_point(|(replaced_ns, _)| *replaced_ns < oldest_ns));
        let newest_ns = history.back().map(|(replaced_ns, _)| *replaced_ns);
        // A node that is cut off needs only the first state that it missed.
        let is_needed = NodeId::ALL
            .into_iter()
            .map(|id| &self.nodes[id])
            .any(|node| {
                !node.catalog_lag.is_zero()
                    || node
                        .cut_off
                        .is_some_and(|(time_ns, _)| newest_ns < Some(time_ns))
            });
        if is_needed {
            history.push_back((self.clock.now_ns(), self.catalog.clone()));
        }
    }

    /// The time before which a node has every change; `None` if it has them all.
    fn catalog_copied_until(&self, node: NodeId) -> Option<i64> {
        let node = &self.nodes[node];
        let lagging = (!node.catalog_lag.is_zero()).then(|| {
            self.now_ns()
                .saturating_sub(nanos(node.catalog_lag))
                .max(node.catalog_floor_ns)
        });
        lagging
            .into_iter()
            .chain(node.cut_off.map(|(time_ns, _)| time_ns))
            .min()
    }
}
