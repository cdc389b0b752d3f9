//! Groups that rebalance, sinks that are slow, and what Kafka has and a Feed lacks.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use whitewater_client::codec::{Codecs, Json, Utf8};
use whitewater_client::{BoxError, Bytes};
use whitewater_connect::kafka::rdkafka::Message;
use whitewater_connect::kafka::rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use whitewater_connect::kafka::rdkafka::producer::BaseRecord;
use whitewater_connect::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use whitewater_connect::kafka::rdkafka::{Offset, TopicPartitionList};
use whitewater_connect::kafka::{ClientConfig, KafkaSink, KafkaSource};
use whitewater_connect::{FeedSink, FeedSource, Optional, Pipeline, StoreSink};

use crate::fixture::*;
use crate::kafka::{Kafka, consumer_config};
use crate::kill::{Victim, start_victim};

#[tokio::test]
async fn a_replica_writes_nothing_of_a_partition_that_it_has_lost() {
    let rebalance = async |strategy: &str| {
        let kafka = Kafka::start(4);
        let (keys, values) = (texts(0..4), texts(0..300));
        kafka.produce(values.iter().flat_map(|value| {
            let record = move |(partition, key): (i32, _)| {
                (BaseRecord::to("in").partition(partition))
                    .key(key)
                    .payload(value.as_str())
            };
            (0..).zip(keys.iter().map(String::as_str)).map(record)
        }));
        let mut config = kafka.consuming();
        config.set("partition.assignment.strategy", strategy);
        // Each write as its replica, key and value.
        let writes = Log::new();
        let replica = |name: char, pace: Log<Duration>| {
            let (pipeline, writes) = (pipeline().drain_timeout(2000 * MILLISECOND), writes.clone());
            let slow = pipeline.source(KafkaSource::<u32, u32>::new(&config, "in"));
            (slow.map_async(1, move |value| {
                let pause = pace.get().pop().unwrap_or_default();
                async move {
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                    Ok::<_, BoxError>(value)
                }
            }))
            .edit(move |event| writes.push((name, event.key, event.value)))
            .discard();
            (pipeline.handle(), tokio::spawn(run(pipeline)))
        };
        let pace = Log::new();
        pace.push(200 * MILLISECOND);
        let old = replica('a', pace.clone());
        eventually("a backlog at work", async || writes.len() > 0).await;
        let new = replica('b', Log::new());
        let has_ended = |name, count| {
            let ends = writes
                .get()
                .into_iter()
                .filter(|it| (it.0, it.2) == (name, 299));
            ends.count() >= count
        };
        eventually("the new replica's half", async || has_ended('b', 2)).await;
        pace.push(Duration::ZERO);
        eventually("the old replica's half", async || has_ended('a', 2)).await;
        for (handle, running) in [old, new] {
            handle.stop();
            running.await.unwrap().unwrap();
        }
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for (name, key, value) in writes.get() {
            by_key.entry(key).or_default().push((name, value));
        }
        assert_eq!(by_key.len(), 4);
        for (key, writes) in by_key {
            assert!(
                writes.is_sorted_by_key(|it| it.0),
                "{strategy}: a wrote {key} after b"
            );
            let mut values = sorted(writes.iter().map(|it| it.1));
            values.dedup();
            assert_eq!((values.len(), writes.last().unwrap().1), (300, 299));
        }
    };
    tokio::join!(rebalance("range"), rebalance("cooperative-sticky"));
}

#[tokio::test]
async fn a_slow_sink_stays_in_its_group() {
    // More than the window, and the built-in cluster keeps 5 MiB of each partition.
    let kafka = Kafka::start(8);
    let values = Vec::from_iter((0..240).map(|n| format!("{n}{}", " ".repeat(100_000))));
    let records = (0..8).cycle().zip(&values);
    kafka.produce(records.map(|(turn, it)| BaseRecord::to("in").partition(turn).payload(&**it)));
    let mut config = kafka.consuming();
    config.set("max.poll.interval.ms", "3000");
    let ((pipeline, errors), seen, mut pause) = (watched_pipeline(), Log::new(), 5000);
    (pipeline.source(KafkaSource::<Bytes, String>::new(&config, "in").until_caught_up()))
        .map_async(1, move |text| {
            let pause = std::mem::take(&mut pause) * MILLISECOND;
            async move {
                tokio::time::sleep(pause).await;
                text.trim().parse::<u32>()
            }
        })
        .sink(seen.clone());
    run(pipeline).await.unwrap();
    assert_eq!(errors.get(), [""; 0]);
    assert_eq!(sorted(seen.get()), Vec::from_iter(0..240));
}

