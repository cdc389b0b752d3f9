//! The one retry loop.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use crate::message::{Reply, Request};
use crate::outage::StuckCall;
use crate::redact;
use crate::refusals::Refusals;
use crate::service::Shared;
use crate::transport::{Failure, Reach};
use crate::{
    Backoff, Error, ErrorClass, ErrorKind, Result, RetryPolicy, Service, saturating_deadline,
};

/// A timer that fires this late shows that the process was paused.
const PAUSE_THRESHOLD: Duration = Duration::from_secs(1);
const MAX_DEADLINE_RESTARTS: u8 = 3;
const MAX_REPEATS: usize = 3;
/// A body of this size doubles the timeout, since the system's buffers hide how it drains.
const UPLOAD_BYTES_PER_TIMEOUT: usize = 2 << 20;
/// An endpoint that takes this long to fail is ejected, whoever wrote the reply.
const SLOW_FAILURE: Duration = Duration::from_secs(1);
/// A call that still fails after this long has met an outage, and not a blip.
const OUTAGE_THRESHOLD: Duration = Duration::from_secs(1);

/// What one call does otherwise than its [`Service`] would.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct CallOptions {
    /// Sends only to this index of [`Service::endpoints`].
    pub pinned_node: Option<usize>,
    /// Begins at this index of [`Service::endpoints`], wrapping around, and fails over as usual.
    pub preferred_node: Option<usize>,
    /// How long the call may take, retries included.
    pub deadline: Option<Duration>,
    /// How long an attempt may go without progress, as a long poll must set.
    pub timeout: Option<Duration>,
    /// Makes one attempt, with no retry.
    pub once: bool,
    /// Gives up at the first timeout, for a caller that can send less instead.
    pub fail_on_timeout: bool,
}

/// An attempt after the first of its call.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Retry {
    /// Whether it goes to another endpoint than the one that failed.
    pub is_failover: bool,
}

/// A call's result, and how it came about.
#[derive(Debug)]
pub struct Answer<T> {
    /// The decoded reply.
    pub value: T,
    /// The index of the endpoint that gave it.
    pub node: usize,
    /// An earlier attempt went unanswered, and may still reach the server.
    pub after_lost_attempt: bool,
}

impl Service {
    /// Sends `request` until it is answered, it may not be resent, or its deadline passes.
    ///
    /// Cancelling does not withdraw a request that has left.
    pub async fn exchange<T, E: Into<Error>>(
        &self,
        request: &Request,
        options: CallOptions,
        decode: fn(&Reply) -> Result<T, E>,
    ) -> Result<Answer<T>> {
        let mut attempts = Attempts::new(self, request, options)?;
        let span = tracing::debug_span!("whitewater.call", operation = request.info.id);
        let retry_loop = async {
            loop {
                let failure = match attempts.send().await.map(|reply| decode(&reply)) {
                    Ok(Ok(value)) => return Ok(attempts.answer(value)),
                    Ok(Err(unreadable)) => Failure::maybe_applied(unreadable.into()),
                    Err(failure) => failure,
                };
                attempts.retry_or_give_up(failure).await?;
            }
        };
        retry_loop.instrument(span).await
    }
}

/// The state of one call between its attempts.
struct Attempts<'a> {
    service: &'a Service,
    request: &'a Request,
    options: CallOptions,
    policy: RetryPolicy,
    backoff: Backoff,
    deadline_restarts: u8,
    node: usize,
    /// How often a retry found no other node than the one that had just failed.
    repeats: usize,
    /// When the attempt began, and when it would time out if nothing moved.
    began: Instant,
    due: Instant,
    /// The attempt reached for its node, and had the time to get an answer.
    is_fair: bool,
    refusals: Option<Refusals>,
    key: Option<Arc<str>>,
    first_began: Instant,
    stuck: Option<StuckCall<'a>>,
    maybe_applied: bool,
}

impl<'a> Attempts<'a> {
    fn new(service: &'a Service, request: &'a Request, options: CallOptions) -> Result<Self> {
        let count = service.endpoints().len();
        if let Some(index) = options.pinned_node.filter(|index| *index >= count) {
            return Err(Error::invalid(format!(
                "there is no endpoint {index} among {count}"
            )));
        }
        if request.info.node_local && count > 1 && options.pinned_node.is_none() {
            return Err(Error::invalid(format!(
                "{} acts on the node that receives it, so choose one of the {count} endpoints",
                request.info.id
            )));
        }
        let policy = service.retry_policy();
        let policy = policy.with_deadline(options.deadline.unwrap_or(policy.deadline()));
        let now = Instant::now();
        let mut attempts = Self {
            service,
            request,
            options,
            policy,
            backoff: policy.start(),
            deadline_restarts: 0,
            node: 0,
            repeats: 0,
            began: now,
            due: now,
            is_fair: false,
            refusals: None,
            key: None,
            first_began: now,
            stuck: None,
            maybe_applied: false,
        };
        attempts.choose_node(options.preferred_node);
        Ok(attempts)
    }

