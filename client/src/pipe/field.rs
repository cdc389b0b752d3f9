//! A value that the server takes from a record.

use crate::wire;

/// A value that the server takes from a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Field {
    /// Its key, as bytes.
    Key,
    /// The metadata value of this name, as bytes; null if absent.
    Metadata(String),
    /// The member of a JSON payload at this dotted path: text, a boolean or an integer. Anything
    /// else, a float included, is null.
    Json(String),
}

impl Field {
    /// [`Field::Metadata`].
    pub fn metadata(name: impl Into<String>) -> Self {
        Self::Metadata(name.into())
    }

    /// [`Field::Json`].
    pub fn json(path: impl Into<String>) -> Self {
        Self::Json(path.into())
    }
}

impl From<Field> for wire::FieldSpec {
    fn from(field: Field) -> Self {
        match field {
            Field::Key => Self::Key,
            Field::Metadata(name) => wire::FieldSpecMetadata::new(name).into(),
            Field::Json(path) => wire::FieldSpecProjection::new("json", 1, path).into(),
        }
    }
}