#[tokio::test]
async fn null_keys_and_tombstones_pass_through_the_manuals_mirror() {
    let (shop, kafka) = (Shop::start().await, Kafka::start(1));
    kafka.produce([BaseRecord::to("in").payload("1"), BaseRecord::to("in")]);
    let feed = shop.feed("shop.middle").await;
    let (first, second) = (pipeline(), pipeline());
    let topic = KafkaSource::new(&kafka.consuming(), "in").until_caught_up();
    first.source(topic).sink(FeedSink::new(&feed));
    run(first).await.unwrap();
    let middle = second.source(FeedSource::reader(&feed, "r").until_caught_up());
    middle.sink(KafkaSink::new(&kafka.producing(), "out"));
    run(second).await.unwrap();

    let output = kafka.output();
    let output = output
        .iter()
        .map(|it| (it.key(), it.payload(), it.headers().is_some()));
    assert_eq!(
        Vec::from_iter(output),
        [(None, Some(&b"1"[..]), false), (None, None, false)]
    );
}

#[tokio::test]
async fn a_tombstone_deletes_in_a_store() {
    let (shop, kafka) = (Shop::start().await, Kafka::start(1));
    kafka.produce([
        BaseRecord::to("in").key("a").payload("1"),
        BaseRecord::to("in").key("a"),
        BaseRecord::to("in").key("b").payload(""),
    ]);
    let store = shop.client.store::<String, String>("shop.rows").unwrap();
    store.declare().await.unwrap();
    let pipeline = pipeline();
    let topic = KafkaSource::new(&kafka.consuming(), "in").until_caught_up();
    pipeline.source(topic).sink(StoreSink::new(&store));
    run(pipeline).await.unwrap();
    store.barrier().await.unwrap();
    assert_eq!(store.find("a").await.unwrap(), None);
    assert_eq!(store.find("b").await.unwrap(), Some(String::new()));
}

#[tokio::test]
async fn a_tombstone_deletes_a_value_that_cannot_be_empty() {
    let (shop, kafka) = (Shop::start().await, Kafka::start(1));
    let records = [("a", Some("1")), ("b", Some("2")), ("a", None)];
    kafka.produce(records.map(|(key, payload)| BaseRecord {
        payload,
        ..BaseRecord::to("in").key(key)
    }));
    let store = shop.client.store::<String, u32>("shop.rows").unwrap();
    store.declare().await.unwrap();
    let (pipeline, codecs) = (pipeline(), Codecs::new(Utf8, Optional(Json)));
    let topic = KafkaSource::with_codecs(&kafka.consuming(), "in", codecs).until_caught_up();
    pipeline.source(topic).sink(StoreSink::optional(&store));
    run(pipeline).await.unwrap();
    store.barrier().await.unwrap();
    assert_eq!(
        (
            store.find("a").await.unwrap(),
            store.find("b").await.unwrap()
        ),
        (None, Some(2))
    );
}

