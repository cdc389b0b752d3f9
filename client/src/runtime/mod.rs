//! The hand-written support that generated code rests on.
//!
//! The scalars, [`Operation`] and [`ErrorClass`] are for everyone. The [`object`], [`union`] and
//! [`validate`] modules hold the logic that would otherwise be repeated in every generated type.

mod binary;
mod cursor;
pub mod json;
mod name;
pub mod object;
mod operation;
mod text;
mod time;
pub mod union;
pub mod validate;

pub(crate) use binary::base64_into;
pub use binary::{Base64, ByteArray};
pub use cursor::Cursor;
pub use name::{InvalidName, Name};
pub use operation::{
    Classified, ErrorClass, ErrorRule, Operation, OperationInfo, OperationVisitor, Query, Returns,
    classify,
};

pub use time::{NanosNumber, Timestamp};
pub use validate::InvalidRequest;

// Generated code reaches its dependencies through here, so a crate that holds it needs only this one.
#[doc(no_inline)]
pub use {
    serde::{Deserialize, Deserializer, Serialize, Serializer, de::MapAccess, ser::SerializeMap},
    serde_json::Value as Json,
    std::collections::BTreeMap,
    uuid::Uuid,
};
