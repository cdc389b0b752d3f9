//! Reads files on a thread of its own, since a read can block for ever, and hands over the chunks.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;

const READ_BYTES: usize = 256 << 10;

/// What one read of a file gave.
pub struct Chunk {
    pub file: Arc<str>,
    pub bytes: Vec<u8>,
    /// The last chunk is a line break of ours, which ends a line that has none.
    pub is_last: bool,
}

/// The files to read, in order.
pub struct Input(Vec<PathBuf>);

impl Input {
    /// Fails at once on a path that is no file, so that a slip does not leave a load half done.
    pub fn new(mut files: Vec<PathBuf>) -> Result<Self> {
        if files.is_empty() {
            files.push("-".into());
        }
        for path in files.iter().filter(|path| !is_stdin(path)) {
            let kind = path
                .metadata()
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                !kind.is_dir(),
                "cannot read {}: it is a directory",
                path.display()
            );
        }
        Ok(Self(files))
    }

    /// Starts reading. An error is the last item.
    pub fn start(self) -> Result<mpsc::Receiver<Result<Chunk>>> {
        let (chunks, receiver) = mpsc::channel(2);
        let read_all = move || {
            let send = |chunk| chunks.blocking_send(Ok(chunk)).ok().context("stopped");
            if let Err(error) = self.0.iter().try_for_each(|path| read_file(path, send)) {
                // If this fails, nobody wants the rest.
                let _ = chunks.blocking_send(Err(error));
            }
        };
        std::thread::Builder::new().spawn(read_all)?;
        Ok(receiver)
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn read_file(path: &Path, send: impl Fn(Chunk) -> Result<()>) -> Result<()> {
    let file: Arc<str> = if is_stdin(path) {
        "<stdin>".into()
    } else {
        path.to_string_lossy().into()
    };
    let unreadable = || format!("cannot read {file}");
    let mut source: Box<dyn Read> = match is_stdin(path) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let length = match source.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => length.with_context(unreadable)?,
        };
        // A pipe gives little at a time, which costs less to copy than a new buffer to clear.
        let mut bytes = match length {
            READ_BYTES => std::mem::replace(&mut buffer, vec![0; READ_BYTES]),
            _ => buffer[..length].to_vec(),
        };
        let is_last = bytes.is_empty();
        bytes.extend(is_last.then_some(b'\n'));
        let file = file.clone();
        send(Chunk {
            file,
            bytes,
            is_last,
        })?;
        if is_last {
            return Ok(());
        }
    }
}
