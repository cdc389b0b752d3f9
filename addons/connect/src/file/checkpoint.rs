//! The file that says how far a file source has got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::stored::Stored;
use crate::identity::Digest;

/// The end of what has been read of a file. The digest shows whether it is still that file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// By canonical path.
    pub files: BTreeMap<String, Position>,
}

impl Stored for Checkpoint {
    const NAME: &str = "checkpoint";
    const VERSION: u32 = 1;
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
            checkpoint.to_json().unwrap(),
            concat!(
                r#"{"version":1,"files":{"/data/a":{"seed":"3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001","#,
                r#""events":2,"digest":"3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001","open_line":5}}}"#
            )
        );
    }
}
