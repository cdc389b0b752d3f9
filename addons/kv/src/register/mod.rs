//! Rows with compare-and-set, at one write each.

mod query;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use whitewater_client::store::Arg;
use whitewater_client::{Error, NamedKey, Result, Store, Value};

pub use self::query::{Bookmark, Entry, Page, Query};
use crate::{
    arbiter::{self, Cas, Claim},
    opening::{self, Marker},
    read_index::{Access, ReadIndex},
    row::{self, Kind, NONCE_BYTES, Stored},
    sortable,
};

/// Goes before the user's key in that of a register's row.
const ROW: &str = "register/";
const DELETED: u8 = 0;
const PRESENT: u8 = 1;

/// A store of registers: rows that any number of clients can update without losing a write.
///
/// Reads are linearizable, unless made through [`possibly_stale`](Self::possibly_stale).
/// A write whose reply is lost is resolved to won or
/// lost. It stays in doubt, as [`Error::is_ambiguous`](whitewater_client::Error::is_ambiguous),
/// only if the cluster is out of reach until the client's deadline.
pub struct Registers<K, V> {
    typed: Store<K, V>,
    index: Arc<ReadIndex>,
    linearizable: bool,
}

/// One state of one register, to be passed back to a compare-and-set on that register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    number: u64,
    /// Ties it to its store and key. Another register's number could skip versions of this one.
    register: u64,
}

impl Version {
    /// How often the register has been written, deletes included.
    pub fn number(self) -> u64 {
        self.number
    }
}

/// What a register held, and at which version.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Versioned<V> {
    /// `None` if it was never written, or was deleted.
    pub value: Option<V>,
    /// An absent register has a version too.
    pub version: Version,
}

impl<K: 'static, V: 'static> Registers<K, V> {
    /// Declares `store` if need be and opens it as registers, with its codecs and named keys.
    ///
    /// It refuses a unique named key, a store that holds anything else, and a server that does
    /// not keep each mutation id to one write. It can be cancelled and called again.
    pub async fn open(store: Store<K, V>) -> Result<Self> {
        Self::open_for(Access::ReadWrite, store).await
    }

    /// Opens only a store that exists, and never writes to it, as
    /// [`KvBuilder::read_only`](crate::KvBuilder::read_only) does. Cancelling is safe.
    pub async fn open_read_only(store: Store<K, V>) -> Result<Self> {
        Self::open_for(Access::ReadOnly, store).await
    }

    async fn open_for(access: Access, store: Store<K, V>) -> Result<Self> {
        let named_keys = store.named_keys();
        if let Some(unique) = named_keys.iter().find(|key| key.unique) {
            return Err(Error::invalid(format!(
                "registers cannot have the unique key `{}`: a put that lost it would use up a version",
                unique.name
            )));
        }
        let index = ReadIndex::new(store.raw(), access);
        let marker = Marker {
            layer: "registers",
            format: 1,
            settings: b"",
        };
        opening::open(&index, &named_keys, marker).await?;
        Ok(Self {
            typed: store,
            index,
            linearizable: true,
        })
    }

    /// The same registers, read from one replica in one request.
    ///
    /// Reads show this client's own writes, but may miss other clients' latest. A compare-and-set
    /// on a stale version loses, so it is still safe.
    #[must_use]
    pub fn possibly_stale(&self) -> Self {
        Self {
            linearizable: false,
            ..self.clone()
        }
    }

    /// The value and version at `key`. Cancelling is safe.
    pub async fn get(&self, key: impl Arg<K>) -> Result<Versioned<V>> {
        let key = self.encode_key(key)?;
        self.catch_up().await?;
        self.read(&key).await
    }

    /// Writes `value` if the register is still at `expected`, in one write. A loss carries a
    /// version later than `expected`, which need not be the latest.
    ///
    /// If cancelled, the write may still be made.
    pub async fn compare_and_set(
        &self,
        key: impl Arg<K>,
        expected: Version,
        value: &V,
    ) -> Result<Cas<Version, Versioned<V>>> {
        let key = self.encode_key(key)?;
        self.swap(&key, expected, Some(value)).await
    }

    /// Deletes the register if it is still at `expected`. A small row stays to keep its version.
    ///
    /// If cancelled, the delete may still be made.
    pub async fn delete(
        &self,
        key: impl Arg<K>,
        expected: Version,
    ) -> Result<Cas<Version, Versioned<V>>> {
        let key = self.encode_key(key)?;
        self.swap(&key, expected, None).await
    }

    /// Writes `value` if the register is absent, in one read and one write. A loss always carries
    /// a value.
    ///
    /// If cancelled, the write may still be made.
    pub async fn create(&self, key: impl Arg<K>, value: &V) -> Result<Cas<Version, Versioned<V>>> {
        let key = self.encode_key(key)?;
        let mut backoff = arbiter::backoff(&self.index.rows(), None);
        let mut current = self.read(&key).await?;
        loop {
            if current.value.is_none()
                && let won @ Cas::Won(_) = self.swap(&key, current.version, Some(value)).await?
            {
                return Ok(won);
            }
            // The value that stands in the way may have been deleted since.
            self.index.advance().await?;
            current = self.read(&key).await?;
            if current.value.is_some() {
                return Ok(Cas::Lost(current));
            }
            if !backoff.wait().await {
                return Err(arbiter::contention_timeout(&self.index.rows()));
            }
        }
    }

