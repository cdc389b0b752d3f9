//! A service's settings, checked once when its handle is made.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;

use crate::buffers::BufferPool;
use crate::pool::Pool;
use crate::service::Handshake;
use crate::transport::Transport;
use crate::{Error, KeyProvider, Result, Retry, RetryPolicy};

/// The settings of a [`Service`](crate::Service). Only the endpoints are required.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The base URLs, such as `http://node1:7071`. Blank entries are skipped.
    pub endpoints: Vec<String>,
    /// The API key, which is sent as the contract says. Whitespace around it is dropped.
    pub api_key: Option<String>,
    /// Where the API key comes from, if it changes.
    pub key_provider: Option<KeyProvider>,
    /// How long connecting may take. The default is 3 s.
    pub connect_timeout: Duration,
    /// How long an attempt may go without progress. The default is 15 s.
    pub request_timeout: Duration,
    /// How many requests may be in flight, 256 by default. As many idle connections are kept.
    pub max_connections: usize,
    /// The deadline and backoff of every call.
    pub retry: RetryPolicy,
    /// Whether `HTTP_PROXY` and its kin apply. By default they do not.
    pub use_proxy: bool,
    /// A `reqwest` client of your own, built with `redirect(Policy::none())`.
    pub http: Option<reqwest::Client>,
    /// A PEM bundle of certificates to trust in place of the platform's.
    #[cfg(feature = "rustls")]
    pub ca_pem: Option<Vec<u8>>,
    /// What is told of each retry.
    pub on_retry: Option<Arc<dyn Fn(Retry) + Send + Sync>>,
    /// What must succeed before the key is first sent.
    pub handshake: Option<Arc<dyn Handshake>>,
}

impl Default for Config {
    fn default() -> Self {
        Self::new([""; 0])
    }
}

impl Config {
    /// The default settings, for these base URLs.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            api_key: None,
            key_provider: None,
            on_retry: None,
            connect_timeout: Duration::from_secs(3),
            request_timeout: Duration::from_secs(15),
            max_connections: 256,
            retry: RetryPolicy::default(),
            use_proxy: false,
            http: None,
            #[cfg(feature = "rustls")]
            ca_pem: None,
            handshake: None,
        }
    }

    pub(crate) fn transport(&self) -> Result<Transport> {
        let urls = (self.endpoints.iter().map(|url| url.trim())).filter(|url| !url.is_empty());
        if urls.clone().next().is_none() {
            return Err(Error::invalid(
                "no endpoint is set; give at least one node's URL",
            ));
        }
        if [
            self.connect_timeout,
            self.request_timeout,
            self.retry.deadline(),
        ]
        .contains(&Duration::ZERO)
        {
            return Err(Error::invalid(
                "timeouts and the retry deadline must be above zero",
            ));
        }
        let bases = (1..)
            .zip(urls)
            .map(|(number, url)| {
                self.base_url(url)
                    .map_err(|e| e.with_context(format_args!("endpoint {number}")))
            })
            .collect::<Result<Vec<_>>>()?;
        let (config, urls) = (self.clone(), bases.clone());
        let build = move || (config.http.clone()).map_or_else(|| config.default_http(&urls), Ok);
        Ok(Transport {
            pool: Pool::new(self.max_connections, Box::new(build))?,
            bases,
            request_timeout: self.request_timeout,
            buffers: BufferPool::default(),
        })
    }

    // The text is left out of these errors, since a mistaken one may hold a secret.
    fn base_url(&self, text: &str) -> Result<Url> {
        const FORM: &str = "expected a URL such as http://node1:7071";
        let url = Url::parse(text).map_err(|cause| Error::invalid(FORM).with_source(cause))?;
        let fault = match url.scheme() {
            "https" if !cfg!(feature = "rustls") && self.http.is_none() => {
                "https needs the `rustls` feature, or an HTTP client of your own"
            }
            "http" | "https" if !url.username().is_empty() || url.password().is_some() => {
                "a URL cannot hold credentials; set the API key instead"
            }
            "http" | "https" if url.query().is_some() || url.fragment().is_some() => {
                "a base URL cannot have a query or a fragment"
            }
            "http" | "https" => return Ok(url),
            _ => FORM,
        };
        Err(Error::invalid(fault))
    }

    fn default_http(&self, bases: &[Url]) -> Result<reqwest::Client> {
        let mut http = reqwest::Client::builder()
            .connect_timeout(self.connect_timeout)
            .pool_max_idle_per_host(self.max_connections.div_ceil(bases.len()))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        if !self.use_proxy {
            http = http.no_proxy();
        }
        #[cfg(feature = "rustls")]
        if let Some(pem) = &self.ca_pem {
            const UNREADABLE: &str = "the CA bundle holds no readable PEM certificate";
            let pem = pem.trim_prefix("\u{feff}".as_bytes());
            let roots = reqwest::Certificate::from_pem_bundle(pem)
                .map_err(|cause| Error::invalid(UNREADABLE).with_source(cause))?;
            if roots.is_empty() {
                return Err(Error::invalid(UNREADABLE));
            }
            http = http.tls_certs_only(roots);
        } else if !self.use_proxy && bases.iter().all(|url| url.scheme() == "http") {
            // Loading the platform's roots is slow, and fails on a machine that has none.
            http = http.tls_certs_only([]);
        }
        http.build()
            .map_err(|cause| Error::invalid("cannot set up HTTP").with_source(cause))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("endpoint_count", &self.endpoints.len())
            .field("request_timeout", &self.request_timeout)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
