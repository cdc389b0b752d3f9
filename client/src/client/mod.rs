//! The connection to a cluster.

mod activity;
mod builder;
mod call;
mod capabilities;
mod command;
pub(crate) mod declaration;
pub(crate) mod declare;
pub mod metrics;
pub(crate) mod random;
mod readiness;
pub(crate) mod resource;
pub(crate) mod shutdown;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use whitewater_runtime::{Operation, Service};

pub use self::builder::ClientBuilder;
pub use self::call::Call;
use self::capabilities::Capabilities;
use crate::{Name, Result, RetryPolicy};

/// A handle to a Whitewater cluster. Clones are cheap and share their connections.
///
/// Requests are spread over the endpoints and fail over between them. A request that the contract
/// marks as safe to resend is retried, under the same ids, until its [`RetryPolicy`] gives up.
///
/// ```
/// use whitewater_client::Client;
///
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let urls = cluster.client().endpoints().to_vec();
/// let client = Client::builder().endpoints(urls).api_key("secret").build()?;
/// assert!(client.health().await?.limits.is_some());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    service: Service,
    capabilities: Arc<Capabilities>,
    metrics: metrics::Registry,
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Client {
    /// Begins the settings of a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A client for `WHITEWATER_ENDPOINTS` (comma-separated URLs) and `WHITEWATER_API_KEY`, or
    /// else the [file](ClientBuilder::api_key_file) that `WHITEWATER_API_KEY_FILE` names.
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

    /// Replaces the API key, for all clones and all that they run. Revoke the old key afterwards:
    /// a call that it fails is sent again with the new one.
    pub fn set_api_key(&self, key: impl AsRef<str>) -> Result<()> {
        Ok(self.service().set_api_key(key)?)
    }

    /// The base URLs of the nodes, in the order given.
    pub fn endpoints(&self) -> &[String] {
        self.service().endpoints()
    }

    /// The policy that calls follow unless they set their own deadline.
    pub fn retry_policy(&self) -> &RetryPolicy {
        self.service().retry_policy()
    }

    pub(crate) fn service(&self) -> &Service {
        &self.0.service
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
            .field("endpoints", &self.endpoints())
            .finish_non_exhaustive()
    }
}

pub(crate) fn parse_name(name: impl AsRef<str>) -> Result<Name> {
    Ok(Name::new(name.as_ref())?)
}
