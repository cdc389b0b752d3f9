//! Files with one event on each line.

mod checkpoint;
mod correction;
mod lines;
mod output;
mod sink;
mod source;
mod stored;

use std::io;
use std::path::Path;

use whitewater_client::Error;

pub use self::sink::FileSink;
pub use self::source::FileSource;

fn io_error(verb: &str, path: &Path, cause: io::Error) -> Error {
    let message = format!("cannot {verb} {}: {cause}", path.display());
    Error::invalid(message)
}

fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|dir| !dir.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
