//! The broker here is librdkafka's built-in cluster, not Apache Kafka.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use whitewater_client::Bytes;
use whitewater_connect::kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use whitewater_connect::kafka::rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use whitewater_connect::kafka::rdkafka::mocking::MockCluster;
use whitewater_connect::kafka::rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, Producer,
};
use whitewater_connect::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use whitewater_connect::kafka::rdkafka::{Message, Offset, TopicPartitionList};
use whitewater_connect::kafka::{ClientConfig, KafkaSink, KafkaSource};
use whitewater_connect::{FeedSink, FeedSource, Flow, Pipeline};

use crate::fixture::*;
use crate::kill::{Victim, kill_and_restart};

pub struct Kafka {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    partitions: i32,
}

pub fn producer_config(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers);
    config
}

pub fn consumer_config(servers: &str) -> ClientConfig {
    let mut config = producer_config(servers);
    // The group waits this long for a member that was killed.
    (config
        .set("group.id", "g")
        .set("session.timeout.ms", "3000"))
    .set("heartbeat.interval.ms", "200")
    .set("auto.commit.interval.ms", "50");
    config
}

impl Kafka {
    pub fn start(partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        for topic in ["in", "out"] {
            cluster.create_topic(topic, partitions, 1).unwrap();
        }
        Self {
            cluster,
            partitions,
        }
    }

    pub fn producing(&self) -> ClientConfig {
        producer_config(&self.cluster.bootstrap_servers())
    }

    pub fn consuming(&self) -> ClientConfig {
        consumer_config(&self.cluster.bootstrap_servers())
    }

    pub fn produce<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
        let producer: BaseProducer = self.producing().create().unwrap();
        for record in records {
            producer.send(record).unwrap();
        }
        producer.flush(MINUTE).unwrap();
    }

    pub fn produce_texts(&self, texts: &[String]) {
        let records = texts.iter().map(String::as_str);
        self.produce(records.map(|text| BaseRecord::to("in").key(text).payload(text)));
    }

    pub fn output(&self) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = (self.producing().set("group.id", "look"))
            .set("enable.auto.commit", "false")
            .create()
            .unwrap();
        let (mut all, mut count) = (TopicPartitionList::new(), 0);
        for partition in 0..self.partitions {
            all.add_partition_offset("out", partition, Offset::Beginning)
                .unwrap();
            count += consumer
                .fetch_watermarks("out", partition, MINUTE)
                .unwrap()
                .1;
        }
        consumer.assign(&all).unwrap();
        let next = |_| consumer.poll(MINUTE).unwrap().unwrap().detach();
        (0..count).map(next).collect()
    }

    fn output_numbers(&self) -> Vec<u32> {
        let number =
            |it: &OwnedMessage| it.payload_view::<str>().unwrap().unwrap().parse().unwrap();
        self.output().iter().map(number).collect()
    }

    pub fn committed(&self) -> Offset {
        let consumer: BaseConsumer = self.consuming().create().unwrap();
        let mut first = TopicPartitionList::new();
        first.add_partition("in", 0);
        consumer
            .committed_offsets(first, MINUTE)
            .unwrap()
            .elements()[0]
            .offset()
    }
}

#[tokio::test]
async fn kafka_to_feed_to_kafka_survives_kills() {
    if let Some(victim) = Victim::this_process() {
        let servers = victim.setting("servers");
        let source = KafkaSource::new(&consumer_config(servers), "in").until_caught_up();
        let sink = || KafkaSink::new(&producer_config(servers), "out");
        let out = |numbers: Flow<u32, u32>| numbers.sink(sink());
        return victim.play(|pipeline| pipeline.source(source), out).await;
    }
    let kafka = Kafka::start(3);
    kafka.produce_texts(&texts(0..8000));
    kill_and_restart(8000, &[("servers", &kafka.cluster.bootstrap_servers())]).await;
    let present = BTreeSet::from_iter(kafka.output_numbers());
    assert_eq!(present, BTreeSet::from_iter(0..8000));
}

