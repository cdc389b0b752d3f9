//! `ww consume`: prints a Feed's records.

mod printer;

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use whitewater_client::consumer::ConsumerHandle;
use whitewater_client::wire::ErrorCode;
use whitewater_client::{Cursor, Error, ErrorKind, Feed, Record, Start};

use self::printer::Printer;
use crate::Outcome;
use crate::connect::{Connection, seconds};
use crate::output::{counted, say, show_progress};
use crate::signals::Signals;

/// How long a stop waits for a blocked stdout, and then for its commit.
const GRACE: Duration = Duration::from_secs(10);

/// The most records to a write, when there is no Reader.
const CHUNK: usize = 1000;

/// Print each payload of a Feed on a line
///
/// It waits for new records until Ctrl-C, until stdout is closed, or until --until-idle says so.
/// Without --reader nothing is stored on the server, and each run starts afresh.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ww consume shop.orders --until-idle 1
  ww consume shop.orders --reader audit --json >> audit.jsonl")]
pub struct Args {
    /// The Feed, such as shop.orders
    feed: String,
    /// Resume the Reader FEED.NAME, creating it if need be, and commit what has been printed
    #[arg(long, value_name = "NAME")]
    reader: Option<String>,
    /// Take --reader as the Reader's whole name
    #[arg(long, requires = "reader")]
    exact_name: bool,
    /// End once the Feed has had nothing new for this long. An outage longer than --timeout is an error
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    until_idle: Option<Duration>,
    /// Start with the next record to be written. A Reader that exists resumes regardless
    #[arg(long)]
    from_now: bool,
    /// Start after the record with this cursor. A Reader that exists resumes regardless
    #[arg(
        long,
        value_name = "CURSOR",
        conflicts_with = "from_now",
        allow_hyphen_values = true
    )]
    after: Option<String>,
    /// Print whole records as JSON Lines, which also keeps binary or multi-line payloads apart
    #[arg(long)]
    json: bool,
    /// Show no progress and no count
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let mut signals = Signals::catch()?;
    let Ok(client) = signals.unless_signalled(args.connection.open()).await else {
        return Ok(Outcome::Clean);
    };
    let feed = client?.feed(&args.feed)?;
    let start = match &args.after {
        Some(cursor) => Start::After(Cursor::new(cursor)),
        None if args.from_now => Start::Now,
        None => Start::Beginning,
    };
    let printer = Printer::new(args.json);
    let reading = async {
        match &args.reader {
            Some(name) => with_reader(&feed, name, start, &args, &printer, &mut signals).await,
            None => without_reader(&feed, start, args.until_idle, &printer, &mut signals).await,
        }
    };
    let status = || format!("{} printed", counted(printer.count(), "record"));
    // On a terminal the records are the progress.
    let is_watched = io::stdout().is_terminal();
    tokio::select! {
        outcome = reading => outcome.map_err(|error| explained(error, &args.feed))?,
        never = show_progress(!args.quiet && !is_watched, status) => match never {},
    }
    if !args.quiet {
        say(status());
    }
    Ok(Outcome::Clean)
}

/// The server's words for a missing Feed differ from node to node, and some suggest an outage.
fn explained(error: anyhow::Error, feed: &str) -> anyhow::Error {
    match error.downcast_ref().and_then(Error::code) {
        Some(ErrorCode::FeedUnknown | ErrorCode::NotFound) => anyhow!("there is no Feed {feed}"),
        _ => error,
    }
}

async fn with_reader(
    feed: &Feed<Bytes, Bytes>,
    name: &str,
    start: Start,
    args: &Args,
    printer: &Printer,
    signals: &mut Signals,
) -> Result<()> {
    let mut consumer = feed
        .consumer(name)
        .start(start)
        .stop_timeout(GRACE)
        .on_error(warn_if_passing);
    if args.exact_name {
        consumer = consumer.exact_name();
    }
    let handle = consumer.handle();
    let unwritable = Cell::new(None);
    let consuming = consumer.run_pages(async |page: Vec<Record<Bytes, Bytes>>| {
        match printer
            .print(page.into_iter().map(|record| record.raw))
            .await
        {
            Ok(true) => return Ok(()),
            failed => unwritable.set(failed.err()),
        }
        // Stopping first keeps the page from being tried again, and the error from being committed.
        handle.stop();
        Err("the page was not printed")
    });
    let stopping = async {
        let outage = feed.client().retry_policy().deadline();
        let idle = signals
            .unless_signalled(idle(&handle, printer, args.until_idle, outage))
            .await;
        handle.stop();
        match idle {
            Ok(Err(outage)) => outage,
            _ => anyhow!(signals.next().await),
        }
    };
    tokio::select! {
        outcome = consuming => outcome?,
        cause = stopping => return Err(cause.context("the last records printed may come again")),
    }
    unwritable.take().map_or(Ok(()), Err)
}

