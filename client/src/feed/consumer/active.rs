//! Carries out the planner's steps during one turn.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::batch::{Batch, RecordId, RecordState, Turn};
use super::control::Control;
use super::planner::{Conditions, Fetch, Mode, PageSummary, Planner, Step};
use super::read_ahead::{ReadAhead, ScanReply};
use super::settings::Settings;
use super::source::{Kind, Renewal, Source};
use super::takeover::{Stall, Timing};
use super::window::{Merge, Window};
use crate::feed::page_size::PageSize;
use crate::wire::limits::MAX_MEMBER_FETCH_RECORDS;
use crate::{Error, ErrorKind, Result, Start};

/// A call that takes longer is reported.
const SLOW_CALL: Duration = Duration::from_secs(4);

/// What outlasts a turn.
pub(super) struct Context<S> {
    pub source: S,
    pub settings: Settings,
    pub timing: Timing,
    pub control: Arc<Control>,
    pub outage: Outage,
    pub read_ahead: ReadAhead,
    batches: mpsc::UnboundedSender<Arc<Batch>>,
    size: PageSize,
}

impl<S: Source> Context<S> {
    pub fn new(
        source: S,
        settings: Settings,
        control: Arc<Control>,
        batches: mpsc::UnboundedSender<Arc<Batch>>,
    ) -> Self {
        let max_page = match source.kind() {
            Kind::Reader => settings.capacity,
            // One more record is needed to verify the read-ahead.
            Kind::Member | Kind::KeyWindow => settings.capacity.min(MAX_MEMBER_FETCH_RECORDS - 1),
        };
        Self {
            timing: Timing::new(settings.takeover_after, settings.idle_poll),
            outage: Outage {
                control: Arc::clone(&control),
                began: None,
            },
            read_ahead: ReadAhead::new(settings.feed.clone(), settings.capacity),
            size: PageSize::growing(max_page),
            source,
            settings,
            control,
            batches,
        }
    }
}

/// Tells when the cluster stops answering, and when it answers again.
pub(super) struct Outage {
    control: Arc<Control>,
    began: Option<Instant>,
}

impl Outage {
    pub fn is_on(&self) -> bool {
        self.began.is_some()
    }

    pub fn begin(&mut self) {
        if !self.is_on() {
            tracing::info!("an outage began");
            self.began = Some(Instant::now());
        }
    }

    pub async fn watch<T>(&mut self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = pin!(call);
        let outcome = match timeout(SLOW_CALL, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.begin();
                let message = format!("still waiting for the cluster after {SLOW_CALL:?}");
                self.control
                    .report(&Error::new(ErrorKind::TimedOut, message));
                call.await
            }
        };
        if let Some(began) = self.began.take_if(|_| outcome.is_ok()) {
            tracing::info!(after = ?began.elapsed(), "the outage ended");
        }
        outcome
    }
}

pub(super) enum Progress {
    None,
    /// The server has answered a call that an earlier error did not bring about.
    Made,
    /// The turn goes on with a new window, from the last commit.
    MustRestart,
    TurnLost,
}

pub(super) struct Active {
    pub window: Window,
    planner: Planner,
    /// The server asks for a pause between pages when it is under pressure.
    next_fetch_at: Option<Instant>,
    lost_position: Option<Error>,
    /// For one who waits to catch up: a time, and how many of the records until then are uncommitted.
    catch_up: Option<(Instant, usize)>,
    oldest: Stall<Option<(RecordId, RecordState)>>,
    stall_reports: u32,
}

impl Active {
    pub fn new<S: Source>(
        context: &mut Context<S>,
        fencing_token: u64,
        confirmed_at: Instant,
    ) -> Self {
        Self {
            window: Window::new(Turn::new(
                &context.control,
                context.settings.feed.name.clone(),
                fencing_token,
            )),
            planner: Planner::new(context.source.kind(), context.timing, confirmed_at),
            next_fetch_at: None,
            lost_position: None,
            catch_up: None,
            oldest: Stall::new(),
            stall_reports: 0,
        }
    }

