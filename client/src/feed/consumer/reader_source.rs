//! A consumer's turn and pages, on a named Reader.
//!
//! The server gives a Reader to whoever opens it, and sessions have no timeout. So a process first
//! opens a *challenge*: a session that it marks by its capacity and does not read from. A live
//! holder answers by opening again. If none has after a term, the challenger opens a real session.
//! Each open raises the epoch by one, which shows whether anything came in between.

use tokio::time::Instant;

use super::source::{Kind, Renewal, Source, Taken, sign_of};
use super::takeover::{Holder, Sighting};
use crate::feed::page_size::PageSize;
use crate::reader::{Delivered, Session, was_closed};
use crate::wire::limits::MAX_READER_CAPACITY;
use crate::wire::{self, ErrorCode, ReaderResource};
use crate::{Cursor, Result, Start};

/// Processes of all releases must agree on this.
const CHALLENGE_CAPACITY: usize = 1;

pub(super) struct ReaderSource {
    session: Session,
    /// A key that may only read the Feed cannot describe the Reader, and sees only its lag.
    can_describe: bool,
    /// The epoch that was seen last, if nobody was handing out records under it.
    free_epoch: Option<u64>,
    /// The last session that was seen to be a real one.
    watched_epoch: Option<u64>,
    /// The epoch that the open in flight gives, if nothing comes in between.
    expected_epoch: u64,
    /// An open has fenced a process that may not have stopped, so a close would mislead others.
    is_usurper: bool,
    /// Where the Reader was created or last moved to.
    start: Option<wire::Start>,
    has_moved: bool,
    is_split: Option<bool>,
}

impl ReaderSource {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            can_describe: true,
            free_epoch: None,
            watched_epoch: None,
            expected_epoch: 0,
            is_usurper: false,
            start: None,
            has_moved: false,
            is_split: None,
        }
    }

    async fn describe(&self) -> Result<Option<ReaderResource>> {
        match self.can_describe {
            true => self.session.describe().await.map(Some),
            false => Ok(None),
        }
    }

    /// How many records are acknowledged, and whether any are not or may not be.
    async fn backlog(&self) -> Result<(u64, bool)> {
        let Some(lag) = self.session.frontier().await? else {
            return Ok((0, true));
        };
        let acknowledged = lag.committed.saturating_sub(lag.unacknowledged);
        Ok((acknowledged, lag.unacknowledged > 0))
    }

    fn note_seek(&mut self, reader: &ReaderResource) {
        let start = self.start.replace(reader.start.clone());
        // Otherwise a seek to the same place as before shows only in that it takes a page back.
        let is_at_start = match &reader.start {
            wire::Start::Cursor(start) => {
                reader.acknowledged_cursor.as_ref() == Some(&start.cursor)
            }
            _ => reader.acknowledged_cursor.is_none(),
        };
        let took_page_back = reader.session_epoch == self.session.epoch()
            && self.session.has_unacknowledged()
            && reader.delivered_cursor == reader.acknowledged_cursor;
        self.has_moved |=
            start.is_some_and(|start| start != reader.start) || (is_at_start && took_page_back);
    }

    /// Opens a real session. Returns whether no other process can have begun since the last one.
    async fn reopen(&mut self, valid_until: Instant) -> Result<bool> {
        let before = self.session.epoch();
        self.is_usurper = true;
        self.has_moved |= !self.session.open(MAX_READER_CAPACITY).await?;
        if self.session.epoch() != before + 1 {
            self.is_split = None;
        }
        self.is_usurper =
            self.session.epoch() != self.expected_epoch && Instant::now() >= valid_until;
        Ok(!self.is_usurper)
    }

    /// The latest epoch, unless a rival may have handed out records since this process's session.
    async fn unrivalled_epoch(&mut self, valid_until: Instant) -> Result<Option<u64>> {
        let own = self.session.epoch();
        let Some(reader) = self.describe().await? else {
            if Instant::now() < valid_until {
                return Ok(Some(own));
            }
            return match self.session.fetch(&mut PageSize::full(1), 1, false).await {
                Err(error) if error.is(ErrorCode::ReaderMustReopen) => Ok(Some(own)),
                Err(error) if error.is_stale_session() => Ok(None),
                Err(error) if error.is_transient() => Err(error),
                _ => Ok(Some(own)),
            };
        };
        // A lower epoch is from a node whose copy of the catalog lags.
        if reader.session_epoch < own {
            return Ok(Some(own));
        }
        self.note_seek(&reader);
        if reader.session_epoch == own {
            return Ok(Some(own));
        }
        let is_challenge_or_split = match reader.session_active {
            true => is_challenge(&reader),
            false => !was_closed(&reader) && reader.delivered_cursor == reader.acknowledged_cursor,
        };
        let is_only_change = reader.session_epoch == own + 1 || Instant::now() < valid_until;
        Ok((is_challenge_or_split && is_only_change).then_some(reader.session_epoch))
    }
}

