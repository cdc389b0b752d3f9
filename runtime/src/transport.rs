//! One HTTP attempt against one node.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, Url};

use crate::buffers::BufferPool;
use crate::error::{RetryAfter, TimedOut};
use crate::error_reply::error_reply;
use crate::message::{Reply, Request, success_body};
use crate::pool::Pool;
use crate::progress::{Progress, Upload};
use crate::{Error, ErrorClass, ErrorKind, Result};

/// For an operation whose contract gives no limit.
const DEFAULT_MAX_REPLY_BYTES: usize = 16 << 20;
/// The rest of an error's body is not read.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// The system's buffers take in a smaller body at once, so its progress cannot be seen.
const MIN_TRACKED_UPLOAD_BYTES: usize = 1 << 20;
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
    pub fn new(error: Error, reach: Reach) -> Self {
        Self { error, reach }
    }

    pub fn maybe_applied(error: Error) -> Self {
        Self::new(error, Reach::MaybeApplied)
    }
}

pub(crate) struct Transport {
    pub pool: Pool,
    pub bases: Vec<Url>,
    pub request_timeout: Duration,
    pub buffers: BufferPool,
}

impl Transport {
    /// Fails once nothing has been sent or received for `timeout`.
    pub async fn attempt(
        &self,
        node: usize,
        request: &Request,
        key: Option<&str>,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        let (http, progress) = (self.pool.get(), Progress::new());
        tokio::select! {
            biased;
            outcome = self.round_trip(&http, node, request, key, &progress) => outcome,
            () = progress.stalled(timeout) => {
                self.pool.replace(&http);
                let message = format!("no reply from {} in {timeout:.1?}", self.bases[node]);
                let error = Error::new(ErrorKind::Transport, message);
                Err(Failure::maybe_applied(error.with_extension(TimedOut)))
            }
        }
    }

    async fn round_trip(
        &self,
        http: &reqwest::Client,
        node: usize,
        request: &Request,
        key: Option<&str>,
        progress: &Progress,
    ) -> Result<Reply, Failure> {
        let broken = |cause: reqwest::Error| {
            let reach = if cause.is_connect() {
                Reach::NotSent
            } else {
                Reach::MaybeApplied
            };
            let error = Error::new(
                ErrorKind::Transport,
                format!("no reply from {}", self.bases[node]),
            );
            Failure::new(error.with_source(cause.without_url()), reach)
        };
        let mut http_request = (request.to_http(&self.bases[node], key))
            .map_err(|error| Failure::new(error, Reach::NotSent))?;
        if let Some((_, content)) = &request.body
            && content.len() > MIN_TRACKED_UPLOAD_BYTES
        {
            let (rest, progress) = (content.clone(), progress.clone());
            *http_request.body_mut() = Some(reqwest::Body::wrap(Upload { rest, progress }));
        }
        let url = http_request.url().clone();
        let mut response = http.execute(http_request).await.map_err(broken)?;
        let status = response.status();
        if status.is_redirection() || *response.url() != url {
            let message = format!(
                "{} answered with a redirect, which is refused",
                self.bases[node]
            );
            return Err(Failure::maybe_applied(Error::protocol(message)));
        }

        if !status.is_success() {
            let body = self
                .read_body(&mut response, MAX_ERROR_BYTES, progress)
                .await;
            let mut error = error_reply(request.info, status, &body.map_err(broken)?);
            let reach = match error.class() {
                Some(ErrorClass::Ambiguous) => Reach::MaybeApplied,
                _ => Reach::NotApplied,
            };
            if let Some(delay) = retry_after(&response) {
                error = error.with_extension(RetryAfter(delay));
            }
            return Err(Failure::new(error, reach));
        }
        let limit = request
            .info
            .max_reply_bytes
            .unwrap_or(DEFAULT_MAX_REPLY_BYTES);
        if response
            .content_length()
            .is_none_or(|length| length <= limit as u64)
        {
            let body = self
                .read_body(&mut response, limit, progress)
                .await
                .map_err(broken)?;
            if body.len() <= limit {
                return Ok(Reply {
                    headers: std::mem::take(response.headers_mut()),
                    body: success_body(request.info, status, body),
                    buffers: self.buffers.clone(),
                });
            }
        }
        let message = format!("the reply is longer than the limit of {limit} bytes");
        Err(Failure::maybe_applied(Error::protocol(message)))
    }

    /// Reads the body to its end, or until it has passed `limit`.
    async fn read_body(
        &self,
        response: &mut Response,
        limit: usize,
        progress: &Progress,
    ) -> reqwest::Result<Bytes> {
        let declared = (response.content_length()).and_then(|length| usize::try_from(length).ok());
        let mut chunk = response.chunk().await?;
        if let Some(whole) = chunk.take_if(|first| Some(first.len()) == declared) {
            return Ok(whole);
        }
        let mut buffer = self.buffers.take();
        buffer.reserve(declared.unwrap_or(0).min(MAX_RESERVED_BYTES).min(limit));
        while let Some(part) = chunk.take() {
            progress.add(part.len());
            buffer.extend_from_slice(&part);
            // Dropped first, so that the connection reads into the same memory again.
            drop(part);
            if buffer.len() <= limit {
                chunk = response.chunk().await?;
            }
        }
        Ok(self.buffers.freeze(buffer))
    }
}

/// The header holds a number of seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    text.parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}