    pub fn confirmed_at(&self) -> Instant {
        self.planner.confirmed_at
    }

    /// Begins or goes on under a new session or lease.
    pub fn resume(&mut self, timing: &Timing, confirmed_at: Instant) {
        self.rewind(true);
        self.oldest = Stall::new();
        self.confirm(timing, confirmed_at);
        self.window.turn.resume();
    }

    pub fn distrust_session(&mut self) {
        self.planner.must_renew = true;
    }

    pub fn begin_drain(&mut self) {
        self.planner.begin_drain();
    }

    pub fn is_drained(&mut self) -> bool {
        self.window.refresh();
        self.planner.position_is_lost || self.planner.is_drained(&self.window)
    }

    /// Finishes the records that were read before retention deleted the position. Gives back the
    /// error, explained, if they are finished and lead nowhere.
    pub fn lose_position<S>(&mut self, context: &Context<S>, cause: Error) -> Result<()> {
        let explained = match context.control.position.get() {
            Some(position) => position.explain_loss(cause),
            None => cause,
        };
        if std::mem::replace(&mut self.planner.position_is_lost, true) {
            return Err(explained);
        }
        self.lost_position = Some(explained);
        Ok(())
    }

    /// Takes one step. After an error, or if it is cancelled, the next one is a renewal.
    pub async fn advance<S: Source>(
        &mut self,
        context: &mut Context<S>,
        mode: Mode,
    ) -> Result<Progress> {
        if let Some(reply) = context.read_ahead.try_reply() {
            self.accept(context, reply);
        }
        self.window.refresh();
        let (now, is_split) = (Instant::now(), context.source.is_split());
        if mode == Mode::Serving {
            self.watch_oldest_record(context, now);
        }
        let (status, must_wait) = (
            *context.control.status.borrow(),
            !self.planner.more_is_waiting,
        );
        let given = Conditions {
            mode,
            page_size: context.size.get(),
            can_read_ahead: context.source.allows_read_ahead()
                && context.read_ahead.is_available(is_split, must_wait, now),
            is_hungry: context.control.queued_batches.load(Relaxed) == 0,
            is_awaited: status.awaited_at > status.caught_up_at,
        };
        if self.planner.wants_read_ahead(&self.window, given, now) {
            context.read_ahead.request(is_split, must_wait, now);
        }
        let step = self.planner.next(&self.window, given, now);
        let is_forced = self.planner.must_renew;
        self.planner.must_renew |= !matches!(step, Step::Wait(_));
        match step {
            Step::Wait(until) => {
                tokio::select! {
                    reply = context.read_ahead.reply() => self.accept(context, reply),
                    () = context.control.progress.notified() => {}
                    () = sleep_until(until) => {}
                }
                Ok(Progress::None)
            }
            Step::Renew => self.renew(context, is_forced).await,
            Step::Inspect => {
                let inspection = context.source.is_disturbed();
                self.planner.must_renew = context.outage.watch(inspection).await?;
                Ok(Progress::None)
            }
            Step::Fetch(fetch) => self.fetch(context, fetch).await,
            Step::Commit => {
                self.commit(context).await?;
                self.planner.must_renew = false;
                Ok(Progress::Made)
            }
            Step::Recover => self.recover(context).await,
            Step::Forget => Ok(Progress::MustRestart),
        }
    }

    async fn renew<S: Source>(
        &mut self,
        context: &mut Context<S>,
        is_forced: bool,
    ) -> Result<Progress> {
        let (sent_at, valid_until) = (Instant::now(), self.confirmed_at() + context.timing.term);
        match context
            .outage
            .watch(context.source.renew(valid_until))
            .await?
        {
            Renewal::Lost => return Ok(Progress::TurnLost),
            Renewal::Moved => {
                tracing::info!("the position was moved by a seek");
                self.planner.confirmed_at = sent_at;
                return Ok(Progress::MustRestart);
            }
            Renewal::Kept => {}
        }
        if is_forced || context.source.kind() == Kind::Reader {
            self.rewind(true);
        }
        self.confirm(&context.timing, sent_at);
        self.planner.must_renew = false;
        Ok(if is_forced {
            Progress::None
        } else {
            Progress::Made
        })
    }

