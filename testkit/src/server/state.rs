//! Everything that the cluster knows, behind one lock.

use super::catalog::{Catalog, CatalogHistory, Outcomes};
use super::counters::Counters;
use super::demand::Demand;
use super::error::{ApiError, Result};
use super::feed::Logs;
use super::indexes::Indexes;
use super::memory::Memory;
use super::nodes::{Link, NodeId, Nodes};
use super::pipes::Schedule;
use super::request::Request;
use super::routes;
use super::stores::Stores;
use super::subscriptions::Subscriptions;
use crate::clock::{Clock, nanos};
use crate::options::Options;

#[derive(Debug)]
pub(crate) struct State {
    pub options: Options,
    /// The BLAKE3 hash of the bootstrap key.
    pub bootstrap_key: blake3::Hash,
    pub clock: Clock,
    pub memory: Memory,
    pub nodes: Nodes,
    /// As the leader has it. See [`catalog_on`](Self::catalog_on) for the other nodes.
    pub catalog: Catalog,
    pub catalog_history: CatalogHistory,
    pub outcomes: Outcomes,
    pub logs: Logs,
    pub stores: Stores,
    pub indexes: Indexes,
    pub subscriptions: Subscriptions,
    pub pipes: Schedule,
    pub demand: Demand,
    /// When the background work last ran. It runs before each request, so this is also when
    /// any declaration that it has yet to notice was made.
    pub background_ran_ns: i64,
    /// When history policies were last enforced.
    pub retention_ran_ns: i64,
    /// The load that feedback reports, from 0 to 1.
    pub pressure: f64,
}

impl State {
    pub fn new(options: Options, api_key: &str, memory_limit: usize, urls: [String; 3]) -> Self {
        Self {
            options,
            bootstrap_key: blake3::hash(api_key.as_bytes()),
            clock: Clock::default(),
            memory: Memory::new(memory_limit),
            nodes: Nodes::new(urls),
            catalog: Catalog::default(),
            catalog_history: CatalogHistory::default(),
            outcomes: Outcomes::default(),
            logs: Logs::default(),
            stores: Stores::default(),
            indexes: Indexes::default(),
            subscriptions: Subscriptions::default(),
            pipes: Schedule::default(),
            demand: Demand::default(),
            background_ran_ns: 0,
            retention_ran_ns: 0,
            pressure: 0.0,
        }
    }

    pub fn now_ns(&self) -> i64 {
        self.clock.now_ns()
    }

    /// The 503 of a node that cannot reach a majority.
    pub fn require_quorum(&self, request: &Request) -> Result<()> {
        if self.nodes.has_quorum(request.node) {
            return Ok(());
        }
        Err(ApiError::unavailable(
            "a majority of replicas is unreachable from this Node",
        ))
    }

    /// The latest commit time that a node has copied; `None` if it has everything.
    pub fn replicated_until(&self, node: NodeId) -> Option<i64> {
        let node = &self.nodes[node];
        let lagging = (!node.lag.is_zero()).then(|| self.now_ns().saturating_sub(nanos(node.lag)));
        let cut_off = node.cut_off.map(|(time, _)| time);
        lagging.into_iter().chain(cut_off).min()
    }

    /// Does the work that has fallen due. Nothing commits without a majority.
    pub fn run_background(&mut self) {
        if self.nodes.leader().is_some() {
            for job in routes::BACKGROUND {
                job(self);
            }
        }
    }

    pub fn set_link(&mut self, id: NodeId, link: Link) {
        let cut_off = (self.now_ns(), self.catalog.revision);
        let node = &mut self.nodes[id];
        node.link = link;
        node.cut_off = (link != Link::Up).then(|| node.cut_off.unwrap_or(cut_off));
        if link == Link::Stopped {
            node.counters = Counters::default();
            node.pacers.clear();
            node.recent_pages.clear();
            for forget in routes::ON_STOP {
                forget(self, id);
            }
        }
        self.nodes.elect();
    }
}
