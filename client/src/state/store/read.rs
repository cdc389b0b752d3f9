//! Reads that are as fresh as was asked.
//!
//! A replica that missed a write believes that it is current, so the server's `strict` flag is no
//! help. Each reply says how far its replica has got, and one that falls short is asked for again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use uuid::Uuid;

use super::{Arg, Store, StoreRef};
use crate::runtime::Operation;
use crate::{Error, ErrorKind, Result, wire};

/// The row that whitewater-kv writes before any other, and the start of its payload.
const KV_MARKER_KEY: &[u8] = &[0xFF; 17];
const KV_MARKER_PREFIX: &[u8] = b"\xF7W";

/// Which writes a read must show. See [`Store::with_consistency`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// Whatever the first replica to answer holds.
    Any,
    /// Every write that this client has completed.
    #[default]
    OwnWrites,
    /// This client's writes, and all up to this [sequence](super::Written::sequence).
    AtLeast(u64),
    /// Every write that any client has completed. Each read costs a [barrier](Store::barrier).
    Latest,
}

/// How current the replica that answered a read was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Freshness {
    /// The read shows every write up to this sequence, and perhaps later ones.
    pub applied: u64,
    /// The last write that the replica knew of. Other replicas may know of more.
    pub committed: u64,
    /// The replica had yet to apply some of those. It says nothing of a source Feed.
    pub behind: bool,
    replica_hash: u64,
}

impl Freshness {
    pub(super) fn new(applied: u64, committed: u64, behind: bool, served_by: &str) -> Self {
        let replica_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(served_by);
        Self {
            applied,
            committed,
            behind,
            replica_hash,
        }
    }

    /// Whether one copy of the store answered both reads, so that the later shows all that the
    /// earlier did.
    pub fn is_same_copy(&self, other: &Self) -> bool {
        self.replica_hash == other.replica_hash
    }
}

/// The result of [`Store::get`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup<V> {
    /// The row's payload, if there is a row.
    pub value: Option<V>,
    /// The journal sequence of the row's last write, if there is a row.
    pub sequence: Option<u64>,
    /// How current the answer is.
    pub freshness: Freshness,
}

/// A place in one store's journal. A name can come to mean another store, as after a rename.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub store_id: Uuid,
    pub sequence: u64,
}

/// A reply that says how far its replica had got.
pub(super) trait Positioned {
    fn position(&self) -> Position;
}

macro_rules! positioned {
    ($($reply:ident.$sequence:ident),+) => {$(
        impl Positioned for wire::$reply {
            fn position(&self) -> Position {
                Position { store_id: self.store_id, sequence: self.$sequence }
            }
        }
    )+};
}

positioned!(
    StateStoreLookupResponse.applied_seq,
    StateStoreGetByResponse.applied_seq,
    StateStoreIterateResponse.pinned_seq,
    StateStoreJournalEntriesResponse.committed_seq
);

/// The lowest journal sequence that a reply may show.
#[derive(Clone, Copy, Default)]
pub(super) struct Floor {
    own: Position,
    sequence: u64,
}

impl Floor {
    pub fn at(sequence: u64) -> Self {
        Self::default().raised_to(sequence)
    }

    /// A floor that holds only as long as the name means the same store.
    pub fn of(own: Position) -> Self {
        Self { own, sequence: 0 }
    }

    pub fn raised_to(self, sequence: u64) -> Self {
        Self {
            sequence: self.sequence.max(sequence),
            ..self
        }
    }

    fn within(&self, store_id: Uuid) -> u64 {
        let own = Some(self.own).filter(|own| own.store_id == store_id);
        own.map_or(self.sequence, |own| own.sequence.max(self.sequence))
    }
}

impl StoreRef {
    /// Makes this client's later reads show the write at `sequence`.
    pub(super) fn note_write(&self, store_id: Uuid, sequence: u64) {
        let mut last = self.shared.last_write.lock();
        if last.store_id != store_id || last.sequence < sequence {
            *last = Position { store_id, sequence };
        }
    }

    pub(super) async fn floor(&self) -> Result<Floor> {
        let sequence = match self.consistency {
            Consistency::Any => return Ok(Floor::default()),
            Consistency::OwnWrites => 0,
            Consistency::AtLeast(sequence) => sequence,
            Consistency::Latest => Box::pin(self.barrier()).await?,
        };
        Ok(Floor {
            own: *self.shared.last_write.lock(),
            sequence,
        })
    }