    async fn commit<S: Source>(&mut self, context: &mut Context<S>) -> Result<()> {
        let sent_at = Instant::now();
        self.window.begin_commit();
        context.outage.watch(context.source.commit()).await?;
        self.end_commit(context, true, sent_at);
        Ok(())
    }

    async fn fetch<S: Source>(
        &mut self,
        context: &mut Context<S>,
        mut fetch: Fetch,
    ) -> Result<Progress> {
        let is_reader = context.source.kind() == Kind::Reader;
        // A member's ack is a call of its own, and stands if the fetch fails.
        if fetch.commit && !is_reader {
            self.commit(context).await?;
            fetch.commit = false;
        }
        if let Some(time) = self.next_fetch_at.take() {
            sleep_until(time).await;
        }
        let sent_at = Instant::now();
        if fetch.commit {
            self.window.begin_commit();
        }
        let size = match self.window.before_unverified() {
            Some(_) if !is_reader => &mut PageSize::full(context.size.get() + 1),
            _ => &mut context.size,
        };
        let call = context.source.fetch(size, fetch.limit, fetch.commit);
        let page = context.outage.watch(call).await?;
        if fetch.commit {
            self.end_commit(context, page.committed, sent_at);
        }
        if page.is_suspect {
            sleep(context.timing.idle_poll / 16).await;
            return Ok(Progress::None);
        }
        if !is_reader {
            self.rewind(false);
        }

        let (now, ids) = (Instant::now(), RecordId::of_each(&page.records));
        let (last, mut last_new) = (ids.last().copied(), None);
        let is_new = |ids: &[RecordId]| {
            last_new = ids.last().copied().or(last_new);
            context.read_ahead.skip(ids);
        };
        match self.window.deliver(page.records.clone(), ids, is_new, now) {
            Merge::Consistent => {}
            Merge::ReadAheadRejected => context.read_ahead.reset(),
            Merge::Diverged => {
                tracing::info!("records came in another order than before, and are handled again");
                return Ok(Progress::MustRestart);
            }
        }
        if last_new == last && self.window.delivered() == self.window.len() {
            context.read_ahead.move_tail(&page.records, last);
        }
        if self.window.len() == 0 && !page.is_full {
            if let Some(cursor) = context.source.end_cursor() {
                context.read_ahead.start_at(cursor);
            }
            context.control.note_caught_up(sent_at.into_std());
        }
        // Only a page that the server has recorded is sure to have passed its leader's check.
        if is_reader && !page.records.is_empty() {
            self.confirm(&context.timing, sent_at);
        }
        let summary = PageSummary {
            records: page.records.len(),
            bytes: page.records.bytes(),
            is_full: page.is_full,
            has_new_records: last_new.is_some(),
        };
        self.planner.fetched(fetch, summary, &self.window, now);
        self.planner.must_renew = false;
        self.next_fetch_at = (!page.pause.is_zero()).then(|| now + page.pause);
        self.hand_out(context);
        Ok(Progress::Made)
    }

    /// Nothing was lost if the Feed still has the last record that was read, and one order.
    async fn recover<S: Source>(&mut self, context: &mut Context<S>) -> Result<Progress> {
        let tail = context.read_ahead.tail().cloned();
        let skip = async {
            let Some(tail) = tail.filter(|_| !context.source.is_split()) else {
                return Ok(false);
            };
            Start::After(tail.clone())
                .resolve(&context.settings.feed)
                .await?;
            context.source.skip_to(&tail).await.map(|()| true)
        };
        match (context.outage.watch(skip).await, &self.lost_position) {
            (Err(error), _) if error.is_transient() => Err(error),
            (Ok(false) | Err(_), Some(explained)) => {
                context.control.report(explained);
                context.control.fail(explained.clone());
                std::future::pending().await
            }
            _ => {
                tracing::info!("retention deleted the position, but no record that was unread");
                Ok(Progress::MustRestart)
            }
        }
    }