    fn choose_node(&mut self, from: Option<usize>) {
        let choose = || self.service.0.endpoints.lock().choose(from, Instant::now());
        self.node = self.options.pinned_node.unwrap_or_else(choose);
    }

    /// Goes on to the next node. If only one is not ejected and it keeps failing, the others get
    /// their turn too, since their ejection may outlast the deadline.
    fn fail_over(&mut self) {
        let (failed, others) = (self.node, self.service.endpoints().len() - 1);
        self.choose_node(Some(failed + 1));
        if self.node == failed && others > 0 && self.options.pinned_node.is_none() {
            self.repeats += 1;
            if self.repeats.is_multiple_of(MAX_REPEATS) {
                self.node = (failed + 1 + self.repeats / MAX_REPEATS % others) % (others + 1);
            }
        }
    }

    fn deadline(&self) -> Instant {
        saturating_deadline(Instant::now(), self.backoff.remaining())
    }

    /// Notes that an attempt to send `request` begins, and gives its timeout.
    fn begin(&mut self, request: &Request) -> Duration {
        let timeout = self.options.timeout.unwrap_or_else(|| {
            let bytes = request
                .body
                .as_ref()
                .map_or(0, |(_, content)| content.len());
            let share = (bytes as f64 / UPLOAD_BYTES_PER_TIMEOUT as f64).min(2.0);
            let usual = self.service.request_timeout().min(self.policy.deadline());
            let timeout = usual.saturating_add((usual / 2).mul_f64(share).saturating_mul(2));
            // A silent node must leave time for another.
            match request.safe_to_resend && !self.options.once {
                true => timeout.min(self.policy.deadline() / 2),
                false => timeout,
            }
        });
        let timeout = timeout.min(self.backoff.remaining());
        self.is_fair = timeout >= self.service.request_timeout().min(SLOW_FAILURE);
        self.began = Instant::now();
        self.due = saturating_deadline(self.began, timeout);
        timeout
    }

