//! What a run found.

use std::{fmt, io, path::PathBuf};

/// Why a run could not begin.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The fixture directory could not be listed.
    #[error("cannot read {}: {source}", path.display())]
    Unreadable {
        /// The directory.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The directory has no `.json` file, so a run would prove nothing.
    #[error("{} holds no .json fixtures", .0.display())]
    NoFixtures(PathBuf),
    /// The list of URLs is empty, or one of them is not an HTTP URL.
    #[error("invalid cluster URL {0:?}: expected something like http://127.0.0.1:7071")]
    InvalidUrl(String),
    /// No node answered before the first scenario.
    #[error("no node of the cluster answers: {0}")]
    Unreachable(String),
    /// The HTTP client could not be built.
    #[error("cannot build an HTTP client: {0}")]
    Http(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// How a scenario ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every step held.
    Passed,
    /// The file could not be read, or a step did not hold. The text names the step and the cause.
    Failed(String),
    /// A step names an unknown op, or needs a chaos hook that is missing. This is not a pass.
    Unsupported(String),
}

/// A step that was sent as written because the generated types cannot express it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawStep {
    /// The step's place in its file, from 1.
    pub step: usize,
    /// What the types refused or would have left out.
    pub reason: String,
}

/// The result of one fixture file. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The file's name without its extension.
    pub name: String,
    /// How it ended.
    pub outcome: Outcome,
    /// The steps that bypassed the generated request types.
    pub raw_steps: Vec<RawStep>,
}

impl Report {
    /// Whether every step held.
    pub fn passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.outcome {
            Outcome::Passed => write!(f, "pass {}", self.name),
            Outcome::Failed(why) => write!(f, "FAIL {}: {why}", self.name),
            Outcome::Unsupported(why) => write!(f, "UNSUPPORTED {}: {why}", self.name),
        }
    }
}

/// The results of a directory. It displays as `N passed, N failed`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// One report per file, in the order they ran.
    pub reports: Vec<Report>,
}

impl Summary {
    /// How many scenarios passed.
    pub fn passed(&self) -> usize {
        self.reports.iter().filter(|report| report.passed()).count()
    }

    /// How many did not, the unsupported ones included.
    pub fn failed(&self) -> usize {
        self.reports.len() - self.passed()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed(), self.failed())
    }
}

/// Why a step ended its scenario.
#[derive(Debug)]
pub(super) enum Halt {
    Failed(String),
    Unsupported(String),
}

impl From<String> for Halt {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

/// A value as it appears in a message: compact JSON, cut to a readable length.
pub(super) fn excerpt(value: &serde_json::Value) -> String {
    const MAX_BYTES: usize = 300;
    let mut text = value.to_string();
    if text.len() > MAX_BYTES {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.push('…');
    }
    text
}
