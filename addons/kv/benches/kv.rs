//! What the two layers cost beside plain Store calls, on the embedded cluster.
//!
//! `cargo bench -p whitewater-kv`. It exits with 1 if a target is missed.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use futures_util::{TryStreamExt, future::try_join_all};
use whitewater_client::{BoxError, Client, Result};
use whitewater_kv::{Batch, Kv, Registers};
use whitewater_testkit::Cluster;

type Numbers = Kv<usize, i64>;

const STORE_SIZES: [usize; 2] = [1_000, 20_000];
/// The default log length: after this many commits, each one also retires another.
const LAP: usize = 256;
const TASKS: usize = 64;

/// Times in milliseconds. The things compared take turns, so that a noisy moment hits them alike.
#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    async fn time<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let start = Instant::now();
        let value = work.await?;
        self.0.push(start.elapsed().as_secs_f64() * 1e3);
        Ok(value)
    }

    fn median(mut self) -> f64 {
        self.0.sort_by(f64::total_cmp);
        self.0[self.0.len() / 2]
    }
}

async fn slow_cluster(write_ms: u64) -> Result<Cluster, BoxError> {
    let builder = Cluster::builder().store_write_time(Duration::from_millis(write_ms));
    Ok(builder.start().await?)
}

async fn loaded(client: &Client, rows: usize) -> Result<Numbers> {
    let kv = Kv::open(client.store(format!("bench.kv{rows}"))?).await?;
    let puts: Batch<Vec<()>> = (0..rows).map(|key| kv.batch().put(key, &0)).collect();
    kv.run(puts).await?;
    Ok(kv)
}

async fn add(kv: &Numbers, changes: &[(usize, i64)]) -> Result<()> {
    kv.transaction(async |tx| {
        for (key, change) in changes {
            tx.put(key, &(tx.get(key).await?.unwrap_or(0) + change))
                .await?;
        }
        Ok(())
    })
    .await
}

/// Walks the keys, so that at either size both reads miss the log and both writes are retired.
async fn transfer(kv: &Numbers, rows: usize, step: usize) -> Result<()> {
    add(kv, &[(2 * step % rows, -1), ((2 * step + 1) % rows, 1)]).await
}

/// With writes that take no time: how a transaction's own cost grows with the store.
async fn growth() -> Result<f64, BoxError> {
    let cluster = Cluster::start().await?;
    let [small, large] = STORE_SIZES;
    let client = cluster.client();
    let (small_kv, large_kv) = (loaded(&client, small).await?, loaded(&client, large).await?);
    let [mut in_small, mut in_large, mut warm_up]: [Samples; 3] = Default::default();
    // By then the load has left the log.
    const SETTLED: usize = 2_500;
    for step in 0..SETTLED + 1_000 {
        for (kv, rows, samples) in [
            (&small_kv, small, &mut in_small),
            (&large_kv, large, &mut in_large),
        ] {
            let samples = if step < SETTLED {
                &mut warm_up
            } else {
                samples
            };
            samples.time(transfer(kv, rows, step)).await?;
        }
    }
    let (in_small, in_large) = (in_small.median(), in_large.median());
    println!(
        "Instant writes: a transfer takes {in_small:.2} ms in {small} rows, {in_large:.2} ms in {large}"
    );
    Ok(in_large / in_small)
}