#[tokio::test]
async fn a_replica_that_was_frozen_past_its_session_starts_nothing_more() {
    if let Some(victim) = Victim::this_process() {
        let (pipeline, log) = (
            Pipeline::new("test").unwrap(),
            victim.setting("log").to_owned(),
        );
        let topic = KafkaSource::<u32, u32>::new(&consumer_config(victim.setting("servers")), "in");
        let note = move |n| {
            let mut log = std::fs::File::options().append(true).open(&log).unwrap();
            std::io::Write::write_all(&mut log, format!("{n}\n").as_bytes()).unwrap();
            async {
                tokio::time::sleep(50 * MILLISECOND).await;
                Ok::<_, BoxError>(())
            }
        };
        pipeline.source(topic).map_async(1, note).discard();
        pipeline.run().await.unwrap();
        return;
    }
    let (shop, kafka, log) = (
        Shop::start().await,
        Kafka::start(1),
        Scratch::with_lines([0; 0]),
    );
    kafka.produce_texts(&texts(0..900));
    let (servers, path) = (kafka.cluster.bootstrap_servers(), log.path("in"));
    let victim = start_victim(
        &shop,
        &[("servers", &*servers), ("log", path.to_str().unwrap())].into(),
    );
    let signal = |signal| kill(Pid::from_raw(victim.id().unwrap() as i32), signal).unwrap();
    let started = || log.read("in").lines().count();
    eventually("a backlog at work", async || started() > 0).await;
    signal(Signal::SIGSTOP);
    let all = drain(KafkaSource::<u32, u32>::new(&kafka.consuming(), "in").until_caught_up());
    assert_eq!(all.await.unwrap().len(), 900);

    let before = started();
    signal(Signal::SIGCONT);
    kafka.produce_texts(&texts(900..901));
    eventually("the next message", async || {
        log.read("in").ends_with("900\n")
    })
    .await;
    // The freeze may have struck between the check of an event and its note.
    assert!(
        (1..=2).contains(&(started() - before)),
        "{}",
        log.read("in")
    );
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn an_upsert_that_waited_for_a_lock_is_not_committed_after_its_partition_has_gone() {
    use crate::postgres::Database;

    let (kafka, database) = (
        Kafka::start(1),
        Database::with("CREATE TABLE t (n int8)").await,
    );
    kafka.produce_texts(&texts(0..3));
    let holder = database
        .begin("SELECT pg_advisory_xact_lock(hashtext(current_schema))")
        .await;
    let ((pipeline, errors), revocations) = (watched_pipeline(), Log::new());
    let (pipeline, log) = (
        pipeline.drain_timeout(1000 * MILLISECOND),
        revocations.clone(),
    );
    let topic = KafkaSource::<u32, u32>::new(&kafka.consuming(), "in");
    let topic = topic.on_rebalance(move |it| log.push(format!("{it:?}")));
    let blocked = "INSERT INTO t SELECT $1 FROM pg_advisory_xact_lock(hashtext(current_schema))";
    pipeline.source(topic).sink(database.sink(blocked));
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    eventually("the lock", async || errors.get().concat().contains("lock")).await;

    let rebalance = RDKafkaRespErr::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    (kafka.cluster).request_errors(RDKafkaApiKey::Heartbeat, &[rebalance]);
    eventually("the handover", async || {
        errors.get().concat().contains("revoked")
    })
    .await;
    holder.batch_execute("COMMIT").await.unwrap();
    // This member gets the partition back, and so is the new owner too.
    eventually("the messages again", async || handle.summary().events >= 3).await;
    handle.stop();
    running.await.unwrap().unwrap();
    assert_eq!(database.numbers().await, [0, 1, 2]);
    assert_mentions(&revocations.get()[1], &["Revoke"]);
}

/// A topic whose retention has overtaken the group.
fn overtaken() -> Kafka {
    let kafka = Kafka::start(1);
    kafka.produce_texts(&vec!["x".repeat(100_000); 80]);
    let consumer: BaseConsumer = kafka.consuming().create().unwrap();
    let mut first = TopicPartitionList::new();
    first
        .add_partition_offset("in", 0, Offset::Offset(1))
        .unwrap();
    consumer.commit(&first, CommitMode::Sync).unwrap();
    kafka
}

#[tokio::test]
async fn messages_lost_to_retention_end_the_pipeline_unless_the_user_chose_a_reset() {
    let read = async |reset: Option<&str>| {
        let (kafka, (pipeline, errors), seen) = (overtaken(), watched_pipeline(), Log::new());
        let mut config = kafka.consuming();
        config.extend(reset.map(|it| ("auto.offset.reset".to_owned(), it.to_owned())));
        let topic = KafkaSource::<Bytes, Bytes>::new(&config, "in").until_caught_up();
        pipeline.source(topic).sink(seen.clone());
        let outcome = run(pipeline).await;
        assert_mentions(&errors.get().concat(), &["lost", "in [0]", "offset 1"]);
        (
            outcome.map_err(|it| it.to_string()),
            seen.len(),
            kafka.committed(),
        )
    };
    let (ended, skipped) = tokio::join!(read(None), read(Some("earliest")));
    assert_mentions(&ended.0.unwrap_err(), &["lost", "auto.offset.reset"]);
    assert_eq!((ended.1, ended.2), (0, Offset::Offset(1)));
    assert!(skipped.0.is_ok() && (1..79).contains(&skipped.1));
    assert_eq!(skipped.2, Offset::Offset(80));
}

#[tokio::test]
async fn a_refused_commit_is_reported_and_one_that_cannot_pass_ends_the_pipeline() {
    let refuse = async |answer, is_final: bool| {
        let (kafka, (pipeline, errors)) = (Kafka::start(1), watched_pipeline());
        kafka.produce_texts(&texts(0..3));
        (kafka.cluster).request_errors(RDKafkaApiKey::OffsetCommit, &[answer]);
        (pipeline.source(KafkaSource::<u32, u32>::new(&kafka.consuming(), "in"))).discard();
        let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
        eventually("a report", async || errors.len() > 0).await;
        assert_mentions(&errors.get()[0], &["commit"]);
        if !is_final {
            handle.stop();
        }
        assert_eq!(running.await.unwrap().is_err(), is_final);
    };
    tokio::join!(
        refuse(
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE,
            false
        ),
        refuse(
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED,
            true
        ),
    );
}

#[tokio::test]
async fn a_users_setting_wins_over_our_default_under_any_of_its_names() {
    let kafka = Kafka::start(1);
    kafka.cluster.broker_down(1).unwrap();
    let times_out = async |mut config: ClientConfig, name: &str| {
        let (scratch, pipeline) = (Scratch::with_lines([1]), pipeline());
        let keyed = pipeline.source(scratch.numbers()).key_by(|n| n.value);
        keyed.sink(KafkaSink::new(config.set(name, "50"), "out"));
        assert_mentions(&failure(pipeline).await, &["MessageTimedOut"]);
    };
    // The order in which settings are applied differs from one client to the next.
    let names = ["delivery.timeout.ms", "topic.message.timeout.ms"].repeat(6);
    futures_util::future::join_all(names.iter().map(|it| times_out(kafka.producing(), it))).await;
}
