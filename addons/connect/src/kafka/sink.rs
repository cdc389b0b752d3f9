//! A Kafka topic as a sink.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Map;
use rdkafka::client::{DefaultClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Header;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext};
use whitewater_client::{Codecs, Error, ErrorKind, Result, WwCodec};

use super::{NANOS_PER_MILLI, TOMBSTONE, kafka_error, with_defaults};
use crate::control::{Control, blocking, invalid};
use crate::sink::{Queue, deliver};
use crate::{Event, Flow, Sink};

const DEFAULTS: &[(&str, &str)] = &[
    // Retries keep their order, and every in-sync replica confirms.
    ("enable.idempotence", "true"),
    // An outage is retried for as long as it lasts.
    ("message.timeout.ms", "0"),
    ("queue.buffering.max.kbytes", "65536"),
    // A key goes to the partition that Java's producer would choose.
    ("partitioner", "murmur2_random"),
];
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(5);

/// Produces each event to a topic, with its metadata as headers. A replay produces it again.
///
/// An empty key is sent as null. So is an empty payload that is marked as a [`TOMBSTONE`].
#[must_use]
pub struct KafkaSink<K, V, C = DefaultClientContext> {
    config: ClientConfig,
    topic: String,
    codecs: Codecs<K, V>,
    context: C,
}

impl<K, V> KafkaSink<K, V> {
    /// Writes to `topic` with the types' own codecs.
    pub fn new(config: &ClientConfig, topic: impl Into<String>) -> Self
    where
        K: WwCodec,
        V: WwCodec,
    {
        Self::with_codecs(config, topic, Codecs::inferred())
    }

    /// Writes to `topic` with codecs of your choice.
    pub fn with_codecs(
        config: &ClientConfig,
        topic: impl Into<String>,
        codecs: Codecs<K, V>,
    ) -> Self {
        Self {
            config: with_defaults(config, DEFAULTS),
            topic: topic.into(),
            codecs,
            context: DefaultClientContext,
        }
    }

    /// Sets librdkafka's callbacks, as for OAUTHBEARER tokens or statistics.
    pub fn context<C: ClientContext>(self, context: C) -> KafkaSink<K, V, C> {
        KafkaSink {
            config: self.config,
            topic: self.topic,
            codecs: self.codecs,
            context,
        }
    }
}

impl<K, V, C> Sink<K, V> for KafkaSink<K, V, C>
where
    K: Send + Sync + 'static,
    V: Send + Sync + 'static,
    C: ClientContext + 'static,
{
    async fn run(self, events: Flow<K, V>) -> Result<()> {
        if self.topic.is_empty() || self.topic.contains('\0') {
            return Err(invalid(format_args!("{:?} is not a topic", self.topic)));
        }
        let destination = format!("the topic {}", self.topic);
        let producer = self.config.create_with_context(Watchful {
            inner: self.context,
            control: Arc::clone(&events.control),
            destination: destination.clone(),
        });
        let topic = Topic {
            producer: producer.map_err(|cause| kafka_error(ErrorKind::Invalid, &cause))?,
            name: self.topic,
            codecs: self.codecs,
        };
        let outcome = deliver(events, &topic, &destination).await;
        // Dropping a producer waits for its threads.
        blocking(move || {
            drop(topic);
            outcome
        })
        .await
    }
}

impl<K, V, C> fmt::Debug for KafkaSink<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaSink").field(&self.topic).finish()
    }
}

/// The producer reconnects for ever, and tells only its context why.
struct Watchful<C> {
    inner: C,
    control: Arc<Control>,
    destination: String,
}

impl<C: ClientContext> ClientContext for Watchful<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn error(&self, cause: KafkaError, reason: &str) {
        let error = |kind| Error::new(kind, reason).with_context(&self.destination);
        match cause.rdkafka_error_code() {
            Some(
                RDKafkaErrorCode::Authentication
                | RDKafkaErrorCode::SaslAuthenticationFailed
                | RDKafkaErrorCode::SSL,
            ) => self.control.fail(error(ErrorKind::Server)),
            _ => self.control.report(&error(ErrorKind::Transport)),
        }
        self.inner.error(cause, reason);
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.inner.log(level, facility, message);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.inner.stats_raw(statistics);
    }

    fn generate_oauth_token(
        &self,
        config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.inner.generate_oauth_token(config)
    }
}

struct Topic<K, V, C: ClientContext + 'static> {
    producer: FutureProducer<C>,
    name: String,
    codecs: Codecs<K, V>,
}

type Report = <DeliveryFuture as Future>::Output;

impl<K, V, C> Queue<K, V> for Topic<K, V, C>
where
    K: Sync + 'static,
    V: Sync + 'static,
    C: ClientContext,
{
    type Confirmation = Map<DeliveryFuture, fn(Report) -> Result<()>>;

    async fn submit(&self, event: &Event<K, V>) -> Result<Self::Confirmation> {
        let (mut key, mut payload) = (Vec::new(), Vec::new());
        self.codecs.key().encode(&event.key, &mut key)?;
        self.codecs.value().encode(&event.value, &mut payload)?;
        let mut record = FutureRecord::to(&self.name);
        record.key = Some(&key).filter(|key| !key.is_empty());
        record.payload = Some(&payload);
        // librdkafka takes 0 for the present, and Kafka has no times before it.
        let time = event.time_under(&self.codecs)?;
        record.timestamp = time.map(|time| (time.as_nanos() / NANOS_PER_MILLI).max(1));

        let carried = event.metadata_under(&self.codecs)?;
        let mut add_header = |key: &str, value: &[u8]| {
            if key != TOMBSTONE {
                let headers = record.headers.take().unwrap_or_default();
                let value = Some(value);
                record.headers = Some(headers.insert(Header { key, value }));
            } else if payload.is_empty() {
                record.payload = None;
            }
        };
        self.codecs.metadata(&event.value, &mut add_header)?;
        for (name, value) in carried {
            add_header(name, value);
        }

        loop {
            let (cause, unsent) = match self.producer.send_result(record) {
                Ok(delivery) => return Ok(delivery.map(confirmed as fn(_) -> _)),
                Err(refusal) => refusal,
            };
            let kind = match cause.rdkafka_error_code() {
                Some(RDKafkaErrorCode::QueueFull) => {
                    record = unsent;
                    tokio::time::sleep(FULL_QUEUE_PAUSE).await;
                    continue;
                }
                Some(RDKafkaErrorCode::MessageSizeTooLarge) => ErrorKind::Invalid,
                _ => ErrorKind::Server,
            };
            return Err(kafka_error(kind, &cause));
        }
    }
}

fn confirmed(report: Report) -> Result<()> {
    let cause = match report {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err((cause, _))) => cause,
        Err(_) => KafkaError::Canceled,
    };
    Err(kafka_error(ErrorKind::Server, &cause))
}
