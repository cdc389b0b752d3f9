//! The key-value store. `log` says how it works.

mod attempt;
mod batch;
mod builder;
mod commit;
mod log;
mod op;
mod scan;
mod session;
mod spawned;
mod typed;

use std::{fmt, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use whitewater_client::codec::Codecs;
use whitewater_client::store::{Arg, ArgRange};
use whitewater_client::{Error, Result, Store, WwCodec};

use self::{
    attempt::Isolation,
    commit::{Key, Space},
    session::Session,
};
pub use self::{
    batch::Batch,
    builder::KvBuilder,
    commit::{MAX_COMMIT_BYTES, MAX_KEY_BYTES},
    typed::Batches,
};
use crate::arbiter::Cas;

/// An ordered key-value store with counters and transactions. Clones are cheap.
///
/// Each method is a linearizable transaction of its own, unless the handle is the one that
/// [`transaction`](Self::transaction) passes to its closure.
///
/// A write that is cancelled, or whose error [is ambiguous](Error::is_ambiguous), takes effect
/// whole or not at all. After any other error it has not taken effect.
pub struct Kv<K, V> {
    session: Session,
    batches: Batches<K, V>,
}

impl<K, V> Kv<K, V> {
    /// Declares `store` if need be and opens it as a key-value store, with its codecs.
    ///
    /// It refuses a store that holds anything else, and a server that does not keep each mutation
    /// id to one write. It can be cancelled and called again.
    pub async fn open(store: Store<K, V>) -> Result<Self> {
        Self::builder(store).open().await
    }

    /// Begins to [open](Self::open) `store` with other settings.
    pub fn builder(store: Store<K, V>) -> KvBuilder<K, V> {
        KvBuilder::new(store)
    }

    /// The same store, and the same transaction, under other types.
    pub fn rebind<K2: WwCodec, V2: WwCodec>(&self) -> Kv<K2, V2> {
        self.with_codecs(Codecs::inferred())
    }

    /// The same store, and the same transaction, with other codecs.
    pub fn with_codecs<K2, V2>(&self, codecs: Codecs<K2, V2>) -> Kv<K2, V2> {
        Kv {
            session: self.session.clone(),
            batches: Batches(self.batches.0.with_codecs(codecs)),
        }
    }

    /// The same store, read without a barrier write. Reads still see whole transactions and this
    /// client's own writes, but may miss other clients' latest.
    #[must_use]
    pub fn possibly_stale(&self) -> Self {
        self.with_session(|session| session.linearizable = false)
    }

    /// The same store, where a transaction conflicts only with one that wrote a key that it writes.
    /// Fewer are rerun, but write skew is possible.
    #[must_use]
    pub fn with_snapshot_isolation(&self) -> Self {
        self.with_session(|session| session.isolation = Isolation::Snapshot)
    }

    /// The same store, with another time after which conflicts are no longer retried. The default
    /// is the client's deadline, which still governs each request.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        self.with_session(|session| session.deadline = Some(deadline))
    }

    /// The same store, where scans fetch `rows` rows at a time: 256 by default, 1,000 at most.
    #[must_use]
    pub fn with_scan_batch(&self, rows: usize) -> Self {
        self.with_session(|session| session.scan_batch = rows)
    }

    /// The same store, where a scan outside a transaction that outlives its snapshot goes on from
    /// a newer one, and does not fail.
    #[must_use]
    pub fn with_resuming_scans(&self) -> Self {
        self.with_session(|session| session.scans_resume = true)
    }

    fn with_session(&self, change: impl FnOnce(&mut Session)) -> Self {
        let mut handle = self.clone();
        change(&mut handle.session);
        handle
    }

    /// Makes the operations that a [`Batch`] is built from.
    pub fn batch(&self) -> Batches<K, V> {
        self.batches.clone()
    }

    /// Runs `batch`, one round for each level of dependency.
    ///
    /// Outside a transaction each round commits by itself, in several parts if it is too large,
    /// so failing or cancelling leaves the earlier ones in effect. A result that cannot be decoded
    /// fails the batch after its round has committed.
    pub async fn run<T>(&self, batch: Batch<T>) -> Result<T> {
        Ok(self.run_counting_rounds(batch).await?.0)
    }

    /// As [`run`](Self::run), and also says how many rounds it took.
    pub async fn run_counting_rounds<T>(&self, batch: Batch<T>) -> Result<(T, usize)> {
        self.session.run(batch).await
    }

    /// Runs `body` on a snapshot, and commits its writes if it returns `Ok`.
    ///
    /// On a conflict `body` runs again, until the deadline, so it should have no other effects.
    /// If cancelled, the transaction commits whole or not at all.
    pub async fn transaction<T, E, Run>(&self, mut body: impl FnMut(Self) -> Run) -> Result<T, E>
    where
        Run: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.session
            .transaction(|session| {
                body(Self {
                    session,
                    batches: self.batch(),
                })
            })
            .await
    }
}

