//! What generated code does at run time.

mod json;
mod names;
mod operations;
mod services;
mod upstream;

use std::fmt::Debug;

use serde_json::Value;
use whitewater_client::runtime::{Deserialize, Serialize};

/// Decodes from text and from a `Value`, which must agree.
#[track_caller]
fn decode<T: for<'de> Deserialize<'de> + PartialEq + Debug>(json: &Value) -> Result<T, String> {
    let from_value = T::deserialize(json).map_err(|error| error.to_string());
    assert_eq!(
        serde_json::from_str(&json.to_string()).ok().as_ref(),
        from_value.as_ref().ok()
    );
    from_value
}

#[track_caller]
fn encode(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap()
}

#[track_caller]
fn round_trip<T: for<'de> Deserialize<'de> + Serialize + PartialEq + Debug>(json: Value) -> T {
    let value = decode(&json).unwrap();
    assert_eq!(encode(&value), json);
    value
}
