//! A buffered request, and the rejections of the server's web framework.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode};
use serde::Deserialize;
use serde_json::error::Category;

use super::error::{ApiError, Result};
use super::nodes::NodeId;

#[derive(Debug)]
pub(crate) struct Request {
    /// The node whose port received it.
    pub node: NodeId,
    /// The contract's id for the route.
    pub operation: &'static str,
    pub headers: HeaderMap,
    /// The query string, without its `?`.
    pub query: String,
    pub body: Bytes,
    /// How long the handler has been answering `Reply::pending()`. Zero on its first run only.
    pub waited: Duration,
    /// A scripted fault: commit the first half of the work, then fail.
    pub commit_half: bool,
}

impl Request {
    /// Parses the body as the framework's JSON extractor does: 415, 400 or 422 in plain text.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        if !self.has_json_content_type() {
            return Err(ApiError::rejection(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Expected request with `Content-Type: application/json`",
            ));
        }
        serde_json::from_slice(&self.body).map_err(|error| match error.classify() {
            Category::Data => unprocessable(error),
            _ => ApiError::rejection(
                StatusCode::BAD_REQUEST,
                format!("Failed to parse the request body as JSON: {error}"),
            ),
        })
    }

    pub fn query<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_urlencoded::from_str(&self.query).map_err(|error| {
            ApiError::rejection(
                StatusCode::BAD_REQUEST,
                format!("Failed to deserialize query string: {error}"),
            )
        })
    }

    /// A header's text; empty when it is absent.
    pub fn header(&self, name: HeaderName) -> &str {
        let value = self.headers.get(name);
        value.and_then(|value| value.to_str().ok()).unwrap_or("")
    }

    pub fn accepts(&self, media_type: &str) -> bool {
        self.header(ACCEPT).contains(media_type)
    }

    /// Whether a long poll of this length still has time left.
    pub fn may_wait(&self, wait_ms: u64) -> bool {
        self.waited < Duration::from_millis(wait_ms)
    }

    /// How many of a request's records or statements to commit.
    pub fn share_to_commit(&self, count: usize) -> usize {
        if self.commit_half {
            count.div_ceil(2)
        } else {
            count
        }
    }

    fn has_json_content_type(&self) -> bool {
        let essence = self.header(CONTENT_TYPE).split(';').next().unwrap_or("");
        let essence = essence.trim().to_ascii_lowercase();
        essence
            .strip_prefix("application/")
            .is_some_and(|subtype| subtype == "json" || subtype.ends_with("+json"))
    }
}

/// The 422 for JSON that is well formed but has the wrong shape.
pub(crate) fn unprocessable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::rejection(
        StatusCode::UNPROCESSABLE_ENTITY,
        format!("Failed to deserialize the JSON body into the target type: {cause}"),
    )
}
