//! Our client, through its public API and at its default settings.

use anyhow::Result;
use bytes::Bytes;
use whitewater_client::{BoxError, Client, Feed, Record, Uuid, Writer};
use whitewater_testkit::DEVELOPMENT_API_KEY;

use super::Form;
use crate::process::cpu_per_record;
use crate::workload::{FEED, OUTSTANDING, Outstanding, Size, Tally, Workload};

/// The most records in one of our batches or pages, which the other Whitewater contenders match.
pub const MAX_RECORDS: usize = 1000;
/// The size at which one of our batches is full.
pub const BATCH_BYTES: usize = 1 << 20;
/// The size that our pages are steered towards.
pub const PAGE_BYTES: usize = 2 << 20;
/// How many batches our Writer has in flight.
pub const IN_FLIGHT: usize = 4;
/// About what a frame or a page adds to a payload.
const FRAMING_BYTES: usize = 100;

/// How many records of this size fit into `bytes`.
pub fn records_in(bytes: usize, size: Size) -> usize {
    (bytes / (size.payload_bytes + FRAMING_BYTES)).min(MAX_RECORDS)
}

/// The benchmark's Feed, declared.
pub async fn feed(address: &str, form: Form) -> Result<Feed<Bytes, Bytes>> {
    let client = Client::builder()
        .endpoints(address.split(','))
        .api_key(DEVELOPMENT_API_KEY)
        .binary_frames(form == Form::Binary)
        .build()?;
    let feed = client.feed(FEED)?;
    feed.declare().await?;
    Ok(feed)
}

/// A name that no other Reader has.
pub fn fresh_name() -> String {
    format!("n{}", Uuid::new_v4().simple())
}

pub(super) async fn write(address: &str, form: Form, workload: &Workload) -> Result<f64> {
    let writer = feed(address, form).await?.writer("ours").await?;
    cpu_per_record(
        workload.size.records,
        append_all(&writer, workload, OUTSTANDING),
    )
    .await
}

/// Appends every record, and awaits every receipt.
pub async fn append_all(
    writer: &Writer<Bytes, Bytes>,
    workload: &Workload,
    outstanding: usize,
) -> Result<()> {
    let mut receipts = Outstanding::new(outstanding);
    for record in workload.records() {
        receipts.push(writer.enqueue(record).await?).await?;
    }
    receipts.finish().await
}

pub(super) async fn read(address: &str, form: Form, size: Size) -> Result<f64> {
    let feed = feed(address, form).await?;
    cpu_per_record(size.records, consume_all(&feed, size, async || ())).await
}

/// Consumes and commits `size.records` records, running `for_each` after touching each.
pub async fn consume_all(
    feed: &Feed<Bytes, Bytes>,
    size: Size,
    mut for_each: impl AsyncFnMut(),
) -> Result<()> {
    let (consumer, mut tally) = (feed.consumer(fresh_name()), Tally::new(size));
    let handle = consumer.handle();
    let handler = async |record: Record<Bytes, Bytes>| {
        tally.touch(&record.value);
        for_each().await;
        if tally.is_complete() {
            handle.stop();
        }
        Ok::<_, BoxError>(())
    };
    consumer.run(handler).await?;
    tally.check()
}
