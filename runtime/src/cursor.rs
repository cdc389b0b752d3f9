//! The opaque position of a record.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayString;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::deserialize_text;

/// A position in a Feed. Keep it and hand it back; its text means nothing, so it has no order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cursor(Text);

/// The length alone picks the variant, which is what makes the derived equality right.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Text {
    Inline(ArrayString<56>),
    Heap(Box<str>),
}

impl Cursor {
    /// The cursor with this text. Cursors of the length that servers issue need no allocation.
    pub fn new(text: &str) -> Self {
        Self(ArrayString::from(text).map_or_else(|_| Text::Heap(text.into()), Text::Inline))
    }

    /// The text, as the server gave it.
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Text::Inline(text) => text,
            Text::Heap(text) => text,
        }
    }
}

impl AsRef<str> for Cursor {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl From<&str> for Cursor {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Cursor {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

impl From<&Cursor> for Cursor {
    fn from(cursor: &Cursor) -> Self {
        cursor.clone()
    }
}

impl FromStr for Cursor {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cursor").field(&self.as_str()).finish()
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer, "a cursor", Self::from_str)
    }
}
