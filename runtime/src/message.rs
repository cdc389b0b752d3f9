//! Requests and replies, as bytes.

use std::borrow::Cow;

use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::buffers::BufferPool;
use crate::{BoxError, Error, ErrorKind, KeyPlacement, Operation, OperationInfo, Result};

pub(crate) const JSON: &str = "application/json";

/// A request in its final bytes, the same for every attempt.
pub struct Request {
    pub(crate) info: &'static OperationInfo,
    path: Cow<'static, str>,
    query: Option<String>,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The media type and the content.
    pub(crate) body: Option<(&'static str, Bytes)>,
    pub(crate) accept: Option<&'static str>,
    pub(crate) safe_to_resend: bool,
}

impl Request {
    /// Validates `request`, and encodes it as its contract says.
    pub fn json<O: Operation>(request: &O, buffers: &BufferPool) -> Result<Self> {
        request.validate()?;
        let headers = request.headers()?.into_iter();
        let mut body = None;
        if O::INFO.has_body {
            let mut buffer = buffers.take();
            serde_json::to_writer(&mut buffer, request)
                .map_err(|cause| Error::invalid("the request is not JSON").with_source(cause))?;
            check_length(O::INFO, &buffer)?;
            body = Some((JSON, buffers.freeze(buffer)));
        }
        Ok(Self {
            info: O::INFO,
            path: request.path()?,
            query: request.query()?,
            headers: headers
                .map(|(name, value)| header(name, &value))
                .collect::<Result<_>>()?,
            body,
            accept: None,
            safe_to_resend: request.safe_to_resend(),
        })
    }

    /// A request of `O` whose body the caller has encoded, and vouches is safe to resend. Without
    /// a `media_type` the body is JSON. It has no parameters.
    pub fn idempotent<O: Operation>(media_type: Option<&'static str>, body: Bytes) -> Result<Self> {
        if O::INFO.path.contains('{') {
            return Err(Error::invalid(format!(
                "{} needs its path's parameters",
                O::INFO.id
            )));
        }
        check_length(O::INFO, &body)?;
        Ok(Self {
            info: O::INFO,
            path: O::INFO.path.into(),
            query: None,
            headers: Vec::new(),
            body: Some((media_type.unwrap_or(JSON), body)),
            accept: None,
            safe_to_resend: true,
        })
    }

    /// Asks for the reply in this media type. `None` asks for JSON.
    #[must_use]
    pub fn accept(self, accept: Option<&'static str>) -> Self {
        Self { accept, ..self }
    }

    /// The request for one attempt at the endpoint `base`.
    pub(crate) fn to_http(&self, base: &Url, api_key: Option<&str>) -> Result<reqwest::Request> {
        let mut url = base.clone();
        url.set_path(&[base.path().trim_end_matches('/'), &self.path].concat());
        url.set_query(self.query.as_deref().filter(|query| !query.is_empty()));
        let method = Method::from_bytes(self.info.method.as_bytes()).map_err(|cause| {
            Error::invalid("the operation has no HTTP method").with_source(cause)
        })?;

        let mut request = reqwest::Request::new(method, url);
        match (
            api_key.filter(|_| self.info.authenticated),
            self.info.contract.api_key,
        ) {
            (Some(key), KeyPlacement::Header { name, prefix }) => {
                let (name, mut value) = header(name, &[prefix, key].concat())?;
                value.set_sensitive(true);
                request.headers_mut().insert(name, value);
            }
            (Some(key), KeyPlacement::Query(name)) => {
                request.url_mut().query_pairs_mut().append_pair(name, key);
            }
            (None, _) => {}
        }
        let accept = HeaderValue::from_static(self.accept.unwrap_or(JSON));
        request.headers_mut().insert(ACCEPT, accept);
        if let Some((media_type, content)) = &self.body {
            request
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
            *request.body_mut() = Some(content.clone().into());
        }
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        Ok(request)
    }
}

// The value is left out of the error, since it may be a secret.
fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let pair = name.parse().ok().zip(value.parse().ok());
    pair.ok_or_else(|| {
        Error::invalid(format!(
            "the header `{name}` holds a line break or a control character"
        ))
    })
}

/// The body of a 2xx reply. One that says nothing reads as JSON's null, and not as cut short.
pub(crate) fn success_body(info: &OperationInfo, status: StatusCode, body: Bytes) -> Bytes {
    match info.empty_reply || (body.is_empty() && status != StatusCode::OK) {
        true => Bytes::from_static(b"null"),
        false => body,
    }
}

fn check_length(info: &OperationInfo, body: &[u8]) -> Result<()> {
    match info.max_body_bytes {
        Some(limit) if body.len() > limit => Err(Error::invalid(format!(
            "the body has {} bytes, and the server takes at most {limit}",
            body.len()
        ))),
        _ => Ok(()),
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Request").field(&self.info.id).finish()
    }
}

/// A whole 2xx reply.
#[derive(Debug, Default)]
pub struct Reply {
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
    /// The pool for what is decoded from the body.
    pub buffers: BufferPool,
}

impl Reply {
    /// Decodes the body, and may borrow from it.
    pub fn json_borrowed<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        // Checking UTF-8 once is cheaper than serde_json's check of each string.
        let text =
            simdutf8::compat::from_utf8(&self.body).map_err(|cause| self.unreadable(cause))?;
        serde_json::from_str(text).map_err(|cause| self.unreadable(cause))
    }

    /// Decodes the body.
    pub fn json<T: for<'a> Deserialize<'a>>(&self) -> Result<T> {
        self.json_borrowed()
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

    /// The value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether the body is of this media type.
    pub fn has_media_type(&self, media_type: &str) -> bool {
        self.header(CONTENT_TYPE.as_str())
            .is_some_and(|given| given.starts_with(media_type))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    struct Health {
        #[serde(rename = "status")]
        _status: String,
    }

    fn read(body: &[u8]) -> Result<Health> {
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
