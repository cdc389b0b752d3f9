//! A handle to the endpoints of one service.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::buffers::BufferPool;
use crate::credentials::Credentials;
use crate::endpoints::Endpoints;
use crate::message::{Reply, Request};
use crate::outage::Outage;
use crate::transport::Transport;
use crate::{CallOptions, Config, Operation, Result, Retry, RetryPolicy};

/// A JSON service at one or more endpoints. Clones are cheap and share their connections.
///
/// Requests are spread over the endpoints and fail over between them. A request that its contract
/// marks as safe to resend is retried, unchanged, until the [`RetryPolicy`] gives up.
#[derive(Clone)]
pub struct Service(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub transport: Transport,
    pub endpoints: Mutex<Endpoints>,
    pub handshake: Option<Arc<dyn Handshake>>,
    pub credentials: Arc<Credentials>,
    pub outage: Outage,
    pub on_retry: Option<Arc<dyn Fn(Retry) + Send + Sync>>,
    addresses: Vec<String>,
    retry: RetryPolicy,
}

/// An exchange that must succeed once before the key is first sent, such as a version check.
pub trait Handshake: Send + Sync {
    /// The [service](crate::ContractInfo::service) whose operations need it.
    fn service(&self) -> &str;

    /// The request to send, or `None` once a reply has been accepted.
    fn request(&self, buffers: &BufferPool) -> Option<Result<Request>>;

    /// Accepts or refuses the reply.
    fn accept(&self, reply: &Reply) -> Result<()>;
}

impl Service {
    /// Checks the settings and makes the handle. Nothing is sent.
    pub fn new(config: Config) -> Result<Self> {
        let transport = config.transport()?;
        let addresses = (transport.bases.iter())
            .map(|url| url.as_str().trim_end_matches('/').into())
            .collect();
        Ok(Self(Arc::new(Shared {
            addresses,
            endpoints: Mutex::new(Endpoints::new(transport.bases.len())),
            credentials: Credentials::new(config.api_key.as_deref(), config.key_provider)?.into(),
            outage: Outage::default(),
            on_retry: config.on_retry,
            handshake: config.handshake,
            retry: config.retry,
            transport,
        })))
    }

    /// Calls an operation.
    ///
    /// Cancelling does not withdraw a request that has left; sending the same value again is safe
    /// where [`Operation::safe_to_resend`] says so.
    pub async fn call<O: Operation>(&self, request: &O) -> Result<O::Response> {
        self.call_with(request, CallOptions::default()).await
    }

    /// As [`call`](Self::call), with options of its own.
    pub async fn call_with<O: Operation>(
        &self,
        request: &O,
        options: CallOptions,
    ) -> Result<O::Response> {
        let exchange = async {
            let request = Request::json(request, self.buffers())?;
            Ok(self.exchange(&request, options, Reply::json).await?.value)
        };
        exchange
            .await
            .map_err(|error: crate::Error| error.with_context(O::INFO.id))
    }

    /// Replaces the API key for all clones. A call that the old key fails is sent again.
    pub fn set_api_key(&self, key: impl AsRef<str>) -> Result<()> {
        self.0.credentials.set(key.as_ref())
    }

    /// The base URLs, in the order given.
    pub fn endpoints(&self) -> &[String] {
        &self.0.addresses
    }

    /// The policy that calls follow unless they set their own deadline.
    pub fn retry_policy(&self) -> &RetryPolicy {
        &self.0.retry
    }

    /// How long an attempt may go without progress, unless a call sets its own timeout.
    pub fn request_timeout(&self) -> std::time::Duration {
        self.0.transport.request_timeout
    }

    /// The pool that request and reply bodies come from.
    pub fn buffers(&self) -> &BufferPool {
        &self.0.transport.buffers
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("endpoints", &self.0.addresses)
            .finish_non_exhaustive()
    }
}
