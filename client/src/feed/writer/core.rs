//! What all clones of a Writer share: its lanes, its buffer and its session.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::Instant;
use tracing::Instrument;

use super::PendingReceipt;
use super::append::Identity;
use super::batch::RECORD_OVERHEAD_BYTES;
use super::builder::Settings;
use super::driver::Driver;
use super::home::HomeRuntime;
use super::lane::{self, Lane, Phase};
use super::ledger::Ledger;
use crate::client::metrics::{Metric, Series};
use crate::client::shutdown::{Shutdown, Stage};
use crate::feed::FeedRef;
use crate::protocol::frames::append::Frame;
use crate::{Client, Error, ErrorKind, Name, Result, Timestamp};

pub(super) struct Core {
    pub feed: FeedRef,
    pub name: Name,
    pub settings: Settings,
    pub lanes: Box<[LaneCell]>,
    /// One permit for each free byte.
    pub buffer: Semaphore,
    pub ledger: Arc<Ledger>,
    pub reopening: tokio::sync::Mutex<()>,
    pub metrics: Metrics,
    home: Arc<HomeRuntime>,
    epoch: AtomicU64,
    was_fenced: Notify,
    hasher: foldhash::quality::RandomState,
}

pub(super) struct Metrics {
    pub appended: Arc<Series>,
    pub failures: Arc<Series>,
    pub time: Arc<Series>,
    queued_bytes: Arc<Series>,
}

pub(super) struct LaneCell {
    pub state: Mutex<LaneState>,
    pub wake: Notify,
    pub abort: Notify,
    pub reported_below: watch::Sender<u64>,
}

pub(super) struct LaneState {
    pub lane: Lane,
    pub driver_is_idle: bool,
}

impl Core {
    pub fn start(feed: FeedRef, name: Name, epoch: u64, settings: Settings) -> Arc<Self> {
        let home = Arc::new(HomeRuntime {
            handle: tokio::runtime::Handle::current(),
            timeout: settings.retry.deadline(),
        });
        let lane = |_| {
            let buffers = feed.client.service().buffers().clone();
            let lane = Lane::new(
                epoch,
                settings.batch,
                settings.retry,
                buffers,
                Some(Arc::clone(&home)),
                Instant::now(),
            );
            LaneCell {
                state: Mutex::new(LaneState {
                    lane,
                    driver_is_idle: false,
                }),
                wake: Notify::new(),
                abort: Notify::new(),
                reported_below: watch::Sender::new(0),
            }
        };
        let series = |metric| feed.client.series(metric, name.as_str());
        let core = Arc::new(Self {
            metrics: Metrics {
                appended: series(Metric::Appended),
                failures: series(Metric::AppendFailures),
                time: series(Metric::AppendTime),
                queued_bytes: series(Metric::QueuedBytes),
            },
            lanes: (0..settings.in_flight).map(lane).collect(),
            buffer: Semaphore::new(settings.buffer_bytes as usize),
            ledger: Ledger::new(name.clone(), settings.on_undelivered.clone()),
            reopening: tokio::sync::Mutex::default(),
            home,
            epoch: AtomicU64::new(epoch),
            was_fenced: Notify::new(),
            hasher: foldhash::quality::RandomState::default(),
            feed,
            name,
            settings,
        });
        core.feed.client.on_shutdown(Stage::Writers, &core);
        let span = tracing::info_span!(parent: None, "whitewater.writer", name = %core.name);
        for index in 0..core.lanes.len() {
            tokio::spawn(
                Driver {
                    core: Arc::clone(&core),
                    index,
                }
                .run()
                .instrument(span.clone()),
            );
        }
        core
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Queues a frame if the buffer has room for it. `now` was read just before.
    #[inline]
    pub fn try_enqueue(
        &self,
        frame: &mut [u8],
        identity: Identity,
        now: Timestamp,
    ) -> Option<Result<PendingReceipt>> {
        let room = self.buffer.try_acquire_many(self.cost_of(frame)).ok()?;
        Some(self.push(frame, identity, room, now))
    }

    /// Queues a frame, once the buffer has room for it.
    pub async fn enqueue(&self, frame: &mut [u8], identity: Identity) -> Result<PendingReceipt> {
        let room = self
            .home
            .wait(self.wait_for_room(self.cost_of(frame)))
            .await??;
        self.push(frame, identity, room, Timestamp::now())
    }

    /// A record larger than the whole buffer goes alone.
    #[inline]
    fn cost_of(&self, frame: &[u8]) -> u32 {
        let size = u32::try_from(frame.len() + RECORD_OVERHEAD_BYTES).unwrap_or(u32::MAX);
        size.min(self.settings.buffer_bytes)
    }

    fn push(
        &self,
        frame: &mut [u8],
        identity: Identity,
        room: SemaphorePermit<'_>,
        now: Timestamp,
    ) -> Result<PendingReceipt> {
        let cost = self.cost_of(frame);
        let hash = self.hasher.hash_one(Frame(frame).key());
        let cell = &self.lanes[hash as u32 as usize % self.lanes.len()];
        let mut state = cell.state.lock();
        let receipt = state.lane.push(frame, identity, cost, now, Instant::now)?;
        let must_wake = std::mem::take(&mut state.driver_is_idle);
        drop(state);

        room.forget();
        if receipt.is_first_of_batch() {
            self.measure_queue();
        }
        if must_wake {
            cell.wake.notify_one();
        }
        Ok(receipt)
    }

    pub fn measure_queue(&self) {
        let free = self.buffer.available_permits() as u64;
        (self.metrics.queued_bytes).set(u64::from(self.settings.buffer_bytes).saturating_sub(free));
    }

    async fn wait_for_room(&self, cost: u32) -> Result<SemaphorePermit<'_>> {
        let mut room = std::pin::pin!(self.buffer.acquire_many(cost));
        loop {
            // Unsettled records can fill the buffer of a fenced Writer until it is reopened.
            let was_fenced = self.was_fenced.notified();
            self.check_open()?;
            tokio::select! {
                biased;
                room = &mut room => return room.map_err(|_| lane::closed()),
                () = was_fenced => {}
            }
        }
    }

