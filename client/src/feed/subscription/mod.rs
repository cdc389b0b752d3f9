//! Subscriptions: one position in a Feed or Domain, which members advance under leases.
//!
//! These are the single steps. [`Feed::member`](crate::Feed::member) runs them in a loop, with
//! failover.

mod definition;
mod delivery;
mod ids;
mod member;
mod state;

use std::fmt;

use uuid::Uuid;

pub use self::definition::NewSubscription;
use self::definition::Source;
pub use self::delivery::Delivery;
pub use self::ids::{MemberId, Work};
pub use self::member::Member;
pub use self::state::{Lease, Membership, Progress};
use crate::client::declaration::Declaration;
use crate::client::parse_name;
use crate::codec::{Codecs, WwCodec};
use crate::wire::{self, ErrorCode, SeekPosition};
use crate::{Client, Error, Name, Result, Start, Timestamp};

/// A Subscription whose keys are `K` and whose payloads are `V`. Making or cloning one sends
/// nothing.
///
/// ```
/// use whitewater_client::subscription::Work;
///
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let client = cluster.client();
/// # let totals = client.feed::<String, i64>("shop.totals")?;
/// # totals.declare().await?;
/// # totals.writer("checkout").await?.append((&"o1".to_owned(), &1250)).await?;
/// let packing = client.subscription::<String, i64>("shop.packing")?;
/// packing.on_feed("shop.totals").declare().await?;
///
/// let mut member = packing.join("packer1").await?;
/// member.claim(Work::All).await?;
/// let page = member.fetch().await?;
/// assert_eq!(page.len(), 1);
/// member.ack(&page).await?;
/// # Ok(()) }
/// ```
pub struct Subscription<K, V> {
    target: SubscriptionRef,
    codecs: Codecs<K, V>,
}

impl Client {
    /// A handle to the Subscription called `name`, with the types' own codecs. Its Feed may be in
    /// any Domain, but a Domain that it reads whole must be its own.
    pub fn subscription<K: WwCodec, V: WwCodec>(
        &self,
        name: impl AsRef<str>,
    ) -> Result<Subscription<K, V>> {
        self.subscription_with(name, Codecs::inferred())
    }

    /// A handle to the Subscription called `name`, with codecs of your choice.
    pub fn subscription_with<K, V>(
        &self,
        name: impl AsRef<str>,
        codecs: Codecs<K, V>,
    ) -> Result<Subscription<K, V>> {
        Ok(Subscription {
            target: SubscriptionRef {
                client: self.clone(),
                name: parse_name(name)?,
            },
            codecs,
        })
    }
}

impl<K, V> Subscription<K, V> {
    /// The Subscription's full name.
    pub fn name(&self) -> &Name {
        &self.target.name
    }

    /// This Subscription, to create or declare on a Feed.
    pub fn on_feed(&self, feed: impl AsRef<str>) -> Declaration<NewSubscription> {
        self.on(Source::Feed(feed.as_ref().to_owned()))
    }

    /// This Subscription, to create or declare on every present and future Feed of a Domain.
    pub fn on_domain(&self, domain: impl AsRef<str>) -> Declaration<NewSubscription> {
        self.on(Source::Domain(domain.as_ref().to_owned()))
    }

    fn on(&self, source: Source) -> Declaration<NewSubscription> {
        Declaration::new(
            &self.target.client,
            self.name(),
            NewSubscription::new(source),
        )
    }

    /// Its definition, and the Feeds of a Domain source. Cancelling has no effect on the cluster.
    pub async fn describe(&self) -> Result<wire::SubscriptionResource> {
        self.target.client.describe(self.name()).await
    }

    /// Joins as `member`, which ends the leases of any earlier process under that id. Keep ids
    /// stable: the server never removes a member, and has room for 1,024.
    ///
    /// If the source is a Domain with no Feed, this waits for the first. It can be cancelled and
    /// called again.
    pub async fn join(&self, member: impl Into<MemberId>) -> Result<Member<K, V>> {
        let (id, mut delays) = (member.into(), self.target.client.retry_policy().backoff());
        let mut has_told = false;
        loop {
            match Member::join(self.target.clone(), self.codecs.clone(), id).await {
                Err(error) if error.is(ErrorCode::NoMemberFeeds) => {}
                other => return other,
            }
            if !std::mem::replace(&mut has_told, true) {
                tracing::warn!(subscription = %self.name(), "waiting for its Domain's first Feed");
            }
            tokio::time::sleep(delays.next_delay()).await;
        }
    }

    /// Its members and leases. Cancelling has no effect on the cluster.
    pub async fn state(&self) -> Result<Membership> {
        self.target.state().await
    }

    /// Ends a lease on behalf of its holder, who will find its page unacknowledged.
    ///
    /// If cancelled, the lease may still end.
    pub async fn evict(&self, lease: &Lease) -> Result<()> {
        self.target
            .client
            .call(&self.target.release(&lease.grant))
            .await
            .map(drop)
    }

