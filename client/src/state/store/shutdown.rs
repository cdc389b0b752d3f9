//! A store's part in [`Client::shutdown`].

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Shared;
use crate::client::shutdown::Shutdown;
use crate::{Bytes, Client, Error, ErrorKind, Result};

impl Shutdown for Shared {
    fn shut_down<'a>(&'a self, client: &'a Client, timeout: Duration) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let store = client.store::<Bytes, Bytes>(&self.name)?;
            tokio::time::timeout(timeout, store.flush())
                .await
                .unwrap_or_else(|_| {
                    let message =
                        format!("writes to the StateStore {} are still under way", self.name);
                    Err(Error::new(ErrorKind::Ambiguous, message))
                })
        })
    }
}
