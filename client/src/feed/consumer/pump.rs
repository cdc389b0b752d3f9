//! The task that fetches a consumer's pages, commits its progress, and recovers from errors.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::control::{Control, Lifetime};
use super::failure::{DeadLetters, Destination};
use super::settings::Settings;
use super::source::Source;
use super::window::{Window, Work};
use crate::feed::page_size::PageSize;
use crate::runtime::{Backoff, saturating_deadline};
use crate::{Error, ErrorKind, Result, RetryPolicy};

/// A copy that lags can miss a cursor for a moment, so one such answer is not believed.
const CONFIRMATIONS_OF_LOST_HISTORY: u32 = 3;
const FIRST_IDLE_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Pump<S> {
    source: S,
    settings: Settings,
    control: Arc<Control>,
    pages: mpsc::UnboundedSender<Arc<Work>>,
    window: Window,
    size: PageSize,
    idle_pauses: Backoff,
    is_active: bool,
    has_been_active: bool,
}

impl<S: Source> Pump<S> {
    /// The window bounds how many pages are in `pages`.
    pub fn new(
        source: S,
        settings: Settings,
        control: Arc<Control>,
        pages: mpsc::UnboundedSender<Arc<Work>>,
    ) -> Self {
        // A process that slept any longer would look dead to its standbys.
        let idle_poll = settings.idle_poll.min(settings.takeover_after / 4);
        let idle = RetryPolicy::default().with_backoff(FIRST_IDLE_PAUSE, idle_poll);
        Self {
            size: PageSize::growing(settings.capacity),
            idle_pauses: idle.backoff(),
            window: Window::default(),
            is_active: false,
            has_been_active: false,
            source,
            settings,
            control,
            pages,
        }
    }

    pub async fn run(mut self, lifetime: Lifetime, started: oneshot::Sender<Destination>) {
        let control = &lifetime.0;
        if let Some(error) = control.unless_stopped(self.supervise(started)).await {
            control.report(&error);
            control.fail(error);
        }
        if let Err(error) = self.shut_down().await {
            control.report(&error);
            // What was finished comes again, to this process or to the one that took over.
            if !self.source.is_lost_by(&error) {
                control.fail(error.with_context("the last progress was not committed"));
            }
        }
    }

    /// Returns only with what ends the consumer.
    async fn supervise(&mut self, started: oneshot::Sender<Destination>) -> Error {
        let mut pauses = self.settings.backoff.backoff();
        loop {
            match self.declare().await {
                Ok(destination) => break drop(started.send(destination)),
                Err(error) if error.is_transient() => self.control.report(&error),
                Err(refusal) => return refusal,
            }
            sleep(pauses.next_delay()).await;
        }

        let (mut failures, mut reports_of_lost_history) = (0, 0);
        loop {
            let Err(error) = self.advance().await else {
                pauses.reset();
                (failures, reports_of_lost_history) = (0, 0);
                continue;
            };
            let is_lost = self.source.is_lost_by(&error);
            reports_of_lost_history += u32::from(error.is_history_lost());
            if reports_of_lost_history >= CONFIRMATIONS_OF_LOST_HISTORY {
                self.drain().await;
                return error;
            }
            let has_started = self.has_been_active || self.control.is_standing_by.load(Relaxed);
            let may_pass =
                error.is_transient() || error.is_stale_session() || error.is_lease_conflict();
            if !has_started && !may_pass {
                return error;
            }
            self.control.report(&error);
            self.is_active &= !is_lost;
            // A session that was lost once, as in a split, can be had again at once.
            if failures > 0 || !is_lost {
                sleep(pauses.next_delay()).await;
            }
            failures += 1;
        }
    }

    async fn declare(&mut self) -> Result<Destination> {
        self.source.declare(&self.settings.start).await?;
        DeadLetters::destination(&self.settings).await
    }

