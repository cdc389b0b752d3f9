//! Bodies on the socket: reading one under a limit, and sending one whole or cut short.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};

use crate::server::reply::Reply;

/// Makes hyper close the connection where it stands.
#[derive(Debug, thiserror::Error)]
#[error("the connection is dropped")]
pub(super) struct Hangup;

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, Hangup>>;

/// How much of an oversized body is read and thrown away, so that its sender sees the 413
/// rather than a reset connection.
const DRAIN_BYTES: usize = 64 << 20;

/// The whole body, or `None` if it is over the limit.
pub(super) async fn read(mut body: Incoming, limit: usize) -> Result<Option<Bytes>, Hangup> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut buffer = Vec::with_capacity(if announced <= limit { announced } else { 0 });
    let mut seen = 0;
    while seen <= limit + DRAIN_BYTES
        && let Some(frame) = body.frame().await
    {
        let data = frame.or(Err(Hangup))?.into_data().unwrap_or_default();
        seen += data.len();
        if seen.max(announced) <= limit {
            buffer.extend_from_slice(&data);
        }
    }
    Ok((seen <= limit).then(|| buffer.into()))
}

/// Sends a reply, or only the first `cut_at` bytes of its body.
pub(super) fn send(reply: Reply, cut_at: Option<usize>) -> Response {
    let Reply {
        status,
        mut headers,
        body,
        streamed,
        ..
    } = reply;
    let chunk = |bytes| stream::iter([Ok(Frame::data(bytes))]);
    let body = match cut_at {
        Some(len) => {
            if !streamed {
                headers.insert(CONTENT_LENGTH, body.len().into());
            }
            // hyper discards what it has not flushed when a body fails, so pause first.
            let hangup = stream::once(async {
                tokio::time::sleep(Duration::from_millis(5)).await;
                Err(Hangup)
            });
            let kept = body.slice(..len.min(body.len().saturating_sub(1)));
            StreamBody::new(chunk(kept).chain(hangup)).boxed_unsync()
        }
        None if streamed => StreamBody::new(chunk(body)).boxed_unsync(),
        None => Full::new(body)
            .map_err(|never| match never {})
            .boxed_unsync(),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
