//! What a service feels. The cases mostly wait, so they run at once, each on a server of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;
use whitewater_client::{BoxError, Consumer, Feed};
use whitewater_testkit::Cluster;

use crate::report::{Report, Row};
use crate::scenario::{BACKLOG, HANDLERS, Handlers, LENGTH, quiet_latency, rate, record};
use crate::workload::FEED;

const OTHER_KEYS: usize = 20_000;

type Kind = fn(&Feed<Bytes, Bytes>) -> Consumer<Bytes, Bytes>;
type Case = LocalBoxFuture<'static, Result<f64>>;

pub async fn run(report: &Report) -> Result<()> {
    let kinds: [(&str, Kind); 2] = [
        ("consumer", |feed| feed.consumer("service")),
        ("member", |feed| feed.member("service")),
    ];
    let each_kind = |case: fn(Kind) -> Case| try_join_all(kinds.map(|(_, kind)| case(kind)));
    let (even, tail, split_tail, quiet, passing, calls, (against, theirs)) = tokio::try_join!(
        each_kind(|kind| backlog(kind, Handlers::Even, false).boxed_local()),
        each_kind(|kind| backlog(kind, Handlers::SlowTail, false).boxed_local()),
        each_kind(|kind| backlog(kind, Handlers::SlowTail, true).boxed_local()),
        each_kind(|kind| quiet(kind).boxed_local()),
        each_kind(|kind| past_a_failing_record(kind).boxed_local()),
        reader_calls(kinds[0].1),
        peer(),
    )?;
    for (index, (kind, _)) in kinds.into_iter().enumerate() {
        let row = |name, unit, ours: &[f64], against, theirs| {
            Row::new(format!("{name}_{kind}"), unit, ours[index], against, theirs)
        };
        for row in [
            row("even_handlers", "records/s", &even, against, theirs[0]),
            row("slow_tail", "records/s", &tail, against, theirs[1]),
            row(
                "slow_tail_split",
                "records/s",
                &split_tail,
                against,
                theirs[1],
            ),
            row(
                "past_a_retry",
                "records",
                &passing,
                "all",
                OTHER_KEYS as f64,
            ),
        ] {
            report.add(&row.higher_is_better())?;
        }
        report.add(&row("quiet_feed", "ms, median", &quiet, against, theirs[2]))?;
    }
    report.add(&Row::new(
        "reader_calls",
        "calls/s",
        calls,
        "one a record",
        20.0,
    ))
}

/// The rates with even handlers and with a slow tail, and the latency of a quiet Feed.
#[cfg(feature = "nats")]
async fn peer() -> Result<(&'static str, [f64; 3])> {
    use crate::contenders::nats;
    use crate::servers::{Kind, Server};

    let server = Server::start(Kind::Nats)?;
    let figures = tokio::try_join!(
        nats::backlog(&server.address, Handlers::Even),
        nats::backlog(&server.address, Handlers::SlowTail),
        nats::quiet(&server.address),
    )?;
    Ok(("async_nats", figures.into()))
}

/// What the handlers' times, and the 50 ms between the looks of a long poll, allow.
#[cfg(not(feature = "nats"))]
async fn peer() -> Result<(&'static str, [f64; 3])> {
    Ok(("the limit", [640.0, 650.0, 25.0]))
}

async fn feed_with(records: usize, is_split: bool) -> Result<(Cluster, Feed<Bytes, Bytes>)> {
    let cluster = Cluster::builder().manual_splits().start().await?;
    let feed = cluster.client().feed(FEED)?;
    feed.declare().await?;
    if is_split {
        cluster.split_feed(FEED)?;
    }
    let writer = feed.writer("backlog").in_flight(1).await?;
    for record in (0..records).map(record) {
        drop(writer.enqueue((&record, &record)).await?);
    }
    writer.flush().await?;
    Ok((cluster, feed))
}

async fn backlog(kind: Kind, handlers: Handlers, is_split: bool) -> Result<f64> {
    let ((_cluster, feed), finished) = (feed_with(BACKLOG, is_split).await?, AtomicUsize::new(0));
    let consuming = kind(&feed).run_concurrent(HANDLERS, async |record| {
        handlers.handle(&record.value, &finished).await;
        Ok::<_, BoxError>(())
    });
    rate(consuming.err_into(), &finished).await
}

async fn past_a_failing_record(kind: Kind) -> Result<f64> {
    let (_cluster, feed) = feed_with(1 + OTHER_KEYS, false).await?;
    let (first, finished) = (record(0), AtomicUsize::new(0));
    let consuming = kind(&feed)
        .on_error(|_| {})
        .run_concurrent(HANDLERS, async |record| {
            anyhow::ensure!(record.value != first, "not yet");
            finished.fetch_add(1, Relaxed);
            Ok(())
        });
    rate(consuming.err_into(), &finished).await?;
    Ok(finished.into_inner() as f64)
}

async fn quiet(kind: Kind) -> Result<f64> {
    let (_cluster, feed) = feed_with(0, false).await?;
    let (writer, (handled, times)) = (feed.writer("quiet").await?, mpsc::unbounded_channel());
    let consuming = tokio::spawn(kind(&feed).run(async move |_| handled.send(Instant::now())));
    let append = async |record| Ok(writer.append((&record, &record)).await.map(drop)?);
    let latency = quiet_latency(append, times).await;
    consuming.abort();
    latency
}

/// The calls that enlarge the server's catalog, or may, for 20 records a second.
async fn reader_calls(kind: Kind) -> Result<f64> {
    let (cluster, feed) = feed_with(0, false).await?;
    let (writer, consumer) = (feed.writer("trickle").await?, kind(&feed));
    let handle = consumer.handle();
    tokio::spawn(consumer.run(async |_| Ok::<_, BoxError>(())));
    handle.caught_up().await?;
    let calls = || -> Result<u64> {
        let operations = ["reader.open", "reader.fetch", "reader.ack"].into_iter();
        operations.map(|id| Ok(cluster.request_count(id)?)).sum()
    };
    let (before, mut ticks) = (calls()?, tokio::time::interval(Duration::from_millis(50)));
    for record in (0..20 * LENGTH.as_secs() as usize).map(record) {
        ticks.tick().await;
        writer.append((&record, &record)).await?;
    }
    handle.stop();
    Ok((calls()? - before) as f64 / LENGTH.as_secs_f64())
}
