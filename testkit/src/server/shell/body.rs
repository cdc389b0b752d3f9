//! Bodies on the socket: reading one under a limit, and sending one as the faults leave it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_LENGTH;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};

use crate::fault::{InjectedFault, SlowLink};
use crate::server::reply::{Ending, Reply};

/// Makes hyper close the connection where it stands.
#[derive(Debug, thiserror::Error)]
#[error("the connection is dropped")]
pub(super) struct Hangup;

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, Hangup>>;

/// The slow link that an exchange travels on, if any.
pub(super) type Link = Option<(Arc<SlowLink>, InjectedFault)>;

static FILLER: [u8; 64 << 10] = [b'x'; 64 << 10];

/// How much of an oversized body is read and thrown away, so that its sender sees the 413
/// rather than a reset connection.
const DRAIN_BYTES: usize = 64 << 20;

/// The whole body, or `None` if it is over the limit.
pub(super) async fn read(
    mut body: Incoming,
    limit: usize,
    link: &Link,
) -> Result<Option<Bytes>, Hangup> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut buffer = Vec::with_capacity(if announced <= limit { announced } else { 0 });
    let mut seen = 0;
    while seen <= limit + DRAIN_BYTES
        && let Some(frame) = body.frame().await
    {
        let data = frame.or(Err(Hangup))?.into_data().unwrap_or_default();
        seen += data.len();
        let mut remaining = data.len();
        while remaining > 0
            && let Some((link, fault)) = link
        {
            remaining -= link.up.cross(remaining, fault).await;
        }
        if seen.max(announced) <= limit {
            buffer.extend_from_slice(&data);
        }
    }
    Ok((seen <= limit).then(|| buffer.into()))
}

pub(super) fn send(reply: Reply, link: Link) -> Response {
    let Reply {
        status,
        mut headers,
        body,
        streamed,
        ending,
        ..
    } = reply;
    let body = match (ending, link) {
        (Ending::Complete, None) if !streamed => Full::new(body)
            .map_err(|never| match never {})
            .boxed_unsync(),
        (ending, link) => {
            let length = match ending {
                Ending::Filler(total) => total,
                _ => (!streamed).then_some(body.len() as u64),
            };
            headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
            let chunks = match link {
                Some((link, fault)) => throttled(chunks(body, ending), link, fault),
                None => chunks(body, ending),
            };
            StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

type Chunks = BoxStream<'static, Result<Bytes, Hangup>>;

fn chunks(body: Bytes, ending: Ending) -> Chunks {
    let first = |len: usize| stream::iter([Ok(body.slice(..len.min(body.len())))]);
    let all_but_last = body.len().saturating_sub(1);
    match ending {
        Ending::Complete => first(body.len()).boxed(),
        Ending::Cut(len) => {
            // hyper discards what it has not flushed when a body fails, so pause first.
            let hangup = stream::once(async {
                tokio::time::sleep(Duration::from_millis(5)).await;
                Err(Hangup)
            });
            first(len.min(all_but_last)).chain(hangup).boxed()
        }
        Ending::Stalled(len) => first(len.min(all_but_last))
            .chain(stream::pending())
            .boxed(),
        Ending::Filler(total) => {
            let total = total.unwrap_or(u64::MAX);
            let starts = (body.len() as u64..total).step_by(FILLER.len());
            let filler = starts.map(move |start| {
                let len = (total - start).min(FILLER.len() as u64);
                Ok(Bytes::from_static(&FILLER[..len as usize]))
            });
            first(total.try_into().unwrap_or(usize::MAX))
                .chain(stream::iter(filler))
                .boxed()
        }
    }
}

fn throttled(chunks: Chunks, link: Arc<SlowLink>, fault: InjectedFault) -> Chunks {
    let start = (chunks, Bytes::new(), link, fault);
    let slices = stream::try_unfold(start, async |(mut chunks, mut unsent, link, fault)| {
        while unsent.is_empty() {
            let Some(chunk) = chunks.try_next().await? else {
                return Ok(None);
            };
            unsent = chunk;
        }
        let len = link.down.cross(unsent.len(), &fault).await;
        Ok(Some((unsent.split_to(len), (chunks, unsent, link, fault))))
    });
    slices.boxed()
}
