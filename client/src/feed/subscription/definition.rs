//! Creating a Subscription so that it really starts where it was told to.

use std::time::Duration;

use super::{SubscriptionRef, require_past};
use crate::client::declaration::{Declaration, Definition, feed_id, nanos};
use crate::client::parse_name;
use crate::feed::FeedRef;
use crate::wire::{self, Command, Disposition, ErrorCode};
use crate::{Client, Error, Name, Result, Start};

/// The definition of a Subscription, from [`Subscription::on_feed`](super::Subscription::on_feed)
/// or [`on_domain`](super::Subscription::on_domain).
///
/// Declaring one that exists checks its source, and the delay and retry budget if they were set.
#[derive(Debug, Clone)]
pub struct NewSubscription {
    source: Source,
    start: Start,
    delay: Option<Duration>,
    retry_budget: Option<wire::ExhaustedPolicy>,
}

#[derive(Debug, Clone)]
pub(super) enum Source {
    Feed(String),
    Domain(String),
}

impl Declaration<NewSubscription> {
    /// Sets where a new Subscription begins; a time is an ingest time. One that exists keeps its
    /// position, and Feeds that join a Domain later are read from their beginning.
    pub fn start(self, start: Start) -> Self {
        self.edit(|subscription| subscription.start = start)
    }

    /// Holds every record back until this long after its ingest.
    pub fn delay(self, delay: Duration) -> Self {
        self.edit(|subscription| subscription.delay = Some(delay))
    }

    /// Gives up a page once `attempts` holders in a row have lost their lease on it. **The whole
    /// page is passed over**, healthy records too, and none is delivered again.
    pub fn retry_budget(self, attempts: u64, then: Disposition) -> Self {
        let budget = wire::ExhaustedPolicy::new(attempts).with_disposition(then);
        self.edit(|subscription| subscription.retry_budget = Some(budget))
    }
}

impl NewSubscription {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            start: Start::Beginning,
            delay: None,
            retry_budget: None,
        }
    }

    fn delay_ns(&self) -> Result<Option<u64>> {
        nanos("the delivery delay", self.delay)
    }

    async fn checked_start(&self, client: &Client) -> Result<wire::Start> {
        Ok(match (&self.start, &self.source) {
            (Start::Beginning, _) => wire::Start::Beginning,
            (Start::Now, _) => wire::Start::Now,
            (Start::At(time), _) => {
                wire::StartTimestamp::new(require_past(client, *time).await?).into()
            }
            // The server takes any cursor, and a bad one would spoil the name for good.
            (Start::After(_), Source::Feed(feed)) => {
                self.start
                    .for_reader(&FeedRef {
                        client: client.clone(),
                        name: parse_name(feed)?,
                    })
                    .await?
            }
            (Start::After(_), Source::Domain(_)) => {
                return Err(Error::invalid(
                    "a cursor belongs to one Feed, so a Domain cannot start at it",
                ));
            }
        })
    }

    async fn reads_same_source(
        &self,
        client: &Client,
        existing: &wire::SubscriptionResource,
    ) -> Result<bool> {
        let (wanted, bound) = match &self.source {
            Source::Feed(feed) => (feed_id(client, feed).await?, existing.feed_id),
            Source::Domain(domain) => {
                let domain = client.find::<wire::DomainResource>(domain).await?;
                (domain.map(|domain| domain.space_id), existing.domain_id)
            }
        };
        Ok(wanted.is_some() && wanted == bound)
    }
}

impl Definition for NewSubscription {
    type Resource = wire::SubscriptionResource;

    async fn command(&self, client: &Client, name: Name) -> Result<Command> {
        let mut create =
            wire::CommandCreateSubscription::new(name, self.checked_start(client).await?);
        match &self.source {
            Source::Feed(feed) => create.feed = Some(parse_name(feed)?),
            Source::Domain(domain) => create.domain = Some(parse_name(domain)?),
        }
        create.delivery_delay_ns = self.delay_ns()?;
        create.exhausted_policy = self.retry_budget.clone();
        Ok(create.into())
    }

    async fn difference(
        &self,
        client: &Client,
        existing: &Self::Resource,
    ) -> Result<Option<&'static str>> {
        Ok(if !self.reads_same_source(client, existing).await? {
            Some("reads another source")
        } else if self.delay.is_some() && self.delay_ns()? != existing.delivery_delay_ns {
            Some("has another delivery delay")
        } else if self.retry_budget.is_some() && self.retry_budget != existing.exhausted_policy {
            Some("has another retry budget")
        } else {
            None
        })
    }

    async fn finish(&self, client: &Client, name: &Name) -> Result<()> {
        let subscription = SubscriptionRef {
            client: client.clone(),
            name: name.clone(),
        };
        match subscription.anchor().await {
            // Each Feed that the Domain gets is read from its beginning, so there is no start to fix.
            Err(error) if error.is(ErrorCode::NoMemberFeeds) => Ok(()),
            other => other.map(drop),
        }
    }
}
