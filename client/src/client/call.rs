//! A call's options, and the one retry loop.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::Client;
use super::transport::{Failure, Prepared, Reach, Reply};
use crate::runtime::Operation;
use crate::{Backoff, Error, ErrorKind, Result};

/// One call with options of its own, from [`Client::request`].
#[derive(Debug)]
#[must_use = "nothing is sent until `send` is awaited"]
pub struct Call<'a, O> {
    client: &'a Client,
    request: &'a O,
    options: CallOptions,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CallOptions {
    pub pinned_node: Option<usize>,
    pub preferred_node: Option<usize>,
    pub deadline: Option<Duration>,
    pub timeout: Option<Duration>,
    pub once: bool,
}

/// A call's result, and how it came about.
pub(crate) struct Answer<T> {
    pub value: T,
    pub node: usize,
    /// An earlier attempt went unanswered, and may still reach the server.
    pub after_lost_attempt: bool,
}

impl<'a, O: Operation> Call<'a, O> {
    pub(super) fn new(client: &'a Client, request: &'a O) -> Self {
        Self {
            client,
            request,
            options: CallOptions::default(),
        }
    }

    /// Sends only to this index of [`Client::endpoints`], for answers that differ by node.
    pub fn endpoint(mut self, index: usize) -> Self {
        self.options.pinned_node = Some(index);
        self
    }

    /// Begins at this index of [`Client::endpoints`], wrapping around, and fails over as usual.
    pub fn prefer_endpoint(self, index: usize) -> Self {
        self.prefer_node(Some(index))
    }

    pub(crate) fn prefer_node(mut self, node: Option<usize>) -> Self {
        self.options.preferred_node = node;
        self
    }

    /// Sets how long the call may take, retries included.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.options.deadline = Some(deadline);
        self
    }

    /// Sets how long one attempt may take, as a long poll needs.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Makes one attempt, with no retry.
    pub fn once(mut self) -> Self {
        self.options.once = true;
        self
    }

    /// Sends the request. Cancelling does not withdraw a request that has left.
    pub async fn send(self) -> Result<O::Response> {
        Ok(self.send_decoding(None, Reply::json).await?.value)
    }

    /// Asks for the operation's binary reply, unless the client is set to JSON.
    pub(crate) async fn send_for_frames<T>(
        self,
        decode: fn(&Reply) -> Result<T>,
    ) -> Result<Answer<T>> {
        let accept = O::INFO
            .response_frames
            .filter(|_| self.client.reads_frames());
        self.send_decoding(accept, decode).await
    }

    async fn send_decoding<T>(
        self,
        accept: Option<&'static str>,
        decode: fn(&Reply) -> Result<T>,
    ) -> Result<Answer<T>> {
        let mut prepared = Prepared::json(self.request, self.client.buffers())
            .map_err(|error| error.with_context(O::INFO.id))?;
        prepared.accept = accept;
        self.client.exchange(&prepared, self.options, decode).await
    }
}

impl Client {
    /// Sends `request` until it is answered, it may not be resent, or its deadline passes.
    pub(crate) async fn exchange<T>(
        &self,
        request: &Prepared,
        options: CallOptions,
        decode: fn(&Reply) -> Result<T>,
    ) -> Result<Answer<T>> {
        let mut attempts = Attempts::new(self, request, options)?;
        let span = tracing::debug_span!("whitewater.call", operation = request.info.id);
        let retry_loop = async {
            loop {
                let failure = match attempts.send().await.map(|reply| decode(&reply)) {
                    Ok(Ok(value)) => return Ok(attempts.answer(value)),
                    Ok(Err(unreadable)) => Failure::maybe_applied(unreadable),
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
    client: &'a Client,
    request: &'a Prepared,
    options: CallOptions,
    backoff: Backoff,
    node: usize,
    chosen_at: Instant,
    maybe_applied: bool,
}

impl<'a> Attempts<'a> {
    fn new(client: &'a Client, request: &'a Prepared, options: CallOptions) -> Result<Self> {
        let count = client.endpoints().len();
        if let Some(index) = options.pinned_node.filter(|index| *index >= count) {
            return Err(Error::invalid(format!(
                "there is no endpoint {index} among {count}"
            )));
        }
        let policy = client.retry_policy();
        let backoff = policy
            .with_deadline(options.deadline.unwrap_or(policy.deadline()))
            .start();
        let mut attempts = Self {
            client,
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
        let choose = || self.client.0.endpoints.lock().choose(from, self.chosen_at);
        self.node = self.options.pinned_node.unwrap_or_else(choose);
    }

    fn timeout(&self) -> Duration {
        self.options
            .timeout
            .unwrap_or(self.client.request_timeout())
            .min(self.backoff.remaining())
    }

    async fn send(&self) -> Result<Reply, Failure> {
        if self.request.info.authenticated && !self.client.0.capabilities.are_known() {
            let greeting = Box::pin(self.client.greet(self.node, self.timeout())).await;
            greeting.map_err(|error| Failure {
                error,
                reach: Reach::NotSent,
            })?;
        }
        self.client
            .0
            .transport
            .attempt(self.node, self.request, self.timeout())
            .await
    }

    fn answer<T>(&self, value: T) -> Answer<T> {
        self.client.0.endpoints.lock().answered(self.node);
        Answer {
            value,
            node: self.node,
            after_lost_attempt: self.maybe_applied,
        }
    }

    async fn pause_or_give_up(&mut self, Failure { error, reach }: Failure) -> Result<()> {
        let endpoints = &self.client.0.endpoints;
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
                endpoint = self.client.endpoints()[self.node],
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
