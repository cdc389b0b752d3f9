//! The three nodes: which are up, who leads, and what each keeps for itself.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use foldhash::HashMap;
use uuid::Uuid;

use super::counters::Counters;
use super::records::Pacer;

/// One of the three nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(usize);

impl NodeId {
    pub const ALL: [Self; 3] = [Self(1), Self(2), Self(3)];

    pub fn new(number: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|node| node.0 == number)
    }

    /// 1, 2 or 3.
    pub fn number(self) -> usize {
        self.0
    }

    pub fn index(self) -> usize {
        self.0 - 1
    }

    /// The name in `/health` and among the cluster's members.
    pub fn member_name(self) -> String {
        format!("node{}", self.0)
    }

    /// The name in placements, `served_by` and demand.
    pub fn storage_name(self) -> String {
        format!("control-{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    #[default]
    Up,
    /// The process is gone and its port refuses connections.
    Stopped,
    /// The process lives, but neither clients nor peers reach it.
    Partitioned,
    /// Clients reach it, but its peers do not.
    Isolated,
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub url: String,
    pub link: Link,
    /// How far this node's copies trail their owners, by the cluster's clock.
    pub lag: Duration,
    /// How long a catalog change takes to reach it.
    pub catalog_lag: Duration,
    /// It has every change before this time, whatever its lag has since become.
    pub catalog_floor_ns: i64,
    pub is_voter: bool,
    /// When the node lost its peers, and the catalog revision that it had then.
    pub cut_off: Option<(i64, u64)>,
    pub counters: Counters,
    pub pacers: HashMap<Uuid, Pacer>,
    /// The Feeds and positions from which it can resume a read of several ranges without a rescan.
    pub recent_pages: VecDeque<(Uuid, u64)>,
}

#[derive(Debug)]
pub(crate) struct Nodes {
    nodes: [Node; 3],
    leader: Option<NodeId>,
    term: u64,
}

impl Nodes {
    pub fn new(urls: [String; 3]) -> Self {
        Self {
            nodes: urls.map(|url| Node {
                url,
                is_voter: true,
                ..Node::default()
            }),
            leader: Some(NodeId(1)),
            term: 1,
        }
    }

    /// The nodes that can reach each other.
    pub fn connected(&self) -> impl Iterator<Item = NodeId> {
        NodeId::ALL
            .into_iter()
            .filter(|node| self[*node].link == Link::Up)
    }

    /// How many nodes this one can see, itself included.
    pub fn peers_of(&self, node: NodeId) -> usize {
        match self[node].link {
            Link::Up => self.connected().count(),
            _ => 1,
        }
    }

    /// Whether this node is part of a majority, and so can commit.
    pub fn has_quorum(&self, node: NodeId) -> bool {
        self[node].link == Link::Up && self.leader.is_some()
    }

    /// `None` while there is no majority.
    pub fn leader(&self) -> Option<NodeId> {
        self.leader
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    /// The node that owns a resource: fixed by its id, and handed on while that node is away.
    pub fn owner(&self, resource: Uuid) -> NodeId {
        let home = usize::from(resource.as_bytes()[0]) % NodeId::ALL.len();
        let mut candidates = NodeId::ALL;
        candidates.rotate_left(home);
        let up = candidates.iter().find(|node| self[**node].link == Link::Up);
        *up.unwrap_or(&candidates[0])
    }

    /// Holds an election if the leader has gone or a majority has come back.
    pub fn elect(&mut self) {
        let can_lead = |node: &NodeId| self[*node].link == Link::Up && self[*node].is_voter;
        if self.connected().count() < 2 {
            self.leader = None;
        } else if self.leader.filter(can_lead).is_none() {
            let winner = NodeId::ALL.into_iter().find(can_lead);
            self.leader = winner;
            self.term += 1;
        }
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, node: NodeId) -> &mut Node {
        &mut self.nodes[node.index()]
    }
}
