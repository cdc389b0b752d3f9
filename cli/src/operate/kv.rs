//! `ww kv`: looks at a key-value store, as bytes. It writes nothing.

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use whitewater_client::{Bytes, Client, Name};
use whitewater_kv::Kv;

use crate::table::{Format, with_bytes};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Read one replica, which may lag. Otherwise all three must answer
    #[arg(long, global = true)]
    possibly_stale: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the value of a key, and its counter
    Get {
        /// The StateStore
        store: Name,
        /// The key, as its codec writes it
        key: String,
    },
    /// List values in the order of their keys, and then counters
    Scan {
        /// The StateStore
        store: Name,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
}

pub async fn run(args: Args, client: Client, format: Format) -> Result<()> {
    const COLUMNS: &[&str] = &["key", "counter", "value"];
    let (Command::Get { store, .. } | Command::Scan { store, .. }) = &args.command;
    let kv: Kv<Bytes, Bytes> = Kv::builder(client.store(store)?).read_only().open().await?;
    let kv = if args.possibly_stale {
        kv.possibly_stale()
    } else {
        kv
    };
    let value_row =
        |(key, value): (Bytes, Bytes)| with_bytes(json!({}), &[("key", &key), ("value", &value)]);
    let counter_row =
        |(key, counter): (Bytes, i64)| with_bytes(json!({"counter": counter}), &[("key", &key)]);
    match &args.command {
        Command::Get { key: text, .. } => {
            let key = Bytes::from(text.clone());
            let value = kv
                .get(&key)
                .await?
                .map(|value| value_row((key.clone(), value)));
            let counter = kv
                .counter(&key)
                .await?
                .map(|counter| counter_row((key.clone(), counter)));
            match &Vec::from_iter(value.into_iter().chain(counter))[..] {
                [] => bail!("{store} has no key {text:?}"),
                rows => format.print_rows(COLUMNS, rows),
            }
        }
        Command::Scan { count, .. } => {
            let rows = kv
                .scan(..)
                .map_ok(value_row)
                .chain(kv.scan_counters(..).map_ok(counter_row));
            format
                .print_stream(COLUMNS, rows.take(count.unwrap_or(usize::MAX)).err_into())
                .await
        }
    }
}
