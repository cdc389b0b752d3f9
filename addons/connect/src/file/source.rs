//! Files as a source.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use whitewater_client::codec::{Json, Utf8};
use whitewater_client::{Codec, Result};

use super::checkpoint::{Checkpoint, Position};
use super::correction::Corrections;
use super::lines::{Block, Format, Input, LineReader};
use super::stored::Stored;
use super::{directory_of, io_error};
use crate::chunk::Records;
use crate::control::{Control, blocking};
use crate::identity::{Digest, Identity, Lineage};
use crate::inlet::{Finished, Inlet};
use crate::{Flow, Pipeline, Source};

/// The most that a Feed takes in one record.
const LONGEST_LINE: usize = whitewater_client::wire::limits::MAX_BATCH_BODY_BYTES;
const SAVE_EVERY: Duration = Duration::from_millis(100);

/// Reads files one after another, a line for an event, and ends after the last.
///
/// Lines end in LF or CRLF, and a UTF-8 byte order mark is ignored. An event has no key and no time.
/// A last line without a line break is read once its file has been unchanged for two seconds.
#[must_use]
pub struct FileSource<V> {
    paths: Vec<PathBuf>,
    codec: Box<dyn Codec<V>>,
    format: Format,
    checkpoint: Option<PathBuf>,
}

impl FileSource<String> {
    /// Reads UTF-8 text. An empty line is an event too.
    pub fn lines(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut source = Self::with_codec(paths, Utf8);
        source.format.skips_blank_lines = false;
        source
    }
}

impl<V> FileSource<V> {
    /// Reads JSON Lines. Blank lines are passed over.
    pub fn json_lines(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        Self::with_codec(paths, Json)
    }

    /// Decodes each line with `codec`. Blank lines are passed over.
    pub fn with_codec(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        codec: impl Codec<V>,
    ) -> Self {
        Self {
            paths: paths.into_iter().map(|p| p.as_ref().into()).collect(),
            codec: Box::new(codec),
            format: Format {
                skips_blank_lines: true,
                needs_line_break: false,
                longest_line: LONGEST_LINE,
            },
            checkpoint: None,
        }
    }

    /// Keeps the committed positions in this file, and goes on from them. A file whose committed
    /// lines have changed is read again from its start, as new events.
    ///
    /// Without a checkpoint, each run replays the files from their start.
    pub fn checkpoint(mut self, path: impl AsRef<Path>) -> Self {
        self.checkpoint = Some(path.as_ref().into());
        self
    }

    /// Leaves a last line without a line break for a later run, however old it is. This is for a
    /// writer that may pause in the middle of a line.
    pub fn terminated_lines_only(mut self) -> Self {
        self.format.needs_line_break = true;
        self
    }

    /// Sets how many bytes a line may have, 8 MiB by default. A longer one ends the pipeline.
    pub fn longest_line(mut self, bytes: usize) -> Self {
        self.format.longest_line = bytes;
        self
    }
}

impl<V: 'static> Source for FileSource<V> {
    type Key = ();
    type Value = V;

    fn attach(self, pipeline: &Pipeline) -> Flow<(), V> {
        Inlet::attach(
            pipeline,
            move |block: &Block, index| {
                block.handed_out.store(index + 1, Relaxed);
                Ok(((), self.codec.decode(block.payload(index))?))
            },
            |inlet| read(self.paths, self.format, self.checkpoint, inlet),
        )
    }
}

impl<V> fmt::Debug for FileSource<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileSource").field(&self.paths).finish()
    }
}

async fn read(
    paths: Vec<PathBuf>,
    format: Format,
    checkpoint_path: Option<PathBuf>,
    inlet: Inlet<Block>,
) -> Result<()> {
    let saved_at = checkpoint_path.clone();
    let (inputs, checkpoint) = blocking(move || {
        let saved = saved_at.as_deref().map(Checkpoint::load).transpose()?;
        Ok((distinct_inputs(paths)?, saved.unwrap_or_default()))
    })
    .await?;
    let ledger = Ledger {
        control: Arc::clone(&inlet.control),
        lineage: inlet.lineage,
        checkpoint_path,
        opened: Arc::default(),
    };
    let files = Files {
        ledger: ledger.clone(),
        inputs: inputs.into_iter(),
        format,
        checkpoint: checkpoint.clone(),
        current: None,
    };
    let commit = |finished| ledger.commit(finished, checkpoint);
    inlet.run(files.blocks(), commit).await
}