    /// Fetches one page, after whatever must come first.
    async fn advance(&mut self) -> Result<()> {
        if !self.is_active {
            // Records that come again must not overtake those still being handled.
            self.drain().await;
            self.window.abandon(Instant::now());
            if !self
                .source
                .acquire(&self.control, self.window.last_duration)
                .await?
            {
                self.window.forget_finished();
                // A page as slow as the last would be taken away again before its commit.
                if self.window.last_duration > self.settings.takeover_after {
                    while self.size.shrink() {}
                }
            }
            self.control.is_standing_by.store(false, Relaxed);
            (self.is_active, self.has_been_active) = (true, true);
        }
        self.wait_until(|pump| pump.window.is_ready(S::CAN_FETCH_AHEAD, Instant::now()))
            .await?;

        let (commit, asked_at) = (self.window.is_drained(), Instant::now());
        let page = self
            .source
            .fetch(&mut self.size, commit, &self.control)
            .await?;
        if page.committed && commit {
            self.window.close(Instant::now());
        }
        let mut pause = page.pause;
        match self
            .window
            .add(page.records, page.is_full, &self.control, Instant::now())
        {
            Some(work) => {
                self.idle_pauses.reset();
                // With nobody to receive it, the consumer is already stopping.
                let _ = self.pages.send(work);
            }
            None if commit && page.committed && !page.is_full => {
                *self.control.caught_up_at.lock() = Some(asked_at.into_std());
                pause = pause.max(self.idle_pauses.next_delay());
            }
            None => {}
        }
        if !pause.is_zero() {
            sleep(pause).await;
        }
        Ok(())
    }

    async fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            let next_sign_of_life = self.source.keep_alive().await?;
            if is_done(self) {
                return Ok(());
            }
            let progress = self.control.progress.notified();
            match next_sign_of_life {
                Some(due) => drop(timeout_at(due, progress).await),
                None => progress.await,
            }
        }
    }

    async fn drain(&mut self) {
        while !self.window.is_drained() {
            self.control.progress.notified().await;
        }
    }

    async fn shut_down(&mut self) -> Result<()> {
        let patience = self.settings.stop_timeout;
        let let_go = async {
            let is_let_go = |pump: &Self| !pump.control.has_records_in_hand();
            if self.is_active && self.wait_until(is_let_go).await.is_ok() {
                return;
            }
            while !is_let_go(self) {
                self.control.progress.notified().await;
            }
        };
        if timeout(patience, let_go).await.is_err() {
            let message = format!("records were still in hand {patience:?} after the stop");
            self.control
                .report(&Error::new(ErrorKind::TimedOut, message));
        }

        let deadline = saturating_deadline(Instant::now(), patience);
        let late = |_| {
            let message = format!("no answer in {patience:?}");
            Err(Error::new(ErrorKind::TimedOut, message))
        };
        let mut committed = Ok(());
        if self.is_active {
            let commit = timeout_at(deadline, self.commit_finished());
            committed = commit.await.unwrap_or_else(late);
        }
        let release = timeout_at(deadline, self.source.release());
        if let Err(error) = release.await.unwrap_or_else(late) {
            tracing::debug!(?error, "a standby will have to wait for its timeout");
        }
        committed
    }

    /// Commits up to the first unfinished record. The server takes an ack only at the end of its
    /// latest page, so this has it deliver a page that ends there.
    async fn commit_finished(&mut self) -> Result<()> {
        if self.window.is_drained() && self.window.finished_earlier().is_empty() {
            match self.source.commit().await {
                // A fetch that the stop cut off may have moved the server on.
                Err(error) if error.is(crate::wire::ErrorCode::AckCursorMismatch) => {}
                other => return other,
            }
        }
        self.window.abandon(Instant::now());
        let finished = self.window.finished_earlier();
        let (mut limit, mut must_rewind) = (finished.len(), true);
        while limit > 0 {
            if must_rewind && !self.source.rewind().await? {
                break;
            }
            let mut size = PageSize::full(limit.min(self.settings.capacity));
            let page = self
                .source
                .fetch(&mut size, false, &self.control)
                .await?
                .records;
            let leading = page
                .iter()
                .take_while(|record| finished.contains(&record.cursor()))
                .count();
            must_rewind = leading < page.len();
            if must_rewind || leading == 0 {
                limit = leading.min(limit - 1);
            } else {
                self.source.commit().await?;
                limit = limit.saturating_sub(leading);
            }
        }
        Ok(())
    }
}
