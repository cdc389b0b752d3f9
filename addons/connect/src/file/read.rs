//! The task of a file source: reads its files in turn, and commits their finished lines.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};
use whitewater_client::{Error, Result};

use super::block::Block;
use super::checkpoint::Position;
use super::correction::{Corrections, NotePaths};
use super::lines::{Format, Input, LineReader};
use super::listing::Listing;
use super::tracker::{Job, Tracker};
use crate::control::{Control, blocking};
use crate::identity::Digest;
use crate::inlet::{Finished, Inlet};
use crate::sink::STALL_REPORT_INTERVAL;
use crate::stored::io_error;

const SAVE_INTERVAL: Duration = Duration::from_millis(100);
const OPEN_QUOTE_DELAY: Duration = Duration::from_secs(2);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Settings {
    pub paths: Vec<PathBuf>,
    pub format: Format,
    pub checkpoint: Option<PathBuf>,
    pub follows: bool,
}

type SharedTracker = Option<Arc<Mutex<Tracker>>>;

pub(super) async fn read(settings: Settings, inlet: Inlet<Block>) -> Result<()> {
    if settings.follows && settings.checkpoint.is_none() {
        return Err(Error::invalid(
            "`FileSource::follow` needs a `checkpoint`, to know a file again after a rotation",
        ));
    }
    let control = Arc::clone(&inlet.control);
    let note_paths = NotePaths {
        pipeline: control.name_digest,
        lineage: inlet.lineage,
    };
    let mut tracker = None;
    if let Some(path) = settings.checkpoint.clone() {
        let (format, follows, control) = (settings.format, settings.follows, Arc::clone(&control));
        let loaded = blocking(move || Tracker::load(path, format, follows, control, note_paths));
        tracker = Some(Arc::new(Mutex::new(loaded.await?)));
    }
    let (notes, has_checkpoint) = (Arc::default(), tracker.is_some());
    let files = Files {
        settings,
        control: Arc::clone(&control),
        tracker: tracker.clone(),
        note_paths,
        notes: Arc::clone(&notes),
        jobs: VecDeque::new(),
        current: None,
        open_quotes: HashMap::new(),
        next_scan: Some(Instant::now()),
    };
    let blocks = stream::try_unfold(files, Files::next);
    inlet
        .run(blocks, |finished| commit(finished, tracker))
        .await?;
    if control.is_stopping() {
        return Ok(());
    }
    blocking(move || (notes.lock().values()).try_for_each(|it| it.close(has_checkpoint))).await
}

struct Files {
    settings: Settings,
    control: Arc<Control>,
    tracker: SharedTracker,
    note_paths: NotePaths,
    /// By the id of their file.
    notes: Arc<Mutex<HashMap<Digest, Arc<Corrections>>>>,
    jobs: VecDeque<Job>,
    current: Option<(Job, LineReader)>,
    /// For a CSV file that ends within quotes: at which line, and when to say so.
    open_quotes: HashMap<Digest, (u64, Instant)>,
    next_scan: Option<Instant>,
}

impl Files {
    async fn next(mut self) -> Result<Option<(Block, Self)>> {
        loop {
            let block;
            (block, self) = blocking(move || Ok((self.next_block()?, self))).await?;
            match (block, self.next_scan) {
                (Some(block), _) => return Ok(Some((block, self))),
                (None, Some(due)) => sleep_until(due).await,
                (None, None) => return Ok(None),
            }
            self = blocking(move || self.scan().map(|()| self)).await?;
        }
    }

