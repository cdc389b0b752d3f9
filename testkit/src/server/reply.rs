//! What a handler answers.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Serialize;

/// How often a waiting request looks again.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) const JSON: &str = "application/json";

#[derive(Clone, Debug, Default)]
pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Sent in chunks, with no `Content-Length`.
    pub streamed: bool,
    pub ending: Ending,
    /// Not an answer yet: the shell runs the handler again after this pause.
    pub pending: Option<Duration>,
}

/// How the body ends on the socket. Only a fault changes it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Ending {
    #[default]
    Complete,
    /// The connection drops after this many bytes.
    Cut(usize),
    /// Nothing follows this many bytes.
    Stalled(usize),
    /// Filler follows, up to this length in all, or without end.
    Filler(Option<u64>),
}

impl Reply {
    pub fn json(body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(body) => Self::bytes(JSON, body),
            Err(error) => Self::bytes("text/plain; charset=utf-8", error.to_string())
                .with_status(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }

    pub fn bytes(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let mut reply = Self {
            body: body.into(),
            ..Self::default()
        };
        reply
            .headers
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        reply
    }

    /// A binary page, which the server streams.
    pub fn streamed(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            streamed: true,
            ..Self::bytes(content_type, body)
        }
    }

    /// For a long poll, guarded by [`Request::may_wait`](super::request::Request::may_wait).
    pub fn pending() -> Self {
        Self::pending_for(POLL_INTERVAL)
    }

    /// Zero only lets the other requests that are ready go first.
    pub fn pending_for(pause: Duration) -> Self {
        Self {
            pending: Some(pause),
            ..Self::default()
        }
    }

    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    pub fn with_ending(mut self, ending: Ending) -> Self {
        self.ending = ending;
        self
    }

    pub fn with_header(mut self, name: &'static str, value: impl TryInto<HeaderValue>) -> Self {
        if let Ok(value) = value.try_into() {
            self.headers.insert(name, value);
        }
        self
    }
}