fn is_challenge(reader: &ReaderResource) -> bool {
    reader.session_capacity == CHALLENGE_CAPACITY as u64
}

impl Source for ReaderSource {
    fn kind(&self) -> Kind {
        Kind::Reader
    }

    fn allows_read_ahead(&self) -> bool {
        true
    }

    fn is_split(&self) -> bool {
        self.is_split != Some(false)
    }

    fn end_cursor(&self) -> Option<Option<Cursor>> {
        let cursor = self.session.position().cloned();
        let is_known = cursor.is_some() || self.start == Some(wire::Start::Beginning);
        (is_known && !self.is_split()).then_some(cursor)
    }

    async fn declare(&mut self, start: &Start) -> Result<()> {
        self.can_describe = self.session.declare(start).await?;
        Ok(())
    }

    async fn look(&mut self) -> Result<Sighting> {
        let Some(reader) = self.describe().await? else {
            // The first session of all has no predecessor.
            self.free_epoch = Some(0);
            let (sign, has_backlog) = self.backlog().await?;
            let holder = Holder::Session { has_backlog };
            return Ok(Sighting { holder, sign });
        };
        let epoch = reader.session_epoch;
        self.free_epoch = (!reader.session_active).then_some(epoch);
        let holder = if !reader.session_active {
            match epoch == 0 || self.watched_epoch == Some(epoch) || was_closed(&reader) {
                true => Holder::Nobody,
                false => Holder::Ended,
            }
        } else if epoch == self.session.epoch() || self.session.is_opening() {
            Holder::Nobody
        } else {
            self.watched_epoch = (!is_challenge(&reader)).then_some(epoch);
            let (_, has_backlog) = self.backlog().await?;
            Holder::Session { has_backlog }
        };
        let sign = sign_of((epoch, reader.delivered_cursor, reader.acknowledged_cursor));
        Ok(Sighting { holder, sign })
    }

    async fn take(&mut self) -> Result<Option<Taken>> {
        // The answer to a resent open may be an old one.
        let free_epoch = self
            .free_epoch
            .take()
            .filter(|_| !self.session.is_opening());
        let last_own = self.session.epoch();
        self.has_moved = !self.session.open(CHALLENGE_CAPACITY).await?;
        (self.is_usurper, self.is_split) = (false, None);
        let is_free = free_epoch.is_some_and(|epoch| self.session.epoch() == epoch + 1);
        Ok(Some(Taken {
            is_free,
            is_untouched: self.session.epoch() == last_own + 1,
        }))
    }

    async fn renew(&mut self, valid_until: Instant) -> Result<Renewal> {
        if self.session.is_opening() && !self.reopen(valid_until).await? {
            return Ok(Renewal::Lost);
        }
        let Some(epoch) = self.unrivalled_epoch(valid_until).await? else {
            return Ok(Renewal::Lost);
        };
        self.expected_epoch = epoch + 1;
        if !self.reopen(valid_until).await? {
            return Ok(Renewal::Lost);
        }
        if self.is_split.is_none() {
            let frontier = self.session.frontier().await?;
            self.is_split = Some(frontier.is_none_or(|frontier| frontier.ranges.len() > 1));
        }
        Ok(match std::mem::take(&mut self.has_moved) {
            true => Renewal::Moved,
            false => Renewal::Kept,
        })
    }

    fn fencing_token(&self) -> u64 {
        self.session.epoch()
    }

    async fn is_disturbed(&mut self) -> Result<bool> {
        let Some(reader) = self.describe().await? else {
            return Ok(false);
        };
        if reader.session_epoch == self.session.epoch() {
            self.note_seek(&reader);
        }
        Ok(self.has_moved || reader.session_epoch > self.session.epoch())
    }

    async fn fetch(
        &mut self,
        size: &mut PageSize,
        limit: usize,
        commit: bool,
    ) -> Result<Delivered> {
        self.session.fetch(size, limit, commit).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.session.ack().await
    }

    async fn skip_to(&mut self, cursor: &Cursor) -> Result<()> {
        let start = wire::StartCursor::new(cursor.clone());
        let seek = wire::CommandSeekReader::new(self.session.name.clone(), start);
        self.session.feed.client.command(seek).await.map(drop)
    }

    async fn release(&mut self) -> Result<()> {
        if self.session.is_opening() && self.is_usurper {
            // An answer now comes too late to show that nobody else has begun.
            self.reopen(Instant::now()).await?;
        }
        match self.is_usurper {
            true => Ok(()),
            false => self.session.close().await,
        }
    }
}
