//! The key-value store. `log` says how it works.

mod attempt;
mod batch;
mod builder;
mod commit;
mod committer;
mod follower;
mod key_order;
mod log;
mod op;
mod retire;
mod scan;
mod session;
mod step;
mod turns;
mod typed;
mod watch;
mod window;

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
    watch::{Change, Watch},
};
use crate::arbiter::Cas;

/// An ordered key-value store with counters and transactions. Clones are cheap.
///
/// Each method is a linearizable transaction of its own, unless the handle is the one that
/// [`transaction`](Self::transaction) passes to its closure. Concurrent calls through clones of one
/// handle share their commits, so open a store once in a process.
///
/// A range of keys means what it means in Rust. Where the store cannot give that order, any range
/// but `..` is refused.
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
    pub async fn open(store: Store<K, V>) -> Result<Self>
    where
        K: 'static,
    {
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
            batches: Batches {
                store: self.batches.store.with_codecs(codecs),
                order: self.batches.order.clone(),
            },
        }
    }

    /// The same store, read from one replica. Reads still see whole transactions and this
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

    /// The same store, where a scan outside a transaction goes on from a newer snapshot once the
    /// rows no longer show its own, and does not rebuild that from the journal.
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
    /// Whatever [`and_then`](Batch::and_then) links is one transaction, which runs again on a
    /// conflict. The whole batch is one too if it fits a commit. If not, its independent parts take
    /// several, so failing or cancelling leaves the earlier ones in effect. A result that cannot be
    /// decoded may fail the batch after it has committed.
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
    /// It must use the handle that it is given: the one outside, and its clones, refuse its calls.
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

    /// Removes the first `max` values in `range`, and counts them.
    ///
    /// Keys that do not fit one commit go in several, in order, so failing or cancelling can leave
    /// the first of them removed. Inside a transaction they are refused.
    pub async fn delete_range(&self, range: impl ArgRange<K>, max: usize) -> Result<usize> {
        self.run(self.batches.delete_range(range, max)).await
    }

    /// The counter at `key`, if it has been set or incremented. A counter and a value may share a
    /// key, and have nothing to do with each other. Cancelling is safe.
    pub async fn counter(&self, key: impl Arg<K>) -> Result<Option<i64>> {
        self.run(self.batches.counter(key)).await
    }

    /// Adds `delta` to the counter at `key`, which starts at 0, and returns the new value. It
    /// refuses to overflow. If cancelled, it may still take effect, once.
    pub async fn increment(&self, key: impl Arg<K>, delta: i64) -> Result<i64> {
        self.run(self.batches.increment(key, delta)).await
    }

    /// Sets the counter at `key`. If cancelled, it may still take effect.
    pub async fn set_counter(&self, key: impl Arg<K>, value: i64) -> Result<()> {
        self.run(self.batches.set_counter(key, value)).await
    }

    /// Removes the counter at `key`, if there is one. If cancelled, it may still take effect.
    pub async fn delete_counter(&self, key: impl Arg<K>) -> Result<()> {
        self.run(self.batches.delete_counter(key)).await
    }

    /// Yields the values in `range` in the order of their keys, from one snapshot however long it
    /// takes. Dropping it is safe.
    pub fn scan(&self, range: impl ArgRange<K>) -> BoxStream<'static, Result<(K, V)>> {
        self.scan_space(Space::Values, range, Batches::decode_value)
    }

    /// As [`scan`](Self::scan), for counters.
    pub fn scan_counters(&self, range: impl ArgRange<K>) -> BoxStream<'static, Result<(K, i64)>> {
        self.scan_space(Space::Counters, range, decode_counter)
    }

    fn scan_space<T: 'static>(
        &self,
        space: Space,
        range: impl ArgRange<K>,
        decode: Decode<K, V, T>,
    ) -> BoxStream<'static, Result<(K, T)>> {
        let codecs = self.batch();
        let rows = scan::scan(self.session.clone(), codecs.range(space, range));
        rows.map(move |row| {
            let (key, bytes) = row?;
            Ok((codecs.decode_key(&key)?, decode(&codecs, &key, bytes)?))
        })
        .boxed()
    }

    /// Yields the values in `range`, and then every change to them, in commit order and with no gap.
    ///
    /// It reads those values into memory first. Cancelling is safe.
    pub async fn watch(&self, range: impl ArgRange<K>) -> Result<Watch<K, V>> {
        self.watch_space(Space::Values, range, None, Batches::decode_value)
            .await
    }

    /// As [`watch`](Self::watch), for one key.
    pub async fn watch_key(&self, key: impl Arg<K>) -> Result<Watch<K, V>> {
        let range = key.with(|key| self.batches.range(Space::Values, key..=key))?;
        Watch::open(self, range, None, Batches::decode_value).await
    }

    /// Resumes a watch: yields the changes after a [`Watch::position`]. Cancelling is safe.
    pub async fn watch_after(&self, range: impl ArgRange<K>, position: u64) -> Result<Watch<K, V>> {
        self.watch_space(Space::Values, range, Some(position), Batches::decode_value)
            .await
    }

    /// As [`watch`](Self::watch), for counters.
    pub async fn watch_counters(&self, range: impl ArgRange<K>) -> Result<Watch<K, i64>> {
        self.watch_space(Space::Counters, range, None, decode_counter)
            .await
    }

    /// As [`watch_after`](Self::watch_after), for counters.
    pub async fn watch_counters_after(
        &self,
        range: impl ArgRange<K>,
        position: u64,
    ) -> Result<Watch<K, i64>> {
        self.watch_space(Space::Counters, range, Some(position), decode_counter)
            .await
    }

    async fn watch_space<T: 'static>(
        &self,
        space: Space,
        range: impl ArgRange<K>,
        position: Option<u64>,
        decode: Decode<K, V, T>,
    ) -> Result<Watch<K, T>> {
        Watch::open(self, self.batches.range(space, range)?, position, decode).await
    }
}

/// Reads a value or a counter.
type Decode<K, V, T> = fn(&Batches<K, V>, &Key, Bytes) -> Result<T>;

fn decode_counter<K, V>(_: &Batches<K, V>, key: &Key, bytes: Bytes) -> Result<i64> {
    typed::decode_counter(key, &bytes)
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
            .field(&self.batches.store.name().as_str())
            .finish()
    }
}
