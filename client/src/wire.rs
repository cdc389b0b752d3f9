//! Every operation and type of the protocol, generated from the contract at build time.
//!
//! A request type implements [`Operation`](crate::runtime::Operation), which ties it to its route
//! and its response. Its `new` takes the fields that must be given, and a `with_` method sets each of
//! the others.

include!(concat!(env!("OUT_DIR"), "/wire.rs"));

const _: () = assert!(limits::MAX_NAME_BYTES == whitewater_runtime::Name::MAX_BYTES);
