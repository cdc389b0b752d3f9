//! An independent Rust client for the Whitewater streaming server.
//!
//! | To | Begin at |
//! |---|---|
//! | Connect | [`Client::from_env`], [`Client::builder`] |
//! | Write records | [`Client::feed`], [`Feed::writer`] |
//! | Read records | [`Feed::consumer`], [`Feed::member`], [`Feed::reader`], [`Feed::history`] |
//! | Encode your own types | [`WwCodec`](trait@WwCodec), [`codec`] |
//! | Keep and query derived state | [`store`], [`index`], [`pipe`] |
//! | Operate a cluster | [`admin`], [`demand`], [`subscription`] |
//! | Call any operation of the contract | [`Client::call`], [`wire`] |

// Generated and derived code names this crate by its path, here as in a user's crate.
extern crate self as whitewater_client;

pub mod admin;
pub mod codec;
pub mod demand;
pub mod index;
pub mod pipe;
pub mod runtime;
#[cfg(feature = "schemars")]
pub mod schema;
pub mod store;
pub mod subscription;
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
mod random;
mod reader;
mod record;
mod retry;
#[cfg(feature = "opentelemetry")]
mod trace_context;
mod value;
mod writer;

pub use bytes::Bytes;
pub use client::{Call, Client, ClientBuilder};
pub use codec::{Codec, CodecError, Codecs, Keyed, WwCodec};
pub use consumer::{Completion, Consumer, ConsumerHandle, Deliveries, Delivery, MemberOptions};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use feed::Feed;
pub use frames::metadata::Metadata;
pub use history::{History, Start};
pub use index::Index;
pub use page::Page;
pub use reader::{Reader, ReaderBuilder};
pub use record::{RawRecord, Record};
pub use retry::{Backoff, RetryPolicy};
pub use runtime::{Cursor, ErrorClass, Name, Timestamp};
pub use store::{Arg, ArgRange, Store};
pub use uuid::Uuid;
pub use value::{NamedKey, NamedKeyDef, Parts, ToTuple, ToValue, Value};
pub use writer::{
    Append, PendingReceipt, Receipt, Undelivered, Writer, WriterBuilder, derived_request_id,
};
