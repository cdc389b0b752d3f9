//! `ww seek`: moves a Reader or a Subscription.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use whitewater_client::{Bytes, Client, Name, Start, wire};

use crate::table::Format;
use crate::time::parse_time;

/// The server's cursors have 43 characters. Anything much shorter is a slip.
const MIN_CURSOR_CHARS: usize = 36;

#[derive(clap::Args)]
pub struct Args {
    /// The whole name of the Reader or Subscription
    name: Name,
    /// `beginning`, `now`, a time (10m, 2030-01-31T12:00:00Z), or the cursor to go on after
    #[arg(value_parser = parse_start, allow_hyphen_values = true)]
    to: Start,
    /// Which to move, if a Reader and a Subscription share the name
    #[arg(long, value_parser = ["reader", "subscription"])]
    kind: Option<String>,
    /// The Feed to move in, for a Subscription that reads a whole Domain
    #[arg(long)]
    feed: Option<Name>,
    /// Move a Reader of a split Feed, although it then has no lag and blocks further splits
    #[arg(long)]
    force: bool,
}

fn parse_start(text: &str) -> Result<Start> {
    let is_cursor_text = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    Ok(match text.trim() {
        word if word.eq_ignore_ascii_case("beginning") => Start::Beginning,
        word if word.eq_ignore_ascii_case("now") => Start::Now,
        cursor if cursor.len() >= MIN_CURSOR_CHARS && cursor.chars().all(is_cursor_text) => {
            Start::After(cursor.into())
        }
        time => {
            Start::At(parse_time(time).context("it is not beginning, now, a cursor or a time")?)
        }
    })
}

pub async fn run(args: Args, client: Client, format: Format) -> Result<()> {
    let (admin, name) = (client.admin(), &args.name);
    let may_be = |kind| args.kind.as_deref().is_none_or(|given| given == kind);
    let reader = admin.find::<wire::ReaderResource>(name).await?;
    let subscription = admin.find::<wire::SubscriptionResource>(name).await?;
    let kind = match (
        reader.filter(|_| may_be("reader")),
        subscription.filter(|_| may_be("subscription")),
    ) {
        (Some(_), Some(_)) => {
            bail!("{name} is both a Reader and a Subscription; choose with --kind")
        }
        (None, None) => {
            bail!("there is no Reader or Subscription {name}; `ww lag` lists their whole names")
        }
        (Some(reader), None) => {
            let feed = match args.feed {
                Some(feed) => feed,
                None => {
                    let mut feeds = admin.list::<wire::FeedResource>().await?.into_iter();
                    let feed = feeds.find(|feed| feed.feed_id == reader.feed_id);
                    feed.context("the Reader's Feed is gone")?.name
                }
            };
            let is_split = match client.call(&wire::ReaderFrontier::new(name)).await {
                Err(error) if error.is_history_lost() => false,
                frontier => frontier?.ranges.len() > 1,
            };
            ensure!(
                !is_split || args.force || args.to == Start::Beginning,
                "{feed} has split, so a Reader that is put midway has no lag and blocks further splits until it is moved to the beginning or dropped; add --force to move it all the same"
            );
            admin.seek_reader(name, feed, args.to).await?;
            "reader"
        }
        (None, Some(_)) => {
            let subscription = client.subscription::<Bytes, Bytes>(name)?;
            match args.feed {
                Some(feed) => subscription.seek_feed(feed, args.to).await?,
                None => subscription.seek(args.to).await?,
            }
            "subscription"
        }
    };
    format.print_rows(&["moved", "name"], &[json!({"moved": kind, "name": name})])
}
