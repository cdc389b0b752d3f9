//! The small JSON files that a file source keeps between runs.

use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use whitewater_client::{Error, Result};

use super::{directory_of, io_error};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(super) trait Stored: Default + Serialize + DeserializeOwned {
    const NAME: &str;
    const VERSION: u32;

    /// A missing file gives the default.
    fn load(path: &Path) -> Result<Self> {
        let (name, version) = (Self::NAME, Self::VERSION);
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(|cause| io_error(&format!("read the {name}"), path, cause))?,
        };
        let fault = match serde_json::from_slice::<Versioned<Self>>(&text) {
            Ok(stored) if stored.version == version => return Ok(stored.content),
            Ok(other) => format!("its version is {}", other.version),
            Err(cause) => cause.to_string(),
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

    /// Replaces the file in one step. If a power cut undoes that, events are only replayed.
    fn save(&self, path: &Path) -> Result<()> {
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(directory_of(path))?;
            file.write_all(self.to_json()?.as_bytes())?;
            file.as_file().sync_data()?;
            file.persist(path)
                .map(drop)
                .map_err(|failure| failure.error)
        };
        replace().map_err(|cause| io_error(&format!("write the {}", Self::NAME), path, cause))
    }

    fn remove(path: &Path) -> Result<()> {
        let removed = std::fs::remove_file(path);
        removed.map_err(|cause| io_error(&format!("remove the {}", Self::NAME), path, cause))
    }
}
