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
use whitewater_client::{Error, Result};

use super::io_error;
use super::output::Output;
use crate::control::blocking;
use crate::event::EventGroup;
use crate::flow::reject;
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
    codec: Box<dyn Codec<V>>,
}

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

    /// Encodes each value with `codec`. An encoding that holds a line break is a bad event.
    pub fn with_codec(path: impl AsRef<Path>, codec: impl Codec<V>) -> Self {
        Self {
            path: path.as_ref().into(),
            codec: Box::new(codec),
        }
    }
}

struct Batch {
    lines: Vec<u8>,
    events: EventGroup,
}

impl<V: 'static> FileSink<V> {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.codec.encode(value, out)?;
        let line = out.get(start..).unwrap_or_default();
        if memchr::memchr(b'\n', line).is_some() || line.ends_with(b"\r") {
            return Err(Error::invalid("the value holds a line break"));
        }
        out.push(b'\n');
        Ok(())
    }

    async fn gather<K>(
        &self,
        mut events: Flow<K, V>,
        batches: mpsc::Sender<Batch>,
        buffers: BufferPool,
    ) {
        let mut is_open = true;
        while is_open && let Some(first) = events.next().await {
            let mut batch = Batch {
                lines: buffers.take(),
                events: EventGroup::default(),
            };
            let (bytes, mut slot) = (&mut batch.lines, Some(first));
            // Pages cost nothing until they are used, but growing leaves used ones in the allocator.
            bytes.reserve_exact(BATCH_BYTES + LAST_LINE_BYTES);
            while let Some(event) = &mut slot {
                let start = bytes.len();
                match self.encode(&event.value, bytes) {
                    Ok(()) => batch.events.add(&mut event.envelope),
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
    async fn run(self, events: Flow<K, V>) -> Result<()> {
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
        output.append(batches.iter().map(|batch| batch.lines.as_ref()))?;
        for batch in batches.drain(..) {
            buffers.give_back(batch.lines);
            batch.events.done();
        }
    }
    output.close()
}
