//! Hands a queued write's result to its caller, and reports a failure that no caller receives.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::alert;
use crate::state::store::Written;
use crate::{Error, ErrorKind, Name, Result};

/// The writes to one store that failed after their callers had gone, since the last flush.
#[derive(Default)]
pub(super) struct Unreported(Mutex<Option<Failures>>);

struct Failures {
    store: Name,
    count: u64,
    latest: Error,
}

impl Unreported {
    pub fn take(&self) -> Result<()> {
        match self.0.lock().take() {
            Some(failures) => {
                let summary = failures.summary();
                Err(failures.latest.with_context(summary))
            }
            None => Ok(()),
        }
    }

    fn add(&self, store: Name, latest: Error) {
        let mut failures = self.0.lock();
        let count = failures.as_ref().map_or(0, |earlier| earlier.count) + 1;
        let failures = failures.insert(Failures {
            store,
            count,
            latest,
        });
        // A whole queue can fail at once, and one line for each would flood the log.
        if count.is_power_of_two() {
            failures.alert();
        }
    }
}

impl Drop for Unreported {
    fn drop(&mut self) {
        if let Some(failures) = self.0.get_mut()
            && !failures.count.is_power_of_two()
        {
            failures.alert();
        }
    }
}

impl Failures {
    fn summary(&self) -> String {
        match self.count {
            1 => format!("a write to {} failed after its caller had gone", self.store),
            count => format!(
                "{count} writes to {} failed after their callers had gone; the last",
                self.store
            ),
        }
    }

    fn alert(&self) {
        alert(format_args!("{}: {}", self.summary(), self.latest.reason()));
    }
}

/// Where a failure goes if nobody receives it. A barrier or a flush has no such place.
pub(super) type Fallback = Option<(Name, Arc<Unreported>)>;

/// The task's end. Dropping it unused, as a runtime does when it shuts down, fails the write.
pub(super) struct Reply {
    sender: Option<oneshot::Sender<Outcome>>,
    fallback: Fallback,
    /// Whether the write may have reached the server.
    pub is_sent: bool,
}

/// A result on its way. Dropping it unread reports a failure.
pub(super) struct Outcome {
    result: Option<Result<Written>>,
    fallback: Fallback,
}

pub(super) fn channel(fallback: Fallback) -> (Reply, impl Future<Output = Result<Written>>) {
    let (sender, receiver) = oneshot::channel::<Outcome>();
    let reply = Reply {
        sender: Some(sender),
        fallback,
        is_sent: false,
    };
    let result = async {
        receiver
            .await
            .ok()
            .and_then(|mut outcome| outcome.result.take())
            .unwrap_or_else(|| Err(stopped(true)))
    };
    (reply, result)
}

impl Reply {
    /// Only the first result counts.
    pub fn send(&mut self, result: Result<Written>) {
        if let Some(sender) = self.sender.take() {
            _ = sender.send(Outcome {
                result: Some(result),
                fallback: self.fallback.take(),
            });
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.sender.is_some() {
            self.send(Err(stopped(self.is_sent)));
        }
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if let (Some(Err(error)), Some((store, unreported))) =
            (self.result.take(), self.fallback.take())
        {
            unreported.add(store, error);
        }
    }
}

fn stopped(is_sent: bool) -> Error {
    let (kind, when) = match is_sent {
        true => (ErrorKind::Ambiguous, "answered"),
        false => (ErrorKind::Closed, "sent"),
    };
    Error::new(
        kind,
        format!("the runtime stopped before the write was {when}; call `flush` before exiting"),
    )
}
