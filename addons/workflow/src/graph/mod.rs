//! Workflows as data.

mod combine;
mod compile;
mod mermaid;
mod node;
mod op;
mod retry;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use whitewater_client::{Error, Result};

pub use self::combine::Combine;
pub(crate) use self::combine::Rules;
pub use self::node::{Case, Node};
pub(crate) use self::op::{END, Op, OpIndex};
pub use self::op::{Step, StepKind};
pub use self::retry::Retry;
use crate::id::Version;
use crate::limits::{MAX_GRAPH_BYTES, MAX_SOURCE_BYTES};
use crate::time::{Millis, millis};

/// A format fixes a graph's defaults and rules as well as its keys, since instances outlive releases.
const FORMAT: u32 = 2;
const MISTAKES_SHOWN: usize = 20;

/// A named sequence of [`Node`]s, to be [compiled](Self::compile) into a [`Workflow`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `nodes`")]
#[must_use]
pub struct Graph {
    #[serde(default = "format")]
    format: u32,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<Retry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retention_ms: Option<Millis>,
    nodes: Vec<Node>,
}

fn format() -> u32 {
    FORMAT
}

impl Graph {
    /// A graph with no nodes yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            format: FORMAT,
            name: name.into(),
            queue: None,
            retry: None,
            timeout_ms: None,
            retention_ms: None,
            nodes: Vec::new(),
        }
    }

    /// Sets the queue of the steps that name none. The default is the workflow's name.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self {
            queue: Some(queue.into()),
            ..self
        }
    }

    /// Sets the retry policy of the steps that have none. The default is [`Retry::default`].
    pub fn retry(self, retry: Retry) -> Self {
        Self {
            retry: Some(retry),
            ..self
        }
    }

    /// Limits each attempt of the steps that have no timeout. The default is 10 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout_ms: Some(millis(timeout)),
            ..self
        }
    }

    /// Has workers remove each instance this long after its end. By default it is kept.
    pub fn retention(self, retention: Duration) -> Self {
        Self {
            retention_ms: Some(millis(retention)),
            ..self
        }
    }

    /// Adds a node at the end.
    pub fn then(mut self, node: Node) -> Self {
        self.nodes.push(node);
        self
    }

    /// Checks the graph. The error lists the mistakes, each with its place.
    pub fn compile(mut self) -> Result<Workflow> {
        if !(1..=FORMAT).contains(&self.format) {
            let found = self.format;
            return Err(Error::invalid(format!(
                "the graph has format {found}, and this release reads 1 to {FORMAT}"
            )));
        }
        let (ops, entry) = compile::compile(&self).map_err(|mut mistakes| {
            node::discard(std::mem::take(&mut self.nodes));
            let hidden = mistakes.len().saturating_sub(MISTAKES_SHOWN);
            mistakes.truncate(MISTAKES_SHOWN);
            mistakes.extend((hidden > 0).then(|| format!("and {hidden} more")));
            Error::invalid(format!(
                "the graph is not valid:\n  {}",
                mistakes.join("\n  ")
            ))
        })?;
        let json = serde_json::to_string(&self).expect("a graph is always valid JSON");
        if json.len() > MAX_GRAPH_BYTES {
            return Err(Error::invalid(format!(
                "the graph has {} bytes as compact JSON, and the limit is {MAX_GRAPH_BYTES}; \
                 move a part of it into a SubWorkflow",
                json.len()
            )));
        }
        Ok(Workflow(Arc::new(Compiled {
            version: Version::of(&json),
            graph: self,
            json,
            ops,
            entry,
        })))
    }
}

/// A valid graph, versioned by its content. Clones are cheap.
#[derive(Clone)]
pub struct Workflow(Arc<Compiled>);

struct Compiled {
    graph: Graph,
    json: String,
    version: Version,
    ops: Vec<Op>,
    entry: OpIndex,
}

