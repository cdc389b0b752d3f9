//! The task that gets a consumer its turn, keeps it through errors, and gives it up.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::State;
use super::active::{Active, Context, Progress};
use super::batch::Batch;
use super::control::{Control, Lifetime};
use super::planner::Mode;
use super::settings::Settings;
use super::source::{Renewal, Source};
use super::takeover::{Holder, Standby, Timing};
use crate::runtime::{Backoff, saturating_deadline};
use crate::wire::ErrorCode;
use crate::{Error, ErrorKind, Result};

/// One answer may come from a copy that lags, so an error must come this often to be believed.
pub(super) const CONFIRMATIONS: u32 = 3;
/// How often a stop looks whether the running calls have ended.
const CALL_POLL: Duration = Duration::from_millis(2);
/// How long a stop waits to tell standbys. They take over without that too, only later.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Driver<S> {
    context: Context<S>,
    /// The turn. It is paused while this process gives way, in case no other takes it.
    active: Option<Active>,
    standby: Option<Standby>,
    /// Batches of earlier turns whose calls may still be running.
    abandoned: Vec<Arc<Batch>>,
    trouble: Option<Trouble>,
}

/// The errors since the last progress.
struct Trouble {
    errors: u32,
    lost_history: u32,
    /// The refusals since the last outage: when they began, and how many there were.
    refusals: Option<(Instant, u32)>,
    delays: Backoff,
}

impl<S: Source> Driver<S> {
    /// The window bounds what is sent to `batches`.
    pub fn new(
        source: S,
        settings: Settings,
        control: Arc<Control>,
        batches: mpsc::UnboundedSender<Arc<Batch>>,
    ) -> Self {
        let context = Context::new(source, settings, control, batches);
        Self {
            standby: Some(Standby::new(context.timing, true, Instant::now())),
            context,
            active: None,
            abandoned: Vec::new(),
            trouble: None,
        }
    }

    pub async fn run(mut self, lifetime: Lifetime) {
        let control = Arc::clone(&lifetime.0);
        if let Some(error) = control.unless_stopped(self.supervise()).await {
            control.report(&error);
            control.fail(error);
        }
        if let Err(error) = self.wind_down(self.context.settings.stop_timeout).await {
            control.report(&error);
            control.fail(error.with_context("the last progress was not committed"));
        }
        self.end_turn();
        if let Some(side_driver) = control.living_child() {
            // It has reported its own errors, and what it has not committed comes again.
            drop(side_driver.ended().await);
        }
        tracing::info!(
            error = control.outcome().err().map(tracing::field::debug),
            "stopped"
        );

        let (is_outage, term) = (self.context.outage.is_on(), self.context.timing.term);
        let patience = if is_outage {
            Duration::ZERO
        } else {
            RELEASE_TIMEOUT
        };
        let mut release = pin!(self.context.source.release());
        if timeout(patience, &mut release).await.is_err() {
            drop(lifetime);
            drop(timeout(term, release).await);
        }
    }

    /// Returns only with what ends the consumer.
    async fn supervise(&mut self) -> Error {
        loop {
            let outcome = match &self.active {
                _ if self.standby.is_some() => self.stand_by().await,
                Some(active) if active.window.turn.is_paused() => self.give_way().await,
                _ => self.advance(Mode::Serving).await,
            };
            if let Err(error) = outcome
                && let Err(fatal) = self.recover_from(error).await
            {
                return fatal;
            }
        }
    }

    /// Looks at the turn once, and takes it if the time has come.
    async fn stand_by(&mut self) -> Result<()> {
        let Context {
            source,
            outage,
            timing,
            control,
            ..
        } = &mut self.context;
        let sighting = outage.watch(source.look()).await?;
        let Some(standby) = &mut self.standby else {
            return Ok(());
        };
        if standby.should_take(sighting, Instant::now()) {
            return self.take_turn().await;
        }
        let is_taken = match sighting.holder {
            Holder::Nobody | Holder::Ended => false,
            Holder::Lease => standby.has_seen_life() || control.state() != State::Starting,
            Holder::Session { .. } | Holder::Foreign => true,
        };
        let pause = timing.standby_poll();
        if is_taken {
            self.end_turn();
            self.show_standing_by();
        }
        self.trouble = None;
        sleep(pause).await;
        Ok(())
    }

