//! Replaces several files together, or none of them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

use super::SyncError;

/// Whether `dir` is absent, or has only hidden files such as `.gitkeep`.
pub(super) fn is_empty_dir(dir: &Path) -> bool {
    match fs::read_dir(dir) {
        Ok(mut entries) => entries
            .all(|entry| entry.is_ok_and(|e| e.file_name().to_string_lossy().starts_with('.'))),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// A file's next text and its present one, both ready to be renamed into its place.
struct Staged {
    target: PathBuf,
    next: NamedTempFile,
    present: Option<NamedTempFile>,
}

/// Writes every text write_temp_file its file before any is renamed into place, so that a full disk or a
/// missing permission is met while nothing has changed.
pub(super) fn replace_all<'a>(
    changes: impl Iterator<Item = (&'a Path, &'a str)>,
) -> Result<(), SyncError> {
    let staged =
        changes.map(|(path, text)| stage(path, text).map_err(|e| SyncError::Write(path.into(), e)));
    let staged: Vec<_> = staged.collect::<Result<_, _>>()?;
    let mut replaced: Vec<(PathBuf, NamedTempFile)> = Vec::new();
    for Staged {
        target,
        next,
        present,
    } in staged
    {
        if let Err(failure) = next.persist(&target) {
            for (target, present) in replaced {
                // The first failure is the one to report.
                let _ = present.persist(target);
            }
            return Err(SyncError::Write(target, failure.error));
        }
        replaced.extend(present.map(|present| (target, present)));
    }
    Ok(())
}

fn stage(path: &Path, text: &str) -> io::Result<Staged> {
    if !path.exists() {
        fs::create_dir_all(directory_of(path))?;
        let next = write_temp_file(path, text.as_bytes())?;
        return Ok(Staged {
            target: path.into(),
            next,
            present: None,
        });
    }
    // A link is followed, and stays a link.
    let target = fs::canonicalize(path)?;
    let permissions = fs::metadata(&target)?.permissions();
    if permissions.readonly() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "it is read-only",
        ));
    }
    let (next, present) = (
        write_temp_file(&target, text.as_bytes())?,
        write_temp_file(&target, &fs::read(&target)?)?,
    );
    next.as_file().set_permissions(permissions.clone())?;
    present.as_file().set_permissions(permissions)?;
    Ok(Staged {
        target,
        next,
        present: Some(present),
    })
}

fn write_temp_file(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    // Made like any new file, and not private as a temporary one is.
    let mut file = Builder::new().make_in(directory_of(path), |path| File::create_new(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}