impl<K: 'static, V: Send + 'static> Kv<K, V> {
    /// The value at `key`. Cancelling is safe.
    pub async fn get(&self, key: impl Arg<K>) -> Result<Option<V>> {
        self.run(self.batches.get(key)).await
    }

    /// Sets the value at `key`. If cancelled, it may still take effect.
    pub async fn put(&self, key: impl Arg<K>, value: &V) -> Result<()> {
        self.run(self.batches.put(key, value)).await
    }

    /// Removes the value at `key`, if there is one. If cancelled, it may still take effect.
    pub async fn delete(&self, key: impl Arg<K>) -> Result<()> {
        self.run(self.batches.delete(key)).await
    }

    /// Sets `key` to `new` if its value equals `expected`, where `None` is absent. A loss carries
    /// the value that was found. If cancelled, it may still take effect.
    pub async fn compare_and_set(
        &self,
        key: impl Arg<K>,
        expected: Option<&V>,
        new: Option<&V>,
    ) -> Result<Cas<(), Option<V>>>
    where
        V: PartialEq + Sync,
    {
        self.run(self.batches.compare_and_set(key, expected, new))
            .await
    }

    /// Removes the first `max` values in `range` in one commit, and counts them. If cancelled, it
    /// may still take effect.
    pub async fn delete_range(&self, range: impl ArgRange<K>, max: usize) -> Result<usize> {
        self.run(self.batches.delete_range(range, max)).await
    }

    /// The counter at `key`, if it has been incremented. A counter and a value may share a key,
    /// and have nothing to do with each other. Cancelling is safe.
    pub async fn counter(&self, key: impl Arg<K>) -> Result<Option<i64>> {
        self.run(self.batches.counter(key)).await
    }

    /// Adds `delta` to the counter at `key`, which starts at 0, and returns the new value. It
    /// refuses to overflow. If cancelled, it may still take effect, once.
    pub async fn increment(&self, key: impl Arg<K>, delta: i64) -> Result<i64> {
        self.run(self.batches.increment(key, delta)).await
    }

    /// Removes the counter at `key`, if there is one. If cancelled, it may still take effect.
    pub async fn delete_counter(&self, key: impl Arg<K>) -> Result<()> {
        self.run(self.batches.delete_counter(key)).await
    }

    /// Yields the values in `range` from one snapshot, in the order of their encoded keys.
    ///
    /// It fails if it outlives that snapshot; see [`with_resuming_scans`](Self::with_resuming_scans).
    /// Dropping it is safe.
    pub fn scan(&self, range: impl ArgRange<K>) -> BoxStream<'static, Result<(K, V)>> {
        self.scan_space(Space::Values, range, |store, key, bytes| {
            store.decode_value(&key.user_key(), bytes)
        })
    }

    /// As [`scan`](Self::scan), for counters.
    pub fn scan_counters(&self, range: impl ArgRange<K>) -> BoxStream<'static, Result<(K, i64)>> {
        self.scan_space(Space::Counters, range, |_, key, bytes| {
            typed::decode_counter(key, &bytes)
        })
    }

    fn scan_space<T: 'static>(
        &self,
        space: Space,
        range: impl ArgRange<K>,
        decode: fn(&Store<K, V>, &Key, Bytes) -> Result<T>,
    ) -> BoxStream<'static, Result<(K, T)>> {
        let store = self.batches.0.clone();
        let rows = scan::scan(self.session.clone(), self.batches.range(space, range));
        rows.map(move |row| {
            let (key, bytes) = row?;
            Ok((
                store.decode_key(key.user_key())?,
                decode(&store, &key, bytes)?,
            ))
        })
        .boxed()
    }
}

impl<K, V> Clone for Kv<K, V> {
    fn clone(&self) -> Self {
        Self {
            session: self.session.clone(),
            batches: self.batch(),
        }
    }
}

impl<K, V> fmt::Debug for Kv<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kv")
            .field(&self.session.log.rows.name().as_str())
            .finish()
    }
}
