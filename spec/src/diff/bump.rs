//! The change of version that a diff calls for.

use crate::model::Version;
use crate::types::words;

words! {
    /// A step in a semantic version, the smallest first.
    Bump {
        /// Nothing changed.
        None = "none",
        /// Only wording or order changed.
        Patch = "patch",
        /// Something changed, and nothing is known to break.
        Minor = "minor",
        /// Something breaks.
        Major = "major",
    }
}

impl Bump {
    /// The least version that is this step above `version`.
    pub fn apply(self, version: &Version) -> Version {
        let Version {
            major,
            minor,
            patch,
            ..
        } = *version;
        match self {
            Self::None => version.clone(),
            Self::Patch => Version::new(major, minor, patch.saturating_add(1)),
            Self::Minor => Version::new(major, minor.saturating_add(1), 0),
            Self::Major => Version::new(major.saturating_add(1), 0, 0),
        }
    }

    /// Whether `new` is at least this step above `old`. Pre-release labels do not count.
    pub fn is_met(self, old: &Version, new: &Version) -> bool {
        let numbers = |version: &Version| (version.major, version.minor, version.patch);
        numbers(new) >= numbers(&self.apply(old))
    }
}
