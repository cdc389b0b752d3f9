//! What moving the same bytes through reqwest costs, with no encoding and no decoding.

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use whitewater_client::wire::{ReaderTemporaryFetch, WriterAppendBatch};

use super::bare::Route;
use super::stand_in_write::Encoder;
use super::{Form, ours};
use crate::process::cpu_per_record;
use crate::workload::{Size, Workload};

pub async fn send(address: &str, form: Form, workload: &Workload) -> Result<f64> {
    let per_batch = ours::records_in(ours::BATCH_BYTES, workload.size);
    let body = Encoder::open(address, form)
        .await?
        .batch(workload.records().take(per_batch))?;
    let route = Route::of::<WriterAppendBatch>(address, form)?;
    repeat(
        &route,
        body.into(),
        per_batch,
        workload.size,
        ours::IN_FLIGHT,
    )
    .await
}

pub async fn receive(address: &str, form: Form, size: Size) -> Result<f64> {
    let per_page = ours::records_in(ours::PAGE_BYTES, size);
    let feed = ours::feed(address, form).await?;
    let fetch = ReaderTemporaryFetch::new(feed.name().clone()).with_limit(per_page as u64);
    let route = Route::of::<ReaderTemporaryFetch>(address, form)?;
    repeat(
        &route,
        serde_json::to_vec(&fetch)?.into(),
        per_page,
        size,
        1,
    )
    .await
}

async fn repeat(
    route: &Route,
    body: Bytes,
    records_each: usize,
    size: Size,
    in_flight: usize,
) -> Result<f64> {
    let requests = size.records / records_each;
    let posts = stream::iter(0..requests).map(|_| route.post_and_discard(body.clone()));
    cpu_per_record(
        requests * records_each,
        posts.buffer_unordered(in_flight).try_collect(),
    )
    .await
}
