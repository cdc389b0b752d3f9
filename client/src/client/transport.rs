//! One HTTP attempt against one node.

use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Url};
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::buffers::BufferPool;
use crate::runtime::{self, ErrorClass, Operation, OperationInfo};
use crate::{BoxError, Error, ErrorKind, Result};

const JSON: &str = "application/json";
/// Above the largest page that a server sends, as base64.
const LONGEST_REPLY: usize = 256 << 20;
/// A declared length is trusted only this far before the bytes arrive.
const MOST_RESERVED: usize = 8 << 20;
const LONGEST_QUOTE: usize = 2048;

/// A request in its final bytes, the same for every attempt.
pub(crate) struct Prepared {
    pub info: &'static OperationInfo,
    pub query: Option<String>,
    /// The media type and the content.
    pub body: Option<(&'static str, Bytes)>,
    pub accept: Option<&'static str>,
    pub safe_to_resend: bool,
}

impl Prepared {
    pub fn json<O: Operation>(request: &O, buffers: &BufferPool) -> Result<Self> {
        request.validate()?;
        let body = (O::INFO.has_body)
            .then(|| json_body(O::INFO, request, buffers))
            .transpose()?;
        Ok(Self {
            info: O::INFO,
            query: request.query()?,
            body,
            accept: None,
            safe_to_resend: request.safe_to_resend(),
        })
    }
}

/// The media type and the content of an operation's body.
pub(crate) fn json_body(
    info: &OperationInfo,
    content: &impl Serialize,
    buffers: &BufferPool,
) -> Result<(&'static str, Bytes)> {
    let mut buffer = buffers.take();
    runtime::json::to_writer(&mut buffer, content)
        .map_err(|cause| Error::invalid("the request is not JSON").with_source(cause))?;
    if let Some(limit) = info.max_body_bytes.filter(|limit| buffer.len() > *limit) {
        return Err(Error::invalid(format!(
            "the body has {} bytes, and the server takes at most {limit}",
            buffer.len()
        )));
    }
    Ok((JSON, buffers.freeze(buffer)))
}

/// A whole 2xx reply.
pub(crate) struct Reply {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// For what is decoded from the body.
    pub buffers: BufferPool,
}

impl Reply {
    fn text(&self) -> Result<&str> {
        simdutf8::compat::from_utf8(&self.body).map_err(|cause| self.unreadable(cause))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.json_with(PhantomData)
    }

    pub fn json_with<'a, S: DeserializeSeed<'a>>(&'a self, seed: S) -> Result<S::Value> {
        // Checking UTF-8 once is cheaper than serde_json's check of each string.
        let mut json = serde_json::Deserializer::from_str(self.text()?);
        seed.deserialize(&mut json)
            .and_then(|value| json.end().map(|()| value))
            .map_err(|cause| self.unreadable(cause))
    }

