//! `ww redrive`: sends dead letters back.

use anyhow::Result;
use serde_json::json;
use whitewater_client::{Client, Name};

use crate::table::Format;

#[derive(clap::Args)]
pub struct Args {
    /// The dead-letter Feed
    dead_feed: Name,
}

pub async fn run(args: Args, client: Client, format: Format) -> Result<()> {
    let outcome = client.redrive(args.dead_feed).await?;
    format.print_rows(
        &["sent", "skipped"],
        &[json!({"sent": outcome.sent, "skipped": outcome.skipped})],
    )
}
