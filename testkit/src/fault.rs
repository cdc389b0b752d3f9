//! Faults that a test scripts for chosen requests.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::ClusterError;
use crate::server::reply::{JSON, Reply};
use crate::server::request::Request;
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
    Effect(Effect),
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    LoseRequest,
    LoseReply,
    /// After this many bytes, or else halfway.
    CutBody(Option<usize>),
    Answer(Scripted),
    AnswerAfterCommit(Scripted),
    CommitHalf,
}

#[derive(Clone, Debug)]
pub(crate) struct Scripted {
    status: u16,
    body: String,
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
        let body = body.into();
        Self::of(Effect::Answer(Scripted { status, body }))
    }

    /// Runs the request, then answers as [`status`](Self::status) does.
    pub fn status_after_commit(status: u16, body: impl Into<String>) -> Self {
        let body = body.into();
        Self::of(Effect::AnswerAfterCommit(Scripted { status, body }))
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

    fn of(effect: Effect) -> Self {
        Self::new(Action::Effect(effect))
    }

    fn new(action: Action) -> Self {
        Self {
            action,
            operations: Vec::new(),
            node: None,
            predicate: None,
            skip: 0,
            times: None,
            chance: None,
        }
    }

    /// Refuses a fault that could never strike, since its test would pass for nothing.
    fn check(&self) -> Result<(), ClusterError> {
        if let Some(id) = self.operations.iter().find(|id| operation_id(id).is_none()) {
            return Err(ClusterError::UnknownOperation(id.clone()));
        }
        self.node.map(crate::cluster::node_id).transpose()?;
        if let Action::Effect(Effect::Answer(scripted) | Effect::AnswerAfterCommit(scripted)) =
            &self.action
            && !(200..1000).contains(&scripted.status)
        {
            let status = scripted.status;
            return Err(ClusterError::Setting(format!(
                "{status} is not the status of an HTTP reply"
            )));
        }
        match self.chance {
            Some((probability, _)) => ClusterError::require_fraction("a probability", probability),
            None => Ok(()),
        }
    }

    /// Counts the request against `nth` and the probability, and says whether the fault strikes.
    fn is_due(&mut self, request: &Request) -> bool {
        let matches = self.times != Some(0)
            && (self.operations.is_empty()
                || self.operations.iter().any(|id| id == request.operation))
            && self.node.is_none_or(|node| node == request.node.number())
            && self
                .predicate
                .as_ref()
                .is_none_or(|test| test(&request.body));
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

impl Scripted {
    pub fn reply(self) -> Reply {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&self.body).is_ok();
        let content_type = if is_json {
            JSON
        } else {
            "text/plain; charset=utf-8"
        };
        let status = StatusCode::from_u16(self.status);
        Reply::bytes(content_type, self.body)
            .with_status(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR))
    }
}

/// A fault that has been injected. Dropping this leaves the fault in place.
#[derive(Clone, Debug)]
pub struct InjectedFault(watch::Sender<Progress>);

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    hits: u64,
    cleared: bool,
}

impl InjectedFault {
    /// How many requests it has struck.
    pub fn hits(&self) -> u64 {
        self.0.borrow().hits
    }

    /// Waits until it has struck this many requests. Cancelling has no effect on the fault.
    pub async fn wait_for_hits(&self, hits: u64) {
        self.wait(|progress| progress.hits >= hits).await;
    }

    /// Stops it from striking again, and lets go of the requests that it is delaying.
    pub fn clear(&self) {
        self.0.send_modify(|progress| progress.cleared = true);
    }

    async fn wait(&self, until: impl FnMut(&Progress) -> bool) {
        // The channel cannot close while `self` holds its sender.
        let _ = self.0.subscribe().wait_for(until).await;
    }
}

#[derive(Debug)]
pub(crate) struct Delay(Duration, InjectedFault);

impl Delay {
    pub async fn pass(self) {
        let cleared = self.1.wait(|progress| progress.cleared);
        // Either end of the wait will do.
        let _ = tokio::time::timeout(self.0, cleared).await;
    }
}

/// What is to happen to one request.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub before: Vec<Delay>,
    pub effect: Option<Effect>,
    pub after: Vec<Delay>,
}

/// The injected faults, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Script(Mutex<Vec<(Fault, InjectedFault)>>);

impl Script {
    pub fn add(&self, fault: Fault) -> Result<InjectedFault, ClusterError> {
        fault.check()?;
        let handle = InjectedFault(watch::Sender::default());
        self.0.lock().push((fault, handle.clone()));
        Ok(handle)
    }

    pub fn clear(&self) {
        for (_, handle) in self.0.lock().drain(..) {
            handle.clear();
        }
    }

    pub fn plan(&self, request: &Request) -> Plan {
        let mut plan = Plan::default();
        let mut faults = self.0.lock();
        faults.retain(|(_, handle)| !handle.0.borrow().cleared);
        for (fault, handle) in faults.iter_mut() {
            if !fault.is_due(request) {
                continue;
            }
            match &fault.action {
                Action::DelayRequest(delay) => plan.before.push(Delay(*delay, handle.clone())),
                Action::DelayReply(delay) => plan.after.push(Delay(*delay, handle.clone())),
                Action::Effect(_) if plan.effect.is_some() => continue,
                Action::Effect(effect) => plan.effect = Some(effect.clone()),
            }
            fault.times = fault.times.map(|times| times - 1);
            handle.0.send_modify(|progress| progress.hits += 1);
        }
        plan
    }
}
