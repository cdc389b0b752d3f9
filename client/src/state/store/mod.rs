//! StateStores: replicated tables of rows, written directly or fed from a Feed.

mod arg;
mod bounds;
mod define;
mod iterate;
mod query;
mod queue;
mod read;
mod replay;
#[cfg(feature = "registry")]
mod schemas;
mod shutdown;
mod totals;
mod unique;
mod watch;
mod write;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use parking_lot::Mutex;

pub use self::arg::{Arg, ArgRange};
pub use self::define::{FeedKey, Synced};
pub use self::query::{Page, Query};
pub use self::read::{Consistency, Freshness, Lookup};
pub use self::totals::Totals;
pub use self::watch::{Change, Watch};
pub use self::write::{Write, Written};
use super::rows::undecodable;
use crate::client::shutdown::Stage;
use crate::codec::{Codec, Codecs, WwCodec};
use crate::codec::{NamedKeyDef, Term, ToTuple};
use crate::{Client, Name, NamedKey, Result, Value};

/// Keys that begin with these bytes are for this SDK and its add-ons.
pub const RESERVED_KEY_PREFIX: &[u8] = b"\0whitewater/";

/// A StateStore whose keys are `K` and whose payloads are `V`. Making or cloning one sends nothing.
///
/// All handles of one [`Client`] to a store share a queue of writes, and read each other's writes.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let client = cluster.client();
/// let stock = client.store::<String, u32>("shop.stock")?;
/// stock.declare().await?;
/// stock.put("apples", &12).await?;
/// assert_eq!(stock.find("apples").await?, Some(12));
/// # Ok(()) }
/// ```
pub struct Store<K, V> {
    target: StoreRef,
    codecs: Codecs<K, V>,
    computed_keys: Vec<ComputedKey<V>>,
}

type Compute<V> = dyn Fn(&V) -> Option<Vec<Term>> + Send + Sync;
type ComputedKey<V> = (NamedKeyDef, Arc<Compute<V>>);

/// A row of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<K, V> {
    /// Its key.
    pub key: K,
    /// Its payload.
    pub value: V,
    /// The journal sequence of its last write.
    pub sequence: u64,
}

type RawRow = Row<Bytes, Bytes>;

/// A store without its types.
#[derive(Clone)]
struct StoreRef {
    client: Client,
    name: Name,
    shared: Arc<Shared>,
    consistency: Consistency,
    /// Reads show a store of whitewater-kv as it is.
    is_raw: bool,
}

/// What one client knows of one store.
struct Shared {
    name: Name,
    queue: queue::Queue,
    last_write: Mutex<read::Position>,
    /// Reads stay with the node that last answered well, so that they seldom go back in time.
    node: AtomicUsize,
    /// The store has rows, and is not one of whitewater-kv.
    is_plain: AtomicBool,
    #[cfg(feature = "registry")]
    schemas: schemas::SchemaCache,
    /// With the id of the store that they are of.
    defined_keys: Mutex<Option<(uuid::Uuid, define::DefinedKeys)>>,
}

#[derive(Default)]
struct Stores(Mutex<HashMap<Name, Arc<Shared>>>);

impl Client {
    /// A handle to the StateStore called `name`, with the types' own codecs and named keys.
    pub fn store<K: WwCodec, V: WwCodec>(&self, name: impl AsRef<str>) -> Result<Store<K, V>> {
        self.store_with(name, Codecs::inferred())
    }

    /// A handle to the StateStore called `name`, with codecs of your choice.
    pub fn store_with<K, V>(
        &self,
        name: impl AsRef<str>,
        codecs: Codecs<K, V>,
    ) -> Result<Store<K, V>> {
        let name = Name::new(name.as_ref())?;
        let fresh = || Shared {
            name: name.clone(),
            queue: queue::Queue::new(),
            last_write: Mutex::default(),
            node: fastrand::usize(..self.endpoints().len()).into(),
            is_plain: AtomicBool::new(false),
            #[cfg(feature = "registry")]
            schemas: Default::default(),
            defined_keys: Default::default(),
        };
        let shared = self
            .shared::<Stores>()
            .0
            .lock()
            .entry(name.clone())
            .or_insert_with(|| {
                let shared = Arc::new(fresh());
                self.on_shutdown(Stage::Stores, &shared);
                shared
            })
            .clone();
        let target = StoreRef {
            client: self.clone(),
            name,
            shared,
            consistency: Consistency::OwnWrites,
            is_raw: false,
        };
        Ok(Store {
            target,
            codecs,
            computed_keys: Vec::new(),
        })
    }
}

impl<K, V> Store<K, V> {
    /// The store's full name.
    pub fn name(&self) -> &Name {
        &self.target.name
    }

    /// The client that this handle sends through.
    pub fn client(&self) -> &Client {
        &self.target.client
    }

