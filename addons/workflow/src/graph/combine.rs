//! How parallel branches' writes to one key are joined.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A rule for joining the writes that parallel branches made to one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Combine {
    /// A number gains what each branch added to it.
    Sum,
    /// A list gains what each branch added at its end, in the order of the branches.
    Append,
    /// An object gains each branch's changes to its fields, which must not disagree.
    Merge,
    /// The least number that a branch wrote.
    Min,
    /// The greatest number that a branch wrote.
    Max,
    /// The write of the branch that is listed last, or of the last element.
    Last,
}

/// The rules of one Fork or ForEach.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    by_key: BTreeMap<String, Combine>,
    otherwise: Option<Combine>,
}

impl Rules {
    pub(super) fn of_format(format: u32) -> Self {
        Self {
            by_key: BTreeMap::new(),
            otherwise: (format == 1).then_some(Combine::Last),
        }
    }

    pub(super) fn set(&mut self, key: String, rule: Combine) {
        self.by_key.insert(key, rule);
    }

    /// Without a rule, the branches must agree.
    pub fn get(&self, key: &str) -> Option<Combine> {
        self.by_key.get(key).copied().or(self.otherwise)
    }
}
