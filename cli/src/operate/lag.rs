//! `ww lag`: the backlog of each Reader, Subscription and Pipe. It opens and joins nothing.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use whitewater_client::{Bytes, Client, Name, wire};

use crate::connect::seconds;
use crate::output::{print, say};
use crate::signals::Signals;
use crate::table::Format;

const CONCURRENT_REQUESTS: usize = 8;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Only those that read this Feed
    feed: Option<Name>,
    /// Redraw until Ctrl-C, with how many records a second each lag grows by
    #[arg(long, value_name = "SECONDS", value_parser = seconds, num_args = 0..=1, require_equals = true, default_missing_value = "2")]
    watch: Option<Duration>,
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Reader,
    Subscription,
    Pipe,
}

pub async fn run(args: Args, client: Client, format: Format) -> Result<()> {
    let measure = async || backlogs(&client, args.feed.as_ref()).await;
    let Some(interval) = args.watch else {
        return format.print_rows(&["kind", "name", "feed", "lag"], &measure().await?);
    };
    let clears = !format.json && std::io::stdout().is_terminal();
    let watch = async {
        let mut last = HashMap::new();
        loop {
            let (mut rows, now) = (measure().await?, Instant::now());
            for row in &mut rows {
                let Some(lag) = row["lag"].as_f64() else {
                    continue;
                };
                let before = last.insert((row["kind"].clone(), row["name"].clone()), (lag, now));
                let rate = before.map(|(was, then)| (lag - was) / (now - then).as_secs_f64());
                row["per_second"] = json!(rate.map(|rate| (rate * 10.0).round() / 10.0));
            }
            let table =
                format.render(&["kind", "name", "feed", "lag", "per_second"], &rows, true)?;
            if !print([if clears { CLEAR_SCREEN } else { "" }.as_bytes(), &table].concat())? {
                return Ok(());
            }
            tokio::time::sleep(interval.max(Duration::from_millis(100))).await;
        }
    };
    Signals::catch()?
        .unless_signalled(watch)
        .await
        .unwrap_or(Ok(()))
}

async fn backlogs(client: &Client, only: Option<&Name>) -> Result<Vec<Value>> {
    let admin = client.admin();
    let (feeds, readers, subscriptions, pipes) = tokio::try_join!(
        admin.list::<wire::FeedResource>(),
        admin.list::<wire::ReaderResource>(),
        admin.list::<wire::SubscriptionResource>(),
        admin.list::<wire::PipeResource>(),
    )?;
    let only: Option<wire::FeedResource> = match only {
        Some(name) => Some(admin.describe(name).await?),
        None => None,
    };
    let feed_names =
        HashMap::<_, _>::from_iter(feeds.iter().map(|feed| (feed.feed_id, &feed.name)));
    let reads = |feed_id, domain_id| {
        (only.as_ref())
            .is_none_or(|only| feed_id == Some(only.feed_id) || domain_id == Some(only.space_id))
    };

    let mut wanted = Vec::new();
    for reader in readers
        .iter()
        .filter(|reader| reads(Some(reader.feed_id), None))
    {
        wanted.push((&reader.name, Kind::Reader, Some(reader.feed_id)));
    }
    for each in subscriptions
        .iter()
        .filter(|each| reads(each.feed_id, each.domain_id))
    {
        // A Pipe stands for the Subscription that it reads through.
        wanted.push(
            match pipes
                .iter()
                .find(|pipe| pipe.subscription_id == each.subscription_id)
            {
                Some(pipe) => (&pipe.name, Kind::Pipe, each.feed_id),
                None => (&each.name, Kind::Subscription, each.feed_id),
            },
        );
    }
    wanted.sort_by_key(|(name, ..)| *name);
    let rows = stream::iter(wanted).map(async |(name, kind, feed_id)| {
        let feed = feed_id.and_then(|id| feed_names.get(&id).copied());
        // One that cannot be counted must not hide the others.
        let lag = lag_of(client, kind, name, feed)
            .await
            .inspect_err(|error| say(format_args!("warning: {error}")));
        json!({"kind": kind, "name": name, "feed": feed, "lag": lag.ok().flatten()})
    });
    Ok(rows.buffered(CONCURRENT_REQUESTS).collect().await)
}

async fn lag_of(
    client: &Client,
    kind: Kind,
    name: &Name,
    feed: Option<&Name>,
) -> whitewater_client::Result<Option<u64>> {
    match kind {
        Kind::Reader => match feed {
            Some(feed) => {
                client
                    .feed::<Bytes, Bytes>(feed)?
                    .reader(name)
                    .exact_name()
                    .lag()
                    .await
            }
            None => Ok(None),
        },
        Kind::Subscription => client.subscription::<Bytes, Bytes>(name)?.lag().await,
        Kind::Pipe => client.pipe(name)?.lag().await,
    }
}
