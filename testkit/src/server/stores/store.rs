//! One store's journal, and the rows as each node has them.

use foldhash::HashMap;
use uuid::Uuid;

use super::follow::Following;
use super::op::Op;
use super::rows::Rows;
use super::write::Slot;
use crate::server::memory::Memory;
use crate::server::nodes::NodeId;

#[derive(Debug)]
pub(super) struct Entry {
    pub op: Op,
    pub issued_at_ns: i64,
    /// False if the row engine refused it after the commit.
    pub applies: bool,
}

/// The rows that the first `applied` entries of the journal give.
#[derive(Debug, Default)]
pub(crate) struct Replica {
    pub rows: Rows,
    pub applied: u64,
}

impl Replica {
    fn catch_up(&mut self, journal: &[Entry]) {
        for entry in journal.get(self.applied as usize..).unwrap_or_default() {
            self.applied += 1;
            if entry.applies {
                entry.op.apply(&mut self.rows, self.applied);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// Sequence 1 is at index 0.
    pub(super) journal: Vec<Entry>,
    /// The sequence of each mutation id. They never expire.
    pub(super) sequences: HashMap<Uuid, u64>,
    /// The one write in flight.
    pub(super) slot: Option<Slot>,
    pub(super) following: Following,
    pub current: Replica,
    /// A copy for each node that lags, brought forward when it is read.
    trailing: [Replica; 3],
    footprint: usize,
}

impl Store {
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    pub fn is_busy(&self) -> bool {
        self.slot.is_some()
    }

    /// Journals and applies a write of the server's own, and returns its sequence.
    pub fn commit(&mut self, op: Op, now_ns: i64, memory: &mut Memory) -> u64 {
        self.commit_entry(
            Entry {
                op,
                issued_at_ns: now_ns,
                applies: true,
            },
            memory,
        )
    }

    pub(super) fn commit_entry(&mut self, entry: Entry, memory: &mut Memory) -> u64 {
        let footprint = entry.op.footprint();
        memory.add(footprint);
        self.footprint += footprint;
        self.journal.push(entry);
        self.current.catch_up(&self.journal);
        self.current.applied
    }

    /// What a node holds that has copied only what committed up to a time.
    pub(super) fn replica(&mut self, node: NodeId, until_ns: Option<i64>) -> &Replica {
        let copy = &mut self.trailing[node.index()];
        let Some(until_ns) = until_ns else {
            *copy = Replica::default();
            return &self.current;
        };
        let copied = self
            .journal
            .partition_point(|entry| entry.issued_at_ns <= until_ns);
        copy.catch_up(&self.journal[..copied]);
        copy
    }
}
