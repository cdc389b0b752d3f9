//! What can go wrong while starting or steering the cluster.

use std::io;
use std::net::SocketAddr;

/// A failure to start or steer a [`Cluster`](crate::Cluster).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// A node's port could not be opened.
    #[error("cannot listen on {address}")]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The system's reason.
        source: io::Error,
    },
    /// The cluster's thread could not be started, or has died.
    #[error("the embedded cluster's thread is not running")]
    Thread(#[source] io::Error),
    /// A setting or an argument is out of range.
    #[error("{0}")]
    Setting(String),
    /// Nodes are numbered 1, 2 and 3.
    #[error("there is no node {0}: the nodes are 1, 2 and 3")]
    UnknownNode(usize),
    /// The cluster serves no operation with this id.
    #[error("there is no operation `{0}`: ids look like `writer.append_batch`")]
    UnknownOperation(String),
    /// No live Feed has this name.
    #[error("there is no Feed `{0}`")]
    UnknownFeed(String),
    /// No live Reader has this name.
    #[error("there is no Reader `{0}`")]
    UnknownReader(String),
}

impl ClusterError {
    pub(crate) fn thread_gone<E>(_: E) -> Self {
        Self::Thread(io::ErrorKind::BrokenPipe.into())
    }

    pub(crate) fn require_fraction(what: &str, value: f64) -> Result<(), Self> {
        if (0.0..=1.0).contains(&value) {
            return Ok(());
        }
        Err(Self::Setting(format!(
            "{what} must be from 0 to 1, not {value}"
        )))
    }
}