    fn accept<S: Source>(&mut self, context: &mut Context<S>, reply: ScanReply) {
        let (window, is_split) = (&mut self.window, context.source.is_split());
        if let Some(is_full) = (context.read_ahead).accept(reply, window, is_split, Instant::now())
        {
            self.planner.read_ahead(is_full);
            // Under steady traffic the window is never empty, so the Feed's end is marked in it.
            let (status, asked_at) = (
                *context.control.status.borrow(),
                context.read_ahead.asked_at,
            );
            if !is_full && status.awaited_at > status.caught_up_at && self.window.len() > 0 {
                self.catch_up.get_or_insert((asked_at, self.window.len()));
            }
            self.hand_out(context);
        }
    }

    fn hand_out<S>(&mut self, context: &Context<S>) {
        for batch in self.window.take_ready() {
            context.control.queued_batches.fetch_add(1, Relaxed);
            // With nobody to receive it, the consumer is already stopping.
            drop(context.batches.send(batch));
        }
    }

    fn end_commit<S: Source>(
        &mut self,
        context: &Context<S>,
        is_committed: bool,
        sent_at: Instant,
    ) {
        let records = self.window.end_commit(is_committed);
        if records > 0 {
            self.planner.committed(records);
            if let Some((time, left)) = self.catch_up.take() {
                self.catch_up = (left > records).then(|| (time, left - records));
                if left <= records {
                    context.control.note_caught_up(time.into_std());
                }
            }
            if context.source.kind() == Kind::Reader {
                self.confirm(&context.timing, sent_at);
            }
        }
    }

    fn confirm(&mut self, timing: &Timing, sent_at: Instant) {
        self.planner.confirmed_at = sent_at;
        self.window.turn.extend(sent_at + timing.term);
    }

    fn rewind(&mut self, is_renewal: bool) {
        self.window.rewind();
        self.planner.rewound(is_renewal);
    }

    /// Notices an application that blocks its thread, holds a record or has stopped asking for
    /// them. A handler that merely waits is cancelled by its own timer first.
    fn watch_oldest_record<S>(&mut self, context: &Context<S>, now: Instant) {
        let Timing {
            term,
            takeover_after,
            ..
        } = context.timing;
        let has_turn = now < self.confirmed_at() + term;
        let oldest = (self.window.oldest_unfinished())
            .filter(|(batch, index)| has_turn && batch.state(*index) != RecordState::RETRYING);
        let sign = oldest.map(|(batch, index)| (batch.ids[index], batch.state(index)));
        let stalled_for = self.oldest.observe(sign, now);
        let Some((batch, index)) = oldest.filter(|_| !stalled_for.is_zero()) else {
            self.stall_reports = 0;
            return;
        };
        if stalled_for >= takeover_after.saturating_mul(self.stall_reports + 1) {
            self.stall_reports += 1;
            let message = match batch.state(index).is_running() {
                true => format!("the handler has not finished after {stalled_for:.1?}"),
                false => format!("the application has not asked for it in {stalled_for:.1?}"),
            };
            let error = Error::new(ErrorKind::TimedOut, message);
            context
                .control
                .report(&error.with_record(batch.records.record(index)));
        }
        let limit = context.settings.handler_timeout().max(takeover_after);
        // An application that gathers records would go on to handle those that it holds, after
        // another process had handled later ones.
        let is_gathering =
            context.control.stream_is_waiting.load(Relaxed) && !self.window.is_full();
        if stalled_for >= limit.saturating_add(term) && !is_gathering {
            self.window.turn.pause();
        }
    }
}
