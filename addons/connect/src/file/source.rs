//! Files as a source.

use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use serde::de::DeserializeOwned;
use whitewater_client::codec::{Codec, Json, Utf8};
use whitewater_client::{Error, Result};

use super::block::Block;
use super::csv::{Decoder, Dialect};
use super::lines::{Content, Format, LastLine};
use super::read::{Settings, read};
use crate::chunk::Records;
use crate::inlet::Inlet;
use crate::{Flow, Pipeline, Source};

/// The most that a Feed takes in one record.
const MAX_LINE_BYTES: usize = whitewater_client::wire::limits::MAX_BATCH_BODY_BYTES;

type Decode<V> = dyn FnMut(&Block, usize) -> Result<V> + Send + Sync;

/// Reads files one after another, a line for an event, and ends after the last.
///
/// A path with `*`, `?` or `[` that names no file is a glob pattern.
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
    settings: Settings,
    decode: Box<Decode<V>>,
}

impl FileSource<String> {
    /// Reads UTF-8 text. An empty line is an event too.
    pub fn lines(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self::new(paths, Content::Text, |block, index| {
            Ok(Utf8.decode(block.payload(index))?)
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
            let lent = serde_json::from_slice(block.line(index));
            lent.or_else(|_| Ok(Json.decode(block.payload(index))?))
        })
    }

    /// Reads CSV whose first line is a header, and gives each column to the field of its name.
    ///
    /// Names match whatever their letter case, spaces, `_` and `-`. The header shows the
    /// [`delimiter`](Self::delimiter). Empty rows are passed over, and so are spaces around a
    /// field, outside its quotes.
    pub fn csv(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self
    where
        V: DeserializeOwned,
    {
        let mut decoder = Decoder::default();
        Self::new(
            paths,
            Content::Csv(Dialect::of::<V>()),
            move |block, index| {
                let header = block.header.as_ref();
                let header = header.ok_or_else(|| Error::invalid("the file has no header"))?;
                decoder.decode(header, block.line(index))
            },
        )
    }

    /// Decodes each line with `codec`. Blank lines are passed over.
    pub fn with_codec(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        codec: impl Codec<V>,
    ) -> Self {
        Self::new(paths, Content::Encoded, move |block, index| {
            Ok(codec.decode(block.payload(index))?)
        })
    }

    fn new(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        content: Content,
        decode: impl FnMut(&Block, usize) -> Result<V> + Send + Sync + 'static,
    ) -> Self {
        let settings = Settings {
            paths: paths.into_iter().map(|p| p.as_ref().into()).collect(),
            format: Format {
                content,
                last_line: LastLine::Checked,
                longest_line: MAX_LINE_BYTES,
                skips_hole: false,
            },
            checkpoint: None,
            follows: false,
        };
        Self {
            settings,
            decode: Box::new(decode),
        }
    }

    /// Keeps the committed positions in this file, and goes on from them.
    ///
    /// A file is then known by its inode and content, so one that has been rotated is finished
    /// under its new name. A file whose committed lines have changed is read again from its start,
    /// as new events.
    ///
    /// Without a checkpoint, each run replays the files from their start. A pipe cannot have one.
    pub fn checkpoint(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.checkpoint = Some(path.as_ref().into());
        self.settings.format.skips_hole = self.settings.format.content != Content::Encoded;
        self
    }

    /// Waits for more lines and more files, through rotations, until the pipeline stops. A last
    /// line waits for its line break. This needs a [`checkpoint`](Self::checkpoint).
    pub fn follow(mut self) -> Self {
        self.settings.follows = true;
        self
    }

    /// Sets the delimiter of [`csv`](Self::csv). By default it is whichever of `,`, `;`, tab and
    /// `|` gives the header the most columns.
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        if let Content::Csv(dialect) = &mut self.settings.format.content {
            dialect.delimiter = Some(delimiter);
        }
        self
    }

    /// Takes a last line without a line break as whole. This is for files that nobody is writing.
    pub fn complete_files(mut self) -> Self {
        self.settings.format.last_line = LastLine::Taken;
        self
    }

    /// Leaves a last line without a line break for a later run. This is for files that are still
    /// being written. A pipe has no later run, and is read to its last byte.
    pub fn terminated_lines_only(mut self) -> Self {
        self.settings.format.last_line = LastLine::Left;
        self
    }

    /// Sets how many bytes a line may have, 8 MiB by default. A longer one ends the pipeline.
    pub fn longest_line(mut self, bytes: usize) -> Self {
        self.settings.format.longest_line = bytes;
        self
    }
}

impl<V: 'static> Source for FileSource<V> {
    type Key = ();
    type Value = V;

    fn attach(mut self, pipeline: &Pipeline) -> Flow<(), V> {
        Inlet::attach(
            pipeline,
            move |block: &Block, index| {
                let value = (self.decode)(block, index)?;
                block.decoded.store(index + 1, Relaxed);
                Ok(((), value))
            },
            |inlet| read(self.settings, inlet),
        )
    }
}

impl<V> fmt::Debug for FileSource<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileSource")
            .field(&self.settings.paths)
            .finish()
    }
}