    /// Moves the position; a time is an ingest time. It is a [conflict](Error::is_conflict) or a
    /// [lease conflict](Error::is_lease_conflict) while a member holds a live lease.
    ///
    /// If cancelled, the position may still move.
    pub async fn seek(&self, to: Start) -> Result<()> {
        self.seek_in(None, to).await
    }

    /// As [`seek`](Self::seek), in one Feed of a Domain source, given by name or id. One that
    /// joined the Domain later has a position only after its first fetch.
    ///
    /// If cancelled, the position may still move.
    pub async fn seek_feed(&self, feed: impl fmt::Display, to: Start) -> Result<()> {
        self.seek_in(Some(feed.to_string()), to).await
    }

    async fn seek_in(&self, feed: Option<String>, to: Start) -> Result<()> {
        let at = |position| wire::SubscriptionSeek::new(self.name().clone(), position);
        let mut seek = match to {
            Start::Beginning => at(SeekPosition::Beginning),
            Start::Now => at(SeekPosition::Now),
            Start::After(cursor) => at(SeekPosition::Cursor).with_cursor(cursor),
            Start::At(time) => at(SeekPosition::Timestamp)
                .with_timestamp_ns(require_past(&self.target.client, time).await?),
        };
        seek.feed = feed;
        // The server refuses a seek before the first join, and while even an expired lease is left.
        for lease in self
            .target
            .anchor()
            .await?
            .leases
            .iter()
            .filter(|lease| lease.is_expired())
        {
            match self.evict(lease).await {
                Err(error) if error.is(ErrorCode::LeaseStale) => {}
                other => other?,
            }
        }
        self.target.client.call(&seek).await.map(drop)
    }

    /// Its lag, and the records that it passed over. It needs admin rights.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn progress(&self) -> Result<Progress> {
        self.target.progress(&[]).await
    }

    /// Its [`Progress::lag`]. Cancelling has no effect on the cluster.
    pub async fn lag(&self) -> Result<Option<u64>> {
        Ok(self.progress().await?.lag)
    }
}

impl<K, V> Clone for Subscription<K, V> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            codecs: self.codecs.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Subscription<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription")
            .field(&self.name().as_str())
            .finish()
    }
}

/// A Subscription without its types.
#[derive(Debug, Clone)]
pub(crate) struct SubscriptionRef {
    pub client: Client,
    pub name: Name,
}

impl SubscriptionRef {
    /// Makes the server fix the start, which it leaves until the first join. Until then "now"
    /// keeps moving, there is no lag, and a Pipe cannot begin at a cursor or a time.
    pub async fn anchor(&self) -> Result<Membership> {
        Ok(Membership::new(&self.join(MemberId::anchor()).await?))
    }

    /// The lag of a Domain source leaves out the Feeds in `unread`.
    pub async fn progress(&self, unread: &[Uuid]) -> Result<Progress> {
        let request = wire::AdminSubscriptionsProgress::new(self.name.clone());
        let reply = self.client.call(&request).await?;
        if reply
            .source
            .as_ref()
            .is_none_or(|source| source.domain_id.is_none())
        {
            return Ok(Progress::new(reply, None));
        }
        let described: wire::SubscriptionResource = self.client.describe(&self.name).await?;
        let feeds = described
            .member_feeds
            .into_iter()
            .flatten()
            .map(|feed| feed.feed_id);
        let feeds: Vec<_> = feeds.filter(|feed| !unread.contains(feed)).collect();
        Ok(Progress::new(reply, Some(&feeds)))
    }

    async fn join(&self, member: MemberId) -> Result<wire::SubscriptionMemberResponse> {
        self.client
            .call(&wire::SubscriptionMemberJoin::new(
                self.name.clone(),
                member.0,
            ))
            .await
    }

    async fn state(&self) -> Result<Membership> {
        let request = wire::SubscriptionMemberState::new(self.name.clone());
        Ok(Membership::new(&self.client.call(&request).await?))
    }

    fn release(&self, lease: &wire::Lease) -> wire::SubscriptionMemberRelease {
        let wire::Lease {
            member_id,
            member_epoch,
            work_id,
            lease_epoch,
            ..
        } = *lease;
        wire::SubscriptionMemberRelease::new(
            self.name.clone(),
            member_id,
            member_epoch,
            work_id,
            lease_epoch,
        )
    }
}

/// The server takes a future time for the present end, and would deliver what comes before it.
async fn require_past(client: &Client, time: Timestamp) -> Result<Timestamp> {
    if time <= Timestamp::now() {
        return Ok(time);
    }
    // Ingest times are by the cluster's clock, which may be ahead of this one.
    let time_ms = (time.as_nanos() / 1_000_000).unsigned_abs();
    let members = client.call(&wire::ClusterMembers::new()).await?;
    if members.iter().any(|member| member.last_seen_ms >= time_ms) {
        return Ok(time);
    }
    Err(Error::invalid(
        "a time in the future has no position in the Subscription yet",
    ))
}
