//! Lazy values that compose, and are fetched one dependency level at a time.

use std::{fmt, vec};

use whitewater_client::{Error, Result};

use super::op::{Op, Outcome};

/// Each layer of `map`, `and_then` or `join` is a stack frame when the batch resumes.
const MAX_DEPTH: usize = 256;

type Outcomes = vec::IntoIter<Outcome>;
type Resume<T> = Box<dyn FnOnce(&mut Outcomes) -> Batch<T> + Send>;

/// A `T` that is still to be fetched or written, from [`Kv::batch`](super::Kv::batch).
///
/// It sends nothing until it is [run](super::Kv::run). Operations that do not depend on each other
/// then share a round, and take effect in the order they were combined.
///
/// Combinators may be stacked 256 deep. To combine any number of batches, `collect` them into a
/// `Batch<Vec<T>>`.
#[must_use = "a batch sends nothing until it is run"]
pub struct Batch<T>(pub(super) Step<T>);

pub(super) enum Step<T> {
    Ready(Result<T>),
    /// `resume` takes one outcome for each of `ops`, in order.
    Waiting {
        ops: Vec<Op>,
        resume: Resume<T>,
        depth: usize,
    },
}

impl<T: Send + 'static> Batch<T> {
    /// A batch that needs no request.
    pub fn ready(value: T) -> Self {
        Self(Step::Ready(Ok(value)))
    }

    pub(super) fn single(
        op: Result<Op>,
        finish: impl FnOnce(Outcome) -> Result<T> + Send + 'static,
    ) -> Self {
        match op {
            Err(error) => Err(error).into(),
            Ok(op) => Self::waiting(vec![op], 0, |outcomes| {
                finish(outcomes.next().unwrap_or_default()).into()
            }),
        }
    }

    fn waiting(
        ops: Vec<Op>,
        depth: usize,
        resume: impl FnOnce(&mut Outcomes) -> Self + Send + 'static,
    ) -> Self {
        if depth > MAX_DEPTH {
            let message =
                format!("a batch may be nested {MAX_DEPTH} deep; collect its parts instead");
            return Err(Error::invalid(message)).into();
        }
        Self(Step::Waiting {
            ops,
            resume: Box::new(resume),
            depth,
        })
    }

    /// Changes the result.
    pub fn map<U: Send + 'static>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Batch<U> {
        self.and_then(|value| Batch::ready(change(value)))
    }

    /// Goes on with a batch that depends on the result, in a later round.
    pub fn and_then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Batch<U> + Send + 'static,
    ) -> Batch<U> {
        match self.0 {
            Step::Ready(Ok(value)) => next(value),
            Step::Ready(Err(error)) => Err(error).into(),
            Step::Waiting { ops, resume, depth } => {
                Batch::waiting(ops, depth + 1, |outcomes| resume(outcomes).and_then(next))
            }
        }
    }

    /// Runs beside `other`, in the same rounds.
    pub fn join<U: Send + 'static>(self, other: Batch<U>) -> Batch<(T, U)> {
        match (self.0, other.0) {
            (Step::Ready(Err(error)), _) | (_, Step::Ready(Err(error))) => Err(error).into(),
            (Step::Ready(Ok(left)), Step::Ready(Ok(right))) => Batch::ready((left, right)),
            (left, right) => {
                let mut round = Round::default();
                let (left, right) = (round.add(left), round.add(right));
                Batch::waiting(round.ops, round.depth + 1, |outcomes| {
                    left(outcomes).join(right(outcomes))
                })
            }
        }
    }
}

/// The operations of batches that run side by side.
#[derive(Default)]
struct Round {
    ops: Vec<Op>,
    depth: usize,
}

impl Round {
    fn add<T: Send + 'static>(&mut self, step: Step<T>) -> Resume<T> {
        match step {
            Step::Ready(result) => Box::new(|_| result.into()),
            Step::Waiting { ops, resume, depth } => {
                self.ops.extend(ops);
                self.depth = self.depth.max(depth);
                resume
            }
        }
    }
}

/// Runs all the batches side by side, and keeps their order.
impl<T: Send + 'static> FromIterator<Batch<T>> for Batch<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = Batch<T>>>(batches: I) -> Self {
        let mut round = Round::default();
        let (mut done, mut rest) = (Vec::new(), Vec::new());
        for Batch(step) in batches {
            match step {
                Step::Ready(Err(error)) => return Err(error).into(),
                Step::Ready(Ok(value)) if rest.is_empty() => done.push(value),
                step => rest.push(round.add(step)),
            }
        }
        if rest.is_empty() {
            return Self::ready(done);
        }
        Self::waiting(round.ops, round.depth + 1, |outcomes| {
            // Every part takes its outcomes, even after one has failed, or a neighbour would get them.
            let resumed: Vec<_> = rest.into_iter().map(|resume| resume(outcomes)).collect();
            done.into_iter().map(Batch::ready).chain(resumed).collect()
        })
    }
}

/// A batch that needs no request, and may fail.
impl<T> From<Result<T>> for Batch<T> {
    fn from(result: Result<T>) -> Self {
        Self(Step::Ready(result))
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = match &self.0 {
            Step::Ready(_) => 0,
            Step::Waiting { ops, .. } => ops.len(),
        };
        f.debug_struct("Batch").field("waiting", &waiting).finish()
    }
}
