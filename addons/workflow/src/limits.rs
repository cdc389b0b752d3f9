//! The limits on graphs and instances.
//!
//! A graph is one row and so is an instance, and a row holds about 60 KB.

/// The longest name of a workflow, step, queue, signal or ForEach key.
pub const MAX_NAME_BYTES: usize = 128;
/// The longest correlation id.
pub const MAX_CORRELATION_ID_BYTES: usize = 256;
/// The largest JSON document that a graph is loaded from.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The largest graph, as compact JSON.
pub const MAX_GRAPH_BYTES: usize = 48_000;
/// How deep nodes may nest in a graph, and SubWorkflows in one another.
pub const MAX_NESTING: usize = 16;
/// The most branches of a Fork. A ForEach holds back elements that could open more than this.
pub const MAX_BRANCHES: usize = 64;
/// The most branches that nested Forks may open at once, with one element for each ForEach.
pub const MAX_NESTED_BRANCHES: usize = 128;
/// The largest context, as compact JSON.
pub const MAX_CONTEXT_BYTES: usize = 32 << 10;
/// How deep a value in the context may nest.
pub const MAX_CONTEXT_DEPTH: usize = 32;
/// The most that the context, the open branches, their changes and the compensations owed may take together.
pub const MAX_STATE_BYTES: usize = 48_000;
/// The most that an instance keeps of signals that nothing has waited for yet.
pub const MAX_KEPT_SIGNAL_BYTES: usize = 8_000;
/// How many of its latest signals an instance recognizes when they are sent again.
pub const REMEMBERED_SIGNALS: usize = 64;
/// How much of an error's text is kept.
pub const MAX_ERROR_BYTES: usize = 1_000;
/// How much of an error's text is kept in the history or for a try block, and of a reason to cancel.
pub const MAX_NOTE_BYTES: usize = 300;
/// How many entries of its history an instance keeps. It keeps fewer if its row is nearly full.
pub const MAX_HISTORY_ENTRIES: usize = 100;
/// How many attempts in a row may be lost with their workers before their step fails.
pub const MAX_LOST_ATTEMPTS: u8 = 5;
/// The most that a Domain's schedules may take together, as JSON.
pub const MAX_SCHEDULES_BYTES: usize = 48_000;
/// The most stores that instances can be spread over.
pub const MAX_STORES: usize = 64;
