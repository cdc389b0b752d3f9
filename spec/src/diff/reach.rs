//! Which operations carry each part of a contract, and in which direction.

use std::sync::Arc;

use super::Direction;

/// The most operations that a finding lists. Without a limit, the lists of a contract's findings
/// could together be quadratic in its size.
pub const MAX_OPERATIONS: usize = 100;

/// A part of the contract whose changes all reach the same operations.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scope(usize);

/// Which scopes lie inside which.
#[derive(Default)]
pub(super) struct Graph {
    /// Each scope's own direction, which it has whatever holds it, and the scopes that it holds.
    nodes: Vec<(Direction, Vec<Scope>)>,
    operations: Vec<(Arc<str>, Scope)>,
}

const REQUEST: usize = 0;
const RESPONSE: usize = 1;

impl Graph {
    /// A new scope. With [`Direction::None`] it travels as those that hold it do.
    pub(super) fn scope(&mut self, direction: Direction) -> Scope {
        self.nodes.push((direction, Vec::new()));
        Scope(self.nodes.len() - 1)
    }

    /// The scope of a whole operation.
    pub(super) fn operation(&mut self, id: &str) -> Scope {
        let scope = self.scope(Direction::Both);
        self.operations.push((id.into(), scope));
        scope
    }

    pub(super) fn hold(&mut self, holder: Scope, held: Scope) {
        self.nodes[holder.0].1.push(held);
    }

    pub(super) fn reach(mut self) -> Reach {
        self.operations.sort_by(|a, b| a.0.cmp(&b.0));
        let mut lists = vec![[Vec::new(), Vec::new()]; self.nodes.len()];
        for (operation, &(_, root)) in self.operations.iter().enumerate() {
            let mut pending = vec![(root, REQUEST)];
            while let Some((Scope(scope), side)) = pending.pop() {
                let (direction, held) = &self.nodes[scope];
                let side = match direction {
                    Direction::Request => REQUEST,
                    Direction::Response => RESPONSE,
                    Direction::Both | Direction::None => side,
                };
                let list = &mut lists[scope][side];
                // Whatever a full scope holds is full too, so no scope is entered more often than this.
                if list.len() <= MAX_OPERATIONS && list.last() != Some(&operation) {
                    list.push(operation);
                    pending.extend(held.iter().map(|&held| (held, side)));
                }
            }
        }
        Reach { graph: self, lists }
    }
}

pub(super) struct Reach {
    graph: Graph,
    /// For each scope, the first operations that send it and the first that receive it.
    lists: Vec<[Vec<usize>; 2]>,
}

impl Reach {
    pub(super) fn direction(&self, Scope(scope): Scope) -> Direction {
        match self.graph.nodes[scope].0 {
            Direction::None => {
                Direction::of(self.lists[scope].each_ref().map(|list| !list.is_empty()))
            }
            own => own,
        }
    }

    /// One more than [`MAX_OPERATIONS`] from each direction at most. Some may come twice.
    pub(super) fn operations(&self, Scope(scope): Scope) -> impl Iterator<Item = Arc<str>> {
        let indices = self.lists[scope].iter().flatten();
        indices.map(|&index| self.graph.operations[index].0.clone())
    }
}
