//! The cluster under test: sending to its nodes, reading its time, and waiting on it.

use std::{fmt, time::Duration};

use futures_util::future::select_ok;
use reqwest::{Method, Url, header::CONTENT_TYPE, redirect::Policy};
use serde_json::{Map, Value, json};
use whitewater_client::runtime::{Timestamp, WithCauses};
use whitewater_client::wire;

use super::{
    SetupError,
    typed::{Build, Request},
};
use crate::Cluster;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the server's longest poll.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Nodes<'a> {
    Embedded(&'a Cluster),
    Live { chaos_command: Option<String> },
}

pub(super) struct Target<'a> {
    http: reqwest::Client,
    /// Never empty.
    urls: Vec<String>,
    api_key: String,
    pub nodes: Nodes<'a>,
}

/// A reply as paths see it.
#[derive(Debug)]
pub(super) struct Reply {
    pub status: u16,
    pub body: Value,
    /// Why a successful reply does not decode into its generated type.
    pub undecodable: Option<String>,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl<'a> Target<'a> {
    pub fn new(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        api_key: &str,
        nodes: Nodes<'a>,
    ) -> Result<Self, SetupError> {
        let checked = |url: &str| match Url::parse(url) {
            Ok(parsed) if matches!(parsed.scheme(), "http" | "https") => {
                Ok(url.trim_end_matches('/').to_owned())
            }
            _ => Err(SetupError::InvalidUrl(url.to_owned())),
        };
        let urls: Vec<_> = urls
            .into_iter()
            .map(|url| checked(url.as_ref().trim()))
            .collect::<Result<_, _>>()?;
        if urls.is_empty() {
            return Err(SetupError::InvalidUrl(String::new()));
        }
        // Without pooling, a node that a chaos step has restarted leaves no dead connection.
        let mut http = reqwest::Client::builder()
            .pool_max_idle_per_host(0)
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if let Nodes::Embedded(_) = nodes {
            http = http.no_proxy();
        }
        let http = http
            .build()
            .map_err(|error| SetupError::Http(error.into()))?;
        Ok(Self {
            http,
            urls,
            api_key: api_key.to_owned(),
            nodes,
        })
    }

    pub fn request(operation: &str, fields: Map<String, Value>) -> Result<Request, String> {
        wire::visit_operation(operation, Build(fields))
            .ok_or_else(|| format!("the contract has no `{operation}`"))?
    }

    /// Sends once, to the node at an index that wraps around. An error is a transport failure.
    pub async fn send(
        &self,
        node: usize,
        request: &Request,
        api_key: Option<&str>,
    ) -> Result<Reply, String> {
        let mut url = format!("{}{}", self.urls[node % self.urls.len()], request.info.path);
        if let Some(query) = request.query.as_ref().filter(|query| !query.is_empty()) {
            url = format!("{url}?{query}");
        }
        let method = Method::from_bytes(request.info.method.as_bytes())
            .map_err(|error| error.to_string())?;
        let mut builder = self
            .http
            .request(method, url)
            .bearer_auth(api_key.unwrap_or(&self.api_key));
        if let Some(body) = &request.body {
            builder = builder
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone());
        }
        let response = builder.send().await.map_err(with_causes)?;
        let status = response.status();
        let bytes = response.bytes().await.map_err(with_causes)?;

        let body = match serde_json::from_slice(&bytes) {
            Ok(Value::Array(records)) if request.info.id == "feed.records" => {
                json!({"records": records})
            }
            Ok(body) => body,
            // The server's web framework rejects in plain text.
            Err(_) => json!({"error": String::from_utf8_lossy(&bytes)}),
        };
        let undecodable = status
            .is_success()
            .then(|| (request.decode)(&bytes).err())
            .flatten();
        let undecodable = undecodable
            .map(|error| format!("the reply does not decode into its generated type: {error}"));
        Ok(Reply {
            status: status.as_u16(),
            body,
            undecodable,
        })
    }

    pub async fn check_reachable(&self) -> Result<(), SetupError> {
        let health = Self::request("health", Map::new()).map_err(SetupError::Unreachable)?;
        let probes = (0..self.urls.len()).map(|node| Box::pin(self.send(node, &health, None)));
        select_ok(probes)
            .await
            .map(drop)
            .map_err(SetupError::Unreachable)
    }

    pub fn now_ns(&self) -> i64 {
        match self.nodes {
            Nodes::Embedded(cluster) => cluster.clock().now_ns(),
            Nodes::Live { .. } => Timestamp::now().as_nanos(),
        }
    }

    /// Lets time pass for the cluster.
    pub async fn wait(&self, time: Duration) {
        match self.nodes {
            Nodes::Embedded(cluster) => cluster.clock().advance(time),
            Nodes::Live { .. } => tokio::time::sleep(time).await,
        }
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("urls", &self.urls)
            .finish_non_exhaustive()
    }
}

fn with_causes(error: reqwest::Error) -> String {
    WithCauses(&error).to_string()
}
