//! Follows a range of keys, commit by commit.

use std::{
    fmt,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use whitewater_client::{Error, Result, runtime::Backoff};

use super::{Decode, Kv, commit::Key, follower::Follower, log::Log, scan};

/// The server has no long poll for stores. An idle watch asks at pauses that grow between these.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// A position, format 1, is a commit's sequence in the journal, above this many bits that count its
/// writes which are behind the position. No commit has that many.
const WRITE_BITS: u32 = 16;

/// What a [`Watch`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<K, V> {
    /// A key and its value when the watch began. These come first, in key order.
    Current(K, V),
    /// There are no more current values. A resumed watch has neither.
    CaughtUp,
    /// The key was set to this value.
    Put(K, V),
    /// The key was deleted, whether or not it had a value.
    Delete(K),
}

/// A change, and the position from which to resume once it has been yielded. Without a change, the
/// position has only passed commits to other keys.
type Positioned<T> = (Option<T>, Option<u64>);

/// An error in here is of one key or value, and does not end the watch.
type Decoded<K, V> = Positioned<Result<Change<K, V>>>;

/// A stream of changes, from [`Kv::watch`]. Dropping it, or cancelling a `next`, is safe.
///
/// A transaction's writes come together, in key order. It goes on after a key or value that it
/// cannot decode, and ends after any other error.
#[must_use = "a stream does nothing until it is polled"]
pub struct Watch<K, V> {
    changes: BoxStream<'static, Result<Decoded<K, V>>>,
    position: Option<u64>,
}

impl<K: 'static, T: 'static> Watch<K, T> {
    pub(super) async fn open<V: Send + 'static>(
        kv: &Kv<K, V>,
        range: Range<Key>,
        position: Option<u64>,
        decode: Decode<K, V, T>,
    ) -> Result<Self> {
        let (session, codecs) = (&kv.session, kv.batch());
        if session.is_in_transaction() {
            return Err(Error::invalid("a watch cannot begin inside a transaction"));
        }
        let log = session.log.clone();
        let (current, follower, from) = match position {
            Some(position) => (None, resume(&log, position).await?, position),
            None => {
                let (rows, snapshot) = scan::read_all(session, &range).await?;
                let from = (snapshot.sequence() + 1) << WRITE_BITS;
                (Some(rows), Follower::after(&snapshot), from)
            }
        };
        let caught_up = current
            .is_some()
            .then_some((Some(Change::CaughtUp), Some(from)));
        let current = current.into_iter().flatten();
        let current = current.map(|(key, value)| (Some(Change::Current(key, value)), None));
        let tail = Tail {
            log,
            follower,
            range,
            from,
        };
        let later = stream::try_unfold(tail, async |mut tail| {
            let changes = stream::iter(tail.next().await?).map(Ok);
            Ok::<_, Error>(Some((changes, tail)))
        });
        let changes = stream::iter(current.chain(caught_up).map(Ok)).chain(later.try_flatten());

        let typed = move |change| {
            Ok(match change {
                Change::Current(key, value) => {
                    Change::Current(codecs.decode_key(&key)?, decode(&codecs, &key, value)?)
                }
                Change::CaughtUp => Change::CaughtUp,
                Change::Put(key, value) => {
                    Change::Put(codecs.decode_key(&key)?, decode(&codecs, &key, value)?)
                }
                Change::Delete(key) => Change::Delete(codecs.decode_key(&key)?),
            })
        };
        let decoded = changes.map_ok(move |(change, position)| (change.map(&typed), position));
        Ok(Self {
            changes: decoded.boxed(),
            position,
        })
    }
}

async fn resume(log: &Arc<Log>, position: u64) -> Result<Follower> {
    let before = (position >> WRITE_BITS).checked_sub(1);
    if before > Some(log.latest().sequence()) {
        log.poll(u64::MAX, Duration::ZERO).await?;
    }
    match before.filter(|before| *before <= log.latest().sequence()) {
        Some(before) => Ok(Follower::after_sequence(before)),
        None => Err(Error::invalid(format!(
            "{position} is not the position of a watch of {}",
            log.rows.name()
        ))),
    }
}

/// The changes to a range from a position on.
struct Tail {
    log: Arc<Log>,
    follower: Follower,
    range: Range<Key>,
    from: u64,
}

impl Tail {
    /// Waits for commits, and gives what they changed in the range.
    async fn next(&mut self) -> Result<Vec<Positioned<Change<Key, Bytes>>>> {
        let mut pauses = Backoff::new(MIN_PAUSE, MAX_PAUSE);
        let commits = loop {
            let window = self.log.latest();
            match self.follower.next(&self.log, &window).await? {
                Some(commits) => break commits,
                None => self.log.poll(window.head(), pauses.next_delay()).await?,
            }
        };
        let writes = commits.iter().flat_map(|commit| {
            let positions = (commit.sequence << WRITE_BITS) + 1..;
            commit.history().zip(positions)
        });
        let writes =
            writes.filter(|((key, _), position)| *position > self.from && self.range.contains(key));
        let changes = writes.map(|(write, position)| match write {
            (key, Some(value)) => (Some(Change::Put(key, value)), Some(position)),
            (key, None) => (Some(Change::Delete(key)), Some(position)),
        });
        let end = commits.last().map(|last| (last.sequence + 1) << WRITE_BITS);
        Ok(changes.chain([(None, end)]).collect())
    }
}

impl<K, V> Watch<K, V> {
    /// Where [`Kv::watch_after`] resumes with the first change that has not been yielded. It is
    /// `None` until [`Change::CaughtUp`], and can be stored. While the watch is polled, commits to
    /// other keys move it too.
    pub fn position(&self) -> Option<u64> {
        self.position
    }
}

impl<K, V> Stream for Watch<K, V> {
    type Item = Result<Change<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(next) = ready!(self.changes.poll_next_unpin(context)) {
            let (change, position) = next?;
            self.position = position;
            if change.is_some() {
                return Poll::Ready(change);
            }
        }
        Poll::Ready(None)
    }
}

impl<K, V> fmt::Debug for Watch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
