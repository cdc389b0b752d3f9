//! The file that says how far a file source has got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::snapshot::{FileId, Snapshot};
use crate::identity::Digest;
use crate::stored::Stored;

/// The end of what has been read of a file. The digest shows whether it is still that file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The digest before the first line. No two files share one.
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

/// The start of a line to seek to, and what came before it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub offset: u64,
    pub lines: u64,
    pub events: u64,
    pub digest: Digest,
}

/// A position, and its place among the file's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub position: Position,
    /// At the position, or before its open line. Without it, the file is read from its start to
    /// find the position.
    pub mark: Option<Mark>,
    /// How many bytes lie before the position.
    pub bytes: u64,
}

impl From<Position> for Progress {
    fn from(position: Position) -> Self {
        Self {
            position,
            mark: None,
            bytes: 0,
        }
    }
}

/// One file, under whatever names it has had. Paths are as `listing::key` writes them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: Digest,
    /// The canonical path at which it was last seen.
    pub path: String,
    /// The path by which the source names it, which differs for a link and after a rotation.
    pub listed_as: String,
    /// The canonical path from which it has been rotated away.
    pub rotated_from: Option<String>,
    /// What it held at the last look. Version 1 does not say.
    pub seen: Option<Snapshot>,
    /// A copy that has been made of it, as logrotate does before it truncates.
    pub copy: Option<FileId>,
    /// Whether the last run stopped at one of its lines, so that an edit is to be expected.
    pub has_bad_line: bool,
    /// It could not be found, and is remembered in case it comes back.
    pub is_gone: bool,
    pub committed: Progress,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// The checkpoint's own directory, which shows whether it has been moved or copied.
    pub directory: Option<(String, FileId)>,
    /// Zero until a file leaves its path. From then on it keeps the seeds of new files apart.
    pub epoch: u64,
    pub files: Vec<Entry>,
}

#[derive(Deserialize)]
struct Version1 {
    /// By canonical path.
    files: BTreeMap<String, Position>,
}

impl Stored for Checkpoint {
    const NAME: &str = "checkpoint";
    const VERSION: u32 = 2;

    fn upgrade(version: u32, text: &[u8]) -> Option<serde_json::Result<Self>> {
        let entry = |(path, position): (String, Position)| Entry {
            id: Digest::FORMAT_1.then(path.as_bytes()),
            listed_as: path.clone(),
            path,
            rotated_from: None,
            seen: None,
            copy: None,
            has_bad_line: false,
            is_gone: false,
            committed: position.into(),
        };
        let upgrade = |old: Version1| Self {
            files: old.files.into_iter().map(entry).collect(),
            ..Self::default()
        };
        (version == 1).then(|| serde_json::from_slice(text).map(upgrade))
    }
}

#[cfg(test)]
mod tests {
    use super::super::snapshot::Stat;
    use super::*;

    #[test]
    fn a_checkpoint_keeps_its_golden_bytes() {
        let digest = Digest::FORMAT_1;
        let id = FileId {
            inode: 7,
            created: Some(8),
        };
        let stat = Stat {
            id,
            length: 9,
            modified: 10,
        };
        let entry = Entry {
            id: digest,
            path: "/data/a.1".to_owned(),
            listed_as: "/link".to_owned(),
            rotated_from: Some("/data/a".to_owned()),
            seen: Some(Snapshot {
                stat,
                fingerprint: digest,
            }),
            copy: Some(id),
            has_bad_line: true,
            is_gone: false,
            committed: Progress {
                position: Position {
                    events: 2,
                    open_line: Some(5),
                    ..Position::start(digest)
                },
                mark: Some(Mark {
                    offset: 4,
                    lines: 3,
                    events: 1,
                    digest,
                }),
                bytes: 9,
            },
        };
        let checkpoint = Checkpoint {
            directory: Some(("/data".to_owned(), id)),
            epoch: 1,
            files: vec![entry],
        };
        let golden = concat!(
            r#"{"version":2,"directory":["/data",FILE],"epoch":1,"files":[{"id":ID,"#,
            r#""path":"/data/a.1","listed_as":"/link","rotated_from":"/data/a","#,
            r#""seen":{"id":FILE,"length":9,"modified":10,"fingerprint":ID},"copy":FILE,"#,
            r#""has_bad_line":true,"is_gone":false,"committed":{"#,
            r#""position":{"seed":ID,"events":2,"digest":ID,"open_line":5},"#,
            r#""mark":{"offset":4,"lines":3,"events":1,"digest":ID},"bytes":9}}]}"#,
        );
        let golden = (golden.replace("ID", r#""3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001""#))
            .replace("FILE", r#"{"inode":7,"created":8}"#);
        assert_eq!(checkpoint.to_json().unwrap(), golden);
    }
}
