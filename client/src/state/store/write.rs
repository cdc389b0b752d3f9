//! Puts, deletes, clears and accumulates.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::bounds::{self, Named};
use super::queue::{Job, Request};
use super::unique::Claims;
use super::{Arg, RESERVED_KEY_PREFIX, Store, StoreRef};
use crate::codec::Keyed;
use crate::codec::ToTuple;
use crate::state::rows::ShownKey;
use crate::state::values;
use crate::wire::{self, ErrorCode};
use crate::{Error, ErrorKind, Result};

/// A write that the store has committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// Its place in the store's journal, which is numbered from 1 without gaps.
    pub sequence: u64,
    /// An earlier sending of the same write, under the same id, had been committed already.
    pub deduplicated: bool,
}

/// One write with options of its own, from [`Store::write`]. Its methods are the store's.
#[derive(Debug)]
#[must_use = "nothing is sent until one of its writes is awaited"]
pub struct Write<'a, K, V> {
    store: &'a Store<K, V>,
    id: Option<Uuid>,
    named: Vec<Named>,
}

/// The key whose delete is a barrier. It never has a row.
pub(super) fn barrier_key() -> Bytes {
    [RESERVED_KEY_PREFIX, b"barrier"].concat().into()
}

impl<K: 'static, V: 'static> Store<K, V> {
    /// Creates or replaces the row at `key`, with all of its named values.
    ///
    /// Losing a unique key to another row is a [conflict](Error::is_conflict), and changes nothing.
    /// If the row is written again before that can be checked, the error [is
    /// ambiguous](Error::is_ambiguous).
    ///
    /// A cancelled write is either never sent, or carried through in the background in its turn.
    /// If it then fails, that is logged, and [`flush`](Self::flush) returns the error.
    pub async fn put(&self, key: impl Arg<K>, value: &V) -> Result<Written> {
        self.write().put(key, value).await
    }

    /// [Puts](Self::put) `value` at its own `#[ww(key)]`. Cancelling is as for `put`.
    pub async fn save(&self, value: &V) -> Result<Written>
    where
        V: Keyed<Key = K>,
        K: Clone,
    {
        self.write().put(&*value.key(), value).await
    }

    /// Removes the row at `key`, if there is one. Cancelling is as for [`put`](Self::put).
    pub async fn delete(&self, key: impl Arg<K>) -> Result<Written> {
        self.write().delete(key).await
    }

    /// Removes every row. Cancelling is as for [`put`](Self::put).
    pub async fn clear(&self) -> Result<Written> {
        self.write().clear().await
    }

    /// Adds each `(key, count, sum)` to the [`Totals`](super::Totals) at that key, for up to 64
    /// keys at once, atomically. A row that holds anything else is replaced.
    ///
    /// Cancelling is as for [`put`](Self::put).
    pub async fn accumulate<A: Arg<K>>(
        &self,
        additions: impl IntoIterator<Item = (A, u64, i64)>,
    ) -> Result<Written> {
        self.write().accumulate(additions).await
    }

    /// Begins a write with options of its own.
    pub fn write(&self) -> Write<'_, K, V> {
        Write {
            store: self,
            id: None,
            named: Vec::new(),
        }
    }

    /// Returns a sequence at or past every write that any client had completed. From then on this
    /// client's reads show them all.
    ///
    /// It costs a write, which concurrent barriers share. Cancelling is safe.
    pub async fn barrier(&self) -> Result<u64> {
        self.target.barrier().await
    }

    /// Waits for this client's queued writes to the store, cancelled ones included. Call it before
    /// the process ends.
    ///
    /// It fails if, since the last flush, a write has failed after its caller had gone.
    ///
    /// Cancelling is safe.
    pub async fn flush(&self) -> Result<()> {
        self.target.flush().await
    }
}

