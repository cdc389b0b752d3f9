//! What pipelines cost: `cargo bench -p whitewater-connect --features postgres [-- CASE…]`.
//!
//! The cases are `memory`, `files`, `resume`, `feeds` and `postgres`, and the default is all of them.
//! For the last, `WHITEWATER_TEST_POSTGRES` names a scratch server. Files go to the temporary
//! directory.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;
use whitewater_client::{Append, BoxError, Feed, Uuid, WwCodec};
use whitewater_connect::postgres::{Config, NoTls, Postgres, PostgresSink};
use whitewater_connect::{FeedSink, FeedSource, FileSink, FileSource, Flow, Pipeline, params};
use whitewater_testkit::Cluster;

type Result<T = ()> = std::result::Result<T, BoxError>;

const CASES: [&str; 5] = ["memory", "files", "resume", "feeds", "postgres"];
const ROUNDS: usize = 31;

#[derive(Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    customer: String,
    id: i64,
    cents: i64,
    status: String,
    note: String,
}

fn is_wanted(order: &Order) -> bool {
    order.id % 4 != 0
}

fn billed(order: Order) -> Order {
    Order {
        cents: order.cents * 119 / 100,
        ..order
    }
}

fn bills<K: Send + 'static>(orders: Flow<K, Order>) -> Flow<K, Order> {
    orders.filter(|order| is_wanted(&order.value)).map(billed)
}

/// Writes lines of about 150 bytes.
fn write_orders(path: &Path, count: i64) -> Result<u64> {
    let mut file = BufWriter::new(File::create(path)?);
    for id in 0..count {
        let order = Order {
            customer: format!("customer-{}", id % 10_000),
            id,
            cents: id * 37 % 100_000,
            status: "confirmed".into(),
            note: "Leave the parcel with the neighbour if nobody answers the door".into(),
        };
        serde_json::to_writer(&mut file, &order)?;
        file.write_all(b"\n")?;
    }
    file.into_inner()?.sync_all()?;
    Ok(path.metadata()?.len())
}

/// Seconds of CPU, and seconds on the clock.
type Cost = [f64; 2];

async fn cost(who: UsageWho, work: impl Future<Output = Result>) -> Result<Cost> {
    let cpu = || getrusage(who).map(|it| (it.user_time() + it.system_time()).num_microseconds());
    let (cpu_before, start) = (cpu()?, Instant::now());
    work.await?;
    Ok([
        (cpu()? - cpu_before) as f64 / 1e6,
        start.elapsed().as_secs_f64(),
    ])
}

/// The costs of the loop and of the pipeline, which take turns at going first.
async fn in_turn(
    round: usize,
    by_hand: impl Future<Output = Result<Cost>>,
    pipeline: impl Future<Output = Result<Cost>>,
) -> Result<[Cost; 2]> {
    if round.is_multiple_of(2) {
        return Ok([by_hand.await?, pipeline.await?]);
    }
    let pipeline = pipeline.await?;
    Ok([by_hand.await?, pipeline])
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A ratio is taken within each round, whose two sides share the machine's mood.
fn compare(what: &str, events: i64, rounds: &[[Cost; 2]]) {
    for (measure, name) in ["CPU", "clock"].into_iter().enumerate() {
        let pairs = (rounds.iter()).map(|round| round.map(|it| it[measure] * 1e9 / events as f64));
        let [by_hand, pipeline] = [0, 1].map(|side| median(pairs.clone().map(|pair| pair[side])));
        let ratio = median(pairs.map(|[by_hand, pipeline]| pipeline / by_hand));
        println!("{what}, {name}: loop {by_hand:.0} ns, pipeline {pipeline:.0} ns, {ratio:.2}x");
    }
}

async fn file_pipeline(input: &Path, output: &Path) -> Result {
    let (pipeline, checkpoint) = (Pipeline::new("bench")?, output.with_extension("checkpoint"));
    let orders = pipeline.source(FileSource::json_lines([input]).checkpoint(&checkpoint));
    bills(orders).sink(FileSink::json_lines(output));
    pipeline.run().await?;
    Ok(std::fs::remove_file(checkpoint)?)
}

fn file_loop(input: &Path, output: &Path) -> Result {
    let mut input = BufReader::with_capacity(64 << 10, File::open(input)?);
    let mut output = BufWriter::with_capacity(64 << 10, File::create(output)?);
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        let order = serde_json::from_slice(&line)?;
        if is_wanted(&order) {
            serde_json::to_writer(&mut output, &billed(order))?;
            output.write_all(b"\n")?;
        }
        line.clear();
    }
    Ok(output.into_inner()?.sync_data()?)
}

