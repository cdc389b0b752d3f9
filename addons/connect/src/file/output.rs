//! A file that lines are appended to, and that holds no part of one after a crash.
//!
//! A cut line can look like a whole one that somebody saved without a line break. So while lines
//! are being written, a marker beside the file says how much of it is whole.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::stored::sync_directory_of;

/// The marker holds this version, and then the file's synced length in 20 digits.
const MARKER_START: &str = "1 ";
const SCAN_BYTES: u64 = 64 << 10;

/// Sinks may share a file. Each locks it while it changes the file or the marker.
pub(super) struct Output {
    file: File,
    marker: File,
    marker_path: PathBuf,
}

impl Output {
    /// Opens the file so that the next byte begins a line.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(path)?;
        file.lock()?;
        let path = path.canonicalize()?;
        let name = path.file_name().unwrap_or_default();
        let name = OsString::from_iter([".".as_ref(), name, ".writing".as_ref()]);
        let marker_path = path.with_file_name(name);
        let marker = options.append(false).write(true).open(&marker_path);
        let marker = marker.map_err(|cause| about(&marker_path, &cause))?;
        let mut output = Self {
            file,
            marker,
            marker_path,
        };
        output.end_last_line()?;
        output.sync()?;
        output.marker.sync_data()?;
        sync_directory_of(&path)?;
        output.file.unlock()?;
        Ok(output)
    }

    /// Appends whole lines, and returns once they are on disk.
    ///
    /// An empty file gets `header` first, and any other must begin with it.
    pub fn append<'a>(
        &mut self,
        header: Option<&[u8]>,
        parts: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        self.file.lock()?;
        // Another sink may have closed and taken the marker, or crashed in a line.
        let mut options = File::options();
        options.read(true).write(true).create(true);
        self.marker = options.open(&self.marker_path)?;
        self.end_last_line()?;
        self.mark()?;
        if let Some(header) = header {
            self.begin_with(header)?;
        }
        for lines in parts {
            self.file.write_all(lines)?;
        }
        self.sync()?;
        self.file.unlock()
    }

    fn begin_with(&mut self, header: &[u8]) -> io::Result<()> {
        let mut first = Vec::new();
        self.file.rewind()?;
        io::BufReader::new((&self.file).take(SCAN_BYTES)).read_until(b'\n', &mut first)?;
        if first.is_empty() {
            return self.file.write_all(header);
        }
        let header = header.trim_ascii_end();
        if first.trim_prefix(b"\xEF\xBB\xBF").trim_ascii_end() == header {
            return Ok(());
        }
        let header = String::from_utf8_lossy(header);
        Err(io::Error::other(format!("its header is not `{header}`")))
    }

    pub fn close(mut self) -> io::Result<()> {
        self.file.lock()?;
        self.end_last_line()?;
        match std::fs::remove_file(&self.marker_path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.mark()
    }

    /// This needs no sync: after a power cut, an older length serves as well.
    fn mark(&mut self) -> io::Result<()> {
        let text = format!("{MARKER_START}{:020}\n", self.file.metadata()?.len());
        self.marker.rewind()?;
        self.marker.write_all(text.as_bytes())
    }

    fn marked_length(&mut self) -> io::Result<Option<u64>> {
        self.marker.rewind()?;
        let text = io::read_to_string(&self.marker)?;
        let digits = text.strip_prefix(MARKER_START);
        let length = digits.and_then(|digits| digits.trim_end().parse().ok());
        if length.is_none() && !text.is_empty() {
            return Err(about(&self.marker_path, &"not a marker of version 1"));
        }
        Ok(length)
    }

    fn end_last_line(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        let last_line = self.start_of_last_line(length)?;
        if last_line == length {
            Ok(())
        } else if self.marked_length()?.is_some_and(|it| it <= last_line) {
            // Its event was never finished, and so comes again.
            self.file.set_len(last_line)
        } else {
            self.file.write_all(b"\n")
        }
    }

    fn start_of_last_line(&mut self, length: u64) -> io::Result<u64> {
        // The last byte is nearly always the answer.
        let (mut end, mut step) = (length, 1);
        while end > 0 {
            let (start, mut bytes) = (end.saturating_sub(step), Vec::new());
            self.file.seek(SeekFrom::Start(start))?;
            (&self.file).take(end - start).read_to_end(&mut bytes)?;
            if let Some(index) = memchr::memrchr(b'\n', &bytes) {
                return Ok(start + index as u64 + 1);
            }
            (end, step) = (start, SCAN_BYTES);
        }
        Ok(0)
    }
}

fn about(marker: &Path, cause: &dyn std::fmt::Display) -> io::Error {
    io::Error::other(format!("{}: {cause}", marker.display()))
}
