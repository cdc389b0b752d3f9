//! The validated name of a resource.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::deserialize_text;

/// The name of a resource, such as `shop.orders`. Cheap to clone.
///
/// Dots separate its segments. Each is a lower-case ASCII letter followed by any number of such
/// letters and digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

/// Text that the server would not accept as a [`Name`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid name {shown:?}: {problem}")]
pub struct InvalidName {
    shown: String,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("it has {0} bytes, and the most allowed is {most}", most = Name::MAX_BYTES)]
    TooLong(usize),
    #[error("{0:?} is not allowed; use a-z and 0-9, with dots between segments")]
    Character(char),
    #[error("each dot-separated segment must start with a letter from a-z")]
    SegmentStart,
}

impl Name {
    /// The length of the longest name.
    pub const MAX_BYTES: usize = 512;

    /// Checks `text` against the server's rules for names.
    pub fn new(text: &str) -> Result<Self, InvalidName> {
        let allowed = |c: &char| matches!(c, 'a'..='z' | '0'..='9' | '.');
        let starts_well = |segment: &str| segment.starts_with(|c: char| c.is_ascii_lowercase());
        let problem = if text.len() > Self::MAX_BYTES {
            Problem::TooLong(text.len())
        } else if let Some(character) = text.chars().find(|c| !allowed(c)) {
            Problem::Character(character)
        } else if !text.split('.').all(starts_well) {
            Problem::SegmentStart
        } else {
            return Ok(Self(text.into()));
        };
        let shown = text.chars().take(Self::MAX_BYTES).collect();
        Err(InvalidName { shown, problem })
    }

    /// The name's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.as_str().to_owned()
    }
}

impl From<&Name> for String {
    fn from(name: &Name) -> Self {
        name.as_str().to_owned()
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Self::new(text)
    }
}

impl TryFrom<&str> for Name {
    type Error = InvalidName;

    fn try_from(text: &str) -> Result<Self, InvalidName> {
        Self::new(text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer, "a name", Self::new)
    }
}
