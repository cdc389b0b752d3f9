//! An independent Rust client for the Whitewater streaming server.

// Generated and derived code names this crate by its path, here as in a user's crate.
extern crate self as whitewater_client;

pub mod codec;
pub use codec::{Codec, CodecError, Codecs, Keyed, WwCodec};
#[cfg(feature = "schemars")]
pub mod schema;

mod value;
pub use value::{NamedKey, NamedKeyDef, Parts, ToTuple, ToValue, Value};

pub mod runtime;
pub mod wire;

mod append_reply;
mod buffers;
mod client;
mod consumer;
mod declare;
mod error;
mod feed;
mod frames;
mod history;
mod json_page;
mod page;
mod page_size;
mod reader;
mod record;
mod retry;
#[cfg(feature = "opentelemetry")]
mod trace_context;
mod writer;
pub use bytes::Bytes;
pub use client::{Call, Client, ClientBuilder};
pub use consumer::{Completion, Consumer, ConsumerHandle, Deliveries, Delivery, MemberOptions};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use feed::Feed;
pub use frames::metadata::Metadata;
pub use history::{History, Start};
pub use page::Page;
pub use reader::{Reader, ReaderBuilder};
pub use record::{RawRecord, Record};
pub use retry::{Backoff, RetryPolicy};
pub use runtime::{Cursor, ErrorClass, Name, Timestamp};
pub use uuid::Uuid;
pub use writer::{
    Append, PendingReceipt, Receipt, Undelivered, Writer, WriterBuilder, derived_request_id,
};

pub mod admin;
pub mod demand;
pub mod pipe;
pub mod subscription;

pub mod index;
pub mod store;
pub use index::Index;
pub use store::{Arg, ArgRange, Store};
