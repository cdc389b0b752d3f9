//! Faults that a test scripts for chosen requests.

mod link;
mod script;
mod scripted;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use link::SlowLink;
pub use script::InjectedFault;
pub(crate) use script::{Delay, Plan, Script};
use scripted::{Body, Scripted};

use crate::error::ClusterError;
use crate::server::nodes::NodeId;
use crate::server::shell::operation_id;

/// Something that goes wrong, and the requests that it strikes.
///
/// As constructed it strikes every request until it is cleared. The other methods narrow that
/// down, and [`Cluster::inject`](crate::Cluster::inject) arms it. Where several faults match a
/// request, all their delays apply, but only the first that does something else.
#[derive(Clone)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    action: Action,
    reply_delay: Option<Duration>,
    headers: Vec<(String, String)>,
    operations: Vec<String>,
    node: Option<usize>,
    predicate: Option<Predicate>,
    skip: u64,
    times: Option<u64>,
    chance: Option<(f64, fastrand::Rng)>,
}

type Predicate = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

#[derive(Clone, Debug)]
enum Action {
    DelayRequest(Duration),
    DelayReply(Duration),
    SlowLink(Arc<SlowLink>),
    Effect(Effect),
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    LoseRequest,
    LoseReply,
    /// After this many bytes, or else halfway.
    CutBody(Option<usize>),
    StallBody,
    Answer(Scripted),
    AnswerAfterCommit(Scripted),
    CommitHalf,
}

impl Fault {
    /// Drops the connection without running the request.
    pub fn lose_request() -> Self {
        Self::of(Effect::LoseRequest)
    }

    /// Runs the request, then drops the connection without answering.
    pub fn lose_reply() -> Self {
        Self::of(Effect::LoseReply)
    }

    /// Runs the request, sends the status and half of the body, then drops the connection.
    pub fn cut_body() -> Self {
        Self::of(Effect::CutBody(None))
    }

    /// Like [`cut_body`](Self::cut_body), after this many bytes. The last byte is never sent.
    pub fn cut_body_at(bytes: usize) -> Self {
        Self::of(Effect::CutBody(Some(bytes)))
    }

    /// Runs the request, sends the status and half of the body, then sends nothing more.
    pub fn stall_body() -> Self {
        Self::of(Effect::StallBody)
    }

    /// Takes the request, and neither runs nor answers it. With [`node`](Self::node) this is a hung
    /// node that its peers still count as healthy. Clearing the fault drops the connections.
    pub fn hang() -> Self {
        Self::lose_request().after(Duration::MAX)
    }

    /// Moves bodies at this rate in each direction. The requests that it strikes share the rate.
    ///
    /// It acts before a body has arrived, so it cannot be narrowed by [`when`](Self::when).
    pub fn slow_link(bytes_per_second: u64) -> Self {
        Self::new(Action::SlowLink(Arc::new(SlowLink::new(bytes_per_second))))
    }

    /// Waits before running the request, which then runs even if the client has hung up.
    ///
    /// Clearing the fault ends the wait, so `Duration::MAX` holds requests until then.
    pub fn delay_request(delay: Duration) -> Self {
        Self::new(Action::DelayRequest(delay))
    }

    /// Runs the request, then waits before answering. Clearing the fault ends the wait.
    pub fn delay_reply(delay: Duration) -> Self {
        Self::new(Action::DelayReply(delay))
    }

    /// Answers with this status and body without running the request.
    ///
    /// The body is labelled as JSON if it is JSON, and as plain text otherwise.
    pub fn status(status: u16, body: impl Into<String>) -> Self {
        Self::answer(status, Body::Text(body.into()))
    }

    /// Runs the request, then answers as [`status`](Self::status) does.
    pub fn status_after_commit(status: u16, body: impl Into<String>) -> Self {
        Self::of(Effect::AnswerAfterCommit(Scripted::new(
            status,
            Body::Text(body.into()),
        )))
    }

    /// Answers as some proxies do, with an HTML page that quotes the request's headers, its API key
    /// included. The request is not run.
    pub fn quote_request(status: u16) -> Self {
        Self::answer(status, Body::QuotedRequest)
    }

    /// Answers with a body of this many bytes and its `Content-Length`, without running the
    /// request. The body is an unfinished JSON object, and takes the cluster no memory.
    pub fn huge_body(status: u16, bytes: u64) -> Self {
        Self::answer(status, Body::Filler(Some(bytes)))
    }

    /// Like [`huge_body`](Self::huge_body), in chunks that end only when the client hangs up.
    pub fn endless_body(status: u16) -> Self {
        Self::answer(status, Body::Filler(None))
    }

