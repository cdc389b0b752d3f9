//! What a file is, whatever it is called: its inode, and a hash of both its ends.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use whitewater_client::Timestamp;

use crate::identity::Digest;

/// How much of each end of a file its fingerprint covers.
const END_BYTES: u64 = 4096;

/// Inodes are reused, so the time of creation counts too. Device numbers change at a reboot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId {
    pub inode: u64,
    pub created: Option<i64>,
}

/// What the file system says of a file. Times are nanoseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stat {
    pub id: FileId,
    pub length: u64,
    pub modified: i64,
}

fn nanos(time: SystemTime) -> i64 {
    Timestamp::from(time).as_nanos()
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        let created = metadata.created().ok().map(nanos);
        Self {
            id: FileId { inode, created },
            length: metadata.len(),
            modified: metadata.modified().map_or(0, nanos),
        }
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        nanos(SystemTime::now()).saturating_sub(self.modified) > age.as_nanos() as i64
    }
}

/// A file as it was at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    #[serde(flatten)]
    pub stat: Stat,
    pub fingerprint: Digest,
}

impl Snapshot {
    pub fn take(file: &File) -> io::Result<Self> {
        loop {
            let stat = Stat::of(&file.metadata()?);
            match fingerprint(file, stat.length)? {
                Some(fingerprint) => return Ok(Self { stat, fingerprint }),
                None if Stat::of(&file.metadata()?) == stat => {
                    return Err(io::Error::other("it is shorter than its stated length"));
                }
                // It was truncated just now.
                None => {}
            }
        }
    }

    /// Whether `file` begins with the content of this snapshot, as far as its ends can tell.
    pub fn is_prefix_of(&self, file: &File) -> io::Result<bool> {
        Ok(fingerprint(file, self.stat.length)? == Some(self.fingerprint))
    }
}

/// The hash of both ends of the first `length` bytes, if the file has that many.
fn fingerprint(mut file: &File, length: u64) -> io::Result<Option<Digest>> {
    let mut buffer = [0; END_BYTES as usize];
    let (end, mut digest) = (
        &mut buffer[..length.min(END_BYTES) as usize],
        Digest::FORMAT_1,
    );
    for offset in [0, length.saturating_sub(END_BYTES)] {
        file.seek(SeekFrom::Start(offset))?;
        match file.read_exact(end) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        digest = digest.then(end);
    }
    Ok(Some(digest))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_fingerprint_keeps_its_golden_value() {
        let mut file = tempfile::tempfile().unwrap();
        let content = Vec::from_iter((0..10_000_u32).map(|n| (n % 251) as u8));
        file.write_all(&content).unwrap();
        let ends = Digest::FORMAT_1
            .then(&content[..4096])
            .then(&content[5904..]);
        assert_eq!(Snapshot::take(&file).unwrap().fingerprint, ends);
    }
}
