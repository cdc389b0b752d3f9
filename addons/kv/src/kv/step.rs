//! A batch while it runs: the tasks of its next round, and what to make of their outcomes.

use std::vec;

use whitewater_client::{Error, Result};

use super::{
    batch::{MAX_DEPTH, Task},
    op::Outcome,
};

type Outcomes = vec::IntoIter<Outcome>;
type Resume<T> = Box<dyn FnOnce(&mut Outcomes) -> Step<T> + Send>;

pub(super) enum Step<T> {
    Ready(Result<T>),
    /// `resume` takes one outcome for each of `tasks`, in order.
    Waiting {
        tasks: Vec<Task>,
        resume: Resume<T>,
        depth: usize,
    },
}

pub(super) fn too_deep() -> Error {
    Error::invalid(format!(
        "a batch may be nested {MAX_DEPTH} deep; collect its parts instead"
    ))
}

impl<T: Send + 'static> Step<T> {
    pub fn single(task: Task, finish: impl FnOnce(Outcome) -> Result<T> + Send + 'static) -> Self {
        Self::waiting(vec![task], 0, |outcomes| {
            Self::Ready(finish(outcomes.next().unwrap_or_default()))
        })
    }

    fn waiting(
        tasks: Vec<Task>,
        depth: usize,
        resume: impl FnOnce(&mut Outcomes) -> Self + Send + 'static,
    ) -> Self {
        // Recursion deepens a batch as it runs, and running adds a few layers of its own.
        if depth > MAX_DEPTH + 8 {
            return Self::Ready(Err(too_deep()));
        }
        Self::Waiting {
            tasks,
            resume: Box::new(resume),
            depth,
        }
    }

    pub fn and_then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Step<U> + Send + 'static,
    ) -> Step<U> {
        match self {
            Self::Ready(Ok(value)) => next(value),
            Self::Ready(Err(error)) => Step::Ready(Err(error)),
            Self::Waiting {
                tasks,
                resume,
                depth,
            } => Step::waiting(tasks, depth + 1, |outcomes| resume(outcomes).and_then(next)),
        }
    }

    pub fn join<U: Send + 'static>(self, other: Step<U>) -> Step<(T, U)> {
        match (self, other) {
            (Self::Ready(Err(error)), _) | (_, Step::Ready(Err(error))) => Step::Ready(Err(error)),
            (Self::Ready(Ok(left)), Step::Ready(Ok(right))) => Step::Ready(Ok((left, right))),
            (left, right) => {
                let mut round = Round::default();
                let (left, right) = (round.add(left), round.add(right));
                Step::waiting(round.tasks, round.depth + 1, |outcomes| {
                    left(outcomes).join(right(outcomes))
                })
            }
        }
    }
}

/// The tasks of steps that run side by side.
#[derive(Default)]
struct Round {
    tasks: Vec<Task>,
    depth: usize,
}

impl Round {
    fn add<T: Send + 'static>(&mut self, step: Step<T>) -> Resume<T> {
        match step {
            Step::Ready(result) => Box::new(|_| Step::Ready(result)),
            Step::Waiting {
                tasks,
                resume,
                depth,
            } => {
                self.tasks.extend(tasks);
                self.depth = self.depth.max(depth);
                resume
            }
        }
    }
}

impl<T: Send + 'static> FromIterator<Step<T>> for Step<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = Step<T>>>(steps: I) -> Self {
        let mut round = Round::default();
        let (mut done, mut rest) = (Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Ready(Err(error)) => return Self::Ready(Err(error)),
                Step::Ready(Ok(value)) if rest.is_empty() => done.push(value),
                step => rest.push(round.add(step)),
            }
        }
        if rest.is_empty() {
            return Self::Ready(Ok(done));
        }
        Self::waiting(round.tasks, round.depth + 1, |outcomes| {
            // Every part takes its outcomes, even after one has failed, or a neighbour would get them.
            let resumed: Vec<_> = rest.into_iter().map(|resume| resume(outcomes)).collect();
            let done = done.into_iter().map(Ok).map(Step::Ready);
            done.chain(resumed).collect()
        })
    }
}