    fn scan(&mut self) -> Result<()> {
        self.next_scan = None;
        let Some(tracker) = &self.tracker else {
            self.jobs = self.whole_files()?;
            return Ok(());
        };
        let mut tracker = tracker.lock();
        let began = Instant::now();
        self.jobs = tracker.scan(&self.settings.paths)?.into();
        // A large directory must not keep a core busy.
        let interval = (began.elapsed() * 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        self.next_scan = self.settings.follows.then(|| began + interval);
        self.notes.lock().retain(|id, _| tracker.is_tracking(*id));
        tracker.save()
    }

    /// With no checkpoint, a file is known by its path alone.
    fn whole_files(&self) -> Result<VecDeque<Job>> {
        let listing = Listing::of(&self.settings.paths, None)?;
        if let Some(missing) = listing.missing.into_iter().next() {
            return Err(missing.error);
        }
        listing
            .unmatched
            .iter()
            .for_each(|it| self.control.report(it));
        let jobs = listing.files.into_iter().map(|found| {
            let seed = match found.is_regular {
                true => Digest::FORMAT_1.then(found.key.as_bytes()),
                // A pipe gives nothing twice, so lines like an earlier run's are new events.
                false => uuid::Uuid::new_v4().into(),
            };
            Job {
                input: Arc::new(Input::new(found.path.clone(), seed)),
                found,
                format: self.settings.format,
                start: Position::start(seed).into(),
                snapshot: None,
                held: None,
            }
        });
        Ok(jobs.collect())
    }

    /// The next lines of the jobs at hand.
    fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            if let Some((job, mut reader)) = self.current.take() {
                let block = reader.next_block();
                let block = block.inspect_err(|_| job.input.has_bad_line.store(true, Relaxed))?;
                if block.is_some() {
                    self.current = Some((job, reader));
                    return Ok(block);
                }
                self.watch_quote(&job.input, reader.open_quote);
                if reader.is_interrupted() {
                    self.interrupt(&job)?;
                }
                if let Some(tracker) = &self.tracker {
                    let is_drained = !reader.is_interrupted();
                    (tracker.lock()).end_job(job, reader.file(), reader.progress(), is_drained);
                }
            }
            let Some(job) = self.jobs.pop_front() else {
                return Ok(None);
            };
            match self.open(&job)? {
                Some(reader) => self.current = Some((job, reader)),
                None => self.interrupt(&job)?,
            }
        }
    }

    /// Gives `None` if the file is no longer what the scan has seen.
    fn open(&self, job: &Job) -> Result<Option<LineReader>> {
        let input = Arc::clone(&job.input);
        let mut reader = if let Some(snapshot) = job.snapshot {
            let opened = || {
                job.found
                    .open()
                    .map(|file: Option<File>| file.map(Arc::new))
            };
            let file = job.held.clone().map_or_else(opened, |held| Ok(Some(held)));
            let Some(file) = file.map_err(|cause| io_error("read", &job.found.path, cause))? else {
                return Ok(None);
            };
            LineReader::new(input, job.format, file, Some(snapshot))
        } else {
            LineReader::open(input, job.format)?
        };
        if !reader.resume(&job.start)? {
            return match reader.is_interrupted() {
                true => Ok(None),
                false => Err(Error::invalid(format!(
                    "{} does not have the last line that its checkpoint names; was the source's \
                     format changed?",
                    job.found.path.display()
                ))),
            };
        }
        if job.found.is_regular {
            let (id, mut notes) = (job.input.id, self.notes.lock());
            if let Entry::Vacant(vacant) = notes.entry(id) {
                let beside = self.settings.checkpoint.as_ref().unwrap_or(&job.found.path);
                let loaded = Corrections::load(self.note_paths.of(beside, id), &reader)?;
                vacant.insert(Arc::new(loaded));
            }
            reader.corrections = notes.get(&id).cloned();
        }
        Ok(Some(reader))
    }

    /// A writer may be in the middle of a row, but a stray quote holds up all later rows.
    fn watch_quote(&mut self, input: &Input, line: Option<u64>) {
        let earlier = self.open_quotes.remove(&input.id);
        let Some(line) = line else {
            return;
        };
        let (now, earlier) = (Instant::now(), earlier.filter(|it| it.0 == line));
        let mut due = earlier.map_or(now + OPEN_QUOTE_DELAY, |it| it.1);
        if due <= now {
            let error =
                Error::invalid("later rows wait for a quote that opens in this row to be closed");
            self.control.report(&error.with_context(input.origin(line)));
            due = now + STALL_REPORT_INTERVAL;
        }
        self.open_quotes.insert(input.id, (line, due));
    }

    /// A rotation has got in the way of `job`. Later files must wait for the rest of it.
    fn interrupt(&mut self, job: &Job) -> Result<()> {
        if self.tracker.is_none() {
            return Err(Error::invalid(format!(
                "{} was truncated or rewritten while it was being read; a source needs a \
                 `checkpoint` to go on through a rotation",
                job.found.path.display()
            )));
        }
        self.jobs.clear();
        self.next_scan = Some(Instant::now());
        Ok(())
    }
}

async fn commit(finished: Finished<Block>, tracker: SharedTracker) -> Result<()> {
    let Some(tracker) = tracker else {
        finished.count().await;
        return Ok(());
    };
    let mut finished = finished.fuse();
    while let Some(first) = finished.next().await {
        let (due, mut next, mut ends) = (Instant::now() + SAVE_INTERVAL, Some(first), Vec::new());
        while let Some((block, count)) = next.take() {
            if count > 0 {
                ends.push((Arc::clone(&block.input), block.progress_after(count)));
            }
            drop(block);
            if Instant::now() < due {
                next = timeout_at(due, finished.next()).await.ok().flatten();
            }
        }
        let tracker = Arc::clone(&tracker);
        let save = move || {
            let mut tracker = tracker.lock();
            (ends.iter()).for_each(|(input, progress)| tracker.commit(input, *progress));
            tracker.save()
        };
        blocking(save).await?;
    }
    blocking(move || tracker.lock().close()).await
}
