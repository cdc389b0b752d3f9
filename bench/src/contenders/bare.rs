//! Whitewater's routes through reqwest alone.

use anyhow::{Context, Result};
use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Response, Url};
use whitewater_client::runtime::{Operation, OperationInfo};
use whitewater_testkit::DEVELOPMENT_API_KEY;

use super::Form;

/// One route of one node.
#[derive(Debug, Clone)]
pub struct Route {
    http: reqwest::Client,
    url: Url,
    content_type: &'static str,
    accept: &'static str,
}

impl Route {
    /// The route of `O` on the first node, in `form` where it has a binary one.
    pub fn of<O: Operation>(address: &str, form: Form) -> Result<Self> {
        let OperationInfo {
            path,
            request_frames,
            response_frames,
            ..
        } = O::INFO;
        let node = address.split(',').next().context("no endpoint")?;
        let media_type = |frames: Option<_>| {
            frames
                .filter(|_| form == Form::Binary)
                .unwrap_or("application/json")
        };
        Ok(Self {
            http: reqwest::Client::builder().no_proxy().build()?,
            url: format!("{node}{path}").parse()?,
            content_type: media_type(*request_frames),
            accept: media_type(*response_frames),
        })
    }

    /// Posts a body, and gives the successful reply before its body is read.
    pub async fn post(&self, body: impl Into<Bytes>) -> Result<Response> {
        let request = self
            .http
            .post(self.url.clone())
            .bearer_auth(DEVELOPMENT_API_KEY);
        let request = request
            .header(CONTENT_TYPE, self.content_type)
            .header(ACCEPT, self.accept);
        Ok(request.body(body.into()).send().await?.error_for_status()?)
    }

    /// Posts a body, and receives the reply without keeping it.
    pub async fn post_and_discard(&self, body: Bytes) -> Result<()> {
        let mut reply = self.post(body).await?;
        while reply.chunk().await?.is_some() {}
        Ok(())
    }
}
