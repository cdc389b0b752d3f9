//! One HTTP attempt against one node.

use std::time::Duration;

use reqwest::Url;

use crate::buffers::BufferPool;
use crate::error_reply::error_reply;
use crate::message::{Reply, Request, success_body};
use crate::{Error, ErrorClass, ErrorKind, Result};

/// Above the largest page that a server sends, as base64.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// A declared length is trusted only this far before the bytes arrive.
const MAX_RESERVED_BYTES: usize = 8 << 20;

/// A failed attempt, and how far it got.
pub(crate) struct Failure {
    pub error: Error,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    NotSent,
    NotApplied,
    MaybeApplied,
}

impl Failure {
    pub fn maybe_applied(error: Error) -> Self {
        Self {
            error,
            reach: Reach::MaybeApplied,
        }
    }
}

pub(crate) struct Transport {
    pub http: reqwest::Client,
    pub bases: Vec<Url>,
    pub api_key: Option<String>,
    pub request_timeout: Duration,
    pub buffers: BufferPool,
}

impl Transport {
    pub async fn attempt(
        &self,
        node: usize,
        request: &Request,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        let outcome = tokio::time::timeout(timeout, self.round_trip(node, request)).await;
        outcome.unwrap_or_else(|_| {
            let message = format!("no reply from {} in {timeout:.1?}", self.bases[node]);
            Err(Failure::maybe_applied(Error::new(
                ErrorKind::Transport,
                message,
            )))
        })
    }

    async fn round_trip(&self, node: usize, request: &Request) -> Result<Reply, Failure> {
        let broken = |cause: reqwest::Error| Failure {
            reach: if cause.is_connect() {
                Reach::NotSent
            } else {
                Reach::MaybeApplied
            },
            error: Error::new(
                ErrorKind::Transport,
                format!("no reply from {}", self.bases[node]),
            )
            .with_source(cause.without_url()),
        };
        let http_request = request
            .to_http(&self.bases[node], self.api_key.as_deref())
            .map_err(|error| Failure {
                error,
                reach: Reach::NotSent,
            })?;
        let url = http_request.url().clone();
        let mut response = self.http.execute(http_request).await.map_err(broken)?;
        if response.status().is_redirection() || *response.url() != url {
            let message = format!(
                "{} answered with a redirect, which is refused",
                self.bases[node]
            );
            return Err(Failure::maybe_applied(Error::protocol(message)));
        }

        let declared = response
            .content_length()
            .and_then(|length| usize::try_from(length).ok());
        let mut chunk = response.chunk().await.map_err(broken)?;
        let body = match chunk.take_if(|first| Some(first.len()) == declared) {
            Some(whole) => whole,
            None => {
                let mut buffer = self.buffers.take();
                buffer.reserve(declared.unwrap_or(0).min(MAX_RESERVED_BYTES));
                while let Some(part) = chunk.take() {
                    if buffer.len() + part.len() > MAX_REPLY_BYTES {
                        let message = format!("the reply is longer than {MAX_REPLY_BYTES} bytes");
                        return Err(Failure::maybe_applied(Error::protocol(message)));
                    }
                    buffer.extend_from_slice(&part);
                    // Dropped first, so that the connection reads into the same memory again.
                    drop(part);
                    chunk = response.chunk().await.map_err(broken)?;
                }
                self.buffers.freeze(buffer)
            }
        };

        if response.status().is_success() {
            let headers = std::mem::take(response.headers_mut());
            Ok(Reply {
                headers,
                body: success_body(request.info, response.status(), body),
                buffers: self.buffers.clone(),
            })
        } else {
            let error = error_reply(request.info, response.status(), &body);
            let reach = match error.class() {
                Some(ErrorClass::Ambiguous) => Reach::MaybeApplied,
                _ => Reach::NotApplied,
            };
            Err(Failure { error, reach })
        }
    }
}
