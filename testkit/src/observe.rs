//! Counting and watching the requests that the cluster serves.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use parking_lot::Mutex;

use crate::server::reply::Reply;
use crate::server::request::Request;

/// A request, and what became of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exchange {
    /// The node that received it: 1, 2 or 3.
    pub node: usize,
    /// The contract's id for the route, such as `writer.append_batch`.
    pub operation: &'static str,
    /// The request's headers, without its key.
    pub headers: HeaderMap,
    /// The query string, without its `?`.
    pub query: String,
    /// The request's body; empty if it was over the route's limit.
    pub body: Bytes,
    /// The cluster's own answer, whether or not the client got it.
    /// `None` if a fault kept the request from being run.
    pub answer: Option<Answer>,
    /// What the client got.
    pub fate: Fate,
}

/// What the cluster answered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The headers that the handler set.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
}

/// What a fault did to an exchange. A delay alone leaves it `Delivered`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// The answer was sent, though the client may have stopped waiting for it.
    Delivered,
    /// The request was not run, and the connection was dropped.
    RequestLost,
    /// The request was run, and the connection was dropped.
    ReplyLost,
    /// The request was run, and only part of the answer was sent.
    ReplyCut,
    /// The client got a scripted status instead.
    Scripted,
}

impl Answer {
    pub(crate) fn of(reply: &Reply) -> Self {
        Self {
            status: reply.status.as_u16(),
            headers: reply.headers.clone(),
            body: reply.body.clone(),
        }
    }

    /// The `Content-Type`; empty if there is none.
    pub fn content_type(&self) -> &str {
        let value = self.headers.get(CONTENT_TYPE);
        value.and_then(|value| value.to_str().ok()).unwrap_or("")
    }

    /// The body as JSON; `None` for a binary page or a plain-text rejection.
    pub fn json(&self) -> Option<serde_json::Value> {
        serde_json::from_slice(&self.body).ok()
    }
}

impl Exchange {
    /// The request's body as JSON; `None` if it has none or is binary.
    pub fn json(&self) -> Option<serde_json::Value> {
        serde_json::from_slice(&self.body).ok()
    }
}

/// The exchanges since [`Cluster::record`](crate::Cluster::record). Dropping it ends the recording.
#[derive(Clone, Debug, Default)]
pub struct Recording(pub(crate) Arc<Mutex<Vec<Exchange>>>);

impl Recording {
    /// Every exchange so far, in the order in which the cluster ran them.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.0.lock().clone()
    }

    /// The exchanges of one operation.
    pub fn of(&self, operation: &str) -> Vec<Exchange> {
        let all = self.0.lock();
        let chosen = all.iter().filter(|each| each.operation == operation);
        chosen.cloned().collect()
    }
}

type Observer = Arc<dyn Fn(&Exchange) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Traffic {
    counts: Mutex<HashMap<&'static str, u64>>,
    observers: Mutex<Vec<Observer>>,
}

impl Traffic {
    pub fn count(&self, operation: &'static str) {
        *self.counts.lock().entry(operation).or_default() += 1;
    }

    pub fn count_of(&self, operation: &str) -> u64 {
        self.counts.lock().get(operation).copied().unwrap_or(0)
    }

    pub fn observe(&self, observer: Observer) {
        self.observers.lock().push(observer);
    }

    pub fn report(&self, mut request: Request, answer: Option<Answer>, fate: Fate) {
        // A copy, so that an observer may call back into the cluster.
        let observers = self.observers.lock().clone();
        request.headers.remove(AUTHORIZATION);
        let exchange = Exchange {
            node: request.node.number(),
            operation: request.operation,
            headers: request.headers,
            query: request.query,
            body: request.body,
            answer,
            fate,
        };
        for observer in observers {
            observer(&exchange);
        }
    }
}

impl fmt::Debug for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Traffic")
            .field("counts", &self.counts)
            .finish_non_exhaustive()
    }
}
