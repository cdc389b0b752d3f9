//! Files with one event on each line.

mod block;
mod checkpoint;
mod correction;
mod csv;
mod lines;
mod listing;
mod matching;
mod output;
mod read;
mod sink;
mod snapshot;
mod source;
mod tracker;

pub use self::sink::FileSink;
pub use self::source::FileSource;
