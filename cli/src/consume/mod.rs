//! `ww consume`: prints a Feed's records.

mod printer;

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use whitewater_client::consumer::{ConsumerHandle, State};
use whitewater_client::reader::ReaderBuilder;
use whitewater_client::wire::ErrorCode;
use whitewater_client::{Cursor, Error, ErrorKind, Feed, Record, Start, Timestamp};

use self::printer::Printer;
use crate::Outcome;
use crate::connect::{Connection, seconds};
use crate::output::{counted, say, show_progress};
use crate::signals::Signals;
use crate::time::parse_time;

/// How long a stop waits for a blocked stdout, and then for its commit.
const GRACE: Duration = Duration::from_secs(10);

/// An active consumer looks at its Reader every two seconds or sooner.
const TIME_TO_NOTICE: Duration = Duration::from_secs(3);

/// How often the consumer's state is looked at.
const POLL: Duration = Duration::from_millis(50);

/// The most records to a write, when there is no Reader.
const CHUNK: usize = 1000;

/// Print each payload of a Feed on a line
///
/// It waits for new records until Ctrl-C, until stdout is closed, or until --until-idle says so.
/// Without --reader nothing is stored on the server, and each run starts afresh.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("start").args(["from_now", "after", "last", "since", "peek"]))]
#[command(after_help = "Examples:
  ww consume shop.orders --until-idle 1
  ww consume shop.orders --last 10 --key 'eu.>'
  ww consume shop.orders --reader billing --peek --count 1
  ww consume shop.orders --reader audit --json >> audit.jsonl")]
pub struct Args {
    /// The Feed, such as shop.orders
    feed: String,
    /// Resume the Reader FEED.NAME, creating it if need be, and commit what has been printed
    #[arg(long, value_name = "NAME")]
    reader: Option<String>,
    /// Print what the Reader has yet to commit and end, without opening or moving it
    #[arg(long, requires = "reader")]
    peek: bool,
    /// Take the Reader from a process that is using it, which then never sees what is printed
    #[arg(long, requires = "reader", conflicts_with = "peek")]
    take_over: bool,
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
    #[arg(long, value_name = "CURSOR", allow_hyphen_values = true)]
    after: Option<String>,
    /// Start with the last N records. A Reader that exists resumes regardless
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Start with the first record whose event time is this or later: RFC 3339, or an age such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Print only keys that match: `*` stands for one token between dots, and `>` for the rest
    #[arg(long, value_name = "PATTERN")]
    key: Option<String>,
    /// End after printing N records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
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
    let committing = args.reader.as_ref().filter(|_| !args.peek);
    if committing.is_some() && (args.key.is_some() || args.count.is_some()) {
        bail!(
            "with --key or --count, the Reader would commit records that are not printed; add --peek"
        );
    }
    let printer = Printer::new(&args, &feed)?;
    let reading = async {
        let Ok(start) = signals.unless_signalled(find_start(&feed, &args)).await else {
            return Ok(());
        };
        let idle_limit = args.until_idle.or(args.peek.then_some(Duration::ZERO));
        match committing {
            Some(name) => with_reader(&feed, name, start?, &args, &printer, &mut signals).await,
            None => without_reader(&feed, start?, idle_limit, &printer, &mut signals).await,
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

async fn find_start(feed: &Feed<Bytes, Bytes>, args: &Args) -> Result<Start> {
    Ok(
        if let Some(name) = args.reader.as_ref().filter(|_| args.peek) {
            reader(feed, name, args)
                .position()
                .await
                .map_err(|error| match error.code() {
                    Some(ErrorCode::NotFound) => anyhow!("{} has no Reader {name}", feed.name()),
                    _ => error.into(),
                })?
        } else if let Some(count) = args.last {
            feed.start_of_last(count).await?
        } else if let Some(cursor) = &args.after {
            Start::After(Cursor::new(cursor))
        } else if args.from_now {
            Start::Now
        } else {
            args.since.map_or(Start::Beginning, Start::At)
        },
    )
}

fn reader(feed: &Feed<Bytes, Bytes>, name: &str, args: &Args) -> ReaderBuilder<Bytes, Bytes> {
    match args.exact_name {
        true => feed.reader(name).exact_name(),
        false => feed.reader(name),
    }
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
    printer::require_open_stdout()?;
    if args.take_over {
        // A consumer gives way to a session that is opened by hand.
        let opening = async {
            let session = reader(feed, name, args).start(start.clone()).await?;
            sleep(TIME_TO_NOTICE).await;
            anyhow::Ok(session)
        };
        match signals.unless_signalled(opening).await {
            Ok(opened) => drop(opened?),
            Err(_) => return Ok(()),
        }
    }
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
    let displaced = async {
        while !handle.is_standing_by() {
            sleep(POLL).await;
        }
    };
    tokio::select! {
        outcome = consuming => outcome?,
        () = displaced => bail!(
            "another process is using the Reader {name}; look with --peek, or take its records with --take-over"
        ),
        cause = stopping => return Err(cause.context("the last records printed may come again")),
    }
    unwritable.take().map_or(Ok(()), Err)
}

/// An error that ends the consumer is reported when it has ended.
fn warn_if_passing(error: &Error) {
    if error.is_transient() || error.kind() == ErrorKind::TimedOut {
        warn(error);
    }
}

fn warn(error: &Error) {
    say(format_args!("warning: {:#}", anyhow!(error.clone())));
}

/// Returns once the server has said that nothing came for `limit`.
async fn idle(
    consumer: &ConsumerHandle,
    printer: &Printer,
    limit: Option<Duration>,
    outage: Duration,
) -> Result<()> {
    let Some(limit) = limit else {
        return std::future::pending().await;
    };
    let mut waited_until = Instant::now();
    loop {
        sleep(POLL).await;
        let Some(printed) = printer.idle_since() else {
            continue;
        };
        // After a run that was killed, it waits some seconds to be sure of that.
        if consumer.state() == State::Starting && consumer.last_error().is_none() {
            waited_until = Instant::now();
        }
        let checked = consumer.caught_up_at();
        if checked.and_then(|checked| checked.checked_duration_since(printed)) >= Some(limit) {
            return Ok(());
        }
        if checked.unwrap_or(waited_until).max(printed).elapsed() > outage {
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
            Ok(_) if printer.has_printed_enough() => return Ok(()),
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