    async fn take_turn(&mut self) -> Result<()> {
        let Context {
            source,
            outage,
            timing,
            ..
        } = &mut self.context;
        let (timing, taken_at) = (*timing, Instant::now());
        let Some(taken) = outage.watch(source.take()).await? else {
            sleep(timing.standby_poll()).await;
            return Ok(());
        };
        if !taken.is_free {
            sleep(timing.term).await;
        }
        let valid_until = if taken.is_free {
            taken_at + timing.term
        } else {
            taken_at
        };
        let confirmed_at = Instant::now();
        let renewal = outage.watch(source.renew(valid_until)).await?;
        if !(taken.is_untouched && renewal == Renewal::Kept) {
            self.end_turn();
        }
        if renewal == Renewal::Lost {
            self.standby = Some(Standby::new(timing, false, Instant::now()));
            self.show_standing_by();
            return Ok(());
        }
        let fencing_token = self.context.source.fencing_token();
        let new_turn = || Active::new(&mut self.context, fencing_token, confirmed_at);
        self.active
            .get_or_insert_with(new_turn)
            .resume(&timing, confirmed_at);
        match self.context.control.state() {
            State::Starting => tracing::info!(fencing_token, "started"),
            _ => tracing::info!(fencing_token, "took over"),
        }
        self.standby = None;
        self.context.control.set_state(State::Active);
        Ok(())
    }

    fn show_standing_by(&self) {
        if self.context.control.state() != State::StandingBy {
            tracing::info!("standing by");
            self.context.control.set_state(State::StandingBy);
        }
    }

    async fn advance(&mut self, mode: Mode) -> Result<()> {
        let Some(active) = &mut self.active else {
            return Ok(());
        };
        match active.advance(&mut self.context, mode).await? {
            Progress::None => {}
            Progress::Made => self.trouble = None,
            Progress::MustRestart => {
                let (token, confirmed_at) =
                    (active.window.turn.fencing_token, active.confirmed_at());
                self.end_turn();
                let mut active = Active::new(&mut self.context, token, confirmed_at);
                active.distrust_session();
                self.active = Some(active);
            }
            Progress::TurnLost => {
                self.resign();
                let message = "another process has taken over, and this one stands by";
                (self.context.control).report(&Error::new(ErrorKind::Conflict, message));
                self.show_standing_by();
            }
        }
        Ok(())
    }

    fn end_turn(&mut self) {
        if let Some(active) = self.active.take() {
            active.window.turn.end();
            self.abandoned
                .extend(active.window.unfinished_batches().cloned());
            self.context.read_ahead.close();
        }
        self.abandoned.retain(|batch| batch.has_running_call());
    }

    fn resign(&mut self) {
        self.end_turn();
        self.standby = Some(Standby::new(self.context.timing, false, Instant::now()));
    }

    /// Lets a standby try the record on which a handler of this process hangs.
    async fn give_way(&mut self) -> Result<()> {
        let Timing {
            term, heartbeat, ..
        } = self.context.timing;
        tracing::info!("giving way to a standby");
        self.wind_down(term).await?;
        if self.standby.is_none() {
            self.standby = Some(Standby::new(self.context.timing, false, Instant::now()));
            self.show_standing_by();
            self.context.source.release().await?;
            sleep(term + heartbeat).await;
        }
        Ok(())
    }

    /// Waits for the running calls, and then commits what is finished. Each may take `patience`.
    async fn wind_down(&mut self, patience: Duration) -> Result<()> {
        let deadline = saturating_deadline(Instant::now(), patience);
        if timeout_at(deadline, self.finish_calls()).await.is_err() {
            let message = format!("calls of the handler were still running after {patience:?}");
            (self.context.control).report(&Error::new(ErrorKind::TimedOut, message));
        }
        let deadline = saturating_deadline(Instant::now(), patience);
        timeout_at(deadline, self.drain())
            .await
            .unwrap_or_else(|_| {
                let message = format!("no answer in {patience:?}");
                Err(Error::new(ErrorKind::TimedOut, message))
            })
    }

