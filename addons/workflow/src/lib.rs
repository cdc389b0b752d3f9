//! Durable workflows on Whitewater.
//!
//! A [`Workflow`] is a graph of [`Node`]s. Its instances live in StateStores, and any number of
//! [`Worker`]s share their steps, with no other server to run. Each transition happens exactly once,
//! and each step at least once, with a stable [idempotency key](Task::idempotency_key). A step can
//! name its [compensation](Node::compensate), which makes the workflow a saga.
//!
//! Start with [`Graph`], [`Workflows`] and the [`handlers`](macro@handlers) attribute.

mod client;
mod context;
mod engine;
mod graph;
mod history;
mod id;
mod instance;
pub mod limits;
mod machine;
mod schedule;
mod status;
mod task;
mod text;
mod time;
mod worker;

pub use client::{Health, List, Poller, Report, Signal, Start, Workflows, WorkflowsBuilder};
pub use context::{Changes, Data};
pub use engine::Backlog;
pub use graph::{Case, Combine, Graph, Node, Retry, Step, StepKind, Workflow};
pub use history::{History, HistoryEntry, HistoryKind};
pub use id::{InstanceId, Version};
pub use instance::{Instance, Waiting};
pub use machine::Outcome;
pub use schedule::Schedule;
pub use status::{Status, StatusKind};
pub use task::{Permanent, Task, Token};
pub use whitewater_client::BoxError;
/// Binds each `&self` method of an `impl` block to the step of its name in one workflow.
///
/// Names match whatever their case, `-`, `_` and spaces. The kind comes from the signature:
///
/// | Takes | Returns | Kind |
/// |---|---|---|
/// | `&mut C` | `()` | step |
/// | `C` or `&C` | `C` | step |
/// | `C` or `&C` | `()` | effect |
/// | `C` or `&C` | `bool` | predicate |
///
/// `C` is any [`Data`]. A method may also take a `&Task`, and may return a `Result` whose error
/// converts to a [`BoxError`]. It need not be `async`, and may block its thread either way.
/// `#[handler(name = "...")]` gives a method another step, and `#[handler(skip)]` none.
///
/// ```
/// use serde_json::Value;
///
/// struct Shop;
///
/// #[whitewater_workflow::handlers("order")]
/// impl Shop {
///     async fn in_stock(&self, order: &Value) -> bool { order["quantity"] == 1 }
///     async fn restock(&self, order: &mut Value) { order["quantity"] = 1.into() }
/// }
/// ```
///
/// Colliding names do not compile:
///
/// ```compile_fail
/// use serde_json::Value;
///
/// struct Shop;
///
/// #[whitewater_workflow::handlers("order")]
/// impl Shop {
///     async fn in_stock(&self, order: &Value) -> bool { order["quantity"] == 1 }
///     async fn instock(&self, order: &mut Value) { order["quantity"] = 1.into() }
/// }
/// ```
pub use whitewater_workflow_macros::handlers;
pub use worker::{Bind, Handlers, Worker, WorkerBuilder};
