//! Notices when the runtime that sends a Writer's records is not running.
//!
//! A single-threaded runtime runs only inside its `block_on`. A caller on another runtime would
//! otherwise wait for ever, since the Writer's timeouts are tasks of the idle one.

use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{Error, ErrorKind, Result};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The runtime that opened a Writer.
#[derive(Clone)]
pub(super) struct HomeRuntime {
    pub handle: Handle,
    pub timeout: Duration,
}

impl HomeRuntime {
    /// Whether the caller runs on another runtime, and this one may be idle meanwhile.
    pub fn is_elsewhere(&self) -> bool {
        self.handle.runtime_flavor() == RuntimeFlavor::CurrentThread
            && Handle::try_current().is_ok_and(|current| current.id() != self.handle.id())
    }

    /// Ends, with the cause, once the runtime has run no task for the timeout.
    pub async fn stalled(self) -> Error {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let probe = self.handle.spawn(async {});
            if tokio::time::timeout(self.timeout, probe).await.is_err() {
                let message = format!(
                    "the runtime that opened the Writer has been idle for {:?}, so nothing is \
                     sent; open the Writer on a runtime that keeps running",
                    self.timeout
                );
                return Error::new(ErrorKind::TimedOut, message);
            }
        }
    }

    /// Awaits what only the runtime can bring about.
    pub async fn wait<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            output = event => Ok(output),
            error = self.clone().stalled(), if self.is_elsewhere() => Err(error),
        }
    }
}