    async fn finish_calls(&mut self) {
        let control = Arc::clone(&self.context.control);
        let current = self
            .active
            .iter()
            .flat_map(|a| a.window.unfinished_batches());
        let mut running = Vec::from_iter(current.chain(&self.abandoned).cloned());
        let calls_end = async {
            loop {
                running.retain(|batch| batch.has_running_call());
                if running.is_empty() || control.root().calls_are_cancelled.load(Relaxed) {
                    return;
                }
                sleep(CALL_POLL).await;
            }
        };
        let keep_turn = async {
            while self.standby.is_none() {
                if let Err(error) = self.advance(Mode::Finishing).await {
                    self.pause_after(&error).await;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = calls_end => {}
            () = keep_turn => {}
        }
    }

    async fn drain(&mut self) -> Result<()> {
        if let Some(active) = &mut self.active {
            active.begin_drain();
        }
        let mut refusals = 0;
        while self.standby.is_none() && self.active.as_mut().is_some_and(|a| !a.is_drained()) {
            if let Err(error) = self.advance(Mode::Draining).await {
                refusals += u32::from(!error.is_transient() && !is_contest(&error));
                if refusals >= CONFIRMATIONS {
                    return Err(error);
                }
                self.pause_after(&error).await;
            }
        }
        Ok(())
    }

    /// Gives back an error that cannot pass.
    async fn recover_from(&mut self, error: Error) -> Result<()> {
        let (now, timing) = (Instant::now(), self.context.timing);
        let is_starting = self.context.control.state() == State::Starting;
        if let Some(standby) = &mut self.standby {
            standby.interrupt();
        }
        let trouble = self.trouble();
        if error.is_history_lost() {
            trouble.lost_history += 1;
            if trouble.lost_history >= CONFIRMATIONS
                && let Some(active) = &mut self.active
            {
                return active.lose_position(&self.context, error);
            }
        } else if error.is_transient() {
            trouble.refusals = None;
        } else if !is_contest(&error) {
            let (since, count) = trouble.refusals.get_or_insert((now, 0));
            *count += 1;
            let (refused_for, is_confirmed) = (now - *since, *count >= CONFIRMATIONS);
            if error.is(ErrorCode::FrontierStale) {
                // Just after a split the server may still be moving the position by itself.
                if is_confirmed && refused_for >= timing.heartbeat {
                    return self.repair(error).await;
                }
            } else if is_starting || (is_confirmed && refused_for >= timing.refusal_grace()) {
                return Err(error);
            }
        }
        self.pause_after(&error).await;
        Ok(())
    }

    async fn repair(&mut self, cause: Error) -> Result<()> {
        tracing::info!("a split or merge has stranded the Subscription; moving it back a little");
        self.resign();
        drop(timeout(self.context.timing.term, self.finish_calls()).await);
        self.trouble = None;
        match self.context.source.repair(cause).await {
            Err(error) if error.is_transient() => self.pause_after(&error).await,
            other => other?,
        }
        Ok(())
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_with(|| Trouble {
            errors: 0,
            lost_history: 0,
            refusals: None,
            delays: self.context.settings.backoff.backoff(),
        })
    }

    async fn pause_after(&mut self, error: &Error) {
        let heartbeat = self.context.timing.heartbeat;
        let trouble = self.trouble();
        trouble.errors += 1;
        // A split or a challenge ends the session, which is had again at once.
        if is_contest(error) && trouble.errors < CONFIRMATIONS {
            return tracing::debug!(?error, "the turn has to be renewed");
        }
        let delay = trouble.delays.next_delay().min(heartbeat);
        if error.is_transient() {
            self.context.outage.begin();
        }
        self.context.control.report(error);
        sleep(delay).await;
    }
}

/// Whether the session or lease is in question, which a renewal settles.
fn is_contest(error: &Error) -> bool {
    error.is_stale_session() || error.is_lease_conflict() || error.is(ErrorCode::AckCursorMismatch)
}
