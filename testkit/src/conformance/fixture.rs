//! Finding and reading fixture files.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::SetupError;

#[derive(Debug, Deserialize)]
pub(super) struct Fixture {
    pub api_key: Option<String>,
    pub steps: Vec<Step>,
}

/// Unknown fields are refused, since a misspelt `expect` would check nothing and pass.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub op: String,
    #[serde(default)]
    pub args: Map<String, Value>,
    #[serde(default)]
    pub expect: Map<String, Value>,
    #[serde(default)]
    pub poll: Poll,
    pub bind: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Poll {
    times: Option<u64>,
    interval_ms: Option<u64>,
}

impl Poll {
    pub fn attempts(&self) -> u64 {
        self.times.unwrap_or(1).clamp(1, 30)
    }

    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.interval_ms.unwrap_or(500).min(10_000))
    }
}

impl Fixture {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text =
            fs::read_to_string(path).map_err(|error| format!("cannot read the file: {error}"))?;
        let fixture: Self = serde_json::from_str(text.trim_prefix('\u{feff}'))
            .map_err(|error| format!("not a fixture: {error}"))?;
        if fixture.steps.is_empty() {
            return Err("not a fixture: it has no steps".to_owned());
        }
        Ok(fixture)
    }
}

/// Lists the `.json` files of a directory in the order they run, which is by name.
///
/// Fails if the directory cannot be read or holds none.
pub fn fixture_files(dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, SetupError> {
    let dir = dir.as_ref();
    let list = || -> io::Result<Vec<PathBuf>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
    };
    let mut files = list().map_err(|source| SetupError::Unreadable {
        path: dir.to_owned(),
        source,
    })?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
    });
    if files.is_empty() {
        return Err(SetupError::NoFixtures(dir.to_owned()));
    }
    files.sort();
    Ok(files)
}
