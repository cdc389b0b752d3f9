//! Every byte that is written or read by hand: frames, pages, and the bodies of an append.

pub(crate) mod append_reply;
pub(crate) mod fetch;
pub(crate) mod frames;
pub(crate) mod json_batch;
mod json_page;
mod page;
mod record;

pub use self::frames::metadata::Metadata;
pub(crate) use self::page::RawPage;
pub use self::record::RawRecord;
