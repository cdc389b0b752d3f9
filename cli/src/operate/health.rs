//! `ww health`: whether this key can read and write now. It writes nothing.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use serde_json::{Value, json};
use whitewater_client::{Client, Error, Name, wire};

use crate::Outcome;
use crate::table::Format;

const DEADLINE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The Feed to check reading and writing on. Without one, the key needs `read` on `*`
    feed: Option<Name>,
    /// The whole name of a Writer of the Feed, for a key that may not list them
    #[arg(long, value_name = "NAME", requires = "feed")]
    writer: Option<Name>,
}

pub async fn run(args: Args, client: Client, format: Format) -> Result<Outcome> {
    let health = wire::Health::new();
    let nodes = client
        .endpoints()
        .iter()
        .enumerate()
        .map(async |(index, url)| {
            let call = client
                .request(&health)
                .endpoint(index)
                .timeout(DEADLINE)
                .once();
            row(url, call.send().await.map(drop))
        });
    let mut rows = join_all(nodes).await;
    // The cluster serves with a node down, so only what follows decides the outcome.
    let node_rows = rows.len();

    let feed = args.feed.as_ref();
    let domain = feed.and_then(|feed| feed.as_str().rsplit_once('.'));
    let ready = client
        .ready(domain.map_or("whitewater", |(domain, _)| domain))
        .await;
    let is_reachable = !ready.as_ref().is_err_and(Error::is_unavailable);
    rows.push(row("quorum and key", ready));
    if let Some(feed) = feed.filter(|_| is_reachable) {
        let fetch = wire::ReaderTemporaryFetch::new(feed).with_limit(1);
        let read = client.request(&fetch).deadline(DEADLINE).send().await;
        rows.push(row("read", read.map(drop)));
        rows.push(match args.writer.or(any_writer(&client, feed).await) {
            Some(writer) => row("write", may_write(&client, writer).await),
            None => json!({"check": "write", "status": "unknown", "detail": "no Writer of the Feed was found; name one with --writer"}),
        });
    }
    format.print_rows(&["check", "status", "detail"], &rows)?;
    Ok(Outcome::finding_if(
        rows[node_rows..]
            .iter()
            .any(|row| row["status"] == "failed"),
    ))
}

fn row(check: &str, outcome: Result<(), Error>) -> Value {
    let detail = outcome.err().map(|error| error.reason());
    json!({"check": check, "status": if detail.is_none() { "ok" } else { "failed" }, "detail": detail})
}

async fn any_writer(client: &Client, feed: &Name) -> Option<Name> {
    let feed: wire::FeedResource = client.admin().describe(feed).await.ok()?;
    let mut writers = client
        .admin()
        .list::<wire::WriterResource>()
        .await
        .ok()?
        .into_iter();
    Some(writers.find(|writer| writer.feed_id == feed.feed_id)?.name)
}

/// No session has the epoch 0, and the server checks the permission before the epoch.
async fn may_write(client: &Client, writer: Name) -> Result<(), Error> {
    let append = wire::WriterAppend::new(writer, 0, b"health", b"");
    match client.request(&append).deadline(DEADLINE).send().await {
        Err(error) if !error.is_stale_session() => Err(error),
        _ => Ok(()),
    }
}
