//! The context as one thread sees it: the instance's, under the changes of each enclosing thread.

use serde_json::Value;

use super::join::salvage;
use super::state::{State, Thread, Wait};
use crate::context::{Changes, Context};
use crate::graph::{Op, OpIndex, Workflow};
use crate::status::Status;

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Root(&'a Context),
    Changed(&'a Scope<'a>, &'a Changes),
    /// A branch of a ForEach. Its element is looked up, not copied: the list is fixed until the join.
    Element {
        outer: &'a Scope<'a>,
        list: &'a str,
        item: &'a str,
        index: usize,
    },
}

/// What a task or a child is given.
pub(crate) struct View {
    pub at: OpIndex,
    pub context: Context,
    /// The element's index in the innermost ForEach.
    pub index: Option<usize>,
    /// Why the innermost catch, finally or compensation runs.
    pub cause: Option<Status>,
    /// For a compensation, the task or child that it undoes.
    pub undoes: Option<u64>,
}

impl<'a> Scope<'a> {
    /// The scope in which branch `index` of `op` begins.
    pub fn branch(&'a self, op: &'a Op, index: usize) -> Self {
        match op {
            Op::ForEach { list, item, .. } => Self::Element {
                outer: self,
                list,
                item,
                index,
            },
            _ => *self,
        }
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        match *self {
            Self::Root(context) => context.get(key),
            Self::Changed(_, changes) if changes.removed.contains(key) => None,
            Self::Changed(outer, changes) => changes.set.get(key).or_else(|| outer.get(key)),
            Self::Element {
                outer,
                list,
                item,
                index,
            } if key == item => outer.get(list)?.get(index),
            Self::Element { outer, .. } => outer.get(key),
        }
    }

    pub fn view(&self, at: OpIndex) -> View {
        match *self {
            Self::Root(context) => View {
                at,
                context: context.clone(),
                index: None,
                cause: None,
                undoes: None,
            },
            Self::Changed(outer, changes) => {
                let mut view = outer.view(at);
                changes.clone().apply_to(&mut view.context);
                view
            }
            Self::Element {
                outer, item, index, ..
            } => {
                let mut view = View {
                    index: Some(index),
                    ..outer.view(at)
                };
                view.context.extend(
                    self.get(item)
                        .map(|element| (item.to_owned(), element.clone())),
                );
                view
            }
        }
    }

    fn find(&self, workflow: &Workflow, thread: &Thread, serial: u64) -> Option<View> {
        let scope = Scope::Changed(self, &thread.changes);
        let Wait::Branches(branches) = &thread.wait else {
            return (thread.wait.serial() == Some(serial)).then(|| scope.view(thread.at));
        };
        let op = workflow.op(thread.at)?;
        let mut running = branches.running.iter();
        let mut view = running.find_map(|branch| {
            scope
                .branch(op, branch.index)
                .find(workflow, branch, serial)
        })?;
        view.cause = view
            .cause
            .or_else(|| branches.block.as_ref()?.cause.clone());
        Some(view)
    }
}

impl State {
    /// What the task or child `serial` sees. It stays the same for as long as that is open.
    pub fn view(&self, workflow: &Workflow, serial: u64) -> Option<View> {
        let mut view = Scope::Root(&self.context).find(workflow, self.root.as_ref()?, serial)?;
        view.cause = view.cause.or_else(|| self.stopping.clone());
        if let Some((entry, context)) = self.undo.of_task(serial, &self.context) {
            (view.context, view.index, view.undoes) = (context, entry.index, Some(entry.serial));
        }
        Some(view)
    }

    /// The context, and for an instance that has ended all that its branches wrote.
    pub fn final_context(&self, workflow: &Workflow) -> Context {
        match &self.root {
            Some(root) if self.status.has_ended() && !workflow.is_format_1() => {
                salvage(workflow, root, &Scope::Root(&self.context)).applied_to(&self.context)
            }
            _ => self.context.clone(),
        }
    }
}
