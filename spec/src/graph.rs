//! Which of a contract's types hold which.

use crate::model::{Contract, Type};

/// The types of a contract, by their index in [`Contract::types`], gathered into groups that hold
/// one another. A type that is not part of a cycle is a group by itself.
#[derive(Debug)]
pub struct Groups {
    /// The members of each group. A group comes after every group that it holds.
    pub members: Vec<Vec<usize>>,
    /// The group of each type.
    pub of_type: Vec<usize>,
}

impl Groups {
    /// Groups the types, following only the held types that `follow` accepts.
    pub fn new(contract: &Contract, follow: impl Fn(&Type) -> bool) -> Self {
        let count = contract.types.len();
        let mut holds = vec![Vec::new(); count];
        let mut held_by = vec![Vec::new(); count];
        for (holder, def) in contract.types.values().enumerate() {
            for ty in def.shape.held_types().into_iter().filter(|ty| follow(ty)) {
                if let Some(held) = index_of(contract, ty) {
                    holds[holder].push(held);
                    held_by[held].push(holder);
                }
            }
        }

        // Kosaraju's algorithm.
        let mut seen = vec![false; count];
        let finished: Vec<_> = (0..count)
            .flat_map(|start| walk(&mut held_by, &mut seen, start))
            .collect();
        seen.fill(false);
        let walks = finished
            .into_iter()
            .rev()
            .map(|start| walk(&mut holds, &mut seen, start));
        let members: Vec<_> = walks.filter(|group| !group.is_empty()).collect();

        let mut of_type = vec![0; count];
        for (group, types) in members.iter().enumerate() {
            types.iter().for_each(|&index| of_type[index] = group);
        }
        Self { members, of_type }
    }
}

/// The index in [`Contract::types`] of the type that `ty` mentions.
pub fn index_of(contract: &Contract, ty: &Type) -> Option<usize> {
    contract.types.get_index_of(ty.mentions()?)
}

/// The unseen nodes that `start` reaches, each after those that it leads to. It does not recurse,
/// since the chain may be as long as the contract.
fn walk(edges: &mut [Vec<usize>], seen: &mut [bool], start: usize) -> Vec<usize> {
    let mut first_visit = |node: &usize| !std::mem::replace(&mut seen[*node], true);
    let mut path = Vec::from_iter(Some(start).filter(&mut first_visit));
    let mut finished = Vec::new();
    while let Some(&node) = path.last() {
        match edges[node].pop() {
            Some(next) => path.extend(Some(next).filter(&mut first_visit)),
            None => finished.extend(path.pop()),
        }
    }
    finished
}
