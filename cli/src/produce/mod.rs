//! `ww produce`: appends JSON Lines to a Feed.

mod format;
mod input;
mod key;
mod lines;
mod load;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{Notify, mpsc};
use whitewater_client::wire::{ErrorCode, WriterResource};
use whitewater_client::writer::PendingReceipt;
use whitewater_client::{Append, Name, Writer};

use self::format::LineFormat;
use self::input::{Chunk, Input};
use self::lines::Line;
use self::load::Load;
use crate::Outcome;
use crate::connect::Connection;
use crate::output::{counted, say, show_progress};
use crate::signals::{Interrupted, Signals};

/// How long lines that are already queued may take after a signal.
const GRACE: Duration = Duration::from_secs(10);

/// How many chunks may be queued after one that still waits for a receipt.
const MAX_PENDING_CHUNKS: usize = 256;

/// Append each line of JSON Lines to a Feed, unchanged
///
/// Every line is stored once, and lines of one key keep their order. Lines of different keys may
/// pass one another. Blank lines are skipped. A line must fit in the server's largest request, 8 MiB.
///
/// The first bad line ends the run: it is reported by file and line, and all before it are committed.
/// Ctrl-C stops reading, waits for the lines already sent, and says how many were committed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ww produce shop.orders orders.jsonl --key customer --create")]
pub struct Args {
    /// The Feed, such as shop.orders
    feed: String,
    /// The files to read, in order; none, or -, is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: LineFormat,
    /// Give each record this metadata entry. It can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = metadata_entry)]
    metadata: Vec<(String, String)>,
    /// Name this load, so that running it again on the same input stores only what is missing
    #[arg(long, value_name = "NAME")]
    load: Option<Name>,
    /// Create the Feed and its Domain if they are missing
    #[arg(long)]
    create: bool,
    /// Write as the Writer FEED.NAME. Runs share its session, so none fences another
    #[arg(long, value_name = "NAME", default_value = "ww")]
    writer: String,
    /// Show no progress and no count
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    connection: Connection,
}

fn metadata_entry(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// Where lines go, and what each gets on the way.
struct Output<'a> {
    writer: Writer<Vec<u8>, Vec<u8>>,
    args: &'a Args,
    load: Option<Load>,
}

impl Output<'_> {
    /// `number` is the line's among all that this run has queued.
    fn record<'a>(&'a self, line: &'a Line<'_>, number: u64) -> Append<'a, Vec<u8>, Vec<u8>> {
        let mut record = Append::new(&line.fields.key, &line.payload);
        for (name, value) in &line.fields.metadata {
            record = record.metadata(name, value);
        }
        for (name, value) in &self.args.metadata {
            record = record.metadata(name, value);
        }
        match (&self.load, line.fields.event_time) {
            (Some(load), time) => {
                let id = load.request_id(number, &line.fields.key, &line.payload);
                record.request_id(id, time.unwrap_or(load.began))
            }
            (None, Some(time)) => record.event_time(time),
            (None, None) => record,
        }
    }
}

/// The receipts of one chunk's lines, each with its line number.
type Receipts = (Arc<str>, Vec<(u64, PendingReceipt)>);

/// What has become of the lines so far.
#[derive(Default)]
struct Counts {
    queued: Cell<u64>,
    committed: Cell<u64>,
    /// Of those committed, how many a load had stored before.
    repeated: Cell<u64>,
    /// Failed, and perhaps stored all the same.
    in_doubt: Cell<u64>,
    failure: Notify,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let input = Input::new(args.files.clone())?;
    let mut signals = Signals::catch()?;
    let output = signals.unless_signalled(open(&args)).await??;
    let chunks = input.start()?;

    let counts = Counts::default();
    let (sender, receipts) = mpsc::channel(MAX_PENDING_CHUNKS);
    let sending = async {
        let queued = queue(&output, chunks, sender, &counts, &mut signals).await;
        let interrupted = queued
            .as_ref()
            .is_err_and(|error| error.is::<Interrupted>());
        drain(&output.writer, &mut signals, interrupted).await;
        queued
    };
    let status = || {
        format!(
            "{} committed, {} on the way",
            counted(counts.committed.get(), "line"),
            counts.unconfirmed()
        )
    };
    let (queued, confirmed) = tokio::select! {
        both = async { tokio::join!(sending, confirm(receipts, &counts)) } => both,
        never = show_progress(!args.quiet, status) => match never {},
    };