    async fn send(&mut self) -> Result<Reply, Failure> {
        let Shared {
            transport,
            handshake,
            ..
        } = &*self.service.0;
        self.is_fair = false;
        let not_sent = |error| Failure::new(error, Reach::NotSent);
        if self.request.info.authenticated {
            let key = self.service.0.credentials.current(self.deadline()).await;
            self.key = key.map_err(not_sent)?;
        }
        let permits = &transport.pool.permits;
        let _permit = match permits.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                self.due = self.deadline();
                let permit = tokio::time::timeout_at(self.due, permits.acquire()).await;
                let message = "every connection stayed in use until the deadline";
                (permit.ok().and_then(Result::ok))
                    .ok_or_else(|| not_sent(Error::new(ErrorKind::Transport, message)))?
            }
        };
        if self.request.info.authenticated
            && let Some(handshake) = handshake
            && handshake.service() == self.request.info.contract.service
            && let Some(request) = handshake.request(&transport.buffers)
        {
            let request = request.map_err(not_sent)?;
            let timeout = self.begin(&request);
            let reply = Box::pin(transport.attempt(self.node, &request, None, timeout)).await;
            let reply = reply.map_err(|failure| not_sent(failure.error))?;
            handshake.accept(&reply).map_err(not_sent)?;
        }
        let timeout = self.begin(self.request);
        transport
            .attempt(self.node, self.request, self.key.as_deref(), timeout)
            .await
    }

    fn answer<T>(&mut self, value: T) -> Answer<T> {
        self.stuck = None;
        self.service.0.outage.note_success();
        let mut endpoints = self.service.0.endpoints.lock();
        // Those that refused were wrong: they lag, or lack the route.
        for node in self.refusals.iter().flat_map(|refusals| &refusals.nodes) {
            endpoints.failed(*node, self.first_began, Instant::now());
        }
        endpoints.answered(self.node);
        Answer {
            value,
            node: self.node,
            after_lost_attempt: self.maybe_applied,
        }
    }

    async fn retry_or_give_up(&mut self, failure: Failure) -> Result<()> {
        let Failure { mut error, reach } = failure;
        if let Some(key) = &self.key {
            error = redact::without_key(error, key, self.request.info.contract.api_key);
        }
        self.note_node_health(&error);
        if self.stuck.is_none()
            && !self.options.once
            && error.is_unavailable()
            && self.first_began.elapsed() > OUTAGE_THRESHOLD
        {
            self.stuck = Some(self.service.0.outage.join(self.first_began, &error));
        }
        self.restart_deadline_if_late(self.due);
        self.maybe_applied |= reach == Reach::MaybeApplied;

        let may_resend = (self.request.safe_to_resend || reach != Reach::MaybeApplied)
            && !self.options.once
            && !(self.options.fail_on_timeout && error.is_timeout());
        let failed_node = self.node;
        let next = if may_resend {
            self.prepare_retry(&error).await
        } else {
            Err(error.clone())
        };
        next.map_err(|error| {
            error.with_ambiguity(self.maybe_applied && !self.request.info.read_only)
        })?;
        tracing::debug!(
            endpoint = self.service.endpoints()[failed_node],
            ?error,
            "retrying"
        );
        if let Some(on_retry) = &self.service.0.on_retry {
            on_retry(Retry {
                is_failover: self.node != failed_node,
            });
        }
        Ok(())
    }

    fn note_node_health(&self, error: &Error) {
        let now = Instant::now();
        // A pause of this process, or a deadline that was nearly over, is no fault of the node's.
        let is_paused = self.due.elapsed() > PAUSE_THRESHOLD;
        if error.kind() == ErrorKind::Transport
            && (is_paused || !self.is_fair && (error.is_timeout() || now >= self.due))
        {
            return;
        }
        let is_down = error.kind() == ErrorKind::Transport
            || matches!(error.status(), Some(408 | 502 | 504))
            || (error.is_unavailable() && now >= self.began + SLOW_FAILURE);
        let mut endpoints = self.service.0.endpoints.lock();
        if is_down {
            endpoints.failed(self.node, self.began, now);
        } else {
            endpoints.answered(self.node);
        }
    }

    /// Time that the process was paused, or spent on a long transfer, was not spent waiting for the
    /// service, and must not leave the call without another attempt.
    fn restart_deadline_if_late(&mut self, due: Instant) {
        if due.elapsed() > PAUSE_THRESHOLD && self.deadline_restarts < MAX_DEADLINE_RESTARTS {
            self.deadline_restarts += 1;
            self.backoff = self.policy.start();
        }
    }

    /// Waits as long as is due and chooses the next node, or gives the error that ends the call.
    async fn prepare_retry(&mut self, error: &Error) -> Result<()> {
        let credentials = &self.service.0.credentials;
        let is_key_refused = error.class() == Some(ErrorClass::Unauthorized);
        let has_new_key = is_key_refused
            && Box::pin(credentials.has_other_than(self.key.as_deref(), self.deadline())).await;
        let is_per_node = error.is_per_node() || (is_key_refused && credentials.is_new());

        if is_per_node && !has_new_key && self.options.pinned_node.is_none() {
            let refusals = self.refusals.get_or_insert_with(|| Refusals {
                latest: error.clone(),
                nodes: Vec::new(),
                failures: 0,
                is_contested: false,
            });
            refusals.add(self.node, error);
        } else {
            let min_delay = error.retry_after().unwrap_or_default();
            let next_try = self.backoff.next_try(Instant::now(), min_delay);
            let next_try = next_try.filter(|_| has_new_key || error.is_transient());
            let next_try = next_try.ok_or_else(|| error.clone())?;
            tokio::time::sleep_until(next_try).await;
            self.restart_deadline_if_late(next_try);
            if let Some(refusals) = &mut self.refusals {
                refusals.failures += 1;
                refusals.is_contested |= error.status() == Some(503);
            }
        }

        let Some(refusals) = &self.refusals else {
            self.fail_over();
            return Ok(());
        };
        let (endpoints, now) = (self.service.0.endpoints.lock(), Instant::now());
        let count = self.service.endpoints().len();
        let next = refusals.next_node(self.node, count, |node| endpoints.is_ejected(node, now));
        match next {
            Some(_) if self.backoff.remaining().is_zero() => {
                return Err(refusals.at_deadline(count));
            }
            Some(node) => self.node = node,
            None => return Err(refusals.latest.clone()),
        }
        Ok(())
    }
}
