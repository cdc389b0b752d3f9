//! What a Pipe consumes. Two consumers of one Subscription would split its records between them.

use bytes::Bytes;

use super::Pipe;
use super::definition::refuse_sharing;
use crate::client::parse_name;
use crate::codec::RecordType;
use crate::feed::FeedRef;
use crate::subscription::SubscriptionRef;
use crate::{Feed, Name, Result, Start, wire};

/// A Pipe and what it consumes. Go on with [`forward`](Self::forward), [`enrich`](Self::enrich)
/// or [`window`](Self::window).
#[derive(Debug, Clone)]
#[must_use = "a Pipe needs an operation, and is then created or declared"]
pub struct PipeSource {
    pub(super) pipe: Pipe,
    input: Input,
    pub(super) record: RecordType,
}

/// The Feed that a Pipe reads: a `&Feed`, whose types let the Pipe's fields be checked, or a name.
pub trait SourceFeed {
    #[doc(hidden)]
    fn source(&self, pipe: &Pipe, start: Start) -> PipeSource;
}

impl<S: AsRef<str>> SourceFeed for S {
    fn source(&self, pipe: &Pipe, start: Start) -> PipeSource {
        PipeSource {
            pipe: pipe.clone(),
            input: Input::Feed(self.as_ref().to_owned(), start),
            record: RecordType::UNKNOWN,
        }
    }
}

impl<K: 'static, V: 'static> SourceFeed for &Feed<K, V> {
    fn source(&self, pipe: &Pipe, start: Start) -> PipeSource {
        PipeSource {
            record: self.codecs().record_type(),
            ..self.name().source(pipe, start)
        }
    }
}

#[derive(Debug, Clone)]
enum Input {
    Feed(String, Start),
    Subscription(String),
}

impl Pipe {
    /// Begins a definition that reads `feed` from its beginning, through a Subscription of its
    /// own called `<pipe>.from.<feed>`.
    pub fn consume(&self, feed: impl SourceFeed) -> PipeSource {
        self.consume_from(feed, Start::Beginning)
    }

    /// As [`consume`](Self::consume), from `start` if that Subscription is new.
    pub fn consume_from(&self, feed: impl SourceFeed, start: Start) -> PipeSource {
        feed.source(self, start)
    }

    /// Begins a definition that reads an existing Subscription, such as one with a delay or on a
    /// Domain. No member or other Pipe may read it too.
    pub fn consume_subscription(&self, subscription: impl AsRef<str>) -> PipeSource {
        PipeSource {
            pipe: self.clone(),
            input: Input::Subscription(subscription.as_ref().to_owned()),
            record: RecordType::UNKNOWN,
        }
    }
}

impl PipeSource {
    pub(super) fn subscription(&self) -> Result<Name> {
        match &self.input {
            Input::Feed(feed, _) => {
                parse_name(format!("{}.from.{}", self.pipe.name, parse_name(feed)?))
            }
            Input::Subscription(name) => parse_name(name),
        }
    }

    /// The Feed, if the Pipe was given one and not a Subscription.
    pub(super) fn feed(&self) -> Result<Option<FeedRef>> {
        let Input::Feed(feed, _) = &self.input else {
            return Ok(None);
        };
        let (client, name) = (self.pipe.client.clone(), parse_name(feed)?);
        Ok(Some(FeedRef { client, name }))
    }

    /// Makes the Subscription ready for a new Pipe.
    pub(super) async fn prepare(&self) -> Result<()> {
        let (client, name) = (&self.pipe.client, self.subscription()?);
        let subscription = client.subscription::<Bytes, Bytes>(&name)?;
        let id = match &self.input {
            Input::Feed(feed, start) => {
                subscription
                    .on_feed(feed)
                    .start(start.clone())
                    .declare()
                    .await?
            }
            Input::Subscription(_) => {
                let existing = subscription.describe().await?;
                SubscriptionRef {
                    client: client.clone(),
                    name: name.clone(),
                }
                .anchor()
                .await?;
                existing
            }
        }
        .subscription_id;
        refuse_sharing(&self.pipe, &name, |other: &wire::PipeResource| {
            other.subscription_id == id
        })
        .await
    }
}
