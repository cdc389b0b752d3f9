//! Measures how long the embedded cluster takes to start and answer its first request.

use std::time::Instant;

use whitewater_client::{BoxError, wire};
use whitewater_testkit::Cluster;

const RUNS: usize = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let began = Instant::now();
        let cluster = Cluster::start().await?;
        cluster.client().call(&wire::Health::new()).await?;
        times.push(began.elapsed());
    }
    let first = times[0];
    times.sort();
    let (median, slowest) = (times[RUNS / 2], times[RUNS - 1]);
    println!("{RUNS} starts: first {first:.1?}, median {median:.1?}, slowest {slowest:.1?}");
    Ok(())
}
