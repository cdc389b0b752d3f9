//! How far an instance has come.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use whitewater_client::Error;

use crate::limits::MAX_ERROR_BYTES;
use crate::text::{quoted_list, truncate};

/// Whether an instance is running, or how it ended. Only a [retry](crate::Workflows::retry) undoes an end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has not ended. It may be asleep, compensating, or waiting for a worker, a signal or a child.
    Running,
    /// It reached the end of its graph.
    Completed,
    /// The gate of this name was false.
    Gated(String),
    /// It failed for this reason.
    Failed(String),
    /// It was cancelled, or its parent ended.
    Cancelled,
}

/// A [`Status`] without its details, for listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StatusKind {
    /// [`Status::Running`].
    Running,
    /// [`Status::Completed`].
    Completed,
    /// [`Status::Gated`].
    Gated,
    /// [`Status::Failed`].
    Failed,
    /// [`Status::Cancelled`].
    Cancelled,
}

impl Status {
    /// The status without its details.
    pub fn kind(&self) -> StatusKind {
        match self {
            Self::Running => StatusKind::Running,
            Self::Completed => StatusKind::Completed,
            Self::Gated(_) => StatusKind::Gated,
            Self::Failed(_) => StatusKind::Failed,
            Self::Cancelled => StatusKind::Cancelled,
        }
    }

    /// Whether the instance has ended.
    pub fn has_ended(&self) -> bool {
        *self != Self::Running
    }

    pub(crate) fn failed(reason: impl AsRef<str>) -> Self {
        Self::Failed(truncate(reason.as_ref(), MAX_ERROR_BYTES))
    }
}

impl StatusKind {
    /// Every kind, running first.
    pub const ALL: [Self; 5] = [
        Self::Running,
        Self::Completed,
        Self::Gated,
        Self::Failed,
        Self::Cancelled,
    ];
}

impl FromStr for StatusKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let names = Self::ALL.map(|kind| kind.to_string());
        let found = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|index| Self::ALL[index])
            .ok_or_else(|| Error::invalid(format!("a status is one of {}", quoted_list(names))))
    }
}

impl fmt::Display for StatusKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Gated => "gated",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        })
    }
}

/// `running`, `completed`, `gated:<name>`, `failed: <reason>` or `cancelled`.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gated(gate) => write!(f, "gated:{gate}"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
            other => other.kind().fmt(f),
        }
    }
}