    pub fn check_open(&self) -> Result<()> {
        self.lanes
            .iter()
            .try_for_each(|cell| cell.state.lock().lane.check_open())
    }

    pub fn fence(&self, epoch: u64, error: &Error) {
        self.change_lanes(|lane| lane.fence(epoch, error));
        self.was_fenced.notify_waiters();
    }

    pub fn resume(&self, epoch: u64) {
        self.epoch.store(epoch, Relaxed);
        self.change_lanes(|lane| lane.resume(epoch, Instant::now()));
    }

    pub fn advance_to(&self, phase: Phase) {
        self.buffer.close();
        self.change_lanes(|lane| lane.advance_to(phase));
        if phase == Phase::Aborted {
            self.lanes.iter().for_each(|cell| cell.abort.notify_one());
        }
    }

    fn change_lanes(&self, change: impl Fn(&mut Lane)) {
        for cell in &self.lanes {
            change(&mut cell.state.lock().lane);
            cell.wake.notify_one();
        }
    }

    pub fn count(&self, records: impl Fn(&Lane) -> usize) -> usize {
        self.lanes
            .iter()
            .map(|cell| records(&cell.state.lock().lane))
            .sum()
    }

    /// Waits until every record accepted so far has been reported.
    pub async fn reported(&self) -> Result<()> {
        let marks: Vec<_> = self
            .lanes
            .iter()
            .map(|cell| cell.state.lock().lane.accepted())
            .collect();
        for (cell, mark) in self.lanes.iter().zip(marks) {
            let mut reported_below = cell.reported_below.subscribe();
            // The sender lives in `self`, so this cannot fail.
            let reported = async { drop(reported_below.wait_for(|below| *below >= mark).await) };
            (self.home.wait(reported).await).map_err(|error| error.with_ambiguity(true))?;
        }
        Ok(())
    }

    pub async fn close(&self, deadline: Duration) -> Result<()> {
        self.advance_to(Phase::Draining);
        match tokio::time::timeout(deadline, self.reported()).await {
            Ok(reported) => reported?,
            Err(_) => {
                self.advance_to(Phase::Aborted);
                self.reported().await?;
            }
        }
        self.check_delivered()
    }

    /// Fails if a failure has gone unseen, or if records may or may not be stored.
    pub fn check_delivered(&self) -> Result<()> {
        (self.ledger.check()).inspect_err(|_| self.change_lanes(Lane::reopen_failed_keys))?;
        let unsettled = self.count(Lane::unsettled_records);
        if unsettled > 0 {
            let message = format!("the outcome of {unsettled} records is not known");
            return Err(Error::new(ErrorKind::Ambiguous, message));
        }
        Ok(())
    }
}

impl Shutdown for Core {
    fn shut_down<'a>(&'a self, _: &'a Client, timeout: Duration) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.close(timeout))
    }
}
