//! Handlers, by the names of their steps.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use whitewater_client::BoxError;

use crate::context::{Data, to_context};
use crate::graph::StepKind;
use crate::machine::Outcome;
use crate::task::{Failure, Task};

type Run = dyn Fn(Task) -> BoxFuture<'static, Result<Outcome, Failure>> + Send + Sync;

/// Handlers for some or all of one workflow's steps.
///
/// Each takes the context, as any serde type or as a `serde_json::Value`, and the [`Task`]. Names
/// match whatever their case, `-`, `_` and spaces. An error or a panic fails the attempt, and a
/// context that does not fit the type [blocks](crate::List::blocked) the instance. The
/// [`handlers`](macro@crate::handlers) attribute makes these from the methods of an `impl` block.
#[derive(Clone, Debug)]
#[must_use]
pub struct Handlers {
    pub(super) workflow: String,
    pub(super) list: Vec<Handler>,
}

#[derive(Clone)]
pub(super) struct Handler {
    pub name: String,
    pub kind: StepKind,
    pub run: Arc<Run>,
}

/// A type whose methods are handlers. The [`handlers`](macro@crate::handlers) attribute implements it.
pub trait Bind {
    /// Handlers that call the methods of `self`.
    fn bind(self: Arc<Self>) -> Handlers;
}

impl<T: Bind> Bind for Arc<T> {
    fn bind(self: Arc<Self>) -> Handlers {
        T::bind(Arc::unwrap_or_clone(self))
    }
}

impl<T: Bind> From<T> for Handlers {
    fn from(owner: T) -> Self {
        Arc::new(owner).bind()
    }
}

impl Handlers {
    /// No handlers yet, for the workflow of this name.
    pub fn new(workflow: impl Into<String>) -> Self {
        Self {
            workflow: workflow.into(),
            list: Vec::new(),
        }
    }

    /// Binds a step, which returns the context. Only what it changed is merged back.
    pub fn step<C, F>(
        self,
        name: &str,
        handler: impl Fn(C, Task) -> F + Send + Sync + 'static,
    ) -> Self
    where
        C: Data,
        F: Future<Output = Result<C, BoxError>> + Send + 'static,
    {
        self.add(name, StepKind::Step, move |context: C, task: Task| {
            // Comparing within the type keeps the keys that it lacks, and its defaults, out of it.
            let before = to_context(&context)?;
            let after = handler(context, task.clone());
            Ok(async move {
                let after = after.await?;
                task.changes_from(&before, &after)
                    .map_err(Failure::unstorable)
            })
        })
    }

    /// Binds an effect.
    pub fn effect<C, F>(
        self,
        name: &str,
        handler: impl Fn(C, Task) -> F + Send + Sync + 'static,
    ) -> Self
    where
        C: Data,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.add(name, StepKind::Effect, move |context, task| {
            Ok(handler(context, task))
        })
    }

    /// Binds a gate, the guard of a case, or the condition of a loop.
    pub fn predicate<C, F>(
        self,
        name: &str,
        handler: impl Fn(C, Task) -> F + Send + Sync + 'static,
    ) -> Self
    where
        C: Data,
        F: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.add(name, StepKind::Predicate, move |context, task| {
            Ok(handler(context, task))
        })
    }

    fn add<C, O, E, F>(
        mut self,
        name: &str,
        kind: StepKind,
        begin: impl Fn(C, Task) -> Result<F, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        C: Data,
        O: Into<Outcome>,
        E: Into<Failure>,
        F: Future<Output = Result<O, E>> + Send + 'static,
    {
        let run = move |task: Task| -> BoxFuture<'static, _> {
            let context = task.context().map_err(Failure::undecodable);
            let begun = context.and_then(|context| Ok(begin(context, task)?));
            Box::pin(async move {
                let running = begun?;
                running.await.map(Into::into).map_err(Into::into)
            })
        };
        self.list.push(Handler {
            name: name.to_owned(),
            kind,
            run: Arc::new(run),
        });
        self
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)
    }
}
