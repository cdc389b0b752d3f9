//! A Kafka topic as a source.
//!
//! librdkafka's calls block, closing above all, so one thread owns the consumer. It commits in the
//! background whatever offsets it is told to store, and it is told only of finished ones.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, DefaultConsumerContext,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use tokio::sync::{mpsc, oneshot};
use whitewater_client::codec::Codecs;
use whitewater_client::{Bytes, Error, ErrorKind, Result, Timestamp, WwCodec};

use super::{NANOS_PER_MILLI, TOMBSTONE, kafka_error, logs_in_by_token, with_defaults};
use crate::chunk::{Records, decode};
use crate::control::{Control, catch_panic};
use crate::identity::Digest;
use crate::inlet::{Finished, Inlet};
use crate::{Flow, Origin, Pipeline, Source};

const DEFAULTS: &[(&str, &str)] = &[
    // The library would have a new group pass over all that the topic holds.
    ("auto.offset.reset", "earliest"),
    ("auto.commit.interval.ms", "1000"),
    ("fetch.queue.backoff.ms", "10"),
];
const POLL: Duration = Duration::from_millis(50);
const CHUNK_MESSAGES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

/// Reads a topic as a member of a consumer group, with headers as metadata.
///
/// A null key, payload or header value is read as empty, and a null payload is also marked as a
/// [`TOMBSTONE`].
#[must_use]
pub struct KafkaSource<K, V, C = DefaultConsumerContext> {
    subscription: Subscription,
    codecs: Codecs<K, V>,
    context: C,
}

struct Subscription {
    config: ClientConfig,
    topic: Arc<str>,
    is_bounded: bool,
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
        };
        Self {
            subscription,
            codecs,
            context: DefaultConsumerContext,
        }
    }

    /// Sets librdkafka's callbacks, as for OAUTHBEARER tokens or statistics.
    pub fn context<C: ConsumerContext>(self, context: C) -> KafkaSource<K, V, C> {
        KafkaSource {
            subscription: self.subscription,
            codecs: self.codecs,
            context,
        }
    }
}

impl<K, V, C> KafkaSource<K, V, C> {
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
            if messages.list[index].has_unreadable_headers {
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

/// For each partition, the offset to go on from.
type Offsets = BTreeMap<i32, i64>;

async fn consume<C: ConsumerContext + 'static>(
    subscription: Subscription,
    context: C,
    inlet: Inlet<Messages>,
) -> Result<()> {
    let (fetched, mut batches) = mpsc::channel(1);
    let (to_store, finished_offsets) = mpsc::unbounded_channel();
    let (report_end, end) = oneshot::channel();
    let control = Arc::clone(&inlet.control);
    let work = move || {
        let member = Member::join(subscription, context, control);
        drop(report_end.send(member.and_then(|it| it.run(fetched, finished_offsets))));
    };
    let thread = std::thread::Builder::new().name("whitewater-kafka".into());
    (thread.spawn(work)).map_err(|cause| Error::invalid(format!("no thread: {cause}")))?;

    let batches = stream::poll_fn(move |context| batches.poll_recv(context));
    let commit = |mut finished: Finished<Messages>| async move {
        while let Some((messages, count)) = finished.next().await {
            let finished = messages.list[..count].iter();
            let offsets = finished.map(|message| (message.partition, message.offset + 1));
            // A thread that has ended says why below.
            let _ = to_store.send(offsets.collect());
        }
        Ok(())
    };
    inlet.run(batches.map(Ok), commit).await?;
    let died = |_| Err(Error::new(ErrorKind::Handler, "the consumer panicked"));
    end.await.unwrap_or_else(died)
}

struct Member<C: ConsumerContext> {
    consumer: BaseConsumer<C>,
    topic: Arc<str>,
    control: Arc<Control>,
    has_token: bool,
    /// The partitions whose end has been reached, for a bounded source.
    ended: Option<HashSet<i32>>,
}

impl<C: ConsumerContext> Member<C> {
    fn join(subscription: Subscription, context: C, control: Arc<Control>) -> Result<Self> {
        let Subscription {
            mut config,
            topic,
            is_bounded,
        } = subscription;
        if config.get("group.id").is_none_or(str::is_empty) {
            return Err(Error::invalid(
                "the settings need a `group.id`, to keep offsets",
            ));
        }
        if topic.starts_with('^') {
            return Err(Error::invalid(
                "a source reads one topic; merge several sources",
            ));
        }
        config
            .set("enable.auto.offset.store", "false")
            .set("enable.auto.commit", "true")
            .set("enable.partition.eof", is_bounded.to_string());
        let refused = |cause| kafka_error(ErrorKind::Invalid, &cause);
        let consumer: BaseConsumer<C> = config.create_with_context(context).map_err(refused)?;
        consumer.subscribe(&[&topic]).map_err(refused)?;
        Ok(Self {
            consumer,
            topic,
            control,
            has_token: logs_in_by_token(&config),
            ended: is_bounded.then(HashSet::new),
        })
    }

