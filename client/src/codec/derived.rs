//! What the expansion of `#[derive(WwCodec)]` calls. Not public API.

use std::io::{BufRead, Write};
use std::time::SystemTime;

pub use bytes::Bytes;
#[cfg(feature = "protobuf")]
pub use prost::Message;
pub use serde::Serialize;
pub use serde::de::DeserializeOwned;
pub use serde_json::Value as JsonValue;
pub use storekey;

pub use super::WwCodec;
pub use super::flatten::{Fallback, Marked, NamedKeys, Probe, fill_named_values, require_choice};
pub use super::form::{Encoding, Form, JsonForm, Member};
pub use super::value::Class;
use super::{Codec, CodecError, OrderedKey};
pub use crate::codec::{NamedKey, NamedKeyDef, ToValue, Value};
pub use crate::runtime::Timestamp;

/// The type of an `#[ww(event_time)]` field.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a point in time",
    note = "use `Timestamp`, `SystemTime` or a type that converts into `SystemTime`",
    note = "an integer needs its unit, as in `#[ww(event_time = \"millis\")]`"
)]
pub trait PointInTime: Clone + Into<SystemTime> {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Into<SystemTime>> PointInTime for T {}

/// The type of an `#[ww(event_time = "unit")]` field.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer, so it takes no unit",
    note = "a `Timestamp` or a `SystemTime` needs only `#[ww(event_time)]`"
)]
pub trait TimeCount: Copy + Into<i128> {}

#[diagnostic::do_not_recommend]
impl<T: Copy + Into<i128>> TimeCount for T {}

/// The result names no `C`, so a wrong codec is one error and not one for each use.
#[inline]
pub fn codec_of<T, C: Codec<T>>(codec: &C) -> &dyn Codec<T> {
    codec
}

pub fn event_time<T: PointInTime>(time: Option<&T>) -> Result<Option<Timestamp>, CodecError> {
    let convert = |time: &T| Timestamp::checked_from(time.clone().into());
    (time.map(convert).transpose())
        .map_err(|cause| CodecError::new(cause).context("the event time"))
}

pub fn event_time_in_units<T: TimeCount>(
    count: Option<&T>,
    nanos_per_unit: i128,
) -> Result<Option<Timestamp>, CodecError> {
    count
        .map(|count| {
            let count: i128 = (*count).into();
            i64::try_from(count.saturating_mul(nanos_per_unit))
                .map(Timestamp::from_nanos)
                .map_err(|_| out_of_range(format_args!("{count} × {nanos_per_unit} ns")))
        })
        .transpose()
}

fn out_of_range(time: std::fmt::Arguments<'_>) -> CodecError {
    CodecError::new(format!(
        "the event time {time} is outside the years 1677 to 2262, which a record can hold"
    ))
}

pub fn metadata<T: WwCodec>(
    value: Option<&T>,
    name: &str,
    scratch: &mut Vec<u8>,
    put: &mut dyn FnMut(&str, &[u8]),
) -> Result<(), CodecError> {
    if let Some(value) = value {
        scratch.clear();
        value
            .encode(scratch)
            .map_err(|error| error.context(format_args!("metadata `{name}`")))?;
        put(name, scratch);
    }
    Ok(())
}

pub fn named_value<T: ToValue>(value: Option<&T>) -> Value {
    value.map_or(Value::Null, T::to_value)
}

/// A unit variant as it stands in JSON, or by its `name` where that is no single value.
pub fn variant_value<T: Serialize>(variant: &T, name: &str) -> Value {
    let json = serde_json::to_value(variant).ok();
    let value = json
        .and_then(Value::from_json)
        .filter(|value| *value != Value::Null);
    value.unwrap_or_else(|| Value::Text(name.to_owned()))
}

pub fn write_ordered<T: OrderedKey>(
    field: &T,
    writer: &mut storekey::Writer<impl Write>,
) -> Result<(), storekey::EncodeError> {
    field.encode(writer)
}

pub fn read_ordered<T: OrderedKey>(
    reader: &mut storekey::Reader<impl BufRead>,
) -> Result<T, storekey::DecodeError> {
    T::decode(reader)
}
