//! The routes that write and read records.

mod append;
mod append_body;
mod feedback;
mod fetch;
mod history;
mod pacing;
mod scan;
mod search;
mod session;

pub(crate) use append::{feed_append, writer_append, writer_append_batch};
pub(crate) use fetch::reader_fetch;
pub(crate) use history::{feed_records, temporary_fetch};
pub(crate) use pacing::Pacer;
pub(crate) use scan::feed_for;
pub(crate) use search::{lookup, search};
pub(crate) use session::{
    Session, fence_readers, reader_ack, reader_close, reader_frontier, reader_open,
};

/// The media type of an FSA1 batch and of a binary page.
const FRAMES: &str = "application/vnd.whitewater.frames";
