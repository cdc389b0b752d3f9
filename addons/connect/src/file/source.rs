//! Files as a source.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use whitewater_client::codec::{Json, Utf8};
use whitewater_client::{Codec, Result};

use super::checkpoint::{Checkpoint, Position};
use super::lines::{Block, Format, Input, LineReader};
use super::{LONGEST_LINE, io_error};
use crate::chunk::Records;
use crate::control::blocking;
use crate::inlet::{Finished, Inlet};
use crate::{Flow, Pipeline, Source};

const SAVE_EVERY: Duration = Duration::from_millis(100);

/// Reads files one after another, a line for an event, and ends after the last.
///
/// Lines end in LF or CRLF, and a UTF-8 byte order mark is ignored. An event has no key and no time.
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
            move |block: &Block, index| Ok(((), self.codec.decode(block.payload(index))?)),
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
    let rewrites = Rewrites::default();
    let files = Files {
        rewrites: Arc::clone(&rewrites),
        inputs: inputs.into_iter(),
        format,
        checkpoint: checkpoint.clone(),
        current: None,
    };
    let commit = |finished| commit(finished, checkpoint, checkpoint_path, rewrites);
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

/// The files that were found rewritten, with their new starts.
type Rewrites = Arc<Mutex<Vec<(String, Position)>>>;

struct Files {
    rewrites: Rewrites,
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
            let file = input.canonical.clone();
            let reader = LineReader::open(input, self.format, &self.checkpoint)?;
            let saved = self.checkpoint.files.get(&file);
            if saved.is_some_and(|saved| saved.seed != reader.seed()) {
                self.rewrites
                    .lock()
                    .push((file, Position::start(reader.seed())));
            }
            self.current = Some(reader);
        }
    }
}

async fn commit(
    finished: Finished<Block>,
    mut checkpoint: Checkpoint,
    path: Option<PathBuf>,
    rewrites: Rewrites,
) -> Result<()> {
    let mut finished = finished.fuse();
    while let Some(first) = finished.next().await {
        let (due, mut next) = (Instant::now() + SAVE_EVERY, Some(first));
        while let Some((block, count)) = next.take() {
            let file = block.input.canonical.clone();
            checkpoint.files.insert(file, block.position_after(count));
            if Instant::now() < due {
                next = timeout_at(due, finished.next()).await.ok().flatten();
            }
        }
        if let Some(path) = path.clone() {
            checkpoint = blocking(move || checkpoint.save(&path).map(|()| checkpoint)).await?;
        }
    }
    // A file that was emptied has no line to commit, yet what it gets next must count as new.
    let mut unsaved = std::mem::take(&mut *rewrites.lock());
    unsaved.retain(|(file, start)| {
        checkpoint
            .files
            .get(file)
            .is_none_or(|it| it.seed != start.seed)
    });
    let Some(path) = path.filter(|_| !unsaved.is_empty()) else {
        return Ok(());
    };
    checkpoint.files.extend(unsaved);
    blocking(move || checkpoint.save(&path)).await
}