/// The peak that `getrusage` gives begins at that of the parent process.
fn print_peak(lines: i64) -> Result {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmHWM:");
    let peak = words.nth(1).ok_or("no peak memory")?.parse::<u64>()? / 1024;
    println!("after {lines} lines: peak resident memory {peak} MiB");
    Ok(())
}

/// This must come first, since the peak never falls. It follows one run, since a second would
/// count what the allocator has kept of the first.
async fn memory(input: &Path, output: &Path) -> Result {
    let (count, pipeline) = (21_000_000, Pipeline::new("bench")?);
    let checkpoint = output.with_extension("checkpoint");
    println!("file of {} MB", write_orders(input, count)? / 1_000_000);
    let orders = pipeline.source(FileSource::json_lines([input]).checkpoint(&checkpoint));
    let watched = orders.try_map(|order: Order| match order.id {
        700_000 | 7_000_000 | 14_000_000 => print_peak(order.id).map(|()| order),
        _ => Ok(order),
    });
    bills(watched).sink(FileSink::json_lines(output));
    pipeline.run().await?;
    std::fs::remove_file(checkpoint)?;
    std::fs::remove_file(output)?;
    print_peak(count)
}

async fn files(input: &Path, output: &Path) -> Result {
    let (count, who, mut rounds) = (1_000_000, UsageWho::RUSAGE_SELF, Vec::new());
    write_orders(input, count)?;
    file_loop(input, output)?;
    let expected = output.metadata()?.len();
    std::fs::remove_file(output)?;
    let checked = |cost: Result<Cost>| {
        assert_eq!(output.metadata()?.len(), expected);
        std::fs::remove_file(output)?;
        cost
    };
    for round in 0..ROUNDS {
        let by_hand = cost(who, async { file_loop(input, output) }).map(checked);
        let pipeline = cost(who, file_pipeline(input, output)).map(checked);
        rounds.push(in_turn(round, by_hand, pipeline).await?);
    }
    compare("file to file", count, &rounds);
    Ok(())
}