#[tokio::test]
async fn keys_headers_times_and_tombstones_come_through_a_feed() {
    let (shop, kafka) = (Shop::start().await, Kafka::start(1));
    let (key, value) = ("trace", Some("t9"));
    let headers = OwnedHeaders::new().insert(Header { key, value });
    kafka.produce([
        BaseRecord::to("in")
            .key("a")
            .payload("1")
            .headers(headers)
            .timestamp(1234),
        BaseRecord::to("in").key("b").timestamp(1235),
        BaseRecord::to("in").key("c").payload("").timestamp(1236),
    ]);
    let feed = shop.feed("shop.middle").await;
    let (first, second) = (pipeline(), pipeline());
    let topic = KafkaSource::new(&kafka.consuming(), "in").until_caught_up();
    first.source(topic).sink(FeedSink::new(&feed));
    run(first).await.unwrap();
    let middle = second.source(FeedSource::reader(&feed, "r").until_caught_up());
    middle.sink(KafkaSink::new(&kafka.producing(), "out"));
    run(second).await.unwrap();

    let stored = shop.cluster.records("shop.middle").unwrap();
    let times = sorted(stored.iter().map(|record| record.event_time_ns));
    assert_eq!(times, [1_234_000_000, 1_235_000_000, 1_236_000_000]);
    let describe = |message: &OwnedMessage| {
        let text = |bytes: Option<&[u8]>| bytes.map(|it| it.escape_ascii().to_string());
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let headers: Vec<_> = headers
            .map(|it| (it.key, text(it.value).unwrap()))
            .collect();
        let (key, millis) = (
            text(message.key()).unwrap(),
            message.timestamp().to_millis(),
        );
        format!(
            "{key} {:?} {headers:?} {}",
            text(message.payload()),
            millis.unwrap()
        )
    };
    assert_eq!(
        sorted(kafka.output().iter().map(describe)),
        [
            r#"a Some("1") [("trace", "t9")] 1234"#,
            "b None [] 1235",
            r#"c Some("") [] 1236"#
        ]
    );
    assert_eq!(kafka.committed(), Offset::Offset(3));
}

#[tokio::test]
async fn the_offset_stops_at_a_bad_message_whatever_the_settings_say() {
    let kafka = Kafka::start(1);
    kafka.produce_texts(&["1", "2", "x", "4"].map(String::from));
    let mut config = kafka.consuming();
    config.set("enable.auto.offset.store", "true");
    let error = drain(KafkaSource::<Bytes, u32>::new(&config, "in")).await;
    assert_mentions(&error.unwrap_err().to_string(), &["offset 2 of in[0]"]);
    assert_eq!(kafka.committed(), Offset::Offset(2));
}

#[tokio::test]
async fn the_sink_outlasts_a_broker_that_is_down_and_keeps_its_order() {
    let (kafka, scratch) = (Kafka::start(1), Scratch::with_lines(0..500));
    let (pipeline, errors) = watched_pipeline();
    kafka.cluster.broker_down(1).unwrap();
    let mut config = kafka.producing();
    config.set("queue.buffering.max.messages", "100");
    let taken = Log::new();
    let log = taken.clone();
    let keyed = pipeline.source(scratch.numbers()).key_by(move |_| {
        log.push(());
        String::new()
    });
    keyed.sink(KafkaSink::new(&config, "out"));
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    eventually("a report", async || errors.len() > 0).await;
    eventually("a full queue", async || taken.len() > 100).await;
    tokio::time::sleep(300 * MILLISECOND).await;
    assert_eq!((taken.len(), handle.summary().events), (101, 0));

    kafka.cluster.broker_up(1).unwrap();
    running.await.unwrap().unwrap();
    assert_eq!(kafka.output_numbers(), Vec::from_iter(0..500));
    assert_eq!(kafka.output()[0].key(), None);
}

#[tokio::test]
async fn the_source_waits_for_a_broker_that_is_down() {
    let (kafka, (pipeline, errors), seen) = (Kafka::start(1), watched_pipeline(), Log::new());
    kafka.produce_texts(&texts(0..3));
    kafka.cluster.broker_down(1).unwrap();
    let topic = KafkaSource::<u32, u32>::new(&kafka.consuming(), "in");
    pipeline.source(topic.until_caught_up()).sink(seen.clone());
    let running = tokio::spawn(run(pipeline));
    eventually("a report", async || errors.len() > 0).await;
    kafka.cluster.broker_up(1).unwrap();
    running.await.unwrap().unwrap();
    assert_eq!(seen.get(), [0, 1, 2]);
}

#[tokio::test]
async fn a_message_that_is_too_large_is_a_bad_event() {
    let (kafka, scratch) = (Kafka::start(1), Scratch::with_lines([1, 2_000_000, 3]));
    let pipeline = pipeline().skip_bad_events();
    let keyed = pipeline
        .source(scratch.numbers())
        .key_by(|n| "k".repeat(n.value as usize));
    keyed.sink(KafkaSink::new(&kafka.producing(), "out"));
    assert_eq!(run(pipeline).await.unwrap().bad_events, 1);
    assert_eq!(kafka.output_numbers(), [1, 3]);
}

