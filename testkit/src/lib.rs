//! An embedded Whitewater cluster, fault injection and a conformance runner.
//!
//! [`Cluster`] runs three nodes in this process, in memory, on real HTTP ports. It is as awkward
//! as the server, and a test can make it worse: script a [`Fault`], stop a node, split a Feed or
//! move the [`Clock`].

mod builder;
mod clock;
mod cluster;
pub mod conformance;
mod error;
mod fault;
mod feeds;
mod observe;
mod options;
mod server;

pub use builder::ClusterBuilder;
pub use clock::Clock;
pub use cluster::Cluster;
pub use error::ClusterError;
pub use fault::{Fault, InjectedFault};
pub use feeds::StoredRecord;
pub use observe::{Answer, Exchange, Fate, Recording};
pub use options::{DEFAULT_MEMORY_LIMIT, DEVELOPMENT_API_KEY, Limits};
#[doc(hidden)]
pub use server::limits::SERVER_LIMITS;
