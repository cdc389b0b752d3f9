//! A client's settings, checked once when it is built.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use whitewater_runtime::{Config, KeyProvider, Service};

use super::metrics::{Metric, Registry};
use super::{Capabilities, Client, Shared};
use crate::{BoxError, Error, Result, RetryPolicy};

/// The settings of a [`Client`]. Only the endpoints are required.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    config: Config,
    json_only: bool,
}

impl ClientBuilder {
    /// Settings from `WHITEWATER_ENDPOINTS` (comma-separated URLs) and `WHITEWATER_API_KEY`, or
    /// else the [file](Self::api_key_file) that `WHITEWATER_API_KEY_FILE` names.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            // `VarError` would print a value that is not Unicode, and that may be the key.
            std::env::var(name).map_err(|_| Error::invalid(format!("{name} is not set to text")))
        };
        let endpoints = variable("WHITEWATER_ENDPOINTS")?;
        let builder = Self::default().endpoints(endpoints.split(','));
        match (
            variable("WHITEWATER_API_KEY"),
            std::env::var_os("WHITEWATER_API_KEY_FILE"),
        ) {
            (Err(_), Some(path)) => Ok(builder.api_key_file(path)),
            (key, _) => Ok(builder.api_key(key?)),
        }
    }

    /// Sets the base URLs of the nodes, such as `http://node1:7071`. Blank entries are skipped.
    pub fn endpoints(mut self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.config.endpoints = urls.into_iter().map(|url| url.as_ref().into()).collect();
        self
    }

    /// Sets the bearer key. Whitespace around it is dropped.
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        (self.config.api_key, self.config.key_provider) = (Some(key.as_ref().to_owned()), None);
        self
    }

    /// Reads the key from a file: before the first call, every 30 s, and after a refusal.
    pub fn api_key_file(self, path: impl Into<PathBuf>) -> Self {
        self.with_provider(KeyProvider::file(path))
    }

    /// Asks `provider` for the key: before the first call, every 30 s, and after a refusal. If it
    /// fails, the last key stays in use.
    pub fn api_key_provider<F>(self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.with_provider(KeyProvider::new(provider))
    }

    fn with_provider(mut self, provider: KeyProvider) -> Self {
        (self.config.api_key, self.config.key_provider) = (None, Some(provider));
        self
    }

    /// Sets how long connecting may take. The default is 3 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.config.connect_timeout = timeout;
        self
    }

    /// Sets how long an attempt may go without progress. The default is 15 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.config.request_timeout = timeout;
        self
    }

    /// Sets how many requests may be in flight, 256 by default. Others wait their turn.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.config.max_connections = connections;
        self
    }

    /// Sets the deadline and backoff of every call.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.config.retry = policy;
        self
    }

    /// Sets whether records travel as binary frames where the server has them. They do by default.
    pub fn binary_frames(mut self, enabled: bool) -> Self {
        self.json_only = !enabled;
        self
    }

    /// Sets whether `HTTP_PROXY` and its kin apply. By default they do not, since a proxy would
    /// see the key of a plain HTTP request.
    pub fn use_proxy(mut self, enabled: bool) -> Self {
        self.config.use_proxy = enabled;
        self
    }

    /// Trusts the certificates of this PEM bundle in place of the platform's.
    #[cfg(feature = "rustls")]
    pub fn ca_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.config.ca_pem = Some(pem.into());
        self
    }

    /// Sends through a `reqwest` client of your own, whose connect timeout, proxy, TLS and pool
    /// settings then apply. Build it with `redirect(Policy::none())`: a redirected reply is refused, but
    /// only the `reqwest` client can keep the request from being forwarded.
    pub fn http_client(mut self, http: reqwest::Client) -> Self {
        self.config.http = Some(http);
        self
    }

    /// Checks the settings and makes the client. Nothing is sent.
    pub fn build(mut self) -> Result<Client> {
        let capabilities = Arc::new(Capabilities::new(!self.json_only));
        self.config.handshake = Some(capabilities.clone());
        let metrics = Registry::default();
        let [retries, failovers] =
            [Metric::Retries, Metric::Failovers].map(|metric| metrics.series(metric, ""));
        self.config.on_retry = Some(Arc::new(move |retry| {
            retries.add(1);
            failovers.add(retry.is_failover.into());
        }));
        Ok(Client(Arc::new(Shared {
            metrics,
            service: Service::new(self.config)?,
            capabilities,
            extensions: Default::default(),
        })))
    }
}
