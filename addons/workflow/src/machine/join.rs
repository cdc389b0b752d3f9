//! Joins the changes of parallel branches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::scope::Scope;
use super::state::{Thread, Wait};
use crate::context::Changes;
use crate::graph::{Combine, Op, Workflow};

/// What the branches that have ended changed, held back until the join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ended {
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub changes: Changes,
    /// The last branch to have changed each key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub writers: BTreeMap<String, usize>,
    /// New elements for the list of a ForEach.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<usize, Value>,
    /// What each branch added to the lists that are joined by [`Combine::Append`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub appended: BTreeMap<String, BTreeMap<usize, Vec<Value>>>,
}

impl Ended {
    /// Takes a branch's changes. `scope` is what the branches began with.
    ///
    /// A write that cannot be joined is left out, and the error names its key.
    pub(super) fn add(
        &mut self,
        op: &Op,
        branch: usize,
        mut changes: Changes,
        scope: &Scope<'_>,
    ) -> Result<(), String> {
        let rules = match op {
            Op::Fork { rules, .. } => rules,
            Op::ForEach { rules, item, .. } => {
                changes.removed.remove(item);
                self.items
                    .extend(changes.set.remove(item).map(|item| (branch, item)));
                rules
            }
            _ => {
                self.changes.absorb(changes);
                return Ok(());
            }
        };
        let mut result = Ok(());
        for (key, value) in changes.into_entries() {
            if let Err(problem) = self.put(&key, value, branch, rules.get(&key), scope.get(&key)) {
                result = Err(format!("parallel branches wrote to `{key}`, {problem}"));
            }
        }
        if let Op::ForEach { list, .. } = op
            && !self.items.is_empty()
            && (self.writers.contains_key(list) || self.appended.contains_key(list))
            && rules.get(list) != Some(Combine::Last)
        {
            return Err(format!(
                "parallel branches wrote both to `{list}` and to its elements"
            ));
        }
        result
    }

    /// `base` is the key's value at the fork.
    fn put(
        &mut self,
        key: &str,
        value: Option<Value>,
        branch: usize,
        rule: Option<Combine>,
        base: Option<&Value>,
    ) -> Result<(), &'static str> {
        let base = base.filter(|base| !base.is_null());
        let (writer, held) = (self.writers.get(key).copied(), self.changes.set.get(key));
        let joined = match rule {
            Some(Combine::Append) => {
                let added = additions(base, value)
                    .ok_or("and one did more than add to the end of a list")?;
                self.appended
                    .entry(key.to_owned())
                    .or_default()
                    .insert(branch, added);
                return Ok(());
            }
            _ if writer.is_none() => value,
            Some(Combine::Last) if writer > Some(branch) => return Ok(()),
            Some(Combine::Last) => value,
            Some(Combine::Merge) => merge(base, held, value.as_ref())?,
            Some(rule) => Some(
                arithmetic(rule, base, held, value.as_ref())
                    .ok_or("and the values or their sum are not numbers that JSON holds")?,
            ),
            None if is_one_write(base, held, value.as_ref()) => value,
            None => return Err("and the graph does not say how to `combine` the values"),
        };
        self.changes.put(key.to_owned(), joined);
        self.writers.insert(
            key.to_owned(),
            writer.map_or(branch, |other| other.max(branch)),
        );
        Ok(())
    }

    /// The changes of all the branches together.
    pub(super) fn join(self, op: &Op, scope: &Scope<'_>) -> Changes {
        let Self {
            mut changes,
            items,
            appended,
            ..
        } = self;
        let list_at = |key: &str| {
            scope
                .get(key)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
        };
        for (key, added) in appended {
            let list = list_at(&key)
                .cloned()
                .chain(added.into_values().flatten())
                .collect();
            changes.put(key, Some(list));
        }
        if let Op::ForEach { list, .. } = op
            && !items.is_empty()
        {
            let elements = list_at(list).enumerate();
            let replaced = elements.map(|(index, old)| items.get(&index).unwrap_or(old).clone());
            changes.put(list.clone(), Some(replaced.collect()));
        }
        changes
    }
}

/// What the finished steps of a stopped thread wrote, in all of its branches.
pub(super) fn salvage(workflow: &Workflow, thread: &Thread, outer: &Scope<'_>) -> Changes {
    let mut changes = thread.changes.clone();
    if let (Wait::Branches(branches), Some(op)) = (&thread.wait, workflow.op(thread.at)) {
        let (scope, mut ended) = (
            Scope::Changed(outer, &thread.changes),
            branches.ended.clone(),
        );
        for branch in &branches.running {
            let written = salvage(workflow, branch, &scope.branch(op, branch.index));
            // The thread has failed already. Of writes that disagree, the first one stays.
            let _ = ended.add(op, branch.index, written, &scope);
        }
        changes.absorb(ended.join(op, &scope));
    }
    changes
}

/// Equal writes agree, unless they change a number or a list: two branches that each add 5 to a
/// total write the same value, and mean 10.
fn is_one_write(base: Option<&Value>, first: Option<&Value>, second: Option<&Value>) -> bool {
    first == second && !first.is_some_and(|value| may_accumulate(base, value))
}

fn may_accumulate(base: Option<&Value>, value: &Value) -> bool {
    match value {
        Value::Number(_) | Value::Array(_) => base != Some(value),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, field)| may_accumulate(base.and_then(|base| base.get(key)), field)),
        _ => false,
    }
}

fn additions(base: Option<&Value>, value: Option<Value>) -> Option<Vec<Value>> {
    let base = base.map_or(Some(&[][..]), |base| Some(base.as_array()?))?;
    Some(value?.as_array()?.strip_prefix(base)?.to_vec())
}

fn merge(
    base: Option<&Value>,
    first: Option<&Value>,
    second: Option<&Value>,
) -> Result<Option<Value>, &'static str> {
    match (first, second) {
        _ if second == base => Ok(first.cloned()),
        _ if first == base => Ok(second.cloned()),
        (Some(Value::Object(first)), Some(Value::Object(second))) => {
            let mut merged = serde_json::Map::new();
            for key in first
                .keys()
                .chain(second.keys().filter(|key| !first.contains_key(*key)))
            {
                let field = merge(
                    base.and_then(|base| base.get(key)),
                    first.get(key),
                    second.get(key),
                )?;
                merged.extend(field.map(|field| (key.clone(), field)));
            }
            Ok(Some(merged.into()))
        }
        _ if is_one_write(base, first, second) => Ok(first.cloned()),
        _ => Err("and two of them changed the same field"),
    }
}

/// Integers stay exact.
fn arithmetic(
    rule: Combine,
    base: Option<&Value>,
    first: Option<&Value>,
    second: Option<&Value>,
) -> Option<Value> {
    let (first, second) = (first?.as_number()?, second?.as_number()?);
    let integers = first.as_i128().zip(second.as_i128());
    let (a, b) = (first.as_f64()?, second.as_f64()?);
    let number = if rule == Combine::Sum {
        let base = base.map_or(Some(0.into()), |base| base.as_number().cloned())?;
        match integers.zip(base.as_i128()) {
            Some(((a, b), base)) => Number::from_i128(a + b - base)?,
            None => Number::from_f64(a + (b - base.as_f64()?))?,
        }
    } else {
        let first_is_less = integers.map_or(a < b, |(a, b)| a < b);
        if first_is_less == (rule == Combine::Min) {
            first
        } else {
            second
        }
        .clone()
    };
    Some(number.into())
}
