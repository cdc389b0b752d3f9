//! The commit log: one row for each recent commit, and this process's copy of them.
//!
//! Commit `n` is one write, under an id that only one writer can win. That write is the commit
//! point, and the state at commit `n` is its [`Window`] laid over the data rows. Before each commit,
//! its writer [retires](super::retire) a little of the oldest ones to data rows, and takes over a
//! row that they no longer need.
//!
//! A writer that dies has changed nothing visible, or has committed. It holds no lock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::watch;
use whitewater_client::{Error, ErrorKind, NamedKey, Result, store::Freshness, wire::limits};

use super::{
    commit::{Commit, SLOT_ROW},
    window::Window,
};
use crate::{
    read_index::ReadIndex,
    row::{self, Kind, Rows, Stored},
    single_flight::SingleFlight,
};

/// Lists the log's rows by commit number.
pub(super) const BY_NUMBER: NamedKey<Bytes, i64> = NamedKey::new("kv_commit", false);
/// Lists the data rows in key order, free of the limits of `iterate`.
pub(super) const BY_KEY: NamedKey<Bytes, Bytes> = NamedKey::new("kv_key", false);

/// The log can move on under a read. A gap that lasts this many reads is damage.
const MAX_GAP_RETRIES: usize = 4;
/// A read of several pages gives up once writers have overtaken it this many times.
const MAX_TIMES_OVERTAKEN: usize = 8;

#[derive(Debug)]
pub(super) struct Log {
    pub index: Arc<ReadIndex>,
    pub rows: Rows,
    /// How many commits follow one before it is retired.
    pub length: u64,
    latest: watch::Sender<Arc<Window>>,
    /// `latest` has every commit up to this sequence.
    known_through: AtomicU64,
    refreshes: Arc<SingleFlight<Freshness>>,
}

impl Log {
    pub fn new(index: Arc<ReadIndex>, length: u64) -> Arc<Self> {
        Arc::new(Self {
            rows: index.rows(),
            index,
            length,
            latest: watch::Sender::default(),
            known_through: AtomicU64::new(0),
            refreshes: SingleFlight::new(),
        })
    }

    /// The newest window that this process has seen.
    pub fn latest(&self) -> Arc<Window> {
        self.latest.borrow().clone()
    }

    /// Records a window that has every commit up to `sequence`.
    pub fn publish(&self, window: Window, sequence: u64) {
        self.latest.send_if_modified(|latest| {
            let is_newer = window.head() > latest.head();
            if is_newer {
                *latest = Arc::new(window);
            }
            is_newer
        });
        self.known_through.fetch_max(sequence, Ordering::SeqCst);
    }

    /// Brings [`latest`](Self::latest) up to every commit that any client has made or seen.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        self.refresh_to(self.index.advance().await?).await
    }

    /// Waits up to `pause` for this process to see a commit after `head`, and else looks for one.
    pub async fn poll(self: &Arc<Self>, head: u64, pause: Duration) -> Result<()> {
        let mut latest = self.latest.subscribe();
        let newer = latest.wait_for(|window| window.head() > head);
        if tokio::time::timeout(pause, newer).await.is_ok() {
            return Ok(());
        }
        // One replica would not do: if it has fallen behind, it looks just like an idle store.
        let furthest = self.index.try_advance().await?;
        self.refresh_to(furthest.unwrap_or(u64::MAX)).await
    }

    async fn refresh_to(self: &Arc<Self>, sequence: u64) -> Result<()> {
        if self.known_through.load(Ordering::SeqCst) < sequence {
            self.refresh().await?;
        }
        Ok(())
    }

    /// Brings [`latest`](Self::latest) up to what one replica has, and says how current that was.
    pub async fn refresh(self: &Arc<Self>) -> Result<Freshness> {
        let log = self.clone();
        self.refreshes.run(async move { log.fetch().await }).await
    }

    async fn fetch(&self) -> Result<Freshness> {
        for _ in 0..MAX_GAP_RETRIES {
            let mut window = Window::clone(&self.latest());
            let freshness = self.extend(&mut window).await?;
            if window.is_whole() {
                self.publish(window, freshness.applied);
                return Ok(freshness);
            }
        }
        Err(row::rows_removed(&self.rows))
    }

    async fn extend(&self, window: &mut Window) -> Result<Freshness> {
        let (mut sequence, mut overtaken) = (window.sequence(), 0);
        while overtaken <= MAX_TIMES_OVERTAKEN {
            // The known head is asked for again, to notice a store that was cleared.
            let head = window.head();
            let query = self.index.rows_at(sequence).get_by(BY_NUMBER);
            let query = query.range(head.cast_signed()..);
            let page = query.limit(limits::MAX_QUERY_ROWS).fetch().await?;
            let slots = row::own_rows(SLOT_ROW, page.rows, page.truncated)?;
            if slots.is_empty() && head > 0 {
                return Err(row::rows_removed(&self.rows));
            }
            for (slot, found) in slots {
                let stored = Stored::decode(Kind::Commit, &found.key, found.value, found.sequence)?;
                if stored.version > window.head() {
                    overtaken += usize::from(stored.version != window.head() + 1);
                    window.push(Commit::decode(&slot, stored, self.length)?);
                }
            }
            if !page.truncated {
                return Ok(page.freshness);
            }
            if window.head() == head {
                return Err(row::rows_removed(&self.rows));
            }
            sequence = page.freshness.applied;
        }
        let name = self.rows.name();
        let message = format!("others commit to {name} faster than this client can read");
        Err(Error::new(ErrorKind::TimedOut, message))
    }
}