    /// Replaces the value with what `change` makes of it, where `None` is absent, and returns the
    /// result. After a lost race `change` runs again, so it may see stale values before the real one.
    ///
    /// If cancelled, the change may still be made, once.
    pub async fn update(
        &self,
        key: impl Arg<K>,
        mut change: impl FnMut(Option<V>) -> Option<V>,
    ) -> Result<Versioned<V>> {
        let key = self.encode_key(key)?;
        let mut backoff = arbiter::backoff(&self.index.rows(), None);
        let mut current = self.read(&key).await?;
        loop {
            let value = change(current.value);
            if let Cas::Won(version) = self.swap(&key, current.version, value.as_ref()).await? {
                return Ok(Versioned { value, version });
            }
            if !backoff.wait().await {
                return Err(arbiter::contention_timeout(&self.index.rows()));
            }
            current = self.read(&key).await?;
        }
    }

    /// Begins a query of the registers listed under `named_key`, in the order of its parts and
    /// then of their keys.
    pub fn query<T>(&self, named_key: NamedKey<V, T>) -> Query<K, V, T> {
        Query::new(self.clone(), named_key.name())
    }

    /// Makes the reads that follow show every completed write, unless stale ones will do.
    async fn catch_up(&self) -> Result<()> {
        if self.linearizable {
            self.index.advance().await?;
        }
        Ok(())
    }

    async fn read(&self, key: &Bytes) -> Result<Versioned<V>> {
        let row_key = row::own_key(ROW, key);
        match Stored::read(&self.index.rows(), Kind::Register, &row_key).await? {
            Some(row) => self.decode(key, &row),
            None => Ok(Versioned {
                value: None,
                version: self.version(key, 0),
            }),
        }
    }

    async fn swap(
        &self,
        key: &Bytes,
        expected: Version,
        value: Option<&V>,
    ) -> Result<Cas<Version, Versioned<V>>> {
        if expected != self.version(key, expected.number) {
            let key = key.escape_ascii();
            return Err(Error::invalid(format!(
                "that version is not of the register `{key}`"
            )));
        }
        let number = expected
            .number
            .checked_add(1)
            .ok_or_else(|| row::foreign(&row::own_key(ROW, key)))?;
        let mut body = row::nonce();
        let mut named = Vec::new();
        body.push(value.map_or(DELETED, |_| PRESENT));
        if let Some(value) = value {
            self.typed.codecs().value().encode(value, &mut body)?;
            let listings = self.listings(key, value);
            named.extend(listings.map(|(name, packed)| (name, Value::Bytes(packed))));
        }
        let claim = Claim {
            kind: Kind::Register,
            format: Kind::Register.format(),
            key: row::own_key(ROW, key),
            version: number,
            body: body.into(),
            named,
        };
        Ok(match claim.try_write_row(&self.index).await? {
            Cas::Won(_) => Cas::Won(Version { number, ..expected }),
            Cas::Lost(row) => Cas::Lost(self.decode(key, &row)?),
        })
    }

    fn listings(&self, key: &[u8], value: &V) -> impl Iterator<Item = (&'static str, Bytes)> {
        let tuples = self.typed.named_tuples(value).into_iter();
        tuples.map(move |(name, tuple)| (name, sortable::pack(&tuple, key).into()))
    }

    fn encode_key(&self, key: impl Arg<K>) -> Result<Bytes> {
        let key = self.typed.encode_key(key)?;
        row::check_user_key(&key)?;
        Ok(key)
    }

    fn decode(&self, key: &[u8], row: &Stored) -> Result<Versioned<V>> {
        let value = match row.body.get(NONCE_BYTES) {
            Some(&DELETED) => None,
            Some(&PRESENT) => Some(
                self.typed
                    .decode_value(key, row.body.slice(NONCE_BYTES + 1..))?,
            ),
            _ => return Err(row::foreign(&row::own_key(ROW, key))),
        };
        Ok(Versioned {
            value,
            version: self.version(key, row.version),
        })
    }

    fn version(&self, key: &[u8], number: u64) -> Version {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Version {
            number,
            register: hasher.hash_one((self.typed.name().as_str(), key)),
        }
    }
}

impl<K, V> Clone for Registers<K, V> {
    fn clone(&self) -> Self {
        Self {
            typed: self.typed.clone(),
            index: self.index.clone(),
            linearizable: self.linearizable,
        }
    }
}

impl<K, V> fmt::Debug for Registers<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registers")
            .field(&self.typed.name().as_str())
            .finish()
    }
}
