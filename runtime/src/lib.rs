//! What generated code runs on: the scalars, the transport, failover and the retry loop.
//!
//! The generator turns each operation of a contract into a type that implements [`Operation`], and
//! a [`Service`] sends it. This crate knows no contract.
//!
//! ```no_run
//! use whitewater_runtime::{Config, Operation, Result, Service};
//!
//! async fn send<O: Operation>(request: &O) -> Result<O::Response> {
//!     let service = Service::new(Config::new(["http://node1:8080", "http://node2:8080"]))?;
//!     service.call(request).await
//! }
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod binary;
mod buffers;
mod call;
mod classify;
mod config;
mod credentials;
mod cursor;
mod endpoints;
mod error;
mod error_reply;
mod message;
mod name;
mod operation;
#[cfg(feature = "storekey")]
mod ordered;
mod outage;
mod pool;
mod progress;
mod redact;
mod refusals;
mod retry;
mod rfc3339;
#[cfg(feature = "schemars")]
mod schemas;
mod service;
mod text;
mod time;
mod transport;

pub use binary::{Base64, ByteArray};
pub use call::{CallOptions, Retry};
pub use classify::{Classified, Code, ErrorClass};
pub use config::Config;
pub use credentials::KeyProvider;
pub use cursor::Cursor;
pub use error::{BoxError, Error, ErrorKind, Result, WithCauses, panic_message};
pub use name::{InvalidName, Name};
pub use operation::{
    ContractInfo, KeyPlacement, Operation, OperationInfo, OperationVisitor, Returns,
};
pub use retry::{Backoff, RetryPolicy, saturating_deadline};
pub use rfc3339::Rfc3339;
pub use service::Service;
pub use time::{NanosNumber, TimeOutOfRange, Timestamp};
pub use validate::InvalidRequest;

/// For a client that writes or reads bodies by itself, through [`Service::exchange`].
pub mod raw {
    pub use crate::binary::{decode_base64, encode_base64};
    pub use crate::buffers::BufferPool;
    pub use crate::call::Answer;
    pub use crate::message::{Reply, Request};
    pub use crate::service::Handshake;
}

// Only generated code calls the rest. It reaches its dependencies through here too, so a crate
// that holds it needs only this one.
#[doc(hidden)]
pub mod object;
#[doc(hidden)]
pub mod parameters;
#[doc(hidden)]
pub mod union;
#[doc(hidden)]
pub mod validate;
#[doc(hidden)]
pub use {
    classify::{ErrorRule, classify},
    serde::{Deserialize, Deserializer, Serialize, Serializer, de::MapAccess, ser::SerializeMap},
    serde_json::Value as Json,
    std::collections::BTreeMap,
    uuid::Uuid,
};