    pub(super) async fn read<O: Operation<Response: Positioned>>(
        &self,
        request: &O,
        floor: Floor,
    ) -> Result<O::Response> {
        self.read_from(&self.shared.node, request, floor).await
    }

    /// Asks `node`, and then each other in turn, until one has reached `floor`.
    pub(super) async fn read_from<O: Operation<Response: Positioned>>(
        &self,
        node: &AtomicUsize,
        request: &O,
        floor: Floor,
    ) -> Result<O::Response> {
        let mut first = node.load(Ordering::Relaxed);
        let mut backoff = None;
        loop {
            let mut shortfall = (0, 0);
            for _ in self.client.endpoints() {
                let call = self.client.request(request).prefer_endpoint(first);
                let answer = call.send_for_answer().await?;
                let reached = answer.value.position();
                let wanted = floor.within(reached.store_id);
                if reached.sequence >= wanted {
                    node.store(answer.node, Ordering::Relaxed);
                    return Ok(answer.value);
                }
                shortfall = shortfall.max((reached.sequence, wanted));
                first = answer.node + 1;
            }
            if !backoff
                .get_or_insert_with(|| self.client.retry_policy().start())
                .wait()
                .await
            {
                let (name, (reached, wanted)) = (&self.name, shortfall);
                let message = format!(
                    "no replica of {name} reached write {wanted} in time; the best had {reached}"
                );
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
        }
    }

    /// Fails on a store of whitewater-kv, which keeps its rows under other keys than its users'.
    pub(super) async fn refuse_kv_store(&self) -> Result<()> {
        if self.is_raw || self.shared.is_plain.load(Ordering::Relaxed) {
            return Ok(());
        }
        let marker = self
            .lookup(Bytes::from_static(KV_MARKER_KEY), Floor::default())
            .await?;
        if marker
            .value
            .is_some_and(|row| row.starts_with(KV_MARKER_PREFIX))
        {
            let message = format!(
                "{} is a store of whitewater-kv; read it through `Kv` or `Registers`",
                self.name
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        (self.shared.is_plain).fetch_or(marker.freshness.applied > 0, Ordering::Relaxed);
        Ok(())
    }

    pub(super) async fn lookup(&self, key: Bytes, floor: Floor) -> Result<Lookup<Bytes>> {
        let reply = self
            .read(&wire::StateStoreLookup::new(self.name.clone(), key), floor)
            .await?;
        let freshness = Freshness::new(
            reply.applied_seq,
            reply.committed_seq,
            reply.behind,
            &reply.served_by,
        );
        let (value, sequence) = match (reply.found, reply.payload_base64, reply.applied_cursor) {
            (false, ..) => (None, None),
            (true, Some(payload), Some(cursor)) => (Some(payload.0), Some(row_sequence(&cursor)?)),
            (true, ..) => {
                return Err(Error::protocol(
                    "a row was found, but came without its payload or cursor",
                ));
            }
        };
        Ok(Lookup {
            value,
            sequence,
            freshness,
        })
    }
}

pub(super) fn row_sequence(cursor: &str) -> Result<u64> {
    cursor
        .parse()
        .map_err(|_| Error::protocol(format!("a row's cursor, {cursor:?}, is not a sequence")))
}

impl<K: 'static, V: 'static> Store<K, V> {
    /// The row at `key`, with how current the answer is. Cancelling is safe.
    pub async fn get(&self, key: impl Arg<K>) -> Result<Lookup<V>> {
        let key = self.encode_key(key)?;
        let found = self
            .target
            .lookup(key.clone(), self.target.floor().await?)
            .await?;
        if found.value.is_none() && found.freshness.applied > 0 {
            self.target.refuse_kv_store().await?;
        }
        let value = found
            .value
            .map(|payload| self.decode_value(&key, payload))
            .transpose()?;
        Ok(Lookup {
            value,
            sequence: found.sequence,
            freshness: found.freshness,
        })
    }

    /// The payload at `key`, if there is a row. Cancelling is safe.
    pub async fn find(&self, key: impl Arg<K>) -> Result<Option<V>> {
        Ok(self.get(key).await?.value)
    }

    /// The payload at `key`, or the default if there is no row. It writes nothing, and cancelling
    /// is safe.
    pub async fn get_or_default(&self, key: impl Arg<K>) -> Result<V>
    where
        V: Default,
    {
        Ok(self.find(key).await?.unwrap_or_default())
    }
}
