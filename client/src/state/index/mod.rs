//! Indexes: the latest record of each key of a Feed, sorted by fields of it.

mod define;
mod query;
mod search;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::define::Definition;
pub use self::query::{Page, Query, Row};
pub use super::field::Field;
use crate::codec::{Codecs, WwCodec};
use crate::wire::{self, ResourceKind};
use crate::{Client, Feed, Name, Result};

const FREEZE_HINT: &str = "the server can stop following a Feed for good after a few hundred records, \
     or at a payload that is not JSON; a StateStore that is fed from the Feed does the same job";

/// An Index over a Feed whose keys are `K` and whose payloads are `V`. Making or cloning one sends
/// nothing.
///
/// The server probably stops following the Feed after a few hundred records. For more, use a
/// [Feed-sourced store](crate::Store::declare_fed_by).
///
/// ```
/// use whitewater_client::index::Field;
///
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let client = cluster.client();
/// let totals = client.feed::<String, i64>("shop.totals")?;
/// totals.declare().await?;
/// totals.writer("till").await?.append(("eu.o1", &1250)).await?;
///
/// let by_key = totals.define_index("shop.bykey", [Field::key()]).declare().await?;
/// let page = by_key.all().starting_with("eu.").fetch().await?;
/// assert_eq!(page.rows[0].value, 1250);
/// # Ok(()) }
/// ```
pub struct Index<K, V> {
    target: IndexRef,
    codecs: Codecs<K, V>,
}

/// An Index without its types.
#[derive(Clone)]
struct IndexRef {
    client: Client,
    name: Name,
    /// Queries need the fields, to give their values the right kinds.
    described: Arc<Mutex<Option<Arc<wire::IndexResource>>>>,
}

impl Client {
    /// A handle to the Index called `name`, with the types' own codecs.
    pub fn index<K: WwCodec, V: WwCodec>(&self, name: impl AsRef<str>) -> Result<Index<K, V>> {
        self.index_with(name, Codecs::inferred())
    }

    /// A handle to the Index called `name`, with the codecs of its Feed.
    pub fn index_with<K, V>(
        &self,
        name: impl AsRef<str>,
        codecs: Codecs<K, V>,
    ) -> Result<Index<K, V>> {
        let target = IndexRef {
            client: self.clone(),
            name: Name::new(name.as_ref())?,
            described: Arc::default(),
        };
        Ok(Index { target, codecs })
    }
}

impl<K, V> Feed<K, V> {
    /// Begins to define an Index of this Feed over 1 to 16 `fields`. Its `name` is a full name in
    /// the Feed's Domain.
    pub fn define_index(
        &self,
        name: impl AsRef<str>,
        fields: impl IntoIterator<Item = Field>,
    ) -> Definition<K, V> {
        Definition::new(self.clone(), name.as_ref(), fields.into_iter().collect())
    }
}

impl<K, V> Index<K, V> {
    /// The Index's full name.
    pub fn name(&self) -> &Name {
        &self.target.name
    }

    /// The Index's definition and stage. Cancelling is safe.
    pub async fn describe(&self) -> Result<wire::IndexResource> {
        Ok(Arc::unwrap_or_clone(self.target.describe().await?))
    }
}

impl IndexRef {
    async fn describe(&self) -> Result<Arc<wire::IndexResource>> {
        let describe = wire::CommandDescribe::new(ResourceKind::Index, self.name.clone());
        let index = Arc::<wire::IndexResource>::new(self.client.command_as(describe).await?);
        *self.described.lock() = Some(index.clone());
        Ok(index)
    }
}

impl<K, V> Clone for Index<K, V> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            codecs: self.codecs.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Index<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name().as_str()).finish()
    }
}
