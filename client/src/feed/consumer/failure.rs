//! How a handler says what is to become of a record that it could not finish.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use crate::{BoxError, Error, ErrorKind};

/// A handler's error that overrides the usual retries. Return it as any other error, boxed or
/// wrapped.
///
/// ```
/// use std::time::Duration;
/// use whitewater_client::consumer::Failure;
/// use whitewater_client::{BoxError, Record};
///
/// async fn bill(order: Record<String, i64>, is_throttled: bool) -> Result<(), BoxError> {
///     if order.value < 0 {
///         return Err(Failure::reject("a total cannot be negative").into());
///     }
///     if is_throttled && order.attempt() < 100 {
///         return Err(Failure::retry_after(Duration::from_secs(2), "too many requests").into());
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Failure(Cause);

/// The failure's source. A wrapper such as anyhow's hides the type of an error, but not of that.
#[derive(Debug)]
struct Cause {
    retry_after: Option<Duration>,
    error: BoxError,
}

impl Failure {
    /// Gives the record up at once: it is dead-lettered or skipped, or ends the consumer.
    pub fn reject(cause: impl Into<BoxError>) -> Self {
        Self(Cause {
            retry_after: None,
            error: cause.into(),
        })
    }

    /// Tries the record again after `delay`. This uses up none of its attempts.
    pub fn retry_after(delay: Duration, cause: impl Into<BoxError>) -> Self {
        Self(Cause {
            retry_after: Some(delay),
            error: cause.into(),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.retry_after {
            Some(delay) => write!(f, "to be tried again in {delay:?}"),
            None => f.write_str("rejected"),
        }
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl StdError for Cause {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.error.source()
    }
}

/// What a failed attempt means for its record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    /// It uses up an attempt.
    Record,
    /// It came from a call to Whitewater, during an outage or after being fenced.
    Cluster,
    RetryAfter(Duration),
    Rejected,
}

impl Blame {
    pub fn of(error: &Error) -> Self {
        // The same bytes will not decode next time either.
        if error.kind() == ErrorKind::Codec {
            return Self::Rejected;
        }
        let blame = |cause: &(dyn StdError + 'static)| {
            if let Some(Cause { retry_after, .. }) = cause.downcast_ref() {
                return Some(retry_after.map_or(Self::Rejected, Self::RetryAfter));
            }
            let ours: &Error = cause.downcast_ref()?;
            let is_ours = ours.is_transient()
                || ours.is_stale_session()
                || ours.is_lease_conflict()
                || matches!(ours.kind(), ErrorKind::TimedOut | ErrorKind::Ambiguous);
            is_ours.then_some(Self::Cluster)
        };
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes.find_map(blame).unwrap_or(Self::Record)
    }
}

pub(super) fn handler_failed(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Handler, "the handler failed").with_source(cause)
}