const TAKEN: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
const INVALID: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD;
const TOO_LARGE: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;

/// Produces the file's numbers under one key, to a broker that gives these answers in turn.
fn refusing(
    pipeline: &Pipeline,
    scratch: &Scratch,
    batch_size: &str,
    answers: &[RDKafkaRespErr],
) -> Kafka {
    let kafka = Kafka::start(1);
    kafka
        .cluster
        .request_errors(RDKafkaApiKey::Produce, answers);
    let mut config = kafka.producing();
    config
        .set("batch.num.messages", batch_size)
        .set("linger.ms", "300")
        .set("max.in.flight", "1");
    let keyed = pipeline.source(scratch.numbers()).key_by(|_| 0_u32);
    keyed.sink(KafkaSink::new(&config, "out"));
    kafka
}

#[tokio::test]
async fn a_message_that_the_broker_refuses_goes_by_the_policy_and_its_batch_is_written() {
    // The broker refuses each batch that holds 2: [1, 2, 3], then [2, 3], then [2].
    let answers = [INVALID, TAKEN, TOO_LARGE, INVALID];
    let (scratch, stopping) = (Scratch::with_lines(1..=3), pipeline());
    let kafka = refusing(&stopping, &scratch, "3", &answers);
    assert_mentions(
        &failure(stopping).await,
        &["/in:2", "the topic out", "InvalidRecord"],
    );
    assert_eq!(kafka.output_numbers(), [1]);
    assert_eq!(scratch.rest().await, [2, 3]);

    let shop = Shop::start().await;
    let lettering = pipeline().dead_letter(&shop.feed("shop.bad").await);
    for going_on in [pipeline().skip_bad_events(), lettering] {
        let scratch = Scratch::with_lines(1..=3);
        let kafka = refusing(&going_on, &scratch, "3", &answers);
        assert_eq!(run(going_on).await.unwrap().bad_events, 1);
        assert_eq!(kafka.output_numbers(), [1, 3]);
        assert_eq!(scratch.rest().await, [0; 0]);
    }
    assert_eq!(shop.payloads("shop.bad"), ["2"]);
}

#[tokio::test]
async fn a_line_that_the_sinks_error_names_is_noted() {
    let forbidden = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    for (answers, place) in [
        (&[forbidden][..], "/in:1"),
        (&[INVALID, forbidden], "/in:2"),
    ] {
        let (scratch, pipeline) = (Scratch::with_lines(1..=3), pipeline());
        let _kafka = refusing(&pipeline, &scratch, "1", answers);
        assert_mentions(&failure(pipeline).await, &[place]);
        assert!(scratch.names()[0].starts_with(".whitewater-"));
    }
}

#[tokio::test]
async fn the_source_outlasts_a_token_that_it_could_not_get() {
    let (kafka, (pipeline, errors), seen) = (Kafka::start(1), watched_pipeline(), Log::new());
    kafka.produce_texts(&texts(0..3));
    // Tokens need OpenSSL, so the broker gives the code that a failed refresh would.
    let no_token = RDKafkaRespErr::RD_KAFKA_RESP_ERR__AUTHENTICATION;
    (kafka.cluster).request_errors(RDKafkaApiKey::Fetch, &[no_token]);
    let mut config = kafka.consuming();
    config.set("sasl.mechanism", "OAUTHBEARER");
    let topic = KafkaSource::<u32, u32>::new(&config, "in").until_caught_up();
    pipeline.source(topic).sink(seen.clone());
    run(pipeline).await.unwrap();
    assert_eq!(seen.get(), [0, 1, 2]);
    assert_mentions(&errors.get().concat(), &["Authentication"]);
}

#[tokio::test]
async fn a_key_ends_on_its_last_value_after_a_refused_batch() {
    for (answers, written) in [
        (&[TOO_LARGE][..], &[2, 1, 2][..]),
        (&[TOO_LARGE, TAKEN, TOO_LARGE], &[2]),
    ] {
        let (scratch, pipeline) = (Scratch::with_lines(1..=2), pipeline().skip_bad_events());
        let kafka = refusing(&pipeline, &scratch, "1", answers);
        run(pipeline).await.unwrap();
        assert_eq!(kafka.output_numbers(), written);
    }
}

