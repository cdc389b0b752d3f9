//! A Kafka topic as a sink.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::client::{DefaultClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Header;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext};
use whitewater_client::codec::Codecs;
use whitewater_client::{Error, ErrorKind, Result, WwCodec};

use super::refusal::{self, Resend, Unsettled};
use super::{NANOS_PER_MILLI, NULL_KEY, TOMBSTONE, kafka_error, logs_in_by_token, with_defaults};
use crate::control::{Control, blocking};
use crate::sink::{Answered, Delivered, Queue, StallReporter, deliver, is_bad_event};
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
/// librdkafka gives a connection that is lost early in a login the code of a refusal.
const LOGIN_CUT_OFF: &str = "handshake failed: Local: ";
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(5);

/// Produces each event to a topic, with its metadata as headers. A replay produces it again.
///
/// An empty key is sent as null. So are a Feed's stand-in for a [`NULL_KEY`], and an empty payload
/// that is marked as a [`TOMBSTONE`].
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
            return Err(Error::invalid(format!("{:?} is not a topic", self.topic)));
        }
        let destination = format!("the topic {}", self.topic);
        let producer = self.config.create_with_context(ReportingContext {
            inner: self.context,
            has_token: logs_in_by_token(&self.config),
            control: Arc::clone(&events.control),
            destination: destination.clone(),
        });
        let topic = Topic {
            producer: producer.map_err(|cause| kafka_error(ErrorKind::Invalid, &cause))?,
            name: self.topic,
            codecs: self.codecs,
            control: Arc::clone(&events.control),
            destination,
        };
        let outcome = deliver(events, &topic, &topic.destination).await;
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
struct ReportingContext<C> {
    inner: C,
    has_token: bool,
    control: Arc<Control>,
    destination: String,
}

impl<C: ClientContext> ClientContext for ReportingContext<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn error(&self, cause: KafkaError, reason: &str) {
        let error = |kind| Error::new(kind, reason).with_context(&self.destination);
        let is_refusal = match cause.rdkafka_error_code() {
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SaslAuthenticationFailed) => {
                !self.has_token
            }
            code => code == Some(RDKafkaErrorCode::SSL),
        };
        if is_refusal && !reason.contains(LOGIN_CUT_OFF) {
            self.control.fail(error(ErrorKind::Server));
        } else {
            self.control.report(&error(ErrorKind::Transport));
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
    control: Arc<Control>,
    destination: String,
}

/// An encoded event, which is kept in case its batch is refused for another's sake.
pub(super) struct Outgoing {
    pub key: Option<Vec<u8>>,
    payload: Option<Vec<u8>>,
    millis: Option<i64>,
    headers: Vec<(String, Vec<u8>)>,
}

impl<K: 'static, V: 'static, C: ClientContext> Topic<K, V, C> {
    fn encode(&self, event: &Event<K, V>) -> Result<Outgoing> {
        let (mut key, mut payload) = (Vec::new(), Vec::new());
        self.codecs.key().encode(&event.key, &mut key)?;
        self.codecs.value().encode(&event.value, &mut payload)?;
        let time = event.time_to_write(&self.codecs)?;

        let (mut headers, mut is_tombstone) = (Vec::new(), false);
        let mut add_header = |name: &str, value: &[u8]| match name {
            TOMBSTONE => is_tombstone = payload.is_empty(),
            NULL_KEY if key == NULL_KEY.as_bytes() => key.clear(),
            NULL_KEY => {}
            _ => headers.push((name.to_owned(), value.to_owned())),
        };
        self.codecs.metadata(&event.value, &mut add_header)?;
        for (name, value) in event.metadata_to_write(&self.codecs)? {
            add_header(name, value);
        }
        Ok(Outgoing {
            key: Some(key).filter(|key| !key.is_empty()),
            payload: (!is_tombstone).then_some(payload),
            // librdkafka takes 0 for the present, and Kafka has no times before it.
            millis: time.map(|time| (time.as_nanos() / NANOS_PER_MILLI).max(1)),
            headers,
        })
    }

