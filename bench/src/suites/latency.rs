//! The latency of one call at a time, beside a bare reqwest POST of a ready-made body.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use whitewater_client::wire::{StateStoreLookup, WriterAppendBatch};

use crate::contenders::bare::Route;
use crate::contenders::stand_in_write::Encoder;
use crate::contenders::{Form, ours};
use crate::report::{Report, Row, median};
use crate::servers::Server;

const CALLS: usize = 20_000;

pub async fn run(report: &Report) -> Result<()> {
    let server = Server::whitewater()?;
    // A bare POST goes to one node, so ours does too.
    let node = server.address.split(',').next().unwrap_or_default();
    let feed = ours::feed(node, Form::Binary).await?;
    let (key, payload) = (
        Bytes::from("key"),
        Bytes::from_iter((0..1024).map(|_| fastrand::u8(..))),
    );

    let writer = feed.writer("ours").await?;
    let encoder = Encoder::open(node, Form::Binary).await?;
    let bodies = (0..CALLS).map(|_| Ok(encoder.batch([(&key, &payload)].into_iter())?.into()));
    let route = Route::of::<WriterAppendBatch>(node, Form::Binary)?;
    let append = async || Ok(writer.append((&key, &payload)).await.map(drop)?);
    report.add(
        &compare(
            "lone_append",
            append,
            &route,
            bodies.collect::<Result<_>>()?,
        )
        .await?,
    )?;

    let store = feed.client().store::<Bytes, Bytes>("bench.rows")?;
    store.declare().await?;
    store.put(&key, &payload).await?;
    let lookup = Bytes::from(serde_json::to_vec(&StateStoreLookup::new(
        store.name().clone(),
        key.clone(),
    ))?);
    let route = Route::of::<StateStoreLookup>(node, Form::Json)?;
    let get = async || {
        ensure!(store.get(&key).await?.value.is_some(), "the row is missing");
        Ok(())
    };
    report.add(&compare("store_get", get, &route, vec![lookup; CALLS]).await?)
}

async fn compare(
    name: &str,
    ours: impl AsyncFn() -> Result<()>,
    route: &Route,
    bodies: Vec<Bytes>,
) -> Result<Row> {
    let (mut our_times, mut bare_times) = (Vec::new(), Vec::new());
    for body in bodies {
        our_times.push(microseconds(ours()).await?);
        bare_times.push(microseconds(route.post_and_discard(body)).await?);
    }
    Ok(Row::new(
        name,
        "µs, median",
        median(our_times),
        "bare POST",
        median(bare_times),
    ))
}

/// How long `call` takes.
pub(super) async fn microseconds(call: impl Future<Output = Result<()>>) -> Result<f64> {
    let start = Instant::now();
    call.await?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}