impl<K: 'static, V: 'static> Write<'_, K, V> {
    /// Sets the mutation id, which the store admits once, for good.
    ///
    /// The same write again is [deduplicated](Written::deduplicated), and any other is a
    /// [conflict](Error::is_conflict). Older servers give that error too when they are only busy.
    pub fn id(self, id: Uuid) -> Self {
        Self {
            id: Some(id),
            ..self
        }
    }

    /// Lists a put's row under one more named key, beside those that the handle declares.
    pub fn named(mut self, name: &str, tuple: impl ToTuple) -> Self {
        self.named.push((name.to_owned(), tuple.to_tuple()));
        self
    }

    /// As [`Store::put`].
    pub async fn put(mut self, key: impl Arg<K>, value: &V) -> Result<Written> {
        let (key, payload) = (self.store.encode_key(key)?, self.store.encode_value(value)?);
        let declared = self.store.named_tuples(value).into_iter();
        self.named
            .extend(declared.map(|(name, tuple)| (name.to_owned(), tuple)));
        let target = &self.store.target;
        let bytes = check_put(&key, &payload, &self.named).map_err(|error| {
            error.with_context(format_args!(
                "the row `{}` of {}",
                ShownKey(&key),
                target.name
            ))
        })?;

        #[cfg(feature = "registry")]
        self.store.check_schemas(&key, &payload).await?;
        let named = self
            .named
            .iter()
            .map(|(name, tuple)| wire::NamedValues::new(name.as_str(), values::to_wire(tuple)));
        let op =
            wire::StoreOpPutRow::new(key.clone(), payload).with_named(named.collect::<Vec<_>>());
        let mut job = Job::new(target.mutate(op), self.id, bytes);
        job.claims = Claims::of(key, self.named, self.store.named_keys());
        target.submit(job).await
    }

    /// As [`Store::delete`].
    pub async fn delete(self, key: impl Arg<K>) -> Result<Written> {
        #[cfg(feature = "registry")]
        self.store.target.wait_for_schema_checks().await;
        let (key, target) = (self.store.encode_key(key)?, &self.store.target);
        bounds::check_row(&key, &[])?;
        let bytes = bounds::check_write(bounds::journalled(&key, &[], &[]))?;
        target
            .submit(Job::new(
                target.mutate(wire::StoreOpDeleteRow::new(key)),
                self.id,
                bytes,
            ))
            .await
    }

    /// As [`Store::clear`].
    pub async fn clear(self) -> Result<Written> {
        #[cfg(feature = "registry")]
        self.store.target.wait_for_schema_checks().await;
        let target = &self.store.target;
        let request = Request::Clear(wire::StateStoreClear::new(target.name.clone()));
        target.submit(Job::new(request, self.id, 0)).await
    }

    /// As [`Store::accumulate`].
    pub async fn accumulate<A: Arg<K>>(
        self,
        additions: impl IntoIterator<Item = (A, u64, i64)>,
    ) -> Result<Written> {
        #[cfg(feature = "registry")]
        self.store.target.wait_for_schema_checks().await;
        // The server counts only the first mention of a key.
        let mut merged = BTreeMap::<Bytes, (u64, i64)>::new();
        for (key, count, sum) in additions {
            let key = self.store.encode_key(key)?;
            bounds::check_row(&key, &[])?;
            let overflow =
                || Error::invalid(format!("the additions to `{}` overflow", ShownKey(&key)));
            let total = merged.entry(key.clone()).or_default();
            *total = total
                .0
                .checked_add(count)
                .zip(total.1.checked_add(sum))
                .ok_or_else(overflow)?;
        }
        let bytes = bounds::check_write(
            merged
                .keys()
                .map(|key| bounds::journalled(key, &[], &[]))
                .sum(),
        )?;
        let entries = merged
            .into_iter()
            .map(|(key, (count, sum))| wire::AccumulateEntry::new(key, count, sum));
        let op = wire::JournalOpAccumulateRows::new(entries.collect::<Vec<_>>());
        let target = &self.store.target;
        let request = Request::Replay(wire::StateStoreReplay::new(target.name.clone(), op));
        target
            .submit(Job::new(request, self.id, bytes))
            .await
            .map_err(|error| {
                if error.is(ErrorCode::RouteUnknown) {
                    Error::new(
                        ErrorKind::Unsupported,
                        "this server is too old to accumulate",
                    )
                    .with_source(error)
                } else {
                    error
                }
            })
    }
}

fn check_put(key: &Bytes, payload: &[u8], named: &[Named]) -> Result<usize> {
    if key.starts_with(RESERVED_KEY_PREFIX) && *key == barrier_key() {
        return Err(Error::invalid("this key is reserved for barriers"));
    }
    bounds::check_row(key, named)?;
    bounds::check_write(bounds::journalled(key, payload, named))
}

impl StoreRef {
    fn mutate(&self, op: impl Into<wire::StoreOp>) -> Request {
        Request::Mutate(wire::StateStoreMutate::new(self.name.clone(), op))
    }

    pub(super) async fn barrier(&self) -> Result<u64> {
        let mut job = Job::new(
            self.mutate(wire::StoreOpDeleteRow::new(barrier_key())),
            None,
            0,
        );
        job.barrier_after = Some(self.shared.queue.writes_begun());
        // Whether a barrier that failed was applied is of no interest to anyone.
        let written = self.submit(job).await.map_err(|error| {
            error
                .with_ambiguity(false)
                .with_context(format_args!("a barrier write to {}", self.name))
        })?;
        Ok(written.sequence)
    }
}