    fn run(
        mut self,
        fetched: mpsc::Sender<Messages>,
        mut finished: mpsc::UnboundedReceiver<Offsets>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !fetched.is_closed() && !self.has_caught_up() {
            while let Ok(offsets) = finished.try_recv() {
                self.store(offsets);
            }
            let mut messages = Messages {
                topic: Arc::clone(&self.topic),
                list: Vec::new(),
                bytes: 0,
            };
            outcome = self.gather(&mut messages);
            if !messages.list.is_empty() {
                drop(fetched.blocking_send(messages));
            }
        }
        drop(fetched);
        while let Some(offsets) = finished.blocking_recv() {
            self.store(offsets);
        }
        outcome.and(self.commit())
    }

    fn gather(&mut self, messages: &mut Messages) -> Result<()> {
        while messages.list.len() < CHUNK_MESSAGES && messages.bytes < CHUNK_BYTES {
            let wait = messages.list.first().map_or(POLL, |_| Duration::ZERO);
            match self.consumer.poll(wait) {
                None => break,
                Some(Ok(message)) => {
                    if let Some(ended) = &mut self.ended {
                        ended.remove(&message.partition());
                    }
                    messages.add(&message);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    if let Some(ended) = &mut self.ended {
                        ended.insert(partition);
                    }
                }
                Some(Err(cause @ KafkaError::MessageConsumption(code)))
                    if is_recoverable(code) || (self.has_token && code == Code::Authentication) =>
                {
                    self.report(&cause);
                    break;
                }
                // This includes a batch that cannot be decompressed, which librdkafka would skip.
                Some(Err(cause)) => return Err(kafka_error(ErrorKind::Server, &cause)),
            }
        }
        Ok(())
    }

    fn has_caught_up(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| {
            let assigned = self.consumer.assignment().unwrap_or_default();
            let assigned = assigned.elements();
            !assigned.is_empty() && assigned.iter().all(|it| ended.contains(&it.partition()))
        })
    }

    fn store(&self, offsets: Offsets) {
        for (partition, offset) in offsets {
            let mut list = TopicPartitionList::new();
            let stored =
                (list.add_partition_offset(&self.topic, partition, Offset::Offset(offset)))
                    .and_then(|()| self.consumer.store_offsets(&list));
            // The partition has gone to another member, which reads these messages again.
            if let Err(error) = stored {
                tracing::debug!(%error, partition, "an offset was not stored");
            }
        }
    }

    fn commit(&self) -> Result<()> {
        match self.consumer.commit_consumer_state(CommitMode::Sync) {
            Ok(()) | Err(KafkaError::ConsumerCommit(Code::NoOffset)) => Ok(()),
            Err(cause @ KafkaError::ConsumerCommit(code)) if is_rebalance(code) => {
                self.report(&cause);
                Ok(())
            }
            Err(cause) => Err(kafka_error(ErrorKind::Server, &cause)
                .with_context("the last progress was not committed")),
        }
    }

