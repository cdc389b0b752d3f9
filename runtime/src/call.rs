//! The one retry loop.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use crate::message::{Reply, Request};
use crate::service::Shared;
use crate::transport::{Failure, Reach};
use crate::{Backoff, Error, ErrorKind, Result, Service};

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
    /// How long one attempt may take.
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
                attempts.pause_or_give_up(failure).await?;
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
    backoff: Backoff,
    node: usize,
    chosen_at: Instant,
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
        let backoff = policy
            .with_deadline(options.deadline.unwrap_or(policy.deadline()))
            .start();
        let mut attempts = Self {
            service,
            request,
            options,
            backoff,
            node: 0,
            chosen_at: Instant::now(),
            maybe_applied: false,
        };
        attempts.choose_node(options.preferred_node);
        Ok(attempts)
    }

    fn choose_node(&mut self, from: Option<usize>) {
        let choose = || self.service.0.endpoints.lock().choose(from, self.chosen_at);
        self.node = self.options.pinned_node.unwrap_or_else(choose);
    }

    fn timeout(&self) -> Duration {
        self.options
            .timeout
            .unwrap_or(self.service.request_timeout())
            .min(self.backoff.remaining())
    }

    async fn send(&self) -> Result<Reply, Failure> {
        let Shared {
            transport,
            handshake,
            ..
        } = &*self.service.0;
        if self.request.info.authenticated
            && let Some(handshake) = handshake
            && handshake.service() == self.request.info.contract.service
            && let Some(request) = handshake.request(&transport.buffers)
        {
            let exchange = async {
                let request = request?;
                let reply = transport.attempt(self.node, &request, self.timeout()).await;
                (reply.map_err(|failure| failure.error))
                    .and_then(|reply| handshake.accept(&reply))
                    .map_err(|error| error.with_context(request.info.id))
            };
            let reach = Reach::NotSent;
            (Box::pin(exchange).await).map_err(|error| Failure { error, reach })?;
        }
        transport
            .attempt(self.node, self.request, self.timeout())
            .await
    }

    fn answer<T>(&self, value: T) -> Answer<T> {
        self.service.0.endpoints.lock().answered(self.node);
        Answer {
            value,
            node: self.node,
            after_lost_attempt: self.maybe_applied,
        }
    }

    async fn pause_or_give_up(&mut self, Failure { error, reach }: Failure) -> Result<()> {
        let endpoints = &self.service.0.endpoints;
        match error.kind() {
            ErrorKind::Transport => {
                endpoints
                    .lock()
                    .failed(self.node, self.chosen_at, Instant::now())
            }
            _ => endpoints.lock().answered(self.node),
        }
        self.maybe_applied |= reach == Reach::MaybeApplied;
        let may_resend = self.request.safe_to_resend || reach == Reach::NotSent;
        if may_resend && error.is_transient() && !self.options.once && self.backoff.wait().await {
            tracing::debug!(
                endpoint = self.service.endpoints()[self.node],
                ?error,
                "retrying"
            );
            self.chosen_at = Instant::now();
            self.choose_node(Some(self.node + 1));
            return Ok(());
        }
        let info = self.request.info;
        Err(error
            .with_context(info.id)
            .with_ambiguity(self.maybe_applied && !info.read_only))
    }
}