/// Returns what a plain put and a compare-and-set take.
async fn single_calls(client: &Client) -> Result<(f64, f64), BoxError> {
    let plain = client.store::<usize, i64>("bench.plain")?;
    plain.declare().await?;
    let registers = Registers::open(client.store::<usize, i64>("bench.registers")?).await?;
    let mut version = registers.get(0).await?.version;
    let kv = loaded(client, 1).await?;
    let other = Numbers::open(client.store("bench.kv1")?).await?;
    let mut watch = other.watch_counters(..).await?;
    watch.try_next().await?;

    let mut samples: [Samples; 8] = Default::default();
    for _ in 0..200 {
        let [put, swap, update, get, kv_get, kv_put, transaction, seen] = &mut samples;
        put.time(plain.put(0, &1)).await?;
        let swapped = swap.time(registers.compare_and_set(0, version, &1)).await?;
        version = swapped.won().ok_or("an uncontended compare-and-set lost")?;
        update.time(registers.update(1, |_| Some(1))).await?;
        get.time(registers.get(0)).await?;
        kv_get.time(kv.get(0)).await?;
        kv_put.time(kv.put(0, &1)).await?;
        transaction.time(transfer(&kv, 2, 0)).await?;
        kv.increment(0, 1).await?;
        seen.time(watch.try_next()).await?;
    }
    let names = [
        "Store put",
        "register compare-and-set",
        "register update",
        "register get, linearizable",
        "Kv get, linearizable",
        "Kv put",
        "transaction of 2 reads and 2 writes",
        "from a commit to a busy watch on another handle",
    ];
    let medians = samples.map(Samples::median);
    let [put, swap, ..] = medians;
    for (name, median) in names.iter().zip(medians) {
        println!("  {name:<48} {median:>6.2} ms {:>5.2} puts", median / put);
    }
    Ok((put, swap))
}

/// Milliseconds for each transaction of [`TASKS`] tasks, each on its own key, in the median of 3 runs.
async fn shared_commits(handles: &[Numbers]) -> Result<f64> {
    const EACH: usize = 100;
    let mut runs = Samples::default();
    for _ in 0..3 {
        let tasks = (0..TASKS)
            .zip(handles.iter().cycle())
            .map(async |(key, kv)| {
                for _ in 0..EACH {
                    add(kv, &[(key, 1)]).await?;
                }
                Ok(())
            });
        runs.time(try_join_all(tasks)).await?;
    }
    Ok(runs.median() / (TASKS * EACH) as f64)
}

/// The slowest of `puts` puts, made without pause by `clients` clients after a load of `rows` keys.
async fn slowest_put(rows: usize, clients: usize, puts: usize) -> Result<f64, BoxError> {
    let cluster = slow_cluster(2).await?;
    loaded(&cluster.client(), rows).await?;
    let writers = (0..clients).map(async |id| {
        let kv = Numbers::open(cluster.client().store(format!("bench.kv{rows}"))?).await?;
        let mut samples = Samples::default();
        for _ in 0..puts / clients {
            samples.time(kv.put(rows + id, &1)).await?;
        }
        Result::<_>::Ok(samples.0)
    });
    let slowest = try_join_all(writers).await?.concat();
    let slowest = slowest.into_iter().fold(0.0, f64::max);
    let writes = cluster.request_count("state_store.mutate")?;
    println!(
        "  {rows} keys, {clients} clients: the slowest of {puts} takes {slowest:.0} ms; {writes} writes sent"
    );
    Ok(slowest)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let growth = growth().await?;

    println!("Writes of 4 ms:");
    let cluster = slow_cluster(4).await?;
    let (put, swap) = single_calls(&cluster.client()).await?;
    let mut handles = vec![loaded(&cluster.client(), TASKS).await?];
    let in_one = put / shared_commits(&handles).await?;
    for _ in 0..2 {
        handles.push(Kv::open(cluster.client().store(format!("bench.kv{TASKS}"))?).await?);
    }
    let in_three = put / shared_commits(&handles).await?;
    println!(
        "  {TASKS} tasks: {in_one:.1} transactions for each put in 1 client, {in_three:.1} in 3"
    );

    println!("Writes of 2 ms, puts after a load:");
    let alone = slowest_put(3_000, 1, 600).await?;
    let among_three = slowest_put(3_000, 3, 600).await?;
    slowest_put(30_000, 3, LAP + 44).await?;

    let targets = [
        ("compare-and-set / put", swap / put, 1.2),
        ("shared transaction / put", 1.0 / in_one, 0.1),
        ("slowest put, in ms", alone.max(among_three), 1_000.0),
        ("transaction, large store / small", growth, 1.25),
    ];
    for (name, figure, max) in targets {
        println!("{name}: {figure:.3} (target: at most {max})");
    }
    let missed = targets.iter().any(|(_, figure, max)| figure > max);
    Ok(ExitCode::from(u8::from(missed)))
}