    fn report(&self, cause: &KafkaError) {
        let error = kafka_error(ErrorKind::Transport, cause);
        (self.control).report(&error.with_context(format_args!("the topic {}", self.topic)));
    }
}

fn is_rebalance(code: Code) -> bool {
    matches!(
        code,
        Code::RebalanceInProgress
            | Code::UnknownMemberId
            | Code::IllegalGeneration
            | Code::AssignmentLost
            | Code::PollExceeded
    )
}

/// Whether librdkafka recovers from this by itself, and skips nothing.
fn is_recoverable(code: Code) -> bool {
    is_rebalance(code)
        || matches!(
            code,
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::NetworkException
                | Code::BrokerNotAvailable
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition
                | Code::WaitingForCoordinator
                | Code::CoordinatorLoadInProgress
                | Code::CoordinatorNotAvailable
                | Code::NotCoordinator
        )
}

struct Messages {
    topic: Arc<str>,
    list: Vec<Message>,
    bytes: usize,
}

struct Message {
    partition: i32,
    offset: i64,
    millis: Option<i64>,
    key: Bytes,
    payload: Bytes,
    headers: Vec<(String, Vec<u8>)>,
    has_unreadable_headers: bool,
}

impl Messages {
    fn add(&mut self, message: &BorrowedMessage<'_>) {
        // rdkafka panics on a header whose name is not UTF-8.
        let headers = catch_panic(|| {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            let owned = headers.map(|it| (it.key.into(), it.value.unwrap_or_default().into()));
            owned.collect::<Vec<(String, Vec<u8>)>>()
        });
        let copy = |bytes: Option<&[u8]>| Bytes::copy_from_slice(bytes.unwrap_or_default());
        let mut owned = Message {
            partition: message.partition(),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
            key: copy(message.key()),
            payload: copy(message.payload()),
            has_unreadable_headers: headers.is_err(),
            headers: headers.unwrap_or_default(),
        };
        if message.payload().is_none() {
            owned.headers.push((TOMBSTONE.into(), Vec::new()));
        }
        let header_bytes = owned.headers.iter().map(|it| it.0.len() + it.1.len());
        self.bytes += owned.key.len() + owned.payload.len() + header_bytes.sum::<usize>();
        self.list.push(owned);
    }
}

impl Records for Messages {
    fn len(&self) -> usize {
        self.list.len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn origin(&self, index: usize) -> Origin {
        Origin::Kafka {
            topic: self.topic.to_string(),
            partition: self.list[index].partition,
            offset: self.list[index].offset,
        }
    }

    // A topic that is made anew uses its offsets again, so they alone do not make an id.
    fn identity(&self, index: usize) -> Digest {
        let message = &self.list[index];
        let (partition, millis) = (message.partition.into(), message.millis.unwrap_or(-1));
        let place = [partition, message.offset, millis].map(i64::to_be_bytes);
        let topic = self.topic.as_bytes();
        let parts = [topic, place.as_flattened(), &message.key, &message.payload];
        parts.into_iter().fold(Digest::FORMAT_1, Digest::then)
    }

    fn payload(&self, index: usize) -> Bytes {
        self.list[index].payload.clone()
    }

    fn key(&self, index: usize) -> Bytes {
        self.list[index].key.clone()
    }

    fn event_time(&self, index: usize) -> Option<Timestamp> {
        let nanos = self.list[index].millis?.saturating_mul(NANOS_PER_MILLI);
        Some(Timestamp::from_nanos(nanos))
    }

    fn metadata(&self, index: usize) -> Vec<(&str, &[u8])> {
        let headers = self.list[index].headers.iter();
        headers.map(|(name, value)| (&**name, &**value)).collect()
    }
}
