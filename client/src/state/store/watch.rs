//! Follows a store through its journal.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};

use super::read::{Floor, Position, Positioned as _};
use super::replay::{self, Effect, Replay};
use super::{Row, Store, StoreRef};
use crate::codec::KeyFilter;
use crate::state::rows::pages;
use crate::wire::{self, ErrorCode};
use crate::{Error, ErrorKind, Result, RetryPolicy};

/// The journal has no long poll. An idle watch asks at pauses that grow between these.
const IDLE_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));

/// What a [`Watch`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<K, V> {
    /// A row that existed when the watch began. These come first, in key order.
    Current(Row<K, V>),
    /// There are no more current rows. A resumed watch has neither.
    CaughtUp,
    /// A row was put, or accumulated to this value.
    Put(Row<K, V>),
    /// The key was deleted, whether or not it had a row.
    Delete(K),
    /// Every row was removed.
    Clear,
}

/// A change, and the position from which to resume once it has been yielded.
type Positioned = (Change<Bytes, Bytes>, Option<u64>);

/// A stream of a store's changes, from [`Store::watch`]. Dropping it, or cancelling a `next`, is safe.
///
/// It goes on after a row that it cannot decode, and ends after any other error.
#[must_use = "a stream does nothing until it is polled"]
pub struct Watch<K, V> {
    store: Store<K, V>,
    changes: BoxStream<'static, Result<Positioned>>,
    position: Option<u64>,
}

impl<K: 'static, V: 'static> Store<K, V> {
    /// Yields the rows that match `pattern`, and then every change to them, in order and with no
    /// gap. In a pattern, `*` is one token and `>` is all the rest.
    ///
    /// It begins by reading the store's whole journal. A Feed-sourced store, or an older server,
    /// offers none, and gives an error. Cancelling is safe.
    pub async fn watch(&self, pattern: &str) -> Result<Watch<K, V>> {
        let filter = KeyFilter::new(pattern, self.codecs.key())?;
        self.target.refuse_kv_store().await?;
        let mut journal = Journal::open(&self.target, 0).await?;
        let (mut replay, mut rows) = (Replay::default(), BTreeMap::new());
        journal
            .replay_to(
                journal.head.sequence,
                &mut replay,
                |effect, sequence| match effect {
                    Effect::Put(key, value) if filter.matches(&key) => {
                        drop(rows.insert(key, (value, sequence)))
                    }
                    Effect::Put(..) => {}
                    Effect::Delete(key) => drop(rows.remove(&key)),
                    Effect::Clear => rows.clear(),
                },
            )
            .await?;
        let current = rows.into_iter().map(|(key, (value, sequence))| {
            (
                Change::Current(Row {
                    key,
                    value,
                    sequence,
                }),
                None,
            )
        });
        let first = current
            .chain([(Change::CaughtUp, Some(journal.after))])
            .map(Ok);
        let changes = futures_util::stream::iter(first).chain(
            Follower {
                journal,
                filter,
                replay: Some(replay),
            }
            .changes(),
        );
        Ok(Watch {
            store: self.clone(),
            changes: changes.boxed(),
            position: None,
        })
    }

    /// Resumes a watch: yields the changes after `position`, which is a [`Watch::position`] or a
    /// write's sequence. Cancelling is safe.
    pub async fn watch_after(&self, pattern: &str, position: u64) -> Result<Watch<K, V>> {
        let filter = KeyFilter::new(pattern, self.codecs.key())?;
        self.target.refuse_kv_store().await?;
        let journal = Journal::open(&self.target, position).await?;
        let changes = Follower {
            journal,
            filter,
            replay: None,
        }
        .changes()
        .boxed();
        Ok(Watch {
            store: self.clone(),
            changes,
            position: Some(position),
        })
    }
}

impl<K, V> Watch<K, V> {
    /// Where [`Store::watch_after`] should resume to miss nothing that has not been yielded.
    /// It is `None` until [`Change::CaughtUp`].
    pub fn position(&self) -> Option<u64> {
        self.position
    }
}

impl<K: 'static, V: 'static> Stream for Watch<K, V> {
    type Item = Result<Change<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.changes.poll_next_unpin(context));
        Poll::Ready(next.map(|next| {
            let (change, position) = next?;
            self.position = position;
            Ok(match change {
                Change::Current(row) => Change::Current(self.store.decode_row(row)?),
                Change::CaughtUp => Change::CaughtUp,
                Change::Put(row) => Change::Put(self.store.decode_row(row)?),
                Change::Delete(key) => Change::Delete(self.store.decode_key(key)?),
                Change::Clear => Change::Clear,
            })
        }))
    }
}

impl<K, V> fmt::Debug for Watch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("store", &self.store)
            .field("position", &self.position)
            .finish()
    }
}

struct Follower {
    journal: Journal,
    filter: KeyFilter,
    /// A resumed watch reads the journal's past only if it meets an entry that depends on it.
    replay: Option<Replay>,
}

