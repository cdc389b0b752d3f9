//! Brings upstream's new operations, fields, enum values and error codes into a contract.
//!
//! A sync only ever inserts text and raises the version. Where the two sides differ in any other
//! way, it says so and leaves the choice to a person. Every change to upstream's file, whether or not
//! the contract has a place for it, is named until a person accepts it into the [`Lock`].

mod additions;
mod compare;
mod drafts;
mod edit;
mod files;
mod lock;
mod report;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::diff::diff;
use crate::model::Dialect;
use crate::{Contract, Mistakes, Place, Source, load_with};
pub use additions::NO_DOC;
pub use lock::{LOCK_FILE, Lock};
pub use report::{Note, Report};

/// Whether a sync may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Change the contract's files.
    Write,
    /// As `Write`, and record upstream's file as it now is, so that its changes are no longer named.
    Accept,
    /// Only report what would change.
    Check,
}

/// Why a sync could not run. The contract's files are as they were.
#[derive(Debug)]
#[non_exhaustive]
pub enum SyncError {
    /// Upstream's file or the contract cannot be used.
    Input(Mistakes),
    /// The contract would have these mistakes with upstream's additions in it.
    Outcome(Mistakes),
    /// This file could not be written.
    Write(PathBuf, io::Error),
}

/// Syncs the contract in `dir` with `upstream`, which is an `endpoints.json` or its folder. A `dir`
/// that is empty or absent begins a new contract.
pub fn sync(
    upstream: impl AsRef<Path>,
    dir: impl AsRef<Path>,
    mode: Mode,
) -> Result<Report, SyncError> {
    let upstream = Source::find(upstream.as_ref())?;
    let theirs = upstream.load()?;
    require(
        &theirs,
        Dialect::Upstream,
        "this is a contract of ours, not upstream's endpoints.json",
    )?;
    let mut files = Files::open(dir.as_ref(), &theirs)?;
    let before = files.load()?;
    require(
        &before,
        Dialect::Contract,
        "this is upstream's file, not a contract of ours",
    )?;
    let originals = files.texts.clone();

    let comparison = compare::compare(&before, &theirs);
    let (edits, mut report) = additions::plan_edits(&before, &theirs, comparison);
    edits.apply(&mut files.texts)?;
    let after = files.load().map_err(SyncError::Outcome)?;
    if !files.is_new && !report.added.is_empty() {
        let version = diff(&before, &after).bump().apply(&before.version);
        files.replace(&after.version_place, &format!("\"{version}\""));
        report.version = Some((before.version.clone(), version));
    }

    let changed = after.files.iter().map(|file| &file.path);
    let changed = changed.filter(|path| files.is_new || files.texts[*path] != originals[*path]);
    report.files = changed.cloned().collect();
    let mut writes = Vec::from_iter(
        report
            .files
            .iter()
            .map(|path| (PathBuf::from(&**path), files.texts[path].clone())),
    );

    let lock_path = Path::new(&*files.manifest).with_file_name(LOCK_FILE);
    let (present, has_lock) = (Lock::of(&upstream)?, lock_path.exists());
    if has_lock {
        report.drift = Lock::read(&Source::open(&lock_path)?)?.changes(&present);
    }
    report.accepted = mode == Mode::Accept;
    if !has_lock || (report.accepted && !report.drift.is_empty()) {
        report.files.push(lock_path.to_string_lossy().into());
        writes.push((lock_path.clone(), present.text()));
    }

    let added = after
        .operations
        .values()
        .filter(|op| !files.is_new && !before.operations.contains_key(&op.id));
    let home = lock_path.parent().unwrap_or(dir.as_ref());
    for (path, text) in added.flat_map(|operation| drafts::drafts(&after, operation, home)) {
        if !path.exists() {
            report.drafts.push(path.to_string_lossy().into());
            writes.push((path, text));
        }
    }
    if mode != Mode::Check {
        files::replace_all(
            writes
                .iter()
                .map(|(path, text)| (path.as_path(), text.as_str())),
        )?;
        report.written = true;
    }
    Ok(report)
}

fn require(contract: &Contract, dialect: Dialect, problem: &str) -> Result<(), Mistakes> {
    if contract.dialect == dialect {
        return Ok(());
    }
    let place = Place::start_of(contract.version_place.file.clone());
    Err(Mistakes::one(
        &place,
        problem,
        "sync from upstream's file into a contract's directory",
    ))
}

/// The text of a contract's files, which is edited in memory until it is known to load.
struct Files {
    manifest: Arc<str>,
    texts: HashMap<Arc<str>, String>,
    is_new: bool,
}

impl Files {
    fn open(dir: &Path, theirs: &Contract) -> Result<Self, Mistakes> {
        if dir.to_str().is_none() {
            let place = Place::start_of(dir.to_string_lossy());
            return Err(Mistakes::one(
                &place,
                "this path is not UTF-8",
                "rename the directory",
            ));
        }
        let is_new = files::is_empty_dir(dir);
        let Source {
            path: manifest,
            text,
        } = match is_new {
            true => Source {
                path: dir.join(crate::MANIFEST).to_string_lossy().into(),
                text: additions::new_manifest(theirs),
            },
            false => Source::find(dir)?,
        };
        let texts = HashMap::from([(manifest.clone(), text)]);
        Ok(Self {
            manifest,
            texts,
            is_new,
        })
    }

    /// Loads the texts as they now stand. An area is read from disk the first time only.
    fn load(&mut self) -> Result<Contract, Mistakes> {
        let main = Source {
            path: self.manifest.clone(),
            text: self.texts[&self.manifest].clone(),
        };
        load_with(&main, |area| {
            let file = main.beside(area);
            let path = Arc::from(file.to_string_lossy());
            if !self.texts.contains_key(&path) {
                self.texts.insert(path.clone(), Source::read(&file)?.text);
            }
            Ok(Source {
                text: self.texts[&path].clone(),
                path,
            })
        })
    }

    fn replace(&mut self, place: &Place, with: &str) {
        if let Some(text) = self.texts.get_mut(&place.file) {
            text.replace_range(place.span.clone(), with);
        }
    }
}

impl From<Mistakes> for SyncError {
    fn from(mistakes: Mistakes) -> Self {
        Self::Input(mistakes)
    }
}

impl fmt::Display for SyncError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(mistakes) => write!(f, "{mistakes}"),
            Self::Outcome(mistakes) => write!(
                f,
                "nothing was changed, because with upstream's additions the contract would have these \
                 mistakes (lines count the additions):\n{mistakes}"
            ),
            Self::Write(path, error) => write!(
                f,
                "nothing was changed, because {} cannot be written: {error}",
                path.display()
            ),
        }
    }
}

impl std::error::Error for SyncError {}
