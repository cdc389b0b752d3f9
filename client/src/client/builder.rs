//! A client's settings, checked once when it is built.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Url;
use reqwest::header::HeaderValue;

use super::{Capabilities, Client, Endpoints, Shared, Transport};
use crate::buffers::BufferPool;
use crate::{Error, Result, RetryPolicy};

/// The settings of a [`Client`]. Only the endpoints are required.
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    endpoints: Vec<String>,
    api_key: Option<String>,
    connect_timeout: Duration,
    request_timeout: Duration,
    retry: RetryPolicy,
    binary_frames: bool,
    use_proxy: bool,
    http: Option<reqwest::Client>,
    #[cfg(feature = "rustls")]
    ca_pem: Option<Vec<u8>>,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            api_key: None,
            connect_timeout: Duration::from_secs(3),
            request_timeout: Duration::from_secs(15),
            retry: RetryPolicy::default(),
            binary_frames: true,
            use_proxy: false,
            http: None,
            #[cfg(feature = "rustls")]
            ca_pem: None,
        }
    }
}

impl ClientBuilder {
    /// Settings from `WHITEWATER_ENDPOINTS` (comma-separated URLs) and `WHITEWATER_API_KEY`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            // `VarError` would print a value that is not Unicode, and that may be the key.
            std::env::var(name).map_err(|_| Error::invalid(format!("{name} is not set to text")))
        };
        let endpoints = variable("WHITEWATER_ENDPOINTS")?;
        Ok(Self::default()
            .endpoints(endpoints.split(','))
            .api_key(variable("WHITEWATER_API_KEY")?))
    }

    /// Sets the base URLs of the nodes, such as `http://node1:7071`. Blank entries are skipped.
    pub fn endpoints(mut self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.endpoints = urls
            .into_iter()
            .map(|url| url.as_ref().trim().to_owned())
            .collect();
        self.endpoints.retain(|url| !url.is_empty());
        self
    }

    /// Sets the bearer key. Whitespace around it is dropped.
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.api_key = Some(key.as_ref().trim().to_owned());
        self
    }

    /// Sets how long connecting may take. The default is 3 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// Sets how long one attempt may take, its reply included. The default is 15 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// Sets the deadline and backoff of every call.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.retry = policy;
        self
    }

    /// Sets whether records travel as binary frames where the server has them. They do by default.
    pub fn binary_frames(mut self, enabled: bool) -> Self {
        self.binary_frames = enabled;
        self
    }

    /// Sets whether `HTTP_PROXY` and its kin apply. By default they do not, since a proxy would
    /// see the key of a plain HTTP request.
    pub fn use_proxy(mut self, enabled: bool) -> Self {
        self.use_proxy = enabled;
        self
    }

    /// Trusts the certificates of this PEM bundle in place of the platform's.
    #[cfg(feature = "rustls")]
    pub fn ca_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.ca_pem = Some(pem.into());
        self
    }

    /// Sends through a `reqwest` client of your own, whose connect timeout, proxy and TLS settings
    /// then apply. Build it with `redirect(Policy::none())`: a redirected reply is refused, but
    /// only the `reqwest` client can keep the request from being forwarded.
    pub fn http_client(mut self, http: reqwest::Client) -> Self {
        self.http = Some(http);
        self
    }

    /// Checks the settings and makes the client. Nothing is sent.
    pub fn build(self) -> Result<Client> {
        if self.endpoints.is_empty() {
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
            .zip(&self.endpoints)
            .map(|(number, url)| {
                self.base_url(url)
                    .map_err(|e| e.with_context(format_args!("endpoint {number}")))
            })
            .collect::<Result<Vec<_>>>()?;
        let http = match &self.http {
            Some(http) => http.clone(),
            None => self.default_http(&bases)?,
        };
        Ok(Client(Arc::new(Shared {
            addresses: bases
                .iter()
                .map(|url| url.as_str().trim_end_matches('/').into())
                .collect(),
            endpoints: Mutex::new(Endpoints::new(bases.len())),
            retry: self.retry,
            capabilities: Capabilities::new(self.binary_frames),
            extensions: Mutex::default(),
            transport: Transport {
                http,
                bases,
                authorization: self.api_key.as_deref().map(bearer).transpose()?,
                request_timeout: self.request_timeout,
                buffers: BufferPool::default(),
            },
        })))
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

    #[cfg_attr(not(feature = "rustls"), expect(unused_variables))]
    fn default_http(&self, bases: &[Url]) -> Result<reqwest::Client> {
        let mut http = reqwest::Client::builder()
            .connect_timeout(self.connect_timeout)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        if !self.use_proxy {
            http = http.no_proxy();
        }
        #[cfg(feature = "rustls")]
        if let Some(pem) = &self.ca_pem {
            const UNREADABLE: &str = "the CA bundle holds no readable PEM certificate";
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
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

fn bearer(key: &str) -> Result<HeaderValue> {
    if key.is_empty() {
        return Err(Error::invalid("the API key is empty"));
    }
    let mut value = HeaderValue::try_from(format!("Bearer {key}"))
        .map_err(|_| Error::invalid("the API key holds a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("endpoint_count", &self.endpoints.len())
            .field("request_timeout", &self.request_timeout)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