impl Follower {
    fn changes(self) -> impl Stream<Item = Result<Positioned>> {
        pages(self, |mut follower| async move {
            Ok((follower.next_entry().await?, Some(follower)))
        })
    }

    async fn next_entry(&mut self) -> Result<Vec<Positioned>> {
        let wire::JournalEntry { sequence, op, .. } = self.journal.next().await?;
        if self.replay.is_none() && replay::needs_history(&op) {
            let mut past = self.journal.rewound();
            past.replay_to(
                sequence - 1,
                self.replay.insert(Replay::default()),
                |_, _| {},
            )
            .await?;
        }
        let effects = self
            .replay
            .as_mut()
            .unwrap_or(&mut Replay::default())
            .apply(op)?;
        let is_shown =
            |key: &Bytes| self.filter.matches(key) && *key != super::write::barrier_key();
        let shown = effects.into_iter().filter_map(|effect| match effect {
            Effect::Put(key, value) => is_shown(&key).then_some(Change::Put(Row {
                key,
                value,
                sequence,
            })),
            Effect::Delete(key) => is_shown(&key).then_some(Change::Delete(key)),
            Effect::Clear => Some(Change::Clear),
        });
        // An accumulate is several changes, and is behind the position only after its last.
        let mut changes: Vec<_> = shown.map(|change| (change, Some(sequence - 1))).collect();
        if let Some((_, position)) = changes.last_mut() {
            *position = Some(sequence);
        }
        Ok(changes)
    }
}

/// A store's journal, entry by entry.
struct Journal {
    store: StoreRef,
    node: AtomicUsize,
    /// The last entry handed out.
    after: u64,
    /// The last entry known to exist.
    head: Position,
    fetched: VecDeque<wire::JournalEntry>,
}

impl Journal {
    async fn open(store: &StoreRef, after: u64) -> Result<Self> {
        let mut journal = Self::at(store, after, Position::default());
        match async { journal.fetch(store.floor().await?.raised_to(after)).await }.await {
            Ok(()) => Ok(journal),
            Err(error) => Err(explain(store, error).await),
        }
    }

    fn at(store: &StoreRef, after: u64, head: Position) -> Self {
        Self {
            store: store.clone(),
            node: store.shared.node.load(Ordering::Relaxed).into(),
            after,
            head,
            fetched: VecDeque::new(),
        }
    }

    fn rewound(&self) -> Self {
        Self::at(&self.store, 0, self.head)
    }

    async fn fetch(&mut self, floor: Floor) -> Result<()> {
        let name = &self.store.name;
        let request = wire::StateStoreJournalEntries::new(name.clone()).with_after_seq(self.after);
        let page = self.store.read_from(&self.node, &request, floor).await?;
        if !self.head.store_id.is_nil() && self.head.store_id != page.store_id {
            let message = format!("the name {name} now means another StateStore; watch it anew");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        self.head = page.position();
        self.fetched = page.entries.into();
        Ok(())
    }

    async fn next(&mut self) -> Result<wire::JournalEntry> {
        let mut pauses = RetryPolicy::default()
            .with_backoff(IDLE_PAUSES.0, IDLE_PAUSES.1)
            .backoff();
        loop {
            if let Some(entry) = self.fetched.pop_front() {
                if Some(entry.sequence) != self.after.checked_add(1) {
                    let (name, after) = (&self.store.name, self.after);
                    return Err(Error::protocol(format!(
                        "the journal of {name} goes from {after} to {}",
                        entry.sequence
                    )));
                }
                self.after = entry.sequence;
                return Ok(entry);
            }
            self.fetch(Floor::of(self.head)).await?;
            if self.fetched.is_empty() {
                // A replica that has fallen behind looks just like a store that is idle.
                self.node.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(pauses.next_delay()).await;
            }
        }
    }

    async fn replay_to(
        &mut self,
        last: u64,
        replay: &mut Replay,
        mut observe: impl FnMut(Effect, u64),
    ) -> Result<()> {
        while self.after < last {
            let entry = self.next().await?;
            replay
                .apply(entry.op)?
                .into_iter()
                .for_each(|effect| observe(effect, entry.sequence));
        }
        Ok(())
    }
}

async fn explain(store: &StoreRef, error: Error) -> Error {
    let is_fed = async || {
        store
            .describe()
            .await
            .is_ok_and(|store| matches!(store.source, wire::StoreBinding::Feed(_)))
    };
    let why = if error.is_refused() && is_fed().await {
        "it is fed from a Feed and has no journal to read; watch that Feed instead"
    } else if error.is(ErrorCode::RouteUnknown) {
        "this server is too old to serve its journal; write the changes to a Feed and watch that instead"
    } else {
        return error;
    };
    Error::new(
        ErrorKind::Unsupported,
        format!("the StateStore {} cannot be watched: {why}", store.name),
    )
    .with_source(error)
}