/// Runs that each find one new line, in a small file and in a large one.
async fn resume(input: &Path) -> Result {
    let checkpoint = input.with_extension("checkpoint");
    let run = async || -> Result<u64> {
        let pipeline = Pipeline::new("bench")?;
        pipeline
            .source(FileSource::lines([input]).checkpoint(&checkpoint))
            .discard();
        Ok(pipeline.run().await?.events)
    };
    for count in [13_500, 1_350_000] {
        let (megabytes, mut times) = (write_orders(input, count)? / 1_000_000, Vec::new());
        run().await?;
        for _ in 0..ROUNDS {
            File::options()
                .append(true)
                .open(input)?
                .write_all(b"new\n")?;
            let start = Instant::now();
            assert_eq!(run().await?, 1);
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        println!(
            "one new line after {megabytes} MB: {:.1} ms",
            median(times.into_iter())
        );
        std::fs::remove_file(&checkpoint)?;
    }
    Ok(())
}

/// Has the pipeline's guarantees: ids derived with the same hash, and a commit only after the receipts.
async fn feed_loop(
    input: &Feed<String, Order>,
    output: &Feed<String, Order>,
    count: i64,
) -> Result {
    let writer = output.writer("loop").await?;
    let deliveries = input.consumer("loop").stream().await?;
    let handle = deliveries.handle();
    let mut chunks = deliveries.take(count as usize).ready_chunks(1000);
    while let Some(chunk) = chunks.next().await {
        let mut completions = Vec::new();
        for delivery in chunk {
            let (record, completion) = delivery?.into_parts();
            if is_wanted(&record.value) {
                let bill = billed(record.value);
                let append = Append::new(&record.key, &bill).metadata_of(&record.raw);
                let id = Uuid::from_u128(XxHash3_128::oneshot(
                    record.raw.cursor().as_str().as_bytes(),
                ));
                let append = append.derived_id(id).event_time(record.raw.event_time());
                drop(writer.enqueue(append).await?);
            }
            completions.push(completion);
        }
        writer.flush().await?;
        completions.into_iter().for_each(|it| it.done());
    }
    handle.stop();
    Ok(handle.stopped().await?)
}

async fn feed_pipeline(input: &Feed<String, Order>, output: &Feed<String, Order>) -> Result {
    let pipeline = Pipeline::new("bench")?;
    let source = FeedSource::reader(input, "bench").until_caught_up();
    bills(pipeline.source(source)).sink(FeedSink::new(output));
    Ok(pipeline.run().await.map(drop)?)
}

/// The embedded cluster has a thread of its own, which is left out of the CPU time.
async fn feeds(input: &Path) -> Result {
    let (count, who, mut rounds) = (100_000, UsageWho::RUSAGE_THREAD, Vec::new());
    write_orders(input, count)?;
    for round in 0..ROUNDS {
        let cluster = Cluster::start().await?;
        let feed = |name| cluster.client().feed::<String, Order>(name);
        let (orders, first, second) = (feed("shop.in")?, feed("shop.a")?, feed("shop.b")?);
        tokio::try_join!(orders.declare(), first.declare(), second.declare())?;
        let import = Pipeline::new("import")?;
        let lines = import.source(FileSource::<Order>::json_lines([input]));
        lines.keyed().sink(FeedSink::new(&orders));
        import.run().await?;

        let by_hand = cost(who, feed_loop(&orders, &first, count));
        let pipeline = cost(who, feed_pipeline(&orders, &second));
        rounds.push(in_turn(round, by_hand, pipeline).await?);
        assert_eq!(
            cluster.records("shop.a")?.len(),
            cluster.records("shop.b")?.len()
        );
    }
    compare("Feed to Feed", count, &rounds);
    Ok(())
}

async fn postgres(input: &Path, synchronous_commit: &str) -> Result {
    const TABLE: &str = "DROP TABLE IF EXISTS whitewater_bench;
                         CREATE TABLE whitewater_bench (id int8 PRIMARY KEY, customer text, cents int8)";
    const UPSERT: &str = "INSERT INTO whitewater_bench VALUES ($1, $2, $3)
                          ON CONFLICT (id) DO UPDATE SET customer = $2, cents = $3";
    let count = 200_000;
    write_orders(input, count)?;
    let server = std::env::var("WHITEWATER_TEST_POSTGRES");
    let mut config: Config = server
        .map_err(|_| "set WHITEWATER_TEST_POSTGRES")?
        .parse()?;
    config.options(format!("-c synchronous_commit={synchronous_commit}"));
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);

    client.batch_execute(TABLE).await?;
    let (statement, start, mut rows) = (client.prepare(UPSERT).await?, Instant::now(), 0.0);
    for line in BufReader::new(File::open(input)?).lines() {
        let order: Order = serde_json::from_str(&line?)?;
        client
            .execute(&statement, &[&order.id, &order.customer, &order.cents])
            .await?;
        rows += 1.0;
        if start.elapsed() > Duration::from_secs(3) {
            break;
        }
    }
    let row_by_row = rows / start.elapsed().as_secs_f64();

    client.batch_execute(TABLE).await?;
    let (pipeline, start) = (Pipeline::new("bench")?, Instant::now());
    let database = Postgres::with_tls(config, NoTls);
    let sink = PostgresSink::<(), Order>::new(&database, UPSERT, |order| {
        params![order.value.id, &order.value.customer, order.value.cents]
    });
    pipeline.source(FileSource::json_lines([input])).sink(sink);
    pipeline.run().await?;
    let batched = count as f64 / start.elapsed().as_secs_f64();

    let stored = client
        .query_one("SELECT count(*) FROM whitewater_bench", &[])
        .await?;
    assert_eq!(stored.get::<_, i64>(0), count);
    client.batch_execute("DROP TABLE whitewater_bench").await?;
    println!(
        "PostgreSQL, synchronous_commit {synchronous_commit}: row by row {row_by_row:.0}/s, \
         sink {batched:.0}/s, {:.1}x",
        batched / row_by_row
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let named: Vec<_> = (std::env::args().skip(1).filter(|it| it != "--bench")).collect();
    if let Some(unknown) = named.iter().find(|it| !CASES.contains(&it.as_str())) {
        return Err(format!("there is no case `{unknown}`; choose among {CASES:?}").into());
    }
    let runs = |case: &str| named.is_empty() || named.iter().any(|it| it == case);
    let directory = tempfile::tempdir()?;
    let [input, output] = ["in", "out"].map(|name| directory.path().join(name));
    if runs("memory") {
        memory(&input, &output).await?;
    }
    if runs("files") {
        files(&input, &output).await?;
    }
    if runs("resume") {
        resume(&input).await?;
    }
    if runs("feeds") {
        feeds(&input).await?;
    }
    if runs("postgres") {
        postgres(&input, "on").await?;
        postgres(&input, "off").await?;
    }
    Ok(())
}
