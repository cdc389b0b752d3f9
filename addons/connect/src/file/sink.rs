//! A file as a sink.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use whitewater_client::codec::Codec;
use whitewater_client::codec::{Json, Utf8};
use whitewater_client::runtime::raw::BufferPool;
use whitewater_client::{CodecError, Error, Result};

use super::csv;
use super::output::Output;
use crate::control::blocking;
use crate::event::EventGroup;
use crate::flow::reject;
use crate::stored::io_error;
use crate::{Flow, Sink};

/// Each batch costs a change of thread, and often a sync.
const BATCH_BYTES: usize = 2 << 20;
/// Room for the line that fills a batch.
const LAST_LINE_BYTES: usize = 64 << 10;
/// How many batches may gather while the disk is busy. They then share one sync.
const QUEUED_BATCHES: usize = 4;

/// Appends each value to a file as a line, and finishes the event once that is synced to disk.
///
/// The file is created if it is missing. Events that are replayed are appended again. A line
/// that a crash has cut short is removed by the next run.
#[must_use]
pub struct FileSink<V> {
    path: PathBuf,
    encode: Box<Encode<V>>,
    header_of: fn(&V) -> Option<Vec<u8>>,
}

type Encode<V> = dyn FnMut(&V, &mut Vec<u8>) -> Result<(), CodecError> + Send + Sync;

impl FileSink<String> {
    /// Writes UTF-8 text. A value that holds a line break is a bad event.
    pub fn lines(path: impl AsRef<Path>) -> Self {
        Self::with_codec(path, Utf8)
    }
}

impl<V> FileSink<V> {
    /// Writes JSON Lines.
    pub fn json_lines(path: impl AsRef<Path>) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        Self::with_codec(path, Json)
    }

    /// Writes CSV. An empty file first gets a header with the names of the struct's fields, and
    /// any other must have that header. A value that holds a line break is a bad event.
    pub fn csv(path: impl AsRef<Path>) -> Self
    where
        V: Serialize,
    {
        let mut encoder = csv::Encoder::new();
        Self {
            path: path.as_ref().into(),
            encode: Box::new(move |value, out| encoder.encode(value, out)),
            header_of: |value| csv::header_of(value),
        }
    }

    /// Encodes each value with `codec`. An encoding that holds a line break is a bad event.
    pub fn with_codec(path: impl AsRef<Path>, codec: impl Codec<V>) -> Self {
        Self {
            path: path.as_ref().into(),
            encode: Box::new(move |value, out| codec.encode(value, out)),
            header_of: |_| None,
        }
    }
}

struct Batch {
    header: Option<Vec<u8>>,
    lines: Vec<u8>,
    events: EventGroup,
}

impl<V: 'static> FileSink<V> {
    fn encode(&mut self, value: &V, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        (self.encode)(value, out)?;
        let line = out.get(start..).unwrap_or_default();
        if memchr::memchr(b'\n', line).is_some() || line.ends_with(b"\r") {
            return Err(Error::invalid("the value holds a line break"));
        }
        out.push(b'\n');
        Ok(())
    }

    async fn gather<K>(
        &mut self,
        mut events: Flow<K, V>,
        batches: mpsc::Sender<Batch>,
        buffers: BufferPool,
    ) {
        let mut is_open = true;
        while is_open && let Some(first) = events.next().await {
            let mut batch = Batch {
                header: None,
                lines: buffers.take(),
                events: EventGroup::default(),
            };
            let (bytes, mut slot) = (&mut batch.lines, Some(first));
            // Pages cost nothing until they are used, but growing leaves used ones in the allocator.
            bytes.reserve_exact(BATCH_BYTES + LAST_LINE_BYTES);
            while let Some(event) = &mut slot {
                let start = bytes.len();
                match self.encode(&event.value, bytes) {
                    Ok(()) => {
                        if start == 0 {
                            batch.header = (self.header_of)(&event.value);
                        }
                        batch.events.add(&mut event.envelope);
                    }
                    Err(error) => {
                        bytes.truncate(start);
                        let error = error.with_context(self.path.display());
                        is_open = reject(&mut slot, error).is_continue();
                    }
                }
                slot = None;
                if is_open && bytes.len() < BATCH_BYTES {
                    events.fill_if_ready(&mut slot);
                }
            }
            is_open &= batches.send(batch).await.is_ok();
        }
    }
}

impl<K: Send + 'static, V: Send + 'static> Sink<K, V> for FileSink<V> {
    async fn run(mut self, events: Flow<K, V>) -> Result<()> {
        let (batches, queued) = mpsc::channel(QUEUED_BATCHES);
        let (path, buffers) = (self.path.clone(), BufferPool::default());
        let gathering = self.gather(events, batches, buffers.clone());
        let writing = blocking(move || {
            let written = Output::open(&path).and_then(|output| write(output, queued, &buffers));
            written.map_err(|cause| io_error("write", &path, cause))
        });
        tokio::try_join!(writing, gathering.map(Ok)).map(drop)
    }
}

impl<V> fmt::Debug for FileSink<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileSink").field(&self.path).finish()
    }
}

fn write(
    mut output: Output,
    mut queued: mpsc::Receiver<Batch>,
    buffers: &BufferPool,
) -> io::Result<()> {
    let mut batches = Vec::new();
    while queued.blocking_recv_many(&mut batches, QUEUED_BATCHES) > 0 {
        let header = batches.iter().find_map(|batch| batch.header.as_deref());
        output.append(header, batches.iter().map(|batch| batch.lines.as_ref()))?;
        for batch in batches.drain(..) {
            buffers.give_back(batch.lines);
            batch.events.written();
        }
    }
    output.close()
}