    // A line that was queued comes before the one at which queueing stopped.
    let outcome = confirmed.and(queued);
    if outcome.is_err() || !args.quiet {
        say(counts.report(&args.feed));
        if let (Some(_), repeated @ 1..) = (&args.load, counts.repeated.get()) {
            say(format_args!("{repeated} of them were there already"));
        }
    }
    outcome.map(|()| Outcome::Clean)
}

async fn open(args: &Args) -> Result<Output<'_>> {
    let feed = args.connection.open().await?.feed(&args.feed)?;
    if args.create {
        feed.declare().await?;
    }
    let name = (args.load.as_ref()).map_or(args.writer.clone(), |load| {
        format!("{}.{load}", args.writer)
    });
    let writer = match feed.writer(name).await {
        Err(error) if error.is(ErrorCode::NotFound) => {
            return Err(anyhow!("there is no Feed {}; --create makes it", args.feed));
        }
        opened => opened?,
    };
    let mut load = None;
    if args.load.is_some() {
        let described: WriterResource = feed.client().admin().describe(writer.name()).await?;
        load = Some(Load::of(&described));
    }
    Ok(Output { writer, args, load })
}

/// Queues lines until the input ends or is bad, a line fails, or a signal comes.
async fn queue(
    output: &Output<'_>,
    mut chunks: mpsc::Receiver<Result<Chunk>>,
    sender: mpsc::Sender<Receipts>,
    counts: &Counts,
    signals: &mut Signals,
) -> Result<()> {
    let mut line = Line::start(&output.args.format);
    loop {
        // Outside the future below, so that no receipt is lost when that is cancelled.
        let mut current = None;
        let next_chunk = async {
            let room = sender.reserve().await?;
            let Some(chunk) = chunks.recv().await.transpose()? else {
                return Ok(false);
            };
            let (_, (file, receipts)) = current.insert((room, (chunk.file, Vec::new())));
            let place = |line: &Line| format!("{file}:{}", line.number);
            let mut rest = &chunk.bytes[..];
            while line.advance(&mut rest).with_context(|| place(&line))? {
                let receipt = output
                    .writer
                    .enqueue(output.record(&line, counts.queued.get()))
                    .await;
                receipts.push((line.number, receipt.with_context(|| place(&line))?));
                counts.queued.update(|count| count + 1);
            }
            if chunk.is_last {
                line = Line::start(&output.args.format);
            }
            anyhow::Ok(true)
        };
        let has_more = tokio::select! {
            biased;
            () = counts.failure.notified() => Ok(false),
            signal = signals.next() => Err(signal.into()),
            has_more = next_chunk => has_more,
        };
        if let Some((room, receipts)) = current {
            room.send(receipts);
        }
        if !has_more? {
            return Ok(());
        }
    }
}

/// Sees that every queued line gets its outcome: soon after one signal, and at once after another.
/// Failures are for the receipts to report.
async fn drain(writer: &Writer<Vec<u8>, Vec<u8>>, signals: &mut Signals, interrupted: bool) {
    for timeout in [Duration::MAX, GRACE, Duration::ZERO]
        .into_iter()
        .skip(interrupted.into())
    {
        if timeout.is_zero() {
            let _ = writer.close(timeout).await;
        } else if signals
            .unless_signalled(writer.close(timeout))
            .await
            .is_ok()
        {
            return;
        }
    }
}

/// Awaits every receipt, and gives the first failure.
async fn confirm(mut chunks: mpsc::Receiver<Receipts>, counts: &Counts) -> Result<()> {
    let mut outcome = Ok(());
    while let Some((file, receipts)) = chunks.recv().await {
        for (number, receipt) in receipts {
            let error = match receipt.await {
                Ok(receipt) => {
                    counts.committed.update(|count| count + 1);
                    counts
                        .repeated
                        .update(|count| count + u64::from(receipt.is_duplicate()));
                    continue;
                }
                Err(error) => error,
            };
            counts
                .in_doubt
                .update(|count| count + u64::from(error.is_ambiguous()));
            if outcome.is_ok() {
                outcome = Err(error).context(format!("{file}:{number}"));
                counts.failure.notify_one();
            }
        }
    }
    outcome
}

impl Counts {
    fn unconfirmed(&self) -> u64 {
        self.queued.get() - self.committed.get()
    }

    fn report(&self, feed: &str) -> String {
        let committed = format!(
            "{} committed to {feed}",
            counted(self.committed.get(), "line")
        );
        match (self.unconfirmed(), self.in_doubt.get()) {
            (0, _) => committed,
            (failed, 0) => format!("{committed}; {failed} failed"),
            (failed, in_doubt) => {
                format!("{committed}; {failed} failed, of which {in_doubt} may have been stored")
            }
        }
    }
}