impl Workflow {
    /// Loads and compiles a graph from JSON in UTF-8.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        let json = json.as_ref();
        if json.len() > MAX_SOURCE_BYTES {
            return Err(Error::invalid(format!(
                "the graph's JSON has more than {MAX_SOURCE_BYTES} bytes"
            )));
        }
        let text = str::from_utf8(json)
            .map_err(|error| Error::invalid(format!("the graph is not UTF-8: {error}")))?;
        let graph = serde_json::from_str::<Graph>(text.trim_prefix('\u{feff}'));
        graph
            .map_err(|error| Error::invalid(format!("the graph's JSON is not valid: {error}")))?
            .compile()
    }

    /// Loads and compiles a graph from a JSON file. It blocks while reading.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let mut json = Vec::new();
        File::open(&path)
            .and_then(|file| {
                file.take(MAX_SOURCE_BYTES as u64 + 1)
                    .read_to_end(&mut json)
            })
            .map_err(|error| Error::invalid(error.to_string()))
            .and_then(|_| Self::from_json(json))
            .map_err(|error| error.with_context(path.as_ref().display()))
    }

    /// The workflow's name.
    pub fn name(&self) -> &str {
        &self.0.graph.name
    }

    /// A hash of [`to_json`](Self::to_json), so the layout of a source file does not affect it.
    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Every place that needs a handler. A name that is used twice appears twice.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        (0..self.0.ops.len()).rev().filter_map(|at| self.step(at))
    }

    /// The graph as compact JSON, which [`from_json`](Self::from_json) reads.
    pub fn to_json(&self) -> String {
        self.0.json.clone()
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        self.to_mermaid_marking(&[])
    }

    pub(crate) fn to_mermaid_marking(&self, marked: &[OpIndex]) -> String {
        mermaid::Diagram {
            workflow: self,
            marked,
        }
        .to_string()
    }

    /// Whether its instances follow the rules of format 1, which has no handling of failure.
    pub(crate) fn is_format_1(&self) -> bool {
        self.0.graph.format == 1
    }

    pub(crate) fn retention(&self) -> Option<Millis> {
        self.0.graph.retention_ms
    }

    /// Whether anything may have to run after an instance is stopped, in it or in a child.
    pub(crate) fn has_cleanup(&self) -> bool {
        let may_be_undone = |op: &Op| matches!(op, Op::Compensation(_) | Op::Child { .. });
        self.has_finally() || self.0.ops.iter().any(may_be_undone)
    }

    /// Where a false gate of this name ends an instance.
    pub(crate) fn ends_gated(&self, gate: &str) -> impl Iterator<Item = OpIndex> {
        (0..self.0.ops.len())
            .filter(move |at| matches!(self.op(*at), Some(Op::Gated(name)) if name == gate))
    }

    pub(crate) fn has_compensations(&self) -> bool {
        self.0.ops.iter().any(|op| op.compensation().is_some())
    }

    pub(crate) fn has_finally(&self) -> bool {
        self.0.ops.iter().any(|op| {
            matches!(
                op,
                Op::Try {
                    finally: Some(_),
                    ..
                }
            )
        })
    }

    /// Whether the waits for this signal come one after another, so that their numbers are foreseeable.
    pub(crate) fn awaits_in_sequence(&self, signal: &str) -> bool {
        let is_parallel =
            |op: &Op| matches!(op, Op::Signal { name, in_branch: true, .. } if name == signal);
        self.signals().any(|name| name == signal) && !self.0.ops.iter().any(is_parallel)
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.0.graph
    }

    pub(crate) fn entry(&self) -> OpIndex {
        self.0.entry
    }

    pub(crate) fn op(&self, at: OpIndex) -> Option<&Op> {
        self.0.ops.get(at)
    }

    pub(crate) fn step(&self, at: OpIndex) -> Option<&Step> {
        match self.op(at)? {
            Op::Task { step, .. } | Op::Compensation(step) => Some(step),
            _ => None,
        }
    }

    pub(crate) fn signals(&self) -> impl Iterator<Item = &str> {
        self.0.ops.iter().filter_map(|op| match op {
            Op::Signal { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }
}

impl PartialEq for Workflow {
    fn eq(&self, other: &Self) -> bool {
        self.0.json == other.0.json
    }
}

impl Eq for Workflow {}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workflow")
            .field(&self.name())
            .field(&self.version())
            .finish()
    }
}
