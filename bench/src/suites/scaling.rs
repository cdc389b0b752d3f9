//! Throughput where a Writer might collapse, and the embedded cluster's cost as a Feed grows.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use whitewater_client::wire::WriterAppendBatch;

use super::Options;
use super::latency::microseconds;
use crate::contenders::bare::Route;
use crate::contenders::stand_in_write::Encoder;
use crate::contenders::{Form, ours};
use crate::report::{Report, Row, median};
use crate::servers::{Kind, Server};
use crate::workload::{OUTSTANDING, Size, Workload};

const SIZE: Size = Size {
    records: 256_000,
    payload_bytes: 1024,
};
const UNIT: &str = "ns/record";
const TASKS: usize = 64;

pub async fn run(options: &Options, report: &Report) -> Result<()> {
    let mut times = [const { Vec::new() }; 4];
    for _ in 0..options.rounds {
        times[0].push(time_per_record(Workload::new(SIZE), 1, OUTSTANDING).await?);
        times[1].push(time_per_record(Workload::with_keys(SIZE, 0..1), 1, OUTSTANDING).await?);
        let share = || {
            Workload::new(Size {
                records: SIZE.records / TASKS,
                ..SIZE
            })
        };
        times[2].push(time_per_record(share(), TASKS, OUTSTANDING / TASKS).await?);
        times[3].push(time_per_record(share(), TASKS, 0).await?);
    }
    let [usual, one_key, tasks, waiting_tasks] = times.map(median);
    for (name, time) in [
        ("single_key", one_key),
        ("64_tasks", tasks),
        ("64_tasks_one_append_each", waiting_tasks),
    ] {
        report.add(&Row::new(name, UNIT, time, "one task, many keys", usual))?;
    }
    report.add(&slow_network("round_trip_5ms", ours::MOST_RECORDS).await?)?;
    // With full batches the embedded cluster's one thread is the limit, and not the delay.
    report.add(&slow_network("round_trip_5ms_batches_of_100", 100).await?)?;
    cluster_growth(report).await
}

/// Wall time, with each of `tasks` appending the whole workload through one Writer.
async fn time_per_record(workload: Workload, tasks: usize, outstanding: usize) -> Result<f64> {
    let (server, workload) = (Server::whitewater()?, Arc::new(workload));
    let writer = ours::feed(&server.address, Form::Binary)
        .await?
        .writer("ours")
        .await?;
    let task = |_| {
        let (writer, workload) = (writer.clone(), Arc::clone(&workload));
        tokio::spawn(async move { ours::append_all(&writer, &workload, outstanding).await })
    };
    let all = async {
        try_join_all((0..tasks).map(task))
            .await?
            .into_iter()
            .collect()
    };
    Ok(microseconds(all).await? * 1000.0 / (tasks * workload.size.records) as f64)
}

/// Each reply is held for 5 ms. Bare POSTs of full batches, as many at once, show what that allows.
async fn slow_network(name: &str, per_batch: usize) -> Result<Row> {
    const BATCHES: usize = 1000;
    let workload = Workload::new(Size {
        records: BATCHES * per_batch,
        payload_bytes: 100,
    });
    let server = Server::start(Kind::Whitewater(Duration::from_millis(5)))?;
    let encoder = Encoder::open(&server.address, Form::Binary).await?;
    let route = Route::of::<WriterAppendBatch>(&server.address, Form::Binary)?;

    let bodies = (0..BATCHES).map(|_| encoder.batch(workload.records().take(per_batch)));
    let posts = stream::iter(bodies.collect::<Result<Vec<_>>>()?)
        .map(|body| route.post_and_discard(body.into()))
        .buffer_unordered(ours::IN_FLIGHT);
    let allowed = microseconds(posts.try_collect()).await? * 1000.0 / workload.size.records as f64;

    let writer = ours::feed(&server.address, Form::Binary)
        .await?
        .writer("ours")
        .batch_records(per_batch)
        .await?;
    let took = microseconds(ours::append_all(&writer, &workload, 4 * OUTSTANDING)).await?;
    Ok(Row::new(
        name,
        UNIT,
        took * 1000.0 / workload.size.records as f64,
        "full batches in flight",
        allowed,
    ))
}

async fn cluster_growth(report: &Report) -> Result<()> {
    const STEPS: usize = 10;
    let (mut server, workload) = (Server::whitewater()?, Workload::new(SIZE));
    let feed = ours::feed(&server.address, Form::Binary).await?;
    let (writer, mut reader) = (feed.writer("ours").await?, feed.reader("ours").await?);
    let mut costs = Vec::new();
    for _ in 0..STEPS {
        let start = server.user_nanoseconds()?;
        ours::append_all(&writer, &workload, OUTSTANDING).await?;
        let written = server.user_nanoseconds()?;
        while let page = reader.fetch().await?
            && !page.is_empty()
        {
            reader.ack(&page).await?;
        }
        costs.push(
            [written - start, server.user_nanoseconds()? - written]
                .map(|cpu| cpu / SIZE.records as f64),
        );
    }
    for (side, name) in ["cluster_append", "cluster_read"].into_iter().enumerate() {
        let cost = |steps: &[[f64; 2]]| median(steps.iter().map(|costs| costs[side]).collect());
        let (early, late) = (cost(&costs[..3]), cost(&costs[STEPS - 3..]));
        report.add(&Row::new(
            name,
            "ns user/record",
            late,
            "its first records",
            early,
        ))?;
    }
    Ok(())
}