    fn unreadable(&self, cause: impl Into<BoxError>) -> Error {
        // A proxy can end a body cleanly after its own upstream broke off. `cause` does not show
        // that, since it has been wrapped in the names of the fields around it.
        let syntax = serde_json::from_slice::<IgnoredAny>(&self.body);
        // A cut number counts as invalid to serde_json, at the last column.
        let ends_early =
            syntax.is_err_and(|fault| fault.is_eof() || fault.column() >= self.body.len());
        let error = if ends_early {
            Error::new(ErrorKind::Transport, "the reply ends early")
        } else {
            Error::protocol("the reply does not match the contract")
        };
        error.with_source(cause)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn has_media_type(&self, media_type: &str) -> bool {
        self.header(CONTENT_TYPE.as_str())
            .is_some_and(|given| given.starts_with(media_type))
    }
}

/// A failed attempt, and how far it got.
pub(super) struct Failure {
    pub error: Error,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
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

pub(super) struct Transport {
    pub http: reqwest::Client,
    pub bases: Vec<Url>,
    pub authorization: Option<HeaderValue>,
    pub request_timeout: Duration,
    pub buffers: BufferPool,
}

impl Transport {
    pub async fn attempt(
        &self,
        node: usize,
        request: &Prepared,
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

    async fn round_trip(&self, node: usize, request: &Prepared) -> Result<Reply, Failure> {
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
        let http_request = self.http_request(node, request).map_err(|error| Failure {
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
                buffer.reserve(declared.unwrap_or(0).min(MOST_RESERVED));
                while let Some(part) = chunk.take() {
                    if buffer.len() + part.len() > LONGEST_REPLY {
                        let message = format!("the reply is longer than {LONGEST_REPLY} bytes");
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
                body,
                buffers: self.buffers.clone(),
            })
        } else {
            Err(error_reply(request.info, response.status(), &body))
        }
    }

    fn http_request(&self, node: usize, request: &Prepared) -> Result<reqwest::Request> {
        let mut url = self.bases[node].clone();
        url.set_path(&[url.path().trim_end_matches('/'), request.info.path].concat());
        url.set_query(request.query.as_deref().filter(|query| !query.is_empty()));
        let method = Method::from_bytes(request.info.method.as_bytes()).map_err(|cause| {
            Error::invalid("the operation has no HTTP method").with_source(cause)
        })?;

        let mut http_request = reqwest::Request::new(method, url);
        let headers = http_request.headers_mut();
        if let Some(key) = self
            .authorization
            .as_ref()
            .filter(|_| request.info.authenticated)
        {
            headers.insert(AUTHORIZATION, key.clone());
        }
        headers.insert(
            ACCEPT,
            HeaderValue::from_static(request.accept.unwrap_or(JSON)),
        );
        if let Some((media_type, content)) = &request.body {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
            *http_request.body_mut() = Some(content.clone().into());
        }
        Ok(http_request)
    }
}

fn error_reply(info: &OperationInfo, status: reqwest::StatusCode, body: &[u8]) -> Failure {
    #[derive(Deserialize)]
    struct ErrorBody {
        error: String,
        code: Option<String>,
    }

    // The web framework's own rejections are plain text, or empty.
    let ErrorBody {
        error: mut text,
        code,
    } = serde_json::from_slice(body).unwrap_or_else(|_| ErrorBody {
        error: String::from_utf8_lossy(body).trim().to_owned(),
        code: None,
    });
    let classified = (info.classify)(info.id, status.as_u16(), code.as_deref(), &text);
    text.truncate(text.floor_char_boundary(LONGEST_QUOTE));
    if text.is_empty() {
        text = status
            .canonical_reason()
            .unwrap_or("no reason given")
            .to_owned();
    }
    Failure {
        reach: match classified.class {
            ErrorClass::Ambiguous => Reach::MaybeApplied,
            _ => Reach::NotApplied,
        },
        error: Error::from_reply(status.as_u16(), code, text, classified),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::HealthResponse;

    fn read(body: &[u8]) -> Result<HealthResponse> {
        let reply = Reply {
            headers: HeaderMap::new(),
            body: Bytes::copy_from_slice(body),
            buffers: BufferPool::default(),
        };
        reply.json()
    }

    #[test]
    fn a_reply_cut_anywhere_is_retried_and_a_wrong_one_is_not() {
        let whole = r#"{"status":"ok","node_id":"né\u00e9","members":3,"new":[-1.5e-3,true,null],"protocol":{"major":1,"minor":0}}"#;
        read(whole.as_bytes()).unwrap();
        for length in 0..whole.len() {
            let error = read(&whole.as_bytes()[..length]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Transport, "{length}: {error:?}");
        }
        for wrong in [&b"{}"[..], b"<html>", b"{\"status\":\"\xff\"}"] {
            assert_eq!(read(wrong).unwrap_err().kind(), ErrorKind::Protocol);
        }
    }
}
