//! What the cluster speaks, learned from its first replies.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use whitewater_runtime::raw::{BufferPool, Handshake, Reply, Request};

use super::Client;
use crate::{Error, ErrorKind, Result, wire};

pub(super) struct Capabilities {
    health: OnceLock<wire::HealthResponse>,
    reads_frames: bool,
    appends_frames: AtomicBool,
}

impl Capabilities {
    pub fn new(binary_frames: bool) -> Self {
        Self {
            health: OnceLock::new(),
            reads_frames: binary_frames,
            appends_frames: AtomicBool::new(binary_frames),
        }
    }

    fn learn(&self, health: wire::HealthResponse) -> Result<&wire::HealthResponse> {
        match health.protocol.as_ref().map(|protocol| protocol.major) {
            Some(major) if major != wire::PROTOCOL_MAJOR => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the server speaks protocol {major}, and this client speaks {}",
                    wire::PROTOCOL_MAJOR
                ),
            )),
            _ => Ok(self.health.get_or_init(|| health)),
        }
    }
}

/// Checks the protocol version, before the key is first sent.
impl Handshake for Capabilities {
    fn service(&self) -> &str {
        wire::CONTRACT.service
    }

    fn request(&self, buffers: &BufferPool) -> Option<whitewater_runtime::Result<Request>> {
        (self.health.get().is_none()).then(|| Request::json(&wire::Health::new(), buffers))
    }

    fn accept(&self, reply: &Reply) -> whitewater_runtime::Result<()> {
        Ok(self.learn(reply.json()?).map(drop)?)
    }
}

impl Client {
    /// Asks a node whether it is alive. The answer says nothing about quorum.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn health(&self) -> Result<wire::HealthResponse> {
        self.call(&wire::Health::new()).await
    }

    /// The server's limits, read once. Older servers publish none.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn limits(&self) -> Result<Option<&wire::ServerLimits>> {
        let health = match self.0.capabilities.health.get() {
            Some(health) => health,
            None => self.0.capabilities.learn(self.health().await?)?,
        };
        Ok(health.limits.as_ref())
    }

    pub(super) fn reads_frames(&self) -> bool {
        self.0.capabilities.reads_frames
    }

    pub(crate) fn appends_frames(&self) -> bool {
        self.0.capabilities.appends_frames.load(Relaxed)
    }

    pub(crate) fn append_as_json(&self) {
        self.0.capabilities.appends_frames.store(false, Relaxed);
    }
}
