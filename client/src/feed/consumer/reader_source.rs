//! A consumer's pages from a named Reader.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::control::Control;
use super::source::{Source, Stall, standby_interval};
use crate::feed::page_size::PageSize;
use crate::reader::{Delivered, Session};
use crate::wire::{self, ErrorCode, ReaderResource};
use crate::{Error, Result, Start};

pub(super) struct ReaderSource {
    session: Session,
    takeover_after: Duration,
    was_fenced: bool,
}

impl ReaderSource {
    pub fn new(session: Session, takeover_after: Duration) -> Self {
        Self {
            session,
            takeover_after,
            was_fenced: false,
        }
    }

    /// Waits until no other process has the Reader, or until that one leaves records waiting.
    /// Returns whether the session has ended with nothing delivered, as it does in a split.
    async fn stand_by(&self, control: &Control, page_time: Duration) -> Result<bool> {
        // The other's handler is likely as slow as ours, and that must not look like a stall.
        let slow_page = page_time
            .saturating_mul(2)
            .min(self.takeover_after.saturating_mul(10));
        let patience = self.takeover_after.max(slow_page);
        let mut stall = Stall::new();
        loop {
            let reader = match self.session.describe().await {
                Ok(Some(reader)) if reader.session_active => Some(reader),
                // It was a split or a merge that ended the session, or the other has closed.
                Ok(ended) => {
                    return Ok(ended.is_some_and(|r| r.delivered_cursor == r.acknowledged_cursor));
                }
                Err(error) if error.is_unauthorized() => None,
                Err(error) => return Err(error),
            };
            control.is_standing_by.store(true, Relaxed);
            let (acknowledged, has_backlog) = self.backlog(reader.as_ref()).await?;
            let holder =
                reader.map(|r| (r.session_epoch, r.delivered_cursor, r.acknowledged_cursor));
            if stall.observe((holder, acknowledged, has_backlog), Instant::now()) >= patience
                && has_backlog
            {
                return Ok(false);
            }
            tokio::time::sleep(standby_interval(self.takeover_after)).await;
        }
    }

    /// How many records are acknowledged, if the server says, and whether any are not.
    async fn backlog(&self, reader: Option<&ReaderResource>) -> Result<(u64, bool)> {
        match self.session.frontier().await {
            Ok(lag) => Ok((
                lag.committed.saturating_sub(lag.unacknowledged),
                lag.unacknowledged > 0,
            )),
            Err(error) if error.is(ErrorCode::RouteUnknown) => {
                let feed = &self.session.feed;
                let mut next = wire::ReaderTemporaryFetch::new(feed.name.clone()).with_limit(1);
                next.after = reader.and_then(|reader| reader.acknowledged_cursor.clone());
                match feed.client.request(&next).send_page().await {
                    Ok(answer) => Ok((0, !answer.value.records.is_empty())),
                    // A Reader of several ranges has a cursor that only it can use.
                    Err(error) if error.is_history_lost() => Ok((0, true)),
                    Err(error) => Err(error),
                }
            }
            Err(error) => Err(error),
        }
    }
}

impl Source for ReaderSource {
    const CAN_FETCH_AHEAD: bool = true;

    async fn declare(&mut self, start: &Start) -> Result<()> {
        self.session.declare(start).await
    }

    async fn acquire(&mut self, control: &Control, page_time: Duration) -> Result<bool> {
        // This open raises the epoch, and so does a split. Any further rise is a rival's session.
        let mut undisturbed_epoch = self.session.epoch() + 1;
        if self.was_fenced {
            undisturbed_epoch += u64::from(self.stand_by(control, page_time).await?);
            self.was_fenced = false;
        }
        Ok(self.session.open().await? && self.session.epoch() == undisturbed_epoch)
    }

    fn is_lost_by(&mut self, error: &Error) -> bool {
        self.was_fenced |= is_fenced(error);
        error.is_stale_session() || error.is(ErrorCode::AckCursorMismatch)
    }

    async fn keep_alive(&mut self) -> Result<Option<Instant>> {
        // A session has no timeout, and standbys go by its progress.
        Ok(None)
    }

    async fn fetch(&mut self, size: &mut PageSize, commit: bool, _: &Control) -> Result<Delivered> {
        self.session.fetch(size, commit).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.session.ack().await
    }

    async fn rewind(&mut self) -> Result<bool> {
        // Opening would fence a process that has taken over, so first see that none has.
        match self.session.fetch(&mut PageSize::full(1), false).await {
            Err(error) if is_fenced(&error) || error.is_transient() => Err(error),
            _ => self.session.open().await,
        }
    }

    async fn release(&mut self) -> Result<()> {
        if self.was_fenced {
            return Ok(());
        }
        self.session.close().await
    }
}

fn is_fenced(error: &Error) -> bool {
    error.is_stale_session() && !error.is(ErrorCode::ReaderMustReopen)
}
