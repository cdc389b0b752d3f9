//! Where a consumer's pages come from: a Reader or a Subscription.

use std::time::Duration;

use tokio::time::Instant;

use super::control::Control;
use crate::feed::page_size::PageSize;
use crate::reader::Delivered;
use crate::{Error, Result, Start};

/// Every method can be cancelled and called again.
pub(super) trait Source: Send + 'static {
    /// Whether a page can be fetched while the one before is not committed.
    const CAN_FETCH_AHEAD: bool;

    /// Creates what is missing on the server, and checks what is there.
    fn declare(&mut self, start: &Start) -> impl Future<Output = Result<()>> + Send;

    /// Becomes the active process, standing by while another is. `page_time` is how long this one
    /// took over its last pages. Returns whether the position is where this process left it, and
    /// no other has been given records since.
    fn acquire(
        &mut self,
        control: &Control,
        page_time: Duration,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Whether `error` means that this process must [`acquire`](Self::acquire) again.
    fn is_lost_by(&mut self, error: &Error) -> bool;

    /// Shows standbys that this process lives, if that is due. Returns when it is next due.
    fn keep_alive(&mut self) -> impl Future<Output = Result<Option<Instant>>> + Send;

    fn fetch(
        &mut self,
        size: &mut PageSize,
        commit: bool,
        control: &Control,
    ) -> impl Future<Output = Result<Delivered>> + Send;

    /// Commits everything that was fetched.
    fn commit(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Goes back to the last commit. Returns `false` if that is not where this process left it.
    fn rewind(&mut self) -> impl Future<Output = Result<bool>> + Send;

    /// Lets a standby take over at once, if this process is the active one or may have become it.
    fn release(&mut self) -> impl Future<Output = Result<()>> + Send;
}

/// Measures, by this process's own clock, how long another has shown no sign of life.
pub(super) struct Stall<T>(Option<(T, Instant)>);

impl<T: PartialEq> Stall<T> {
    pub fn new() -> Self {
        Self(None)
    }

    /// For how long `sign` has been the same.
    pub fn observe(&mut self, sign: T, now: Instant) -> Duration {
        match &self.0 {
            Some((last, since)) if *last == sign => now - *since,
            _ => {
                self.0 = Some((sign, now));
                Duration::ZERO
            }
        }
    }
}

/// How often a standby looks at the active process.
pub(super) fn standby_interval(takeover_after: Duration) -> Duration {
    (takeover_after / 10).clamp(Duration::from_millis(5), Duration::from_secs(1))
}
