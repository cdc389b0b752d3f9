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
use crate::process::cpu_time;
use crate::report::{Report, Row, median};
use crate::servers::{Kind, Server};
use crate::workload::{OUTSTANDING, Size, Workload};

const SIZE: Size = Size {
    records: 256_000,
    payload_bytes: 1024,
};
const UNIT: &str = "ns/record";
const CPU_UNIT: &str = "ns CPU/record";
const TASKS: usize = 64;

pub async fn run(options: &Options, report: &Report) -> Result<()> {
    let mut costs = [const { Vec::new() }; 4];
    for _ in 0..options.rounds {
        costs[0].push(cost_per_record(Workload::new(SIZE), 1, OUTSTANDING).await?);
        costs[1].push(cost_per_record(Workload::with_keys(SIZE, 0..1), 1, OUTSTANDING).await?);
        let share = || {
            Workload::new(Size {
                records: SIZE.records / TASKS,
                ..SIZE
            })
        };
        costs[2].push(cost_per_record(share(), TASKS, OUTSTANDING / TASKS).await?);
        costs[3].push(cost_per_record(share(), TASKS, 0).await?);
    }
    let medians = |runs: Vec<[f64; 3]>| {
        [0, 1, 2].map(|measure| median(runs.iter().map(|run| run[measure]).collect()))
    };
    let [[usual_time, usual_cpu, cluster_cpu], others @ ..] = costs.map(medians);
    let names = ["single_key", "64_tasks", "64_tasks_one_append_each"];
    for (name, [time, cpu, _]) in names.into_iter().zip(others) {
        let against = "one task, many keys";
        report.add(&Row::new(name, UNIT, time, against, usual_time))?;
        report.add(&Row::new(
            format!("{name}_cpu"),
            CPU_UNIT,
            cpu,
            against,
            usual_cpu,
        ))?;
    }
    report.add(&Row::new(
        "cluster_vs_writer",
        CPU_UNIT,
        cluster_cpu,
        "the Writer",
        usual_cpu,
    ))?;
    for (name, per_batch, payload_bytes) in [
        (
            "round_trip_5ms",
            ours::records_in(ours::BATCH_BYTES, SIZE),
            SIZE.payload_bytes,
        ),
        ("round_trip_5ms_100b", ours::MAX_RECORDS, 100),
        ("round_trip_5ms_batches_of_100", 100, 100),
    ] {
        let (mut took, mut allowed) = (Vec::new(), Vec::new());
        for _ in 0..options.rounds {
            let network = SlowNetwork::new(per_batch, payload_bytes);
            allowed.push(network.bare_posts().await?);
            took.push(network.writer().await?);
        }
        let against = "full batches in flight";
        report.add(&Row::new(
            name,
            UNIT,
            median(took),
            against,
            median(allowed),
        ))?;
    }
    cluster_growth(options.rounds, report).await
}

/// Wall time, the client's CPU and the cluster's, with each of `tasks` appending the whole workload
/// through one Writer.
async fn cost_per_record(workload: Workload, tasks: usize, outstanding: usize) -> Result<[f64; 3]> {
    let (mut server, workload) = (Server::whitewater()?, Arc::new(workload));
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
    let (cluster_before, client_before) = (server.cpu_time()?.total, cpu_time()?);
    let spent = [
        microseconds(all).await? * 1000.0,
        (cpu_time()? - client_before).as_nanos() as f64,
        server.cpu_time()?.total - cluster_before,
    ];
    Ok(spent.map(|total| total / (tasks * workload.size.records) as f64))
}

/// Gives wall time for each record, on a fresh server that holds each reply for 5 ms.
struct SlowNetwork {
    per_batch: usize,
    workload: Workload,
}

impl SlowNetwork {
    const BATCHES: usize = 400;
    const SERVER: Kind = Kind::Whitewater(Duration::from_millis(5));

    fn new(per_batch: usize, payload_bytes: usize) -> Self {
        let workload = Workload::new(Size {
            records: Self::BATCHES * per_batch,
            payload_bytes,
        });
        Self {
            per_batch,
            workload,
        }
    }

    /// Full batches, made beforehand and as many at once as a Writer sends, show what is allowed.
    async fn bare_posts(&self) -> Result<f64> {
        let server = Server::start(Self::SERVER)?;
        let encoder = Encoder::open(&server.address, Form::Binary).await?;
        let route = Route::of::<WriterAppendBatch>(&server.address, Form::Binary)?;
        let body = |_| encoder.batch(self.workload.records().take(self.per_batch));
        let bodies = (0..Self::BATCHES).map(body).collect::<Result<Vec<_>>>()?;
        let posts = stream::iter(bodies)
            .map(|body| route.post_and_discard(body.into()))
            .buffer_unordered(ours::IN_FLIGHT);
        self.time(posts.try_collect()).await
    }

    async fn writer(&self) -> Result<f64> {
        let server = Server::start(Self::SERVER)?;
        let feed = ours::feed(&server.address, Form::Binary).await?;
        let writer = feed.writer("ours").batch_records(self.per_batch).await?;
        self.time(ours::append_all(&writer, &self.workload, 4 * OUTSTANDING))
            .await
    }

    async fn time(&self, work: impl Future<Output = Result<()>>) -> Result<f64> {
        Ok(microseconds(work).await? * 1000.0 / self.workload.size.records as f64)
    }
}

/// The cluster's CPU in the first and in the last three of ten steps.
async fn cluster_growth(rounds: usize, report: &Report) -> Result<()> {
    const STEPS: usize = 10;
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let costs = cluster_costs(STEPS).await?;
        early.extend_from_slice(&costs[..3]);
        late.extend_from_slice(&costs[STEPS - 3..]);
    }
    let sides = [
        ("cluster_append", "ns user/record"),
        ("cluster_read", CPU_UNIT),
    ];
    for (side, (name, unit)) in sides.into_iter().enumerate() {
        let cost = |steps: &[[f64; 2]]| median(steps.iter().map(|costs| costs[side]).collect());
        let against = "its first records";
        report.add(&Row::new(name, unit, cost(&late), against, cost(&early)))?;
    }
    Ok(())
}

/// What the cluster spends on taking and on serving a record, step by step. An append's system time
/// is left out: it is the first touch of memory, whose cost in a virtual machine depends on the host.
async fn cluster_costs(steps: usize) -> Result<Vec<[f64; 2]>> {
    let workload = Workload::new(Size {
        payload_bytes: 100,
        ..SIZE
    });
    let mut server = Server::whitewater()?;
    let feed = ours::feed(&server.address, Form::Binary).await?;
    let (writer, mut reader) = (feed.writer("ours").await?, feed.reader("ours").await?);
    let mut costs = Vec::new();
    for _ in 0..steps {
        let start = server.cpu_time()?;
        ours::append_all(&writer, &workload, OUTSTANDING).await?;
        let written = server.cpu_time()?;
        while let page = reader.fetch().await?
            && !page.is_empty()
        {
            reader.ack(&page).await?;
        }
        let spent = [
            written.user - start.user,
            server.cpu_time()?.total - written.total,
        ];
        costs.push(spent.map(|cpu| cpu / SIZE.records as f64));
    }
    Ok(costs)
}
