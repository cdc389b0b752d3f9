//! The connection to a cluster.

mod builder;
mod call;
mod capabilities;
mod command;
mod endpoints;
mod transport;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::builder::ClientBuilder;
pub use self::call::Call;
pub(crate) use self::call::{Answer, CallOptions};
use self::capabilities::Capabilities;
use self::endpoints::Endpoints;
use self::transport::Transport;
pub(crate) use self::transport::{Prepared, Reply, json_body};
use crate::buffers::BufferPool;
use crate::runtime::Operation;
use crate::{Result, RetryPolicy};

/// A handle to a Whitewater cluster. Clones are cheap and share their connections.
///
/// Requests are spread over the endpoints and fail over between them. A request that the contract
/// marks as safe to resend is retried, under the same ids, until its [`RetryPolicy`] gives up.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Transport,
    addresses: Vec<String>,
    endpoints: Mutex<Endpoints>,
    retry: RetryPolicy,
    capabilities: Capabilities,
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Client {
    /// Begins the settings of a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A client for `WHITEWATER_ENDPOINTS` (comma-separated URLs) and `WHITEWATER_API_KEY`.
    pub fn from_env() -> Result<Self> {
        ClientBuilder::from_env()?.build()
    }

    /// Calls any operation of the contract.
    ///
    /// Cancelling does not withdraw a request that has left; sending the same value again is safe
    /// where [`Operation::safe_to_resend`] says so.
    pub async fn call<O: Operation>(&self, request: &O) -> Result<O::Response> {
        self.request(request).send().await
    }

    /// Begins a [`call`](Self::call) with options of its own.
    pub fn request<'a, O: Operation>(&'a self, request: &'a O) -> Call<'a, O> {
        Call::new(self, request)
    }

    /// The base URLs of the nodes, in the order given.
    pub fn endpoints(&self) -> &[String] {
        &self.0.addresses
    }

    /// The policy that calls follow unless they set their own deadline.
    pub fn retry_policy(&self) -> &RetryPolicy {
        &self.0.retry
    }

    pub(crate) fn request_timeout(&self) -> std::time::Duration {
        self.0.transport.request_timeout
    }

    pub(crate) fn buffers(&self) -> &BufferPool {
        &self.0.transport.buffers
    }

    /// The one `T` that all clones of this client share.
    pub(crate) fn shared<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut extensions = self.0.extensions.lock();
        let existing = extensions
            .iter()
            .find_map(|any| Arc::clone(any).downcast().ok());
        existing.unwrap_or_else(|| {
            let fresh = Arc::<T>::default();
            extensions.push(fresh.clone());
            fresh
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("endpoints", &self.0.addresses)
            .finish_non_exhaustive()
    }
}
