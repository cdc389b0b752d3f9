//! The one retry loop.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use crate::message::{Reply, Request};
use crate::redact;
use crate::service::Shared;
use crate::transport::{Failure, Reach};
use crate::{Backoff, Error, ErrorKind, Result, RetryPolicy, Service, saturating_deadline};

/// How many answers make a refusal final that a node judges from its own copy of the state. With
/// fewer endpoints, some are asked again, since they may be balancers.
const MIN_REFUSALS: usize = 3;
/// A timer that fires this late shows that the process was paused.
const PAUSE_THRESHOLD: Duration = Duration::from_secs(1);
const MAX_DEADLINE_RESTARTS: u8 = 3;
/// A body of this size doubles the timeout, since the system's buffers hide how it drains.
const UPLOAD_BYTES_PER_TIMEOUT: usize = 2 << 20;
/// An endpoint that takes this long to fail is ejected, whoever wrote the reply.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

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
    /// When the attempt began, and when it would time out if nothing moved.
    began: Instant,
    due: Instant,
    /// The nodes that gave a refusal which another node may not give.
    refused_by: Vec<usize>,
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
            began: now,
            due: now,
            refused_by: Vec::new(),
            maybe_applied: false,
        };
        attempts.choose_node(options.preferred_node);
        Ok(attempts)
    }

    fn choose_node(&mut self, from: Option<usize>) {
        let choose = || self.service.0.endpoints.lock().choose(from, Instant::now());
        self.node = self.options.pinned_node.unwrap_or_else(choose);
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
        let not_sent = |error| Failure::new(error, Reach::NotSent);
        let permits = &transport.pool.permits;
        let _permit = match permits.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                self.due = saturating_deadline(Instant::now(), self.backoff.remaining());
                let permit = tokio::time::timeout_at(self.due, permits.acquire()).await;
                let message = "every connection stayed in use until the deadline";
                self.began = Instant::now();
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
            let reply = Box::pin(transport.attempt(self.node, &request, timeout)).await;
            let reply = reply.map_err(|failure| Failure {
                reach: Reach::NotSent,
                ..failure
            })?;
            handshake.accept(&reply).map_err(not_sent)?;
        }
        let timeout = self.begin(self.request);
        transport.attempt(self.node, self.request, timeout).await
    }

    fn answer<T>(&self, value: T) -> Answer<T> {
        let mut endpoints = self.service.0.endpoints.lock();
        // Those that refused were wrong: they lag, or lack the route.
        for node in &self.refused_by {
            let now = Instant::now();
            endpoints.failed(*node, now, now);
        }
        endpoints.answered(self.node);
        Answer {
            value,
            node: self.node,
            after_lost_attempt: self.maybe_applied,
        }
    }

    async fn retry_or_give_up(&mut self, failure: Failure) -> Result<()> {
        let Failure {
            mut error,
            reach,
            retry_after,
        } = failure;
        if let Some(key) = &self.service.0.transport.api_key {
            error = redact::without_key(error, key);
        }
        self.note_node_health(&error);
        self.restart_deadline_if_late(self.due);
        self.maybe_applied |= reach == Reach::MaybeApplied;

        let may_resend = self.request.safe_to_resend || reach != Reach::MaybeApplied;
        if self.options.once || !may_resend || !self.wait_for_retry(&error, retry_after).await {
            return Err(error.with_ambiguity(self.maybe_applied && !self.request.info.read_only));
        }
        tracing::debug!(
            endpoint = self.service.endpoints()[self.node],
            ?error,
            "retrying"
        );
        self.choose_node(Some(self.node + 1));
        Ok(())
    }

    fn note_node_health(&self, error: &Error) {
        let now = Instant::now();
        let is_down = error.kind() == ErrorKind::Transport
            || matches!(error.status(), Some(408 | 502 | 504))
            || (error.is_unavailable() && now >= self.began + SLOW_FAILURE);
        let mut endpoints = self.service.0.endpoints.lock();
        if is_down {
            endpoints.failed(self.node, self.began, now);
        } else if !error.is_per_node() {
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

    /// Returns `false` if `error` is final.
    async fn wait_for_retry(&mut self, error: &Error, retry_after: Option<Duration>) -> bool {
        if error.is_per_node() && self.options.pinned_node.is_none() {
            self.refused_by.push(self.node);
            let needed = self.service.endpoints().len().max(MIN_REFUSALS);
            return self.refused_by.len() < needed && !self.backoff.remaining().is_zero();
        }
        let next_try = self
            .backoff
            .next_try(Instant::now(), retry_after.unwrap_or_default());
        let Some(next_try) = next_try.filter(|_| error.is_transient()) else {
            return false;
        };
        tokio::time::sleep_until(next_try).await;
        self.restart_deadline_if_late(next_try);
        true
    }
}
