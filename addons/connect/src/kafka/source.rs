//! A Kafka topic as a source.

use std::fmt;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use rdkafka::ClientConfig;
use rdkafka::consumer::{ConsumerContext, DefaultConsumerContext, Rebalance};
use tokio::sync::{mpsc, oneshot};
use whitewater_client::codec::Codecs;
use whitewater_client::{Error, ErrorKind, Result, WwCodec};

use super::member::{Member, Subscription};
use super::messages::Messages;
use super::{is_set, with_defaults};
use crate::chunk::decode;
use crate::inlet::{Finished, Inlet};
use crate::{Flow, Pipeline, Source};

const DEFAULTS: &[(&str, &str)] = &[
    // The library would have a new group pass over all that the topic holds.
    ("auto.offset.reset", "earliest"),
    ("auto.commit.interval.ms", "1000"),
    ("fetch.queue.backoff.ms", "10"),
];

/// Reads a topic as a member of a consumer group, with headers as metadata.
///
/// A null key, payload or header value is read as empty. A null key is marked as a
/// [`NULL_KEY`](super::NULL_KEY), and a null payload as a [`TOMBSTONE`](super::TOMBSTONE).
///
/// Messages that retention has deleted before the group read them end the pipeline, unless you
/// have set `auto.offset.reset`.
#[must_use]
pub struct KafkaSource<K, V, C = DefaultConsumerContext> {
    subscription: Subscription,
    codecs: Codecs<K, V>,
    context: C,
}

impl<K, V> KafkaSource<K, V> {
    /// Reads `topic` with the types' own codecs. `config` must have a `group.id`.
    pub fn new(config: &ClientConfig, topic: &str) -> Self
    where
        K: WwCodec,
        V: WwCodec,
    {
        Self::with_codecs(config, topic, Codecs::inferred())
    }

    /// Reads `topic` with codecs of your choice. `config` must have a `group.id`.
    pub fn with_codecs(config: &ClientConfig, topic: &str, codecs: Codecs<K, V>) -> Self {
        let subscription = Subscription {
            config: with_defaults(config, DEFAULTS),
            topic: topic.into(),
            is_bounded: false,
            accepts_loss: is_set(config, "auto.offset.reset"),
            on_rebalance: Box::new(|_| {}),
        };
        Self {
            subscription,
            codecs,
            context: DefaultConsumerContext,
        }
    }

    /// Sets librdkafka's callbacks, as for OAUTHBEARER tokens or statistics. The source handles
    /// rebalances itself, so the context is not told of them; see
    /// [`on_rebalance`](Self::on_rebalance).
    pub fn context<C: ConsumerContext>(self, context: C) -> KafkaSource<K, V, C> {
        KafkaSource {
            subscription: self.subscription,
            codecs: self.codecs,
            context,
        }
    }
}

impl<K, V, C> KafkaSource<K, V, C> {
    /// Sets what is told of each assignment and revocation, before it takes effect.
    pub fn on_rebalance(
        mut self,
        callback: impl Fn(&Rebalance<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.subscription.on_rebalance = Box::new(callback);
        self
    }

    /// Ends once this member has partitions and has reached the end of each. By default it waits
    /// for more.
    pub fn until_caught_up(mut self) -> Self {
        self.subscription.is_bounded = true;
        self
    }
}

impl<K: 'static, V: 'static, C: ConsumerContext + 'static> Source for KafkaSource<K, V, C> {
    type Key = K;
    type Value = V;

    fn attach(self, pipeline: &Pipeline) -> Flow<K, V> {
        let decode = move |messages: &Messages, index: usize| {
            if messages.has_unreadable_headers(index) {
                return Err(Error::invalid("the name of a header is not UTF-8"));
            }
            decode(messages, index, &self.codecs)
        };
        let topic = format!("the topic {}", self.subscription.topic);
        Inlet::attach(pipeline, decode, |inlet| async move {
            let outcome = consume(self.subscription, self.context, inlet).await;
            outcome.map_err(|error| error.with_context(topic))
        })
    }
}

impl<K, V, C> fmt::Debug for KafkaSource<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = &self.subscription.topic;
        f.debug_tuple("KafkaSource").field(topic).finish()
    }
}

async fn consume<C: ConsumerContext + 'static>(
    subscription: Subscription,
    context: C,
    inlet: Inlet<Messages>,
) -> Result<()> {
    let (fetched, mut batches) = mpsc::channel(1);
    let (committing, committed) = oneshot::channel::<()>();
    let (report_end, end) = oneshot::channel();
    let control = Arc::clone(&inlet.control);
    let (leaving, left) = oneshot::channel::<()>();
    let drain_timeout = control.settings.lock().drain_timeout;
    let work = move || {
        match Member::join(subscription, context, control) {
            Ok(member) => drop(report_end.send(member.run(fetched, committed))),
            Err(error) => drop(report_end.send(Err(error))),
        }
        drop(leaving);
    };
    let thread = std::thread::Builder::new().name("whitewater-kafka".into());
    (thread.spawn(work)).map_err(|cause| Error::invalid(format!("no thread: {cause}")))?;

    let batches = stream::poll_fn(move |context| batches.poll_recv(context));
    let commit = |mut finished: Finished<Messages>| async move {
        while let Some((messages, count)) = finished.next().await {
            messages.finish(count);
        }
        drop(committing);
        Ok(())
    };
    inlet.run(batches.map(Ok), commit).await?;
    let died = |_| Err(Error::new(ErrorKind::Handler, "the consumer panicked"));
    let outcome = end.await.unwrap_or_else(died);
    // Leaving only spares the group a timeout, and has to wait for a rebalance that is under way.
    let _left_or_late = tokio::time::timeout(drain_timeout / 4, left).await;
    outcome
}
