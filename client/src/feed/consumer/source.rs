//! Where a consumer's position is kept: in a Reader or in a Subscription.

use std::hash::{BuildHasher, Hash};

use tokio::time::Instant;

use super::takeover::Sighting;
use crate::feed::FeedRef;
use crate::feed::page_size::PageSize;
use crate::reader::{self, Delivered};
use crate::subscription::SubscriptionRef;
use crate::{Cursor, Error, Name, Result, Start};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Each page follows the last one that was fetched.
    Reader,
    /// Each page begins at the last commit.
    Member,
    /// A member whose pages hold a changing share of the keys.
    KeyWindow,
}

/// Every method can be cancelled. After that, or an error, a turn goes on with `renew`.
pub(super) trait Source: Send + 'static {
    fn kind(&self) -> Kind;

    /// Whether a read without a session gives the records that this source will.
    fn allows_read_ahead(&self) -> bool;

    /// Whether the Feed has, or may have, several ranges.
    fn is_split(&self) -> bool;

    /// The cursor that the last, empty page came after, if a read without a session can use it.
    fn end_cursor(&self) -> Option<Option<Cursor>>;

    /// Creates what is missing on the server, and checks what is there.
    fn declare(&mut self, start: &Start) -> impl Future<Output = Result<()>> + Send;

    fn look(&mut self) -> impl Future<Output = Result<Sighting>> + Send;

    /// Shuts out the holder that was seen last. Gives `None` if a rival was quicker.
    fn take(&mut self) -> impl Future<Output = Result<Option<Taken>>> + Send;

    /// Confirms the turn, and shows standbys that this process lives. No other process can have
    /// begun before `valid_until`.
    fn renew(&mut self, valid_until: Instant) -> impl Future<Output = Result<Renewal>> + Send;

    fn fencing_token(&self) -> u64;

    /// Whether something has happened that only `renew` can sort out.
    fn is_disturbed(&mut self) -> impl Future<Output = Result<bool>> + Send;

    /// Up to `limit` records. With `commit`, a Reader commits its earlier pages in the same call.
    fn fetch(
        &mut self,
        size: &mut PageSize,
        limit: usize,
        commit: bool,
    ) -> impl Future<Output = Result<Delivered>> + Send;

    /// Commits everything that was fetched.
    fn commit(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Moves the position to a record of a Feed that has one range.
    fn skip_to(&mut self, cursor: &Cursor) -> impl Future<Output = Result<()>> + Send;

    /// Mends a position that is in ranges which the Feed no longer has. This ends the turn.
    fn repair(&mut self, cause: Error) -> impl Future<Output = Result<()>> + Send {
        async { Err(cause) }
    }

    /// Lets a standby take over at once, if this process is the active one or may have become it.
    fn release(&mut self) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Taken {
    /// The last holder is known to have stopped, so there is no term to wait out.
    pub is_free: bool,
    /// Nobody has had a turn since this process let go of its own.
    pub is_untouched: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Renewal {
    Kept,
    /// The turn goes on, from where a seek has put the position.
    Moved,
    Lost,
}

pub(super) fn sign_of(state: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(state)
}

/// A consumer's Reader or Subscription, as anyone may look at it.
pub(super) struct Position {
    pub feed: FeedRef,
    pub name: Name,
    pub kind: Kind,
}

impl Position {
    pub async fn lag(&self) -> Result<Option<u64>> {
        if self.kind == Kind::Reader {
            return reader::lag(&self.feed.client, &self.name).await;
        }
        let subscription = SubscriptionRef {
            client: self.feed.client.clone(),
            name: self.name.clone(),
        };
        Ok(subscription.progress(&[]).await?.lag)
    }

    /// Says that retention has deleted the position, and how to go on.
    pub fn explain_loss(&self, cause: Error) -> Error {
        let feed = &self.feed.name;
        let (what, seek) = match self.kind {
            Kind::Reader => ("Reader", "Admin::seek_reader"),
            Kind::Member | Kind::KeyWindow => ("Subscription", "Subscription::seek"),
        };
        cause.with_context(format_args!(
            "retention has deleted the place of the {what} {} in {feed}, and perhaps records that \
             it had not read; to go on without those, move it with `{seek}`",
            self.name
        ))
    }
}