#[tokio::test]
async fn wrong_settings_are_named_without_their_values() {
    let kafka = Kafka::start(1);
    let error = async |config: &ClientConfig| {
        let source = KafkaSource::<Bytes, Bytes>::new(config, "in");
        format!("{:?}", drain(source).await.unwrap_err())
    };
    assert_mentions(&error(&kafka.producing()).await, &["`group.id`"]);
    let mistyped = error(kafka.consuming().set("sasl.pasword", "hunter2")).await;
    assert_mentions(&mistyped, &["`sasl.pasword`"]);
    assert!(!mistyped.contains("hunter2"));
}

const LOGIN: [(&str, &str); 4] = [
    ("security.protocol", "sasl_plaintext"),
    ("sasl.mechanism", "PLAIN"),
    ("sasl.username", "u"),
    ("sasl.password", "hunter2"),
];

/// The errors that end a source and a sink with these settings. Neither gets any event through.
async fn refusals(settings: &[(&str, &str)]) -> [String; 2] {
    let (kafka, scratch) = (Kafka::start(1), Scratch::with_lines([1]));
    kafka.produce_texts(&texts(0..1));
    let (mut consuming, mut producing) = (kafka.consuming(), kafka.producing());
    for (name, value) in settings {
        consuming.set(*name, *value);
        producing.set(*name, *value);
    }
    let source = KafkaSource::<Bytes, Bytes>::new(&consuming, "in").until_caught_up();
    let reading = format!("{:?}", drain(source).await.unwrap_err());

    let pipeline = pipeline().drain_timeout(100 * MILLISECOND);
    let keyed = pipeline.source(scratch.numbers()).key_by(|n| n.value);
    keyed.sink(KafkaSink::new(&producing, "out"));
    let writing = failure(pipeline).await;
    assert_eq!(scratch.rest().await, [1]);
    [reading, writing]
}

#[tokio::test]
async fn a_failed_login_ends_the_source_and_the_sink() {
    // The built-in cluster has no SASL, so it accepts no login.
    let [reading, writing] = refusals(&LOGIN).await;
    assert_mentions(&reading, &["the topic in", "Authentication"]);
    assert_mentions(&writing, &["the topic out", "mechanism PLAIN"]);
    assert!(!(reading + &writing).contains("hunter2"));
}

#[tokio::test]
async fn tls_that_is_not_built_in_is_refused_and_never_left_out() {
    for error in refusals(&[("security.protocol", "ssl")]).await {
        assert_mentions(&error, &["`security.protocol`", "OpenSSL"]);
    }
}

/// Plays a broker's part in a login for so many requests, and gives the last of them.
async fn hear_login(mut socket: TcpStream, requests: usize) -> Vec<u8> {
    let replies: [&[u8]; 3] = [
        // ApiVersions: it has SaslHandshake, ApiVersions and SaslAuthenticate.
        b"\0\0\x04\0\x11\0\0\0\x01\0\0\x12\0\0\0\x03\0\0\x24\0\0\0\0\0\0\0\0\0\0",
        b"\0\0\0\0\0\x01\0\x05PLAIN",
        b"\0\x3a\0\x0ewrong password\0\0\0\0",
    ];
    let mut request = Vec::new();
    for reply in &replies[..requests] {
        request.resize(socket.read_u32().await.unwrap() as usize, 0);
        socket.read_exact(&mut request).await.unwrap();
        let length = (reply.len() as u32 + 4).to_be_bytes();
        let framed = [&length, &request[4..8], reply].concat();
        socket.write_all(&framed).await.unwrap();
    }
    // It hangs up only when the client has its answer, and has gone on or given up.
    drop(socket.read_u32().await);
    request
}

#[tokio::test]
async fn the_sink_outlasts_a_login_that_is_cut_off_and_then_sends_its_password() {
    let broker = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = producer_config(&broker.local_addr().unwrap().to_string());
    config.extend(LOGIN.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let heard = tokio::spawn(async move {
        hear_login(broker.accept().await.unwrap().0, 1).await;
        hear_login(broker.accept().await.unwrap().0, 3).await
    });

    let (scratch, (pipeline, errors)) = (Scratch::with_lines([1]), watched_pipeline());
    let pipeline = pipeline.drain_timeout(100 * MILLISECOND);
    let keyed = pipeline.source(scratch.numbers()).key_by(|n| n.value);
    keyed.sink(KafkaSink::new(&config, "out"));
    assert_mentions(&failure(pipeline).await, &["wrong password"]);
    assert_mentions(&errors.get().concat(), &["handshake failed"]);
    assert!(heard.await.unwrap().ends_with(b"\0u\0hunter2"));
}
