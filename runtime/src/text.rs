//! Reads a value from a JSON string without allocating one.

use std::fmt::{self, Display};

use serde::de::{Deserializer, Error, Visitor};

/// Deserializes a string and hands it, borrowed, to `parse`.
pub(super) fn deserialize_text<'de, D: Deserializer<'de>, T, E: Display>(
    deserializer: D,
    expected: &'static str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    deserializer.deserialize_str(Text { expected, parse })
}

struct Text<F> {
    expected: &'static str,
    parse: F,
}

impl<T, E: Display, F: FnOnce(&str) -> Result<T, E>> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<R: Error>(self, text: &str) -> Result<T, R> {
        let expected = self.expected;
        (self.parse)(text).map_err(|cause| R::custom(format_args!("expected {expected}: {cause}")))
    }
}
