//! An independent Rust client for the Whitewater streaming server.
//!
//! ```
//! use whitewater_client::BoxError;
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! // In production: `let client = Client::from_env()?;`
//! let cluster = whitewater_testkit::Cluster::start().await?;
//! let client = cluster.client();
//!
//! // A Feed is a log of records. These have a text key and a number as their value.
//! let totals = client.feed::<String, i64>("shop.totals")?;
//! totals.declare().await?;
//!
//! let writer = totals.writer("checkout").await?;
//! writer.append(("o1", &1250)).await?;
//!
//! let consumer = totals.consumer("billing");
//! let handle = consumer.handle();
//! consumer
//!     .run(async |record| {
//!         assert_eq!((record.key.as_str(), record.value), ("o1", 1250));
//!         handle.stop(); // a service would go on
//!         Ok::<_, BoxError>(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! | To | Begin at |
//! |---|---|
//! | Connect | [`Client`], [`Domain`] |
//! | Write records | [`writer`] |
//! | Handle records in a service | [`consumer`] |
//! | Read pages or history by yourself | [`reader`], [`subscription`] |
//! | Encode your own types | [`WwCodec`](trait@WwCodec), [`codec`] |
//! | Keep and query derived state | [`store`], [`index`], [`pipe`] |
//! | Watch a service | [`metrics`], [`Client::ready`], [`Client::shutdown`] |
//! | Operate a cluster | [`admin`], [`demand`] |
//! | Call any operation of the contract | [`Client::call`], [`wire`] |

#![cfg_attr(docsrs, feature(doc_cfg))]

// Generated and derived code names this crate by its path, here as in a user's crate.
extern crate self as whitewater_client;

// The layers. Each imports only those above it, which `tests/client/layers.rs` checks.
pub mod wire;

pub mod codec;

mod error;

mod protocol;

mod client;

mod feed;

mod state;

pub mod admin;

mod domain;

#[cfg(feature = "schemars")]
pub mod schema;

// The feature changes what every Writer does, so this page is not tested with the rest of the manual.
#[cfg(all(doctest, feature = "registry"))]
#[doc = include_str!("../../docs/schema-registry.md")]
mod registry_manual {}

pub use admin::demand;
pub use bytes::Bytes;
pub use client::{Call, Client, ClientBuilder, metrics};
pub use codec::{CodecError, Keyed, NamedKey, Value, WwCodec};
pub use domain::Domain;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use feed::consumer::{self, Consumer, MemberOptions};
pub use feed::writer::{self, Append, Writer};
pub use feed::{Feed, Record, Start, reader, subscription};
pub use protocol::RawRecord;
pub use state::index::{self, Index};
pub use state::pipe;
pub use state::store::{self, Store};
pub use uuid::Uuid;
#[doc(inline)]
pub use whitewater_runtime::{self as runtime, Cursor, Name, RetryPolicy, Timestamp};
