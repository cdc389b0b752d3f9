//! A Feed's records and ranges, and the pages in which they are read.

mod log;
mod page;
mod positions;
mod range;
mod record;
mod retention;
mod segments;

pub(crate) use log::{AppendError, Appended, Log, Logs};
pub(crate) use page::{
    Source, base64, write_frame_page, write_json, write_json_records, write_uuid,
};
pub(crate) use range::{Range, key_token};
pub(crate) use record::{Cursor, NewRecord, Record};
pub(crate) use retention::enforce_retention;