/// Finds a missing file before anything is read.
fn distinct_inputs(paths: Vec<PathBuf>) -> Result<Vec<Input>> {
    let (mut seen, mut inputs) = (HashSet::new(), Vec::new());
    for given in paths {
        let canonical = given.canonicalize();
        let canonical = canonical.map_err(|cause| io_error("read", &given, cause))?;
        // Escaping keeps names apart that are not UTF-8.
        let canonical = canonical.as_os_str().as_encoded_bytes().escape_ascii();
        let canonical = canonical.to_string();
        if seen.insert(canonical.clone()) {
            inputs.push(Input { given, canonical });
        }
    }
    Ok(inputs)
}

struct Files {
    ledger: Ledger,
    inputs: std::vec::IntoIter<Input>,
    format: Format,
    checkpoint: Checkpoint,
    current: Option<LineReader>,
}

impl Files {
    fn blocks(self) -> impl Stream<Item = Result<Block>> {
        stream::try_unfold(self, |mut files| {
            blocking(move || Ok(files.next_block()?.map(|block| (block, files))))
        })
    }

    fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            if let Some(reader) = &mut self.current
                && let Some(block) = reader.next_block()?
            {
                return Ok(Some(block));
            }
            let Some(input) = self.inputs.next() else {
                return Ok(None);
            };
            let input = Arc::new(input);
            let saved = self.checkpoint.files.get(&input.canonical);
            let mut reader = LineReader::open(Arc::clone(&input), self.format, saved)?;
            self.ledger.add(&input, &mut reader)?;
            self.current = Some(reader);
        }
    }
}

/// Keeps what the next run must know of this one.
#[derive(Clone)]
struct Ledger {
    control: Arc<Control>,
    lineage: Lineage,
    checkpoint_path: Option<PathBuf>,
    /// By canonical path: where this run began in each file, and its notes.
    opened: Arc<Mutex<HashMap<String, (Position, Corrections)>>>,
}

impl Ledger {
    fn add(&self, input: &Input, reader: &mut LineReader) -> Result<()> {
        if reader.is_pipe() {
            return Ok(());
        }
        let file = Identity::Digest(Digest::FORMAT_1.then(input.canonical.as_bytes()));
        let name = file.derive(self.control.name.as_str(), self.lineage);
        let beside = self.checkpoint_path.as_ref().unwrap_or(&input.given);
        let path = directory_of(beside).join(format!(".whitewater-{name}"));
        let opened = (reader.position(), Corrections::apply(path, reader)?);
        self.opened.lock().insert(input.canonical.clone(), opened);
        Ok(())
    }

    async fn commit(self, finished: Finished<Block>, mut checkpoint: Checkpoint) -> Result<()> {
        let mut finished = finished.fuse();
        while let Some(first) = finished.next().await {
            let (due, mut next) = (Instant::now() + SAVE_EVERY, Some(first));
            while let Some((block, count)) = next.take() {
                let file = &block.input.canonical;
                if let Some((_, corrections)) = self.opened.lock().get_mut(file) {
                    corrections.advance(&block, count);
                }
                if count > 0 {
                    (checkpoint.files).insert(file.clone(), block.position_after(count));
                }
                drop(block);
                if Instant::now() < due {
                    next = timeout_at(due, finished.next()).await.ok().flatten();
                }
            }
            if let Some(path) = self.checkpoint_path.clone() {
                checkpoint = blocking(move || checkpoint.save(&path).map(|()| checkpoint)).await?;
            }
        }
        blocking(move || self.close(checkpoint)).await
    }

    fn close(self, mut checkpoint: Checkpoint) -> Result<()> {
        let opened = std::mem::take(&mut *self.opened.lock());
        // A file that was emptied has no line to commit, yet what it gets next must count as new.
        let mut has_changed = false;
        for (file, (start, _)) in &opened {
            if let Some(saved) = checkpoint.files.get_mut(file)
                && saved.seed != start.seed
            {
                (*saved, has_changed) = (*start, true);
            }
        }
        if let Some(path) = self.checkpoint_path.as_ref().filter(|_| has_changed) {
            checkpoint.save(path)?;
        }
        for (_, corrections) in opened.into_values() {
            let saved = corrections.save(self.checkpoint_path.is_some());
            // The pipeline most likely ends with the error of its bad line, which would hide this.
            saved.inspect_err(|error| self.control.report(error))?;
        }
        Ok(())
    }
}
