//! Turns a CSV file of orders into JSON Lines: `csv_to_json orders.csv orders.jsonl`.

use serde::{Deserialize, Serialize};
use whitewater_client::BoxError;
use whitewater_connect::{FileSink, FileSource, Pipeline};

#[derive(Serialize, Deserialize)]
struct Order {
    customer: String,
    total_cents: u64,
    note: Option<String>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let paths = <[String; 2]>::try_from(Vec::from_iter(std::env::args().skip(1)));
    let [input, output] = paths.map_err(|_| "give a CSV file to read, and a file to append to")?;
    let pipeline = Pipeline::new("convert")?;
    pipeline
        .source(FileSource::<Order>::csv([input]).complete_files())
        .sink(FileSink::json_lines(output));
    pipeline.run().await?;
    Ok(())
}
