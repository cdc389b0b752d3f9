//! Schemas of the scalars, for payloads that hold them.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Cursor, Name, Timestamp};

macro_rules! text {
    ($($ty:ident as $format:literal),+) => {$(
        impl JsonSchema for $ty {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "format": $format})
            }
        }
    )+};
}

text!(Timestamp as "unix-nanoseconds", Name as "whitewater-name", Cursor as "whitewater-cursor");