    async fn produce(&self, message: &Outgoing) -> Result<DeliveryFuture> {
        let mut record = FutureRecord::to(&self.name);
        (record.key, record.payload) = (message.key.as_ref(), message.payload.as_ref());
        record.timestamp = message.millis;
        for (key, value) in &message.headers {
            let (headers, value) = (record.headers.take(), Some(value));
            let headers = headers.unwrap_or_default();
            record.headers = Some(headers.insert(Header { key, value }));
        }
        loop {
            match self.producer.send_result(record) {
                Ok(delivery) => return Ok(delivery),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => {
                    record = unsent;
                }
                Err((cause, _)) => return Err(not_produced(&cause)),
            }
            tokio::time::sleep(FULL_QUEUE_PAUSE).await;
        }
    }
}

impl<K: Sync + 'static, V: Sync + 'static, C: ClientContext> Queue<K, V> for Topic<K, V, C> {
    type Confirmation = Sent;

    async fn submit(&self, event: &Event<K, V>) -> Result<Sent> {
        let message = self.encode(event)?;
        let delivery = self.produce(&message).await?;
        Ok(Sent { message, delivery })
    }

    fn can_settle(error: &Error) -> bool {
        is_bad_event(error)
    }

    async fn settle(&self, answered: Vec<Answered<Sent>>) -> Result<()> {
        let queue = (answered.into_iter())
            .map(|(envelope, sent, outcome)| {
                Unsettled::new(envelope, sent.message, outcome.map(drop))
            })
            .collect::<Result<_>>()?;
        refusal::settle(queue, self, &self.destination).await
    }
}

impl<K: 'static, V: 'static, C: ClientContext> Resend for Topic<K, V, C> {
    async fn resend(&self, messages: Vec<&Outgoing>) -> Result<Vec<Result<()>>> {
        let (mut deliveries, mut outcomes) = (Vec::new(), Vec::new());
        for message in messages {
            deliveries.push(self.produce(message).await?);
        }
        let mut stall = StallReporter::new(&self.destination, &self.control);
        for delivery in deliveries {
            outcomes.push(confirmed(stall.until(delivery).await));
        }
        Ok(outcomes)
    }
}

struct Sent {
    message: Outgoing,
    delivery: DeliveryFuture,
}

impl Future for Sent {
    type Output = Result<Delivered>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.delivery
            .poll_unpin(context)
            .map(confirmed)
            .map_ok(|()| Delivered::Written)
    }
}

fn confirmed(report: <DeliveryFuture as Future>::Output) -> Result<()> {
    match report {
        Ok(Ok(_)) => Ok(()),
        Ok(Err((cause, _))) => Err(not_produced(&cause)),
        Err(_) => Err(not_produced(&KafkaError::Canceled)),
    }
}

/// `Invalid` if it is about the message, or about another in its batch.
fn not_produced(cause: &KafkaError) -> Error {
    let kind = match cause.rdkafka_error_code() {
        Some(
            RDKafkaErrorCode::MessageSizeTooLarge
            | RDKafkaErrorCode::MessageBatchTooLarge
            | RDKafkaErrorCode::InvalidTimestamp
            | RDKafkaErrorCode::InvalidRecord
            | RDKafkaErrorCode::InvalidDifferentRecord,
        ) => ErrorKind::Invalid,
        _ => ErrorKind::Server,
    };
    kafka_error(kind, cause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pipeline;

    // librdkafka has tokens only with OpenSSL, so this plays its part.
    #[test]
    fn a_failed_refresh_of_a_token_is_an_outage() {
        let (reports, reported) = std::sync::mpsc::channel();
        let report = move |error: &Error| reports.send(error.to_string()).unwrap();
        let pipeline = Pipeline::new("test").unwrap().on_error(report);
        let context = ReportingContext {
            inner: DefaultClientContext,
            has_token: logs_in_by_token(ClientConfig::new().set("sasl.mechanisms", "OAUTHBEARER")),
            control: Arc::clone(&pipeline.control),
            destination: "the topic out".into(),
        };
        let reason = "Failed to acquire SASL OAUTHBEARER token: timed out";
        context.error(KafkaError::Global(RDKafkaErrorCode::Authentication), reason);
        assert!(!pipeline.control.is_stopping());
        assert!(reported.try_recv().unwrap().contains(reason));
    }
}
