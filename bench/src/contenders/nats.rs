//! async-nats, on `nats-server` with a JetStream stream in memory.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{Config, StorageType};
use async_nats::{Subject, jetstream};
use futures_util::{StreamExt, TryStreamExt};

use crate::process::cpu_per_record;
use crate::scenario::{self, BACKLOG, HANDLERS, Handlers};
use crate::workload::{Outstanding, RETAINED_BYTES, Tally, Workload};

const WRITE_STREAM: &str = "write";
const READ_STREAM: &str = "read";
/// How many records are pulled at a time, and covered by one ack.
const BATCH: usize = 1000;

/// Runs `nats-server` on a free loopback port while `run` does.
pub fn serve(run: fn(&str) -> Result<()>) -> Result<()> {
    let store = tempfile::tempdir()?;
    let mut server = Command::new("nats-server")
        .args([
            "--addr",
            "127.0.0.1",
            "--port",
            "-1",
            "--jetstream",
            "--store_dir",
        ])
        .arg(store.path())
        .stderr(Stdio::piped())
        .spawn()
        .context("nats-server must be on the PATH")?;
    let mut log = BufReader::new(server.stderr.take().context("no log")?)
        .lines()
        .map_while(Result::ok);
    let address =
        log.find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned()));
    std::thread::spawn(move || log.for_each(drop));
    let outcome = address
        .context("nats-server did not start")
        .and_then(|address| run(&address));
    server.kill()?;
    server.wait()?;
    outcome
}

/// The CPU nanoseconds of each publish.
pub async fn write(address: &str, workload: &Workload) -> Result<f64> {
    let context = jetstream::new(async_nats::connect(address).await?);
    let config = Config {
        max_bytes: RETAINED_BYTES.try_into()?,
        ..in_memory(WRITE_STREAM)
    };
    context.create_stream(config).await?;
    cpu_per_record(
        workload.size.records,
        publish(&context, WRITE_STREAM, workload),
    )
    .await
}

fn in_memory(stream: &str) -> Config {
    Config {
        name: stream.into(),
        subjects: vec![stream.into()],
        storage: StorageType::Memory,
        ..Config::default()
    }
}

/// One subject and no deduplication id: the cheapest publish that has a receipt.
async fn publish(
    context: &jetstream::Context,
    stream: &'static str,
    workload: &Workload,
) -> Result<()> {
    let mut receipts = Outstanding::new(workload.size.peer_outstanding());
    for (_, payload) in workload.records() {
        let receipt = context.publish(Subject::from_static(stream), payload.clone());
        receipts.push(receipt.await?).await?;
    }
    receipts.finish().await
}

/// The CPU nanoseconds of each message that a pull consumer reads.
pub async fn read(address: &str, workload: &Workload) -> Result<f64> {
    let (context, size) = (
        jetstream::new(async_nats::connect(address).await?),
        workload.size,
    );
    let stream = context.create_stream(in_memory(READ_STREAM)).await?;
    publish(&context, READ_STREAM, workload).await?;
    let config = pull::Config {
        ack_policy: AckPolicy::All,
        max_ack_pending: -1,
        ..pull::Config::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let batch = BATCH.min(size.peer_outstanding());
    cpu_per_record(size.records, async {
        let mut messages = consumer
            .stream()
            .max_messages_per_batch(batch)
            .messages()
            .await?
            .enumerate();
        let mut tally = Tally::new(size);
        while !tally.is_complete() {
            let (index, message) = messages.next().await.context("the stream ended")?;
            let message = message?;
            tally.touch(&message.payload);
            if (index + 1).is_multiple_of(batch) || tally.is_complete() {
                message.ack().await.map_err(|error| anyhow!(error))?;
            }
        }
        tally.check()
    })
    .await
}

/// The records a second of a pull consumer that acknowledges each by itself, in no order.
pub async fn backlog(address: &str, handlers: Handlers) -> Result<f64> {
    let context = jetstream::new(async_nats::connect(address).await?);
    let name = format!("{handlers:?}");
    let stream = context.create_stream(in_memory(&name)).await?;
    let mut receipts = Outstanding::new(BATCH);
    for record in (0..BACKLOG).map(scenario::record) {
        receipts
            .push(context.publish(name.clone(), record).await?)
            .await?;
    }
    receipts.finish().await?;

    let consumer = stream.create_consumer(pull::Config::default()).await?;
    let (messages, finished) = (consumer.messages().await?, AtomicUsize::new(0));
    let consuming = messages
        .err_into()
        .try_for_each_concurrent(HANDLERS, async |message| {
            handlers.handle(&message.payload, &finished).await;
            message.ack().await.map_err(|error| anyhow!(error))
        });
    scenario::rate(consuming, &finished).await
}

/// The median milliseconds from a publish to a pull consumer's handler.
pub async fn quiet(address: &str) -> Result<f64> {
    let context = jetstream::new(async_nats::connect(address).await?);
    let stream = context.create_stream(in_memory("quiet")).await?;
    let consumer = stream.create_consumer(pull::Config::default()).await?;
    let mut messages = consumer.messages().await?;
    let (handled, times) = tokio::sync::mpsc::unbounded_channel();
    let consuming = tokio::spawn(async move {
        while let Some(Ok(message)) = messages.next().await
            && handled.send(Instant::now()).is_ok()
            && message.ack().await.is_ok()
        {}
    });
    let append = async |record| Ok(context.publish("quiet", record).await?.await.map(drop)?);
    let latency = scenario::quiet_latency(append, times).await;
    consuming.abort();
    latency
}
