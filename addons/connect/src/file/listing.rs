//! Finds the files that a source's paths and patterns name, and the files beside them.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::io;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use whitewater_client::{Error, Result};

use super::snapshot::Stat;
use crate::stored::{directory_of, io_error};

const COMPRESSED: [&str; 7] = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip", ".Z"];
/// What editors and `sed -i` call the old content of a file.
const BACKUPS: [&str; 3] = ["~", ".bak", ".orig"];

/// A path as text. Escaping keeps names apart that are not UTF-8.
pub(super) fn key(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.escape_ascii().to_string()
}

/// A key's directory and file name.
pub(super) fn split_key(key: &str) -> (&str, &str) {
    key.split_at(key.rfind(MAIN_SEPARATOR).map_or(0, |index| index + 1))
}

/// The log among `logs` that `key` is named as a rotation of: `app.log.1`, `app.log-20270105.gz`.
pub(super) fn rotated_from<'a>(key: &'a str, logs: &HashSet<&str>) -> Option<&'a str> {
    let plain = COMPRESSED.iter().find_map(|it| key.strip_suffix(it));
    let plain = plain.unwrap_or(key);
    let suffix = plain.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_:T".contains(c));
    let is_numbered = |at: usize| {
        matches!(
            plain.as_bytes()[at..],
            [b'.' | b'-' | b'_', b'0'..=b'9', ..]
        )
    };
    let stems = (suffix.len()..plain.len()).filter(|at| is_numbered(*at));
    stems.map(|at| &key[..at]).find(|stem| logs.contains(stem))
}

#[derive(Debug, Clone)]
pub(super) struct Found {
    /// The path to open and to show.
    pub path: PathBuf,
    /// The canonical path.
    pub key: String,
    /// The path with its directory alone made canonical, if the source names this file.
    pub listed_as: Option<String>,
    pub is_regular: bool,
    pub device: u64,
    pub stat: Stat,
}

impl Found {
    fn new(path: PathBuf, key: String, listed_as: Option<String>, metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let device = std::os::unix::fs::MetadataExt::dev(metadata);
        #[cfg(not(unix))]
        let device = 0;
        Self {
            path,
            key,
            listed_as,
            is_regular: metadata.is_file(),
            device,
            stat: Stat::of(metadata),
        }
    }

    pub fn is_compressed(&self) -> bool {
        COMPRESSED.iter().any(|it| self.key.ends_with(it))
    }

    pub fn is_backup(&self) -> bool {
        BACKUPS.iter().any(|it| self.key.ends_with(it))
    }
}

/// A named file that does not exist.
pub(super) struct Missing {
    pub listed_as: String,
    pub error: Error,
}

#[derive(Default)]
pub(super) struct Listing {
    /// In the order of reading.
    pub files: Vec<Found>,
    pub missing: Vec<Missing>,
    pub has_patterns: bool,
    /// An error for each pattern that matches nothing.
    pub unmatched: Vec<Error>,
    /// Those of the named files, canonical.
    pub directories: BTreeSet<PathBuf>,
    keys: HashSet<String>,
}

impl Listing {
    /// Lists each file once. The file with the key `own`, the checkpoint, is left out.
    pub fn of(paths: &[PathBuf], own: Option<&str>) -> Result<Self> {
        let mut listing = Self::default();
        listing.keys.extend(own.map(str::to_owned));
        for path in paths {
            let is_pattern = |text: &&str| text.contains(['*', '?', '[']) && !path.exists();
            if let Some(pattern) = path.to_str().filter(is_pattern) {
                listing.add_matches(pattern)?;
                continue;
            }
            match listing.add(path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    let missing = Missing {
                        listed_as: key(&in_canonical_directory(path).unwrap_or_default()),
                        error: io_error("read", path, cause),
                    };
                    listing.missing.push(missing);
                    (listing.directories).extend(directory_of(path).canonicalize());
                }
                added => added.map_err(|cause| io_error("read", path, cause))?,
            }
        }
        Ok(listing)
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        let metadata = path.metadata()?;
        let canonical = match metadata.is_file() {
            true => path.canonicalize()?,
            // The pipe behind `/dev/stdin` has no path of its own.
            false => std::path::absolute(path)?,
        };
        if self.keys.insert(key(&canonical)) {
            let listed_as = Some(key(&in_canonical_directory(path)?));
            (self.files).push(Found::new(
                path.into(),
                key(&canonical),
                listed_as,
                &metadata,
            ));
            self.directories.insert(directory_of(&canonical).into());
        }
        Ok(())
    }

    fn add_matches(&mut self, pattern: &str) -> Result<()> {
        self.has_patterns = true;
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let paths = glob::glob_with(pattern, options);
        let paths = paths.map_err(|cause| Error::invalid(format!("{pattern}: {cause}")))?;
        // A directory's last match may just have been rotated away.
        let parent = directory_of(pattern.as_ref());
        let parents = glob::glob_with(&parent.to_string_lossy(), options);
        let parents = parents
            .into_iter()
            .flatten()
            .flatten()
            .chain([parent.to_owned()]);
        (self.directories).extend(
            parents
                .filter(|it| it.is_dir())
                .flat_map(|it| it.canonicalize()),
        );
        let (first, mut has_match) = (self.files.len(), false);
        for path in paths {
            let path = path.map_err(|cause| Error::invalid(format!("{pattern}: {cause}")))?;
            if !path.is_file() || COMPRESSED.iter().any(|it| key(&path).ends_with(it)) {
                continue;
            }
            has_match = true;
            match self.add(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                added => added.map_err(|cause| io_error("read", &path, cause))?,
            }
        }
        if !has_match {
            (self.unmatched).push(Error::invalid(format!("no file matches {pattern}")));
        }
        // By name, a log would come before its older parts.
        let logs = self.keys.iter().map(String::as_str).collect();
        self.files[first..].sort_by_cached_key(|it| match rotated_from(&it.key, &logs) {
            Some(_) => it.stat.modified,
            None => i64::MAX,
        });
        Ok(())
    }

    /// Adds the other regular files in the directories of the named ones.
    pub fn add_neighbours(&mut self) -> Result<()> {
        for directory in &self.directories {
            let entries = match std::fs::read_dir(directory) {
                // A directory may let its files be read, and not be listed.
                Err(cause)
                    if matches!(
                        cause.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                    ) =>
                {
                    continue;
                }
                entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
            };
            for entry in entries.map_err(|cause| io_error("list", directory, cause))? {
                let (path, key) = (entry.path(), key(&entry.path()));
                if !self.keys.contains(&key)
                    && let Ok(metadata) = entry.metadata()
                    && metadata.is_file()
                {
                    self.files.push(Found::new(path, key, None, &metadata));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn in_canonical_directory(path: &Path) -> io::Result<PathBuf> {
    let directory = directory_of(path).canonicalize()?;
    Ok(directory.join(path.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_is_named_by_a_number_or_a_date() {
        let logs = HashSet::from(["/a.log", "/a.log.1", "/b2"]);
        for (name, log) in [
            ("/a.log.1", Some("/a.log")),
            ("/a.log.12.gz", Some("/a.log")),
            ("/a.log-2027-01-05T10:00", Some("/a.log")),
            ("/b2.1", Some("/b2")),
            ("/a.log", None),
            ("/a.log.", None),
            ("/a.log.1.index", None),
            ("/b22", None),
        ] {
            assert_eq!(rotated_from(name, &logs), log, "{name}");
        }
    }
}
