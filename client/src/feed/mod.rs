//! A typed handle to a Feed, and the ways to write and read one.

pub mod consumer;
mod history;
mod name;
mod page;
mod page_size;
pub mod reader;
mod record;
#[cfg(feature = "registry")]
pub(crate) mod registered;
pub mod subscription;
#[cfg(feature = "opentelemetry")]
mod trace_context;
pub mod writer;

use std::fmt;

use uuid::Uuid;

pub use self::history::Start;
pub(crate) use self::name::{ScopedName, is_under};
pub use self::record::Record;
use crate::client::declare;
use crate::codec::{Codec, Codecs, WwCodec};
use crate::wire::{self, ResourceKind};
use crate::{Client, Error, ErrorKind, Name, Result};

/// A Feed whose keys are `K` and whose payloads are `V`. Making or cloning one sends nothing.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let client = cluster.client();
/// let totals = client.feed::<String, i64>("shop.totals")?;
/// totals.declare().await?;
/// totals.writer("till").await?.append(("o1", &1250)).await?;
///
/// let page = totals.history().page().await?;
/// assert_eq!(page.records().next().unwrap()?.value, 1250);
/// # Ok(()) }
/// ```
pub struct Feed<K, V> {
    pub(crate) target: FeedRef,
    pub(crate) codecs: Codecs<K, V>,
}

impl Client {
    /// A handle to the Feed called `name`, with the types' own codecs.
    pub fn feed<K: WwCodec, V: WwCodec>(&self, name: impl AsRef<str>) -> Result<Feed<K, V>> {
        self.feed_with(name, Codecs::inferred())
    }

    /// A handle to the Feed called `name`, with codecs of your choice.
    pub fn feed_with<K, V>(
        &self,
        name: impl AsRef<str>,
        codecs: Codecs<K, V>,
    ) -> Result<Feed<K, V>> {
        let target = FeedRef {
            client: self.clone(),
            name: Name::new(name.as_ref())?,
        };
        Ok(Feed { target, codecs })
    }
}

impl<K, V> Feed<K, V> {
    /// The Feed's full name.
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

    /// The same Feed under other types, with their own codecs.
    pub fn rebind<K2: WwCodec, V2: WwCodec>(&self) -> Feed<K2, V2> {
        self.with_codecs(Codecs::inferred())
    }

    /// The same Feed with other codecs.
    pub fn with_codecs<K2, V2>(&self, codecs: Codecs<K2, V2>) -> Feed<K2, V2> {
        Feed {
            target: self.target.clone(),
            codecs,
        }
    }

    /// The same Feed with another codec for keys.
    pub fn with_key_codec<K2>(&self, codec: impl Codec<K2>) -> Feed<K2, V> {
        self.with_codecs(self.codecs.clone().with_key_codec(codec))
    }

    /// The same Feed with another codec for payloads. What `V` declares with `#[ww]` still holds.
    pub fn with_value_codec(&self, codec: impl Codec<V>) -> Self {
        self.with_codecs(self.codecs.clone().with_value_codec(codec))
    }

    /// Creates the Feed if it is missing, and a Domain for it if it has none.
    ///
    /// It fails if the name was dropped, since the server never frees one. It can be cancelled
    /// and called again.
    pub async fn declare(&self) -> Result<()> {
        self.target.declare().await
    }
}

impl<K, V> Clone for Feed<K, V> {
    fn clone(&self) -> Self {
        self.with_codecs(self.codecs.clone())
    }
}

impl<K, V> fmt::Debug for Feed<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Feed").field(&self.name().as_str()).finish()
    }
}

/// A Feed without its types.
#[derive(Debug, Clone)]
pub(crate) struct FeedRef {
    pub client: Client,
    pub name: Name,
}

impl FeedRef {
    pub async fn declare(&self) -> Result<()> {
        let create = wire::CommandCreateFeed::new(self.name.clone());
        declare::create_or_describe_in_domain::<wire::FeedResource>(
            &self.client,
            ResourceKind::Feed,
            &self.name,
            create,
        )
        .await
        .map(drop)
    }

    pub async fn describe(&self) -> Result<wire::FeedResource> {
        let describe = wire::CommandDescribe::new(ResourceKind::Feed, self.name.clone());
        self.client.command_as(describe).await.map_err(|error| {
            if error.is(wire::ErrorCode::NotFound) {
                error.with_context(format_args!(
                    "the Feed {} must be declared first",
                    self.name
                ))
            } else {
                error
            }
        })
    }

    /// Fails unless `feed_id`, which the resource called `name` is bound to, is this Feed's.
    pub async fn check_binding(
        &self,
        kind: ResourceKind,
        name: &Name,
        feed_id: Uuid,
    ) -> Result<()> {
        if self.describe().await?.feed_id == feed_id {
            return Ok(());
        }
        Err(self.bound_elsewhere(kind, name))
    }

    pub fn bound_elsewhere(&self, kind: ResourceKind, name: &Name) -> Error {
        let message = format!(
            "the {kind:?} {name} belongs to another Feed than {}",
            self.name
        );
        Error::new(ErrorKind::Conflict, message)
    }
}
