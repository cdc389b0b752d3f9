//! Counts allocations per record. It is a program of its own, since counting slows the allocator.

use std::alloc::System;

use anyhow::Result;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use whitewater_bench::contenders::{Form, ours};
use whitewater_bench::report::{Report, Row};
use whitewater_bench::servers::{self, Server};
use whitewater_bench::workload::{OUTSTANDING, Size, Workload};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const SIZE: Size = Size {
    records: 300_000,
    payload_bytes: 1024,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Some(kind) = std::env::args().nth(2) {
        return servers::serve(serde_json::from_str(&kind)?).await;
    }
    let (server, workload) = (Server::whitewater()?, Workload::new(SIZE));
    let feed = ours::feed(&server.address, Form::Binary).await?;
    let writer = feed.writer("ours").await?;
    let written = per_record(ours::append_all(&writer, &workload, OUTSTANDING)).await?;
    let read = per_record(ours::consume_all(&feed, SIZE, async || ())).await?;

    let report = Report::begin(std::env::args().any(|argument| argument == "--json"));
    report.add(&Row::new(
        "allocations_write",
        "per record",
        written,
        "the target",
        1.0,
    ))?;
    report.add(&Row::new(
        "allocations_read",
        "per record",
        read,
        "the target",
        0.1,
    ))
}

async fn per_record(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let region = Region::new(ALLOCATOR);
    work.await?;
    let change = region.change();
    Ok((change.allocations + change.reallocations) as f64 / SIZE.records as f64)
}