    /// Sets a header of a scripted answer, such as `Retry-After`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Waits this long before the client sees the fault, as before a balancer's 504. Clearing the
    /// fault ends the wait.
    pub fn after(mut self, delay: Duration) -> Self {
        self.reply_delay = Some(delay);
        self
    }

    /// Commits the first half, rounded up, of an append's records or of a script's statements,
    /// then answers 503. A StateStore write takes the store's slot, answers 503 and keeps the slot
    /// until it is sent again. Other requests run as usual.
    pub fn commit_half() -> Self {
        Self::of(Effect::CommitHalf)
    }

    /// Strikes only this operation, by its id in the contract. Call it again to add another.
    pub fn on(mut self, operation: impl Into<String>) -> Self {
        self.operations.push(operation.into());
        self
    }

    /// Strikes only requests to this node: 1, 2 or 3.
    pub fn node(mut self, node: usize) -> Self {
        self.node = Some(node);
        self
    }

    /// Strikes only requests whose body passes a test. The test must not call the cluster.
    pub fn when(mut self, test: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        self.predicate = Some(Arc::new(test));
        self
    }

    /// Strikes only requests whose body contains these bytes.
    pub fn containing(self, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        self.when(move |body| {
            bytes.is_empty() || body.windows(bytes.len()).any(|part| part == bytes)
        })
    }

    /// Strikes the nth matching request, counting from 1, and no later one unless
    /// [`times`](Self::times) says so.
    pub fn nth(mut self, nth: u64) -> Self {
        self.skip = nth.saturating_sub(1);
        self.times.get_or_insert(1);
        self
    }

    /// Strikes this many times, then stops.
    pub fn times(mut self, times: u64) -> Self {
        self.times = Some(times);
        self
    }

    /// Strikes one time.
    pub fn once(self) -> Self {
        self.times(1)
    }

    /// Strikes each matching request with a probability from 0 to 1.
    /// One seed always picks the same places in the series of matching requests.
    pub fn probability(mut self, probability: f64, seed: u64) -> Self {
        self.chance = Some((probability, fastrand::Rng::with_seed(seed)));
        self
    }

    fn answer(status: u16, body: Body) -> Self {
        Self::of(Effect::Answer(Scripted::new(status, body)))
    }

    fn of(effect: Effect) -> Self {
        Self::new(Action::Effect(effect))
    }

    fn new(action: Action) -> Self {
        Self {
            action,
            reply_delay: None,
            headers: Vec::new(),
            operations: Vec::new(),
            node: None,
            predicate: None,
            skip: 0,
            times: None,
            chance: None,
        }
    }

    /// Refuses a fault that could never strike, since its test would pass for nothing.
    fn check(&mut self) -> Result<(), ClusterError> {
        if let Some(id) = self.operations.iter().find(|id| operation_id(id).is_none()) {
            return Err(ClusterError::UnknownOperation(id.clone()));
        }
        self.node.map(crate::cluster::node_id).transpose()?;
        let refuse = |problem: &str| Err(ClusterError::Setting(problem.to_owned()));
        match &mut self.action {
            Action::Effect(Effect::Answer(scripted) | Effect::AnswerAfterCommit(scripted)) => {
                scripted.prepare(&self.headers)?;
            }
            _ if !self.headers.is_empty() => {
                return refuse("only a scripted answer takes a header");
            }
            Action::SlowLink(_) if self.predicate.is_some() || self.reply_delay.is_some() => {
                return refuse("a slow link takes neither a test of the body nor a delay");
            }
            Action::SlowLink(link) if link.up.bytes_per_second == 0 => {
                return refuse("a slow link must move at least one byte a second");
            }
            _ => {}
        }
        match self.chance {
            Some((probability, _)) => ClusterError::require_fraction("a probability", probability),
            None => Ok(()),
        }
    }

    /// Counts the request against `nth` and the probability, and says whether the fault strikes.
    fn is_due(&mut self, node: NodeId, operation: &str, body: &[u8]) -> bool {
        let matches = self.times != Some(0)
            && (self.operations.is_empty() || self.operations.iter().any(|id| id == operation))
            && self.node.is_none_or(|number| number == node.number())
            && self.predicate.as_ref().is_none_or(|test| test(body));
        if matches && self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        matches
            && self
                .chance
                .as_mut()
                .is_none_or(|(probability, rng)| rng.f64() < *probability)
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fault")
            .field("action", &self.action)
            .field("operations", &self.operations)
            .field("node", &self.node)
            .field("times", &self.times)
            .finish_non_exhaustive()
    }
}