/// An error that ends the consumer is reported when it has ended.
fn warn_if_passing(error: &Error) {
    if error.is_transient() || error.is_stale_session() || error.kind() == ErrorKind::TimedOut {
        warn(error);
    }
}

fn warn(error: &Error) {
    say(format_args!("warning: {:#}", anyhow!(error.clone())));
}

/// Returns once the server has said that nothing came for `limit`, or another process has the Reader.
async fn idle(
    consumer: &ConsumerHandle,
    printer: &Printer,
    limit: Option<Duration>,
    outage: Duration,
) -> Result<()> {
    let Some(limit) = limit else {
        return std::future::pending().await;
    };
    loop {
        sleep(Duration::from_millis(50)).await;
        let Some(printed) = printer.idle_since() else {
            continue;
        };
        let checked = match consumer.is_standing_by() {
            true => Some(Instant::now()),
            false => consumer.caught_up_at(),
        };
        if checked.and_then(|checked| checked.checked_duration_since(printed)) >= Some(limit) {
            return Ok(());
        }
        if checked.unwrap_or(printed).max(printed).elapsed() > outage {
            bail!("the cluster has not answered for {outage:?}");
        }
    }
}

async fn without_reader(
    feed: &Feed<Bytes, Bytes>,
    start: Start,
    idle_limit: Option<Duration>,
    printer: &Printer,
    signals: &mut Signals,
) -> Result<()> {
    let after = |cursor: &Option<Cursor>| {
        feed.history()
            .start(cursor.clone().map_or(Start::Beginning, Start::After))
    };
    let opening = async {
        // This gives the start a cursor, even if there is no record yet.
        let page = feed.history().start(start).page_size(1).page().await?;
        let rest = after(&page.cursor().cloned()).follow().await?;
        anyhow::Ok((page, rest.ready_chunks(CHUNK)))
    };
    let Ok(opened) = signals.unless_signalled(opening).await else {
        return Ok(());
    };
    let (first, mut chunks) = opened?;
    let (mut position, mut records) =
        (first.cursor().cloned(), Vec::from_iter(first.raw_records()));
    let mut error: Option<Error> = None;
    loop {
        position = records.last().map(|record| record.cursor()).or(position);
        let mut printing = std::pin::pin!(printer.print(records));
        match signals.unless_signalled(&mut printing).await {
            Ok(is_open) if !matches!(is_open, Ok(true)) => return is_open.map(drop),
            Ok(_) => {}
            // Lets the last line end, unless nobody is reading.
            Err(_) => {
                let _ = signals.unless_signalled(timeout(GRACE, printing)).await;
                return Ok(());
            }
        }
        match error.take() {
            Some(error) if error.is_transient() && idle_limit.is_none() => warn(&error),
            Some(error) => return Err(error.into()),
            None => {}
        }

        let next = async {
            if let Ok(chunk) = timeout(idle_limit.unwrap_or(Duration::MAX), chunks.next()).await {
                return chunk;
            }
            // Silence may be an outage, so only the server can say that there is nothing more.
            match after(&position).page_size(1).page().await {
                Ok(page) if page.is_empty() => None,
                Ok(_) => chunks.next().await,
                Err(error) => Some(vec![Err(error)]),
            }
        };
        let Ok(Some(chunk)) = signals.unless_signalled(next).await else {
            return Ok(());
        };
        let good = chunk
            .into_iter()
            .filter_map(|item| item.map_err(|cause| error = Some(cause)).ok());
        records = good.map(|record| record.raw).collect();
    }
}
