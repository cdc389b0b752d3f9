//! Files as a source.

use std::collections::HashSet;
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
use whitewater_client::codec::Codec;
use whitewater_client::codec::{Json, Utf8};
use whitewater_client::{CodecError, Error, Result};

use super::checkpoint::{Checkpoint, Position};
use super::correction::Corrections;
use super::lines::{Block, Content, Format, Input, LastLine, LineReader};
use super::stored::Stored;
use super::{directory_of, io_error};
use crate::chunk::Records;
use crate::control::{Control, blocking};
use crate::identity::{Digest, Lineage};
use crate::inlet::{Finished, Inlet};
use crate::{Flow, Pipeline, Source};

/// The most that a Feed takes in one record.
const MAX_LINE_BYTES: usize = whitewater_client::wire::limits::MAX_BATCH_BODY_BYTES;
const SAVE_INTERVAL: Duration = Duration::from_millis(100);

type Decode<V> = dyn Fn(&Block, usize) -> Result<V, CodecError> + Send + Sync;

/// Reads files one after another, a line for an event, and ends after the last.
///
/// Lines end in LF or CRLF, and a UTF-8 byte order mark is ignored. An event has no key and no time.
///
/// A last line without a line break may be one that is still being written. It is read if it is
/// JSON that shows its own end, as an object does. Otherwise it ends the pipeline with an error,
/// unless you set [`complete_files`](Self::complete_files) or
/// [`terminated_lines_only`](Self::terminated_lines_only). The last line of a pipe is
/// always read, even if its writer broke off.
#[must_use]
pub struct FileSource<V> {
    paths: Vec<PathBuf>,
    decode: Box<Decode<V>>,
    format: Format,
    checkpoint: Option<PathBuf>,
}

impl FileSource<String> {
    /// Reads UTF-8 text. An empty line is an event too.
    pub fn lines(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self::new(paths, Content::Text, |block, index| {
            Utf8.decode(block.payload(index))
        })
    }
}

impl<V> FileSource<V> {
    /// Reads JSON Lines. Blank lines are passed over.
    pub fn json_lines(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        // Lending a line is cheaper than sharing it with the codec, which only words the error.
        Self::new(paths, Content::Json, |block, index| {
            serde_json::from_slice(block.line(index)).or_else(|_| Json.decode(block.payload(index)))
        })
    }

    /// Decodes each line with `codec`. Blank lines are passed over.
    pub fn with_codec(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        codec: impl Codec<V>,
    ) -> Self {
        Self::new(paths, Content::Encoded, move |block, index| {
            codec.decode(block.payload(index))
        })
    }

    fn new(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        content: Content,
        decode: impl Fn(&Block, usize) -> Result<V, CodecError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            paths: paths.into_iter().map(|p| p.as_ref().into()).collect(),
            decode: Box::new(decode),
            format: Format {
                content,
                last_line: LastLine::Checked,
                longest_line: MAX_LINE_BYTES,
            },
            checkpoint: None,
        }
    }

    /// Keeps the committed positions in this file, and goes on from them. A file whose committed
    /// lines have changed is read again from its start, as new events.
    ///
    /// Without a checkpoint, each run replays the files from their start. A pipe cannot have one.
    pub fn checkpoint(mut self, path: impl AsRef<Path>) -> Self {
        self.checkpoint = Some(path.as_ref().into());
        self
    }

    /// Takes a last line without a line break as whole. This is for files that nobody is writing.
    pub fn complete_files(mut self) -> Self {
        self.format.last_line = LastLine::Taken;
        self
    }

    /// Leaves a last line without a line break for a later run. This is for files that are still
    /// being written. A pipe has no later run, and is read to its last byte.
    pub fn terminated_lines_only(mut self) -> Self {
        self.format.last_line = LastLine::Left;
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
                let value = (self.decode)(block, index)?;
                block.decoded.store(index + 1, Relaxed);
                Ok(((), value))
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
        Ok((
            distinct_inputs(paths, saved.is_some())?,
            saved.unwrap_or_default(),
        ))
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
    let commit = |finished| ledger.clone().commit(finished, checkpoint);
    inlet.run(files.blocks(), commit).await?;
    if ledger.control.is_stopping() {
        return Ok(());
    }
    blocking(move || ledger.close_notes()).await
}

/// Finds a missing file before anything is read.
fn distinct_inputs(paths: Vec<PathBuf>, has_checkpoint: bool) -> Result<Vec<Input>> {
    let (mut seen, mut inputs) = (HashSet::new(), Vec::new());
    for given in paths {
        let unreadable = |cause| io_error("read", &given, cause);
        let canonical = if given.metadata().map_err(unreadable)?.is_file() {
            given.canonicalize()
        } else if has_checkpoint {
            return Err(Error::invalid(format!(
                "{} is not a regular file, so it cannot be read again from a checkpoint",
                given.display()
            )));
        } else {
            // The pipe behind `/dev/stdin` has no path of its own.
            std::path::absolute(&given)
        };
        let canonical = canonical.map_err(unreadable)?;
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
    opened: Arc<Mutex<Vec<Opened>>>,
}

struct Opened {
    canonical: String,
    /// Where this run began.
    start: Position,
    corrections: Arc<Corrections>,
}

impl Ledger {
    fn add(&self, input: &Input, reader: &mut LineReader) -> Result<()> {
        if reader.is_pipe() {
            return Ok(());
        }
        let file = Digest::FORMAT_1.then(input.canonical.as_bytes());
        let name = file.id(self.control.name_digest, self.lineage);
        let beside = self.checkpoint_path.as_ref().unwrap_or(&input.given);
        let path = directory_of(beside).join(format!(".whitewater-{name}"));
        let corrections = Arc::new(Corrections::load(path, reader)?);
        reader.corrections = Some(Arc::clone(&corrections));
        self.opened.lock().push(Opened {
            canonical: input.canonical.clone(),
            start: reader.position(),
            corrections,
        });
        Ok(())
    }

    async fn commit(self, finished: Finished<Block>, mut checkpoint: Checkpoint) -> Result<()> {
        let mut finished = finished.fuse();
        while let Some(first) = finished.next().await {
            let (due, mut next) = (Instant::now() + SAVE_INTERVAL, Some(first));
            while let Some((block, count)) = next.take() {
                if count > 0 {
                    let file = block.input.canonical.clone();
                    checkpoint.files.insert(file, block.position_after(count));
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
        // A file that was emptied has no line to commit, yet what it gets next must count as new.
        let mut has_changed = false;
        for Opened {
            canonical, start, ..
        } in &*self.opened.lock()
        {
            if let Some(saved) = checkpoint.files.get_mut(canonical)
                && saved.seed != start.seed
            {
                (*saved, has_changed) = (*start, true);
            }
        }
        if let Some(path) = self.checkpoint_path.as_ref().filter(|_| has_changed) {
            checkpoint.save(path)?;
        }
        Ok(())
    }

    fn close_notes(self) -> Result<()> {
        let has_checkpoint = self.checkpoint_path.is_some();
        (self.opened.lock().iter()).try_for_each(|file| file.corrections.close(has_checkpoint))
    }
}
