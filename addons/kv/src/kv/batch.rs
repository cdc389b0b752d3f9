//! Lazy values that compose, and are fetched one dependency level at a time.
//!
//! A batch is a recipe for a [`Step`], and can be cloned, so that it can run again after a conflict.

use std::fmt;

use whitewater_client::{Error, ErrorKind, Result};

use super::{
    op::{Op, Outcome},
    step::{self, Step},
};

/// Each layer of `map`, `and_then` or `join` is a stack frame when the batch starts or resumes.
pub(super) const MAX_DEPTH: usize = 256;

/// A `T` that is still to be fetched or written, from [`Kv::batch`](super::Kv::batch).
///
/// It sends nothing until it is [run](super::Kv::run). Operations that do not depend on each other
/// then share a round, and take effect in the order they were combined. After a conflict it runs
/// again from a clone, so its closures should have no other effects.
///
/// Combinators may be stacked 256 deep. To combine any number of batches, `collect` them into a
/// `Batch<Vec<T>>`.
#[must_use = "a batch sends nothing until it is run"]
pub struct Batch<T> {
    recipe: Box<dyn Recipe<T>>,
    depth: usize,
}

/// What becomes of the batches that [`Batch::and_then`] has linked.
#[derive(Clone, Copy)]
pub(super) enum Chains {
    /// They give their operations round by round, to a transaction that has begun.
    Unroll,
    /// Each is one [`Task::Chain`].
    Keep,
}

/// The least that must commit together.
#[derive(Clone)]
pub(super) enum Task {
    Op(Op),
    /// Operations of which the later depend on what the earlier read.
    Chain(Batch<Outcome>),
}

impl Task {
    /// The operations or, if there is a chain among them, the tasks as they were.
    pub fn only_ops(tasks: Vec<Self>) -> Result<Vec<Op>, Vec<Self>> {
        if tasks.iter().any(|task| matches!(task, Self::Chain(_))) {
            return Err(tasks);
        }
        let ops = tasks.into_iter().filter_map(|task| match task {
            Self::Op(op) => Some(op),
            Self::Chain(_) => None,
        });
        Ok(ops.collect())
    }

    pub fn batch(tasks: Vec<Self>) -> Batch<Vec<Outcome>> {
        Batch::new(0, |chains| {
            let start = |task| match task {
                Self::Chain(chain) => chain.start(chains),
                op => Step::single(op, Ok),
            };
            tasks.into_iter().map(start).collect()
        })
    }
}

trait Recipe<T>: Send {
    fn start(self: Box<Self>, chains: Chains) -> Step<T>;
    fn clone_box(&self) -> Box<dyn Recipe<T>>;
}

impl<T, F: FnOnce(Chains) -> Step<T> + Clone + Send + 'static> Recipe<T> for F {
    fn start(self: Box<Self>, chains: Chains) -> Step<T> {
        self(chains)
    }

    fn clone_box(&self) -> Box<dyn Recipe<T>> {
        Box::new(self.clone())
    }
}

impl<T> Batch<T> {
    pub(super) fn start(self, chains: Chains) -> Step<T> {
        self.recipe.start(chains)
    }
}

impl<T: Send + 'static> Batch<T> {
    fn new(depth: usize, recipe: impl FnOnce(Chains) -> Step<T> + Clone + Send + 'static) -> Self {
        if depth > MAX_DEPTH {
            return Self::failed(step::too_deep());
        }
        let recipe = Box::new(recipe);
        Self { recipe, depth }
    }

    /// A batch that needs no request.
    pub fn ready(value: T) -> Self
    where
        T: Clone,
    {
        Ok(value).into()
    }

    /// A batch that fails. What [`and_then`](Self::and_then) links it to is not committed.
    pub fn failed(error: Error) -> Self {
        let recipe = Box::new(|_: Chains| Step::Ready(Err(error)));
        Self { recipe, depth: 0 }
    }

    pub(super) fn single(
        op: Result<Op>,
        finish: impl FnOnce(Outcome) -> Result<T> + Clone + Send + 'static,
    ) -> Self {
        match op {
            Ok(op) => Self::new(0, |_| Step::single(Task::Op(op), finish)),
            Err(error) => Self::failed(error),
        }
    }

    /// Changes the result.
    pub fn map<U: Send + 'static>(
        self,
        change: impl FnOnce(T) -> U + Clone + Send + 'static,
    ) -> Batch<U> {
        Batch::new(self.depth + 1, |chains| {
            let step = self.start(chains);
            step.and_then(|value| Step::Ready(Ok(change(value))))
        })
    }

    /// Goes on with a batch that depends on the result, in a later round of the same transaction.
    pub fn and_then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Batch<U> + Clone + Send + 'static,
    ) -> Batch<U> {
        let depth = self.depth + 1;
        let unroll = || {
            let first = self.start(Chains::Unroll);
            first.and_then(|value| next(value).start(Chains::Unroll))
        };
        Batch::new(depth, |chains| match chains {
            Chains::Unroll => unroll(),
            Chains::Keep => chain(unroll),
        })
    }

    /// Runs beside `other`, in the same rounds.
    pub fn join<U: Send + 'static>(self, other: Batch<U>) -> Batch<(T, U)> {
        Batch::new(self.depth.max(other.depth) + 1, |chains| {
            self.start(chains).join(other.start(chains))
        })
    }
}

/// One task, whose result passes through an [`Outcome`] without its type.
fn chain<T: Send + 'static>(unroll: impl FnOnce() -> Step<T> + Clone + Send + 'static) -> Step<T> {
    let untyped = Batch::new(0, |_| {
        unroll().and_then(|value| {
            Step::Ready(Ok(Outcome {
                chained: Some(Box::new(value)),
                ..Outcome::default()
            }))
        })
    });
    Step::single(Task::Chain(untyped), |outcome| {
        let value = outcome.chained.and_then(|value| value.downcast().ok());
        let lost = || Error::new(ErrorKind::Protocol, "a batch was given another's result");
        value.map(|value| *value).ok_or_else(lost)
    })
}

/// Runs all the batches side by side, and keeps their order.
impl<T: Send + 'static> FromIterator<Batch<T>> for Batch<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = Batch<T>>>(batches: I) -> Self {
        let batches = Vec::from_iter(batches);
        let deepest = batches.iter().map(|batch| batch.depth).max();
        Self::new(deepest.unwrap_or(0) + 1, |chains| {
            let steps = batches.into_iter().map(|batch| batch.start(chains));
            steps.collect()
        })
    }
}

/// A batch that needs no request, and may fail.
impl<T: Clone + Send + 'static> From<Result<T>> for Batch<T> {
    fn from(result: Result<T>) -> Self {
        Self::new(0, |_| Step::Ready(result))
    }
}

impl<T> Clone for Batch<T> {
    fn clone(&self) -> Self {
        Self {
            recipe: self.recipe.clone_box(),
            depth: self.depth,
        }
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}
