//! What the two layers cost beside plain Store calls, on the embedded cluster.
//!
//! `cargo bench -p whitewater-kv`. It exits with 1 if a target is missed.

use std::{process::ExitCode, time::Instant};

use whitewater_client::{BoxError, Client, Result};
use whitewater_kv::{Batch, Kv, Registers};
use whitewater_testkit::Cluster;

const SAMPLES: usize = 1_000;
const STORE_SIZES: [usize; 2] = [1_000, 20_000];
/// The default log length: after this many commits, each one also retires another.
const LAP: usize = 256;
const MAX_PUTS_PER_SWAP: f64 = 2.5;
const MAX_GROWTH: f64 = 1.25;

/// Times in microseconds. The things compared take turns, so that a noisy moment hits them alike.
#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    async fn time<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let start = Instant::now();
        let value = work.await?;
        self.0.push(start.elapsed().as_secs_f64() * 1e6);
        Ok(value)
    }

    fn median(&mut self) -> f64 {
        self.0.sort_by(f64::total_cmp);
        self.0[self.0.len() / 2]
    }
}

async fn filled(client: &Client, rows: usize) -> Result<Kv<usize, i64>> {
    let kv = Kv::open(client.store(format!("bench.kv{rows}"))?).await?;
    let puts: Batch<Vec<()>> = (0..rows).map(|key| kv.batch().put(key, &0)).collect();
    kv.run(puts).await?;
    for step in 0..2 * LAP {
        transfer(&kv, rows, step).await?;
    }
    Ok(kv)
}

/// Walks the keys, so that at either size both reads miss the log and both writes are retired.
async fn transfer(kv: &Kv<usize, i64>, rows: usize, step: usize) -> Result<()> {
    kv.transaction(async |tx| {
        for (key, change) in [(2 * step % rows, -1), ((2 * step + 1) % rows, 1)] {
            tx.put(key, &(tx.get(key).await?.unwrap_or(0) + change))
                .await?;
        }
        Ok(())
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let cluster = Cluster::start().await?;
    let client = cluster.client();
    let plain = client.store::<usize, i64>("bench.plain")?;
    plain.declare().await?;
    let registers = Registers::open(client.store::<usize, i64>("bench.registers")?).await?;
    let mut version = registers.get(0).await?.version;
    let [small, large] = STORE_SIZES;
    let (small_kv, large_kv) = (filled(&client, small).await?, filled(&client, large).await?);

    let mut samples: [Samples; 7] = Default::default();
    for step in 2 * LAP..2 * LAP + SAMPLES {
        let [put, get, swap, update, fresh_get, in_small, in_large] = &mut samples;
        put.time(plain.put(0, &1)).await?;
        get.time(plain.get(0)).await?;
        let swapped = swap.time(registers.compare_and_set(0, version, &1)).await?;
        version = swapped.won().ok_or("an uncontended compare-and-set lost")?;
        update.time(registers.update(1, |_| Some(1))).await?;
        fresh_get.time(registers.get(0)).await?;
        in_small.time(transfer(&small_kv, small, step)).await?;
        in_large.time(transfer(&large_kv, large, step)).await?;
    }

    let medians = samples.map(|mut samples| samples.median());
    let names = [
        "Store put",
        "Store get",
        "register compare-and-set",
        "register update (read, then compare-and-set)",
        "register get, linearizable",
        &format!("transaction of 2 reads and 2 writes, {small} rows"),
        &format!("transaction of 2 reads and 2 writes, {large} rows"),
    ];
    let [put, _, swap, _, _, in_small, in_large] = medians;
    for (name, median) in names.iter().zip(medians) {
        println!("{name:<50} {median:>8.0} us {:>6.2} puts", median / put);
    }
    let targets = [
        ("compare-and-set / put", swap / put, MAX_PUTS_PER_SWAP),
        (
            "transaction, large store / small",
            in_large / in_small,
            MAX_GROWTH,
        ),
    ];
    for (name, ratio, most) in targets {
        println!("{name}: {ratio:.2} (target: at most {most})");
    }
    Ok(ExitCode::from(u8::from(
        targets.iter().any(|(_, ratio, most)| ratio > most),
    )))
}
