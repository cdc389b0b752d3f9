//! File to Feed to file, on the embedded cluster.
//!
//! `cargo run -p whitewater-connect --example pipeline`

use serde::{Deserialize, Serialize};
use whitewater_client::{BoxError, Bytes, WwCodec};
use whitewater_connect::{FeedSink, FeedSource, FileSink, FileSource, Pipeline};
use whitewater_testkit::Cluster;

#[derive(Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    customer: String,
    cents: u64,
}

const ORDERS: &str = r#"{"customer":"ada","cents":1250}
{"customer":"bo","cents":0}
{"customer":"ada","cents":"a lot"}
{"customer":"ada","cents":399}
"#;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;
    let [input, output] = ["orders.jsonl", "bills.txt"].map(|name| directory.path().join(name));
    std::fs::write(&input, ORDERS)?;

    let cluster = Cluster::start().await?;
    let orders = cluster.client().feed::<String, Order>("shop.orders")?;
    let rejected = cluster.client().feed::<Bytes, Bytes>("shop.rejected")?;
    orders.declare().await?;

    // The second run replays the whole file, and writes nothing.
    for run in ["first", "second"] {
        let import = Pipeline::new("import")?
            .dead_letter(&rejected)
            .on_bad_event(|bad| println!("bad event at {}", bad.origin));
        import
            .source(FileSource::<Order>::json_lines([&input]))
            .keyed()
            .sink(FeedSink::new(&orders));
        import.run().await?;
        println!(
            "after the {run} import: {} orders, {} dead letter",
            cluster.records("shop.orders")?.len(),
            cluster.records("shop.rejected")?.len(),
        );
    }

    let billing = Pipeline::new("billing")?;
    billing
        .source(FeedSource::reader(&orders, "billing").until_caught_up())
        .filter(|order| order.value.cents > 0)
        .map(|Order { customer, cents }| format!("{customer} {}.{:02}", cents / 100, cents % 100))
        .sink(FileSink::lines(&output));
    billing.run().await?;
    print!("bills:\n{}", std::fs::read_to_string(&output)?);
    Ok(())
}
