//! A file as a sink.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::mpsc;
use whitewater_client::codec::{Json, Utf8};
use whitewater_client::{Codec, Result};

use super::{LONGEST_LINE, directory_of, io_error};
use crate::control::{blocking, invalid};
use crate::event::Envelope;
use crate::{Flow, Sink};

const BATCH_BYTES: usize = 2 << 20;
/// How many batches may gather while the disk is busy. They then share one sync.
const QUEUED_BATCHES: usize = 4;

/// Appends each value to a file as a line, and finishes the event once that is synced to disk.
///
/// The file is created if it is missing. Events that are replayed are appended again.
#[must_use]
pub struct FileSink<V> {
    path: PathBuf,
    codec: Box<dyn Codec<V>>,
    is_json: bool,
}

impl FileSink<String> {
    /// Writes UTF-8 text. A value that holds a line break is a bad event.
    pub fn lines(path: impl AsRef<Path>) -> Self {
        Self::with_codec(path, Utf8)
    }
}

impl<V> FileSink<V> {
    /// Writes JSON Lines. A last line that a crash cut short is removed first.
    pub fn json_lines(path: impl AsRef<Path>) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        Self {
            is_json: true,
            ..Self::with_codec(path, Json)
        }
    }

    /// Encodes each value with `codec`. An encoding that holds a line break is a bad event.
    pub fn with_codec(path: impl AsRef<Path>, codec: impl Codec<V>) -> Self {
        Self {
            path: path.as_ref().into(),
            codec: Box::new(codec),
            is_json: false,
        }
    }
}

struct Batch {
    bytes: Vec<u8>,
    envelopes: Vec<Envelope>,
}

impl<V: 'static> FileSink<V> {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.codec.encode(value, out)?;
        let line = out.get(start..).unwrap_or_default();
        if memchr::memchr(b'\n', line).is_some() || line.ends_with(b"\r") {
            return Err(invalid("the value holds a line break"));
        }
        out.push(b'\n');
        Ok(())
    }

    async fn gather<K>(&self, mut events: Flow<K, V>, batches: mpsc::Sender<Batch>) {
        let (mut goes_on, mut last_size) = (true, (0, 0));
        while goes_on && let Some(first) = events.next().await {
            let mut batch = Batch {
                bytes: Vec::with_capacity(last_size.0 + last_size.0 / 8),
                envelopes: Vec::with_capacity(last_size.1 + last_size.1 / 8),
            };
            let mut next = Some(first);
            while let Some(event) = next.take() {
                let start = batch.bytes.len();
                match self.encode(&event.value, &mut batch.bytes) {
                    Ok(()) => batch.envelopes.push(event.envelope),
                    Err(error) => {
                        batch.bytes.truncate(start);
                        let error = error.with_context(self.path.display());
                        goes_on = event.envelope.reject(error).is_continue();
                    }
                }
                if goes_on && batch.bytes.len() < BATCH_BYTES {
                    next = events.next().now_or_never().flatten();
                }
            }
            last_size = (batch.bytes.len(), batch.envelopes.len());
            goes_on &= batches.send(batch).await.is_ok();
        }
    }
}

impl<K: Send + 'static, V: Send + 'static> Sink<K, V> for FileSink<V> {
    async fn run(self, events: Flow<K, V>) -> Result<()> {
        let (batches, queued) = mpsc::channel(QUEUED_BATCHES);
        let (path, is_json) = (self.path.clone(), self.is_json);
        let writing = blocking(move || {
            let written = open(&path, is_json).and_then(|file| write(file, queued));
            written.map_err(|cause| io_error("write", &path, cause))
        });
        tokio::try_join!(writing, self.gather(events, batches).map(Ok)).map(drop)
    }
}

impl<V> fmt::Debug for FileSink<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileSink").field(&self.path).finish()
    }
}

/// Opens the file so that the next byte begins a line.
fn open(path: &Path, is_json: bool) -> io::Result<File> {
    let mut options = File::options();
    let mut file = options.read(true).append(true).create(true).open(path)?;
    if cfg!(unix) {
        // A new file is durable only once its directory is.
        File::open(directory_of(path))?.sync_all()?;
    }
    let (length, mut tail) = (file.metadata()?.len(), Vec::new());
    file.seek(SeekFrom::Start(length.saturating_sub(LONGEST_LINE as u64)))?;
    (&file).take(LONGEST_LINE as u64).read_to_end(&mut tail)?;
    let last = tail.rsplit(|byte| *byte == b'\n').next().unwrap_or(&[]);
    let is_cut_short = || serde_json::from_slice::<IgnoredAny>(last).is_err_and(|e| e.is_eof());
    match last.len() {
        0 => {}
        // Its event was never finished, and so comes again.
        bytes if is_json && bytes < LONGEST_LINE && is_cut_short() => {
            file.set_len(length.saturating_sub(bytes as u64))?;
        }
        _ => file.write_all(b"\n")?,
    }
    Ok(file)
}

fn write(mut file: File, mut queued: mpsc::Receiver<Batch>) -> io::Result<()> {
    let mut batches = Vec::new();
    while queued.blocking_recv_many(&mut batches, QUEUED_BATCHES) > 0 {
        for batch in &batches {
            file.write_all(&batch.bytes)?;
        }
        file.sync_data()?;
        let envelopes = batches.drain(..).flat_map(|batch| batch.envelopes);
        envelopes.for_each(Envelope::done);
    }
    Ok(())
}