    /// The codecs of keys and payloads.
    pub fn codecs(&self) -> &Codecs<K, V> {
        &self.codecs
    }

    /// The same store under other types, with their own codecs and named keys.
    pub fn rebind<K2: WwCodec, V2: WwCodec>(&self) -> Store<K2, V2> {
        self.with_codecs(Codecs::inferred())
    }

    /// The same store as bytes. Its puts carry only the named values given to [`Write::named`].
    pub fn raw(&self) -> Store<Bytes, Bytes> {
        let mut raw = self.rebind();
        raw.target.is_raw = true;
        raw
    }

    /// The same store with other codecs, and only the named keys that they declare.
    pub fn with_codecs<K2, V2>(&self, codecs: Codecs<K2, V2>) -> Store<K2, V2> {
        Store {
            target: self.target.clone(),
            codecs,
            computed_keys: Vec::new(),
        }
    }

    /// The same store with another codec for keys.
    pub fn with_key_codec<K2>(&self, codec: impl Codec<K2>) -> Store<K2, V> {
        let codecs = self.codecs.with_key_codec(codec);
        Store {
            target: self.target.clone(),
            codecs,
            computed_keys: self.computed_keys.clone(),
        }
    }

    /// The same store with another codec for payloads. Its named keys still hold.
    #[must_use]
    pub fn with_value_codec(&self, codec: impl Codec<V>) -> Self {
        Self {
            codecs: self.codecs.with_value_codec(codec),
            ..self.clone()
        }
    }

    /// The same store, whose reads are as fresh as `consistency` says.
    #[must_use]
    pub fn with_consistency(&self, consistency: Consistency) -> Self {
        let mut handle = self.clone();
        handle.target.consistency = consistency;
        handle
    }

    /// The same store with one more named key, which may be a tuple. Every put takes its value from
    /// `compute`; with `None` the row is not listed under the key.
    #[must_use]
    pub fn with_named_key<T: ToTuple>(
        &self,
        key: NamedKey<V, T>,
        compute: impl Fn(&V) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let mut handle = self.clone();
        handle.computed_keys.push((
            key.def(),
            Arc::new(move |value| Some(compute(value)?.to_terms())),
        ));
        handle
    }

    /// The named keys that this handle declares and writes.
    pub fn named_keys(&self) -> Vec<NamedKeyDef> {
        let computed = self.computed_keys.iter().map(|(key, _)| key);
        self.codecs
            .named_keys()
            .iter()
            .chain(computed)
            .copied()
            .collect()
    }

    /// What a put of `value` lists it under, by named key.
    pub fn named_tuples(&self, value: &V) -> Vec<(&'static str, Vec<Value>)> {
        let declared = self
            .codecs
            .named_keys()
            .iter()
            .zip(self.codecs.named_values(value));
        let computed = self.computed_keys.iter().filter_map(|(key, compute)| {
            Some((
                key.name,
                compute(value)?.into_iter().map(|term| term.value).collect(),
            ))
        });
        declared
            .map(|(key, part)| (key.name, vec![part]))
            .chain(computed)
            .collect()
    }
}

impl<K: 'static, V: 'static> Store<K, V> {
    /// A key as it is stored.
    pub fn encode_key(&self, key: impl Arg<K>) -> Result<Bytes> {
        let mut bytes = Vec::new();
        key.with(|key| self.codecs.key().encode(key, &mut bytes))?;
        Ok(bytes.into())
    }

    /// A payload as it is stored. It fails too if a named key cannot hold its value.
    pub fn encode_value(&self, value: &V) -> Result<Bytes> {
        self.codecs.check_named_values(value)?;
        for (key, compute) in &self.computed_keys {
            let mut terms = compute(value).into_iter().flatten();
            terms.try_for_each(|term| term.class.check(key.name))?;
        }
        let mut bytes = Vec::new();
        self.codecs.value().encode(value, &mut bytes)?;
        Ok(bytes.into())
    }

    /// Reads a stored key.
    pub fn decode_key(&self, key: Bytes) -> Result<K> {
        self.codecs
            .key()
            .decode(key.clone())
            .map_err(|cause| undecodable(self.name(), &key, self.codecs.explain_key(&key, cause)))
    }

    /// Reads a stored payload. An error names the row at `key`.
    pub fn decode_value(&self, key: &[u8], payload: Bytes) -> Result<V> {
        self.codecs
            .value()
            .decode(payload)
            .map_err(|cause| undecodable(self.name(), key, cause))
    }

    fn decode_row(&self, row: RawRow) -> Result<Row<K, V>> {
        let value = self.decode_value(&row.key, row.value)?;
        Ok(Row {
            key: self.decode_key(row.key)?,
            value,
            sequence: row.sequence,
        })
    }
}

impl<K, V> Clone for Store<K, V> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            codecs: self.codecs.clone(),
            computed_keys: self.computed_keys.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Store<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.name().as_str()).finish()
    }
}
