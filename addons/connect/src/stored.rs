//! The small JSON files that sources keep between runs.

use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use whitewater_client::{Error, Result};

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(crate) trait Stored: Default + Serialize + DeserializeOwned {
    const NAME: &str;
    const VERSION: u32;

    /// Reads an earlier version, if there is such a one.
    fn upgrade(_version: u32, _text: &[u8]) -> Option<serde_json::Result<Self>> {
        None
    }

    /// A missing file gives the default.
    fn load(path: &Path) -> Result<Self> {
        let (name, version) = (Self::NAME, Self::VERSION);
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(|cause| io_error(&format!("read the {name}"), path, cause))?,
        };
        let parsed = serde_json::from_slice(&text).and_then(|Version { version: found }| {
            if found == version {
                return serde_json::from_slice(&text);
            }
            let unknown = || Err(serde::de::Error::custom(format!("its version is {found}")));
            Self::upgrade(found, &text).unwrap_or_else(unknown)
        });
        let fault = match parsed {
            Ok(stored) => return Ok(stored),
            Err(fault) => fault,
        };
        let path = path.display();
        Err(Error::invalid(format!(
            "{path} is not a {name} of version {version}: {fault}"
        )))
    }

    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Versioned {
            version: Self::VERSION,
            content: self,
        })
    }

    /// Replaces the file in one step, and durably.
    fn save(&self, path: &Path) -> Result<()> {
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(directory_of(path))?;
            file.write_all(self.to_json()?.as_bytes())?;
            file.as_file().sync_data()?;
            file.persist(path).map_err(|failure| failure.error)?;
            sync_directory_of(path)
        };
        replace().map_err(|cause| io_error(&format!("write the {}", Self::NAME), path, cause))
    }

    fn remove(path: &Path) -> Result<()> {
        let removed = std::fs::remove_file(path);
        removed.map_err(|cause| io_error(&format!("remove the {}", Self::NAME), path, cause))
    }
}

pub(crate) fn io_error(verb: &str, path: &Path, cause: io::Error) -> Error {
    let message = format!("cannot {verb} {}: {cause}", path.display());
    Error::invalid(message)
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|dir| !dir.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// A new name is durable only once its directory is.
pub(crate) fn sync_directory_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        std::fs::File::open(directory_of(path))?.sync_all()?;
    }
    Ok(())
}
