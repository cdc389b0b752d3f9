//! rdkafka, on librdkafka's built-in cluster.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Producer,
    ProducerContext,
};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::process::cpu_per_record;
use crate::workload::{Outstanding, Tally, Workload};

/// One partition gives a producer its largest batches.
const WRITE_TOPIC: &str = "write";
const READ_TOPIC: &str = "read";
/// The built-in cluster keeps 5 MiB of each partition, so what is read is spread over many.
const READ_PARTITIONS: i32 = 256;
const PARTITION_BYTES: usize = 3 << 20;
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the built-in cluster while `run` does.
pub fn serve(run: fn(&str) -> Result<()>) -> Result<()> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic(WRITE_TOPIC, 1, 1)?;
    cluster.create_topic(READ_TOPIC, READ_PARTITIONS, 1)?;
    run(&cluster.bootstrap_servers())
}

fn config(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address);
    config
}

fn producer_config(address: &str) -> ClientConfig {
    let mut config = config(address);
    config
        .set("enable.idempotence", "true")
        .set("linger.ms", "5");
    config
}

pub(super) async fn write(address: &str, workload: &Workload) -> Result<f64> {
    let producer: FutureProducer = producer_config(address).create()?;
    producer
        .client()
        .fetch_metadata(Some(WRITE_TOPIC), HANG_TIMEOUT)?;
    cpu_per_record(workload.size.records, async {
        let mut receipts = Outstanding::new(workload.size.peer_outstanding());
        for (key, payload) in workload.records() {
            let record = FutureRecord::to(WRITE_TOPIC)
                .key(&key[..])
                .payload(&payload[..]);
            let delivery = producer.send_result(record).map_err(|(error, _)| error)?;
            receipts
                .push(async { anyhow::Ok(delivery.await?.map_err(|(error, _)| error)?) })
                .await?;
        }
        receipts.finish().await
    })
    .await
}

#[derive(Default)]
struct CountDelivered(AtomicUsize);

impl ClientContext for CountDelivered {}

impl ProducerContext for CountDelivered {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_ok().into(), Relaxed);
    }
}

pub(super) async fn write_with_callbacks(address: &str, workload: &Workload) -> Result<f64> {
    let producer = producer_config(address).create_with_context(CountDelivered::default())?;
    cpu_per_record(workload.size.records, async {
        produce(&producer, WRITE_TOPIC, workload, |_| 0)
    })
    .await
}

fn produce(
    producer: &BaseProducer<CountDelivered>,
    topic: &str,
    workload: &Workload,
    partition_of: impl Fn(usize) -> i32,
) -> Result<()> {
    let delivered = || producer.context().0.load(Relaxed);
    // A poll with a timeout spins through its last millisecond.
    let take_reports = || {
        let before = delivered();
        producer.poll(Duration::ZERO);
        if delivered() == before {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    let outstanding = workload.size.peer_outstanding();
    for (sent, (key, payload)) in workload.records().enumerate() {
        let record = BaseRecord::to(topic)
            .key(&key[..])
            .payload(&payload[..])
            .partition(partition_of(sent));
        producer.send(record).map_err(|(error, _)| error)?;
        while sent - delivered().min(sent) >= outstanding {
            take_reports();
        }
    }
    while producer.in_flight_count() > 0 {
        take_reports();
    }
    ensure!(
        delivered() == workload.size.records,
        "only {} records were delivered",
        delivered()
    );
    Ok(())
}

pub(super) async fn read(address: &str, workload: &Workload) -> Result<f64> {
    let size = workload.size;
    let per_partition = PARTITION_BYTES / (size.payload_bytes + 32);
    let partition_of = |index: usize| (index / per_partition) as i32;
    let producer = producer_config(address).create_with_context(CountDelivered::default())?;
    produce(&producer, READ_TOPIC, workload, partition_of)?;
    drop(producer);

    let consumer: BaseConsumer = config(address)
        .set("group.id", "bench")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "10")
        // Fetches of this size cost less CPU than the default 50 MiB.
        .set("fetch.max.bytes", "2097152")
        .set("queued.max.messages.kbytes", "8192")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..=partition_of(size.records - 1) {
        partitions.add_partition_offset(READ_TOPIC, partition, Offset::Offset(0))?;
    }
    consumer.fetch_metadata(Some(READ_TOPIC), HANG_TIMEOUT)?;
    cpu_per_record(size.records, async {
        consumer.assign(&partitions)?;
        let mut tally = Tally::new(size);
        while !tally.is_complete() {
            let message = consumer.poll(HANG_TIMEOUT).context("no record came")??;
            tally.touch(message.payload().unwrap_or_default());
        }
        consumer.commit_consumer_state(CommitMode::Sync)?;
        tally.check()
    })
    .await
}
