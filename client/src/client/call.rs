//! One call, with options of its own.

use std::time::Duration;

use whitewater_runtime::raw::{Answer, Reply, Request};
use whitewater_runtime::{CallOptions, Operation};

use super::Client;
use crate::protocol::fetch::{self, Fetch, Fetched};
use crate::{Error, Result};

/// One call with options of its own, from [`Client::request`].
#[derive(Debug)]
#[must_use = "nothing is sent until `send` is awaited"]
pub struct Call<'a, O> {
    client: &'a Client,
    request: &'a O,
    options: CallOptions,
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

    /// Sets how long an attempt may go without progress, as a long poll needs.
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
        Ok(self.send_for_answer().await?.value)
    }

    pub(crate) async fn send_for_answer(self) -> Result<Answer<O::Response>> {
        self.exchange(None, |reply| Ok(reply.json()?)).await
    }

    /// Sends a fetch, and reads whichever form the server answers in.
    pub(crate) async fn send_page(self) -> Result<Answer<Fetched<O::Response>>>
    where
        O: Fetch,
    {
        let accept = O::INFO
            .response_frames
            .filter(|_| self.client.reads_frames());
        self.exchange(accept, fetch::decode::<O>).await
    }

    async fn exchange<T>(
        self,
        accept: Option<&'static str>,
        decode: fn(&Reply) -> Result<T>,
    ) -> Result<Answer<T>> {
        let service = self.client.service();
        let exchange = async {
            let request = Request::json(self.request, service.buffers())?.accept(accept);
            service.exchange(&request, self.options, decode).await
        };
        (exchange.await).map_err(|error| Error::from(error).while_sending(O::INFO.id, self.request))
    }
}
