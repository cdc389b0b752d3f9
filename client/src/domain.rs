//! A handle to a Domain, with names relative to it.

use uuid::Uuid;

use crate::client::parse_name;
use crate::client::resource::Listed;
use crate::feed::is_under;
use crate::pipe::Pipe;
use crate::subscription::Subscription;
use crate::{Client, Feed, Index, Name, Result, Store, WwCodec, wire};

/// A Domain, whose handles take names as the official SDKs do: `orders` and `shop.orders` are one
/// Feed of the Domain `shop`. Making or cloning one sends nothing.
///
/// Each listing gives whole names, sorted. It needs `read` on `*`, and cancelling it is safe.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// let shop = cluster.client().domain("shop")?;
/// shop.declare().await?;
/// shop.feed::<String, i64>("totals")?.declare().await?;
/// assert_eq!(shop.feeds().await?, ["shop.totals"]);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Domain {
    client: Client,
    name: Name,
}

impl Client {
    /// A handle to the Domain called `name`.
    pub fn domain(&self, name: impl AsRef<str>) -> Result<Domain> {
        Ok(Domain {
            client: self.clone(),
            name: parse_name(name)?,
        })
    }
}

impl Domain {
    /// The Domain's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The whole name for `name`, which is kept if it already begins with the Domain's.
    pub fn qualify(&self, name: impl AsRef<str>) -> Result<Name> {
        let name = parse_name(name)?;
        if is_under(&name, self.name.as_str()) {
            return Ok(name);
        }
        parse_name(format!("{}.{name}", self.name))
    }

    /// Creates the Domain if it is missing. It can be cancelled and called again.
    pub async fn declare(&self) -> Result<()> {
        let admin = self.client.admin();
        admin.domain(&self.name).declare().await.map(drop)
    }

    /// The Domain's identity, history policy and schema. Cancelling is safe.
    pub async fn describe(&self) -> Result<wire::DomainResource> {
        self.client.describe(&self.name).await
    }

    /// As [`Client::feed`], in this Domain.
    pub fn feed<K: WwCodec, V: WwCodec>(&self, name: impl AsRef<str>) -> Result<Feed<K, V>> {
        self.client.feed(self.qualify(name)?)
    }

    /// As [`Client::store`], in this Domain.
    pub fn store<K: WwCodec, V: WwCodec>(&self, name: impl AsRef<str>) -> Result<Store<K, V>> {
        self.client.store(self.qualify(name)?)
    }

    /// As [`Client::index`], in this Domain.
    pub fn index<K: WwCodec, V: WwCodec>(&self, name: impl AsRef<str>) -> Result<Index<K, V>> {
        self.client.index(self.qualify(name)?)
    }

    /// As [`Client::subscription`], in this Domain.
    pub fn subscription<K: WwCodec, V: WwCodec>(
        &self,
        name: impl AsRef<str>,
    ) -> Result<Subscription<K, V>> {
        self.client.subscription(self.qualify(name)?)
    }

    /// As [`Client::pipe`], in this Domain. What the Pipe uses may lie elsewhere, so its
    /// definition takes whole names.
    pub fn pipe(&self, name: impl AsRef<str>) -> Result<Pipe> {
        self.client.pipe(self.qualify(name)?)
    }

    /// The Domain's Feeds, without those of Domains nested in it.
    pub async fn feeds(&self) -> Result<Vec<Name>> {
        self.owned(|feed: wire::FeedResource| (feed.space_id, feed.name))
            .await
    }

    /// The Domain's StateStores.
    pub async fn stores(&self) -> Result<Vec<Name>> {
        self.owned(|store: wire::StateStoreResource| (store.space_id, store.name))
            .await
    }

    /// The Domain's Indexes.
    pub async fn indexes(&self) -> Result<Vec<Name>> {
        self.owned(|index: wire::IndexResource| (index.space_id, index.name))
            .await
    }

    /// The Domain's Subscriptions.
    pub async fn subscriptions(&self) -> Result<Vec<Name>> {
        self.owned(|found: wire::SubscriptionResource| (found.space_id, found.name))
            .await
    }

    /// The Domain's Pipes.
    pub async fn pipes(&self) -> Result<Vec<Name>> {
        self.owned(|pipe: wire::PipeResource| (pipe.space_id, pipe.name))
            .await
    }

    /// The Readers of the Domain's Feeds, whatever they are called.
    pub async fn readers(&self) -> Result<Vec<Name>> {
        self.of_feeds(|reader: wire::ReaderResource| (reader.feed_id, reader.name))
            .await
    }

    /// The Writers of the Domain's Feeds, whatever they are called.
    pub async fn writers(&self) -> Result<Vec<Name>> {
        self.of_feeds(|writer: wire::WriterResource| (writer.feed_id, writer.name))
            .await
    }

    async fn owned<R: Listed>(&self, parent_and_name: fn(R) -> (Uuid, Name)) -> Result<Vec<Name>> {
        let domain = self.describe().await?.space_id;
        self.children(&[domain], parent_and_name).await
    }

    async fn of_feeds<R: Listed>(
        &self,
        parent_and_name: fn(R) -> (Uuid, Name),
    ) -> Result<Vec<Name>> {
        let domain = self.describe().await?.space_id;
        let feeds = self.client.list::<wire::FeedResource>().await?;
        let ours = feeds.iter().filter(|feed| feed.space_id == domain);
        let mut ids: Vec<_> = ours.map(|feed| feed.feed_id).collect();
        ids.sort();
        self.children(&ids, parent_and_name).await
    }

    async fn children<R: Listed>(
        &self,
        sorted_parents: &[Uuid],
        parent_and_name: fn(R) -> (Uuid, Name),
    ) -> Result<Vec<Name>> {
        let all = self.client.list::<R>().await?.into_iter();
        let mut names: Vec<_> = all
            .map(parent_and_name)
            .filter(|(parent, _)| sorted_parents.binary_search(parent).is_ok())
            .map(|(_, name)| name)
            .collect();
        names.sort();
        Ok(names)
    }
}
