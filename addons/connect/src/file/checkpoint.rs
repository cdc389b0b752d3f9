//! The file that says how far a file source has got.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use whitewater_client::Result;

use super::{directory_of, io_error};
use crate::control::invalid;
use crate::identity::Digest;

const VERSION: u32 = 1;

/// The end of what has been read of a file. The digest shows whether it is still that file.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Position {
    /// The digest before the first line, which is new each time that the file is rewritten.
    pub seed: Digest,
    pub events: u64,
    pub digest: Digest,
    /// The length of the last line, if it had no line break and so may yet grow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_line: Option<usize>,
}

impl Position {
    pub fn start(seed: Digest) -> Self {
        Self {
            seed,
            events: 0,
            digest: seed,
            open_line: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    version: u32,
    /// By canonical path.
    pub files: BTreeMap<String, Position>,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            version: VERSION,
            files: BTreeMap::new(),
        }
    }
}

impl Checkpoint {
    pub fn load(path: &Path) -> Result<Self> {
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(|cause| io_error("read the checkpoint", path, cause))?,
        };
        let fault = match serde_json::from_slice::<Self>(&text) {
            Ok(checkpoint) if checkpoint.version == VERSION => return Ok(checkpoint),
            Ok(other) => format!("its version is {}", other.version),
            Err(cause) => cause.to_string(),
        };
        let path = path.display();
        Err(invalid(format_args!(
            "{path} is not a checkpoint of version {VERSION}: {fault}"
        )))
    }

    /// Replaces the file in one step. If a power cut undoes that, events are only replayed.
    pub fn save(&self, path: &Path) -> Result<()> {
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(directory_of(path))?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.as_file().sync_data()?;
            file.persist(path)
                .map(drop)
                .map_err(|failure| failure.error)
        };
        replace().map_err(|cause| io_error("write the checkpoint", path, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_keeps_its_golden_bytes() {
        let mut checkpoint = Checkpoint::default();
        let position = Position {
            events: 2,
            open_line: Some(5),
            ..Position::start(Digest::FORMAT_1)
        };
        checkpoint.files.insert("/data/a".to_owned(), position);
        assert_eq!(
            serde_json::to_string(&checkpoint).unwrap(),
            concat!(
                r#"{"version":1,"files":{"/data/a":{"seed":"3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001","#,
                r#""events":2,"digest":"3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001","open_line":5}}}"#
            )
        );
    }
}
