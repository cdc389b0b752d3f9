//! `ww produce`: appends JSON Lines to a Feed.

mod input;
mod key;
mod lines;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{Notify, mpsc};
use whitewater_client::Writer;
use whitewater_client::wire::ErrorCode;
use whitewater_client::writer::PendingReceipt;

use self::input::{Chunk, Input};
use self::lines::Line;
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
    /// The top-level field whose value is the record's key: a string, a number or a boolean
    #[arg(long, value_name = "FIELD")]
    key: String,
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

/// The receipts of one chunk's lines, each with its line number.
type Receipts = (Arc<str>, Vec<(u64, PendingReceipt)>);

/// What has become of the lines so far.
#[derive(Default)]
struct Counts {
    queued: Cell<u64>,
    committed: Cell<u64>,
    /// Failed, and perhaps stored all the same.
    in_doubt: Cell<u64>,
    failure: Notify,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let input = Input::new(args.files.clone())?;
    let mut signals = Signals::catch()?;
    let writer = signals.unless_signalled(open_writer(&args)).await??;
    let chunks = input.start()?;

    let counts = Counts::default();
    let (sender, receipts) = mpsc::channel(MAX_PENDING_CHUNKS);
    let sending = async {
        let queued = queue(&writer, chunks, &args.key, sender, &counts, &mut signals).await;
        let interrupted = queued
            .as_ref()
            .is_err_and(|error| error.is::<Interrupted>());
        drain(&writer, &mut signals, interrupted).await;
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
    }
    outcome.map(|()| Outcome::Clean)
}

async fn open_writer(args: &Args) -> Result<Writer<Vec<u8>, Vec<u8>>> {
    let feed = args.connection.open().await?.feed(&args.feed)?;
    if args.create {
        feed.declare().await?;
    }
    match feed.writer(&args.writer).await {
        Err(error) if error.is(ErrorCode::NotFound) => {
            Err(anyhow!("there is no Feed {}; --create makes it", args.feed))
        }
        opened => Ok(opened?),
    }
}

/// Queues lines until the input ends or is bad, a line fails, or a signal comes.
async fn queue(
    writer: &Writer<Vec<u8>, Vec<u8>>,
    mut chunks: mpsc::Receiver<Result<Chunk>>,
    field: &str,
    sender: mpsc::Sender<Receipts>,
    counts: &Counts,
    signals: &mut Signals,
) -> Result<()> {
    let mut line = Line::start(field);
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
                let receipt = writer.enqueue((&line.key, &line.payload)).await;
                receipts.push((line.number, receipt.with_context(|| place(&line))?));
                counts.queued.update(|count| count + 1);
            }
            if chunk.is_last {
                line = Line::start(field);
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
            let Err(error) = receipt.await else {
                counts.committed.update(|count| count + 1);
                continue;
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
