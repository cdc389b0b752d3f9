extern crate renamed as whitewater_client;

use serde::{Deserialize, Serialize};
use whitewater_client::WwCodec;

#[derive(Serialize, Deserialize, WwCodec)]
struct Header {
    #[ww(unique)]
    email: String,
}

#[derive(Serialize, Deserialize, WwCodec)]
struct SilentField {
    #[serde(flatten)]
    header: Header,
}

#[derive(Serialize, Deserialize, WwCodec)]
enum SilentVariant {
    Boxed(Box<Header>),
    Plain(String),
}

#[derive(Serialize, Deserialize, WwCodec)]
struct SilentNewtype(Header);

#[derive(Serialize, Deserialize, WwCodec)]
struct SilentParameter<T> {
    #[serde(flatten)]
    body: T,
}

#[derive(WwCodec)]
enum Misused {
    #[ww(flatten)]
    Pair(Header, Header),
    Both(#[ww(flatten, ignore_marks)] Header),
    Valued(#[ww(flatten, metadata = "m")] Header),
}

#[derive(WwCodec)]
struct TwoKeys(#[ww(key)] u8, #[ww(flatten, key)] Header);

#[derive(WwCodec)]
struct OptionalKey(#[ww(flatten, key)] Option<Header>);

#[derive(Serialize, Deserialize, WwCodec)]
struct Repeated {
    #[ww(unique)]
    email: String,
    #[ww(flatten)]
    header: Header,
}

#[derive(Serialize, Deserialize, WwCodec)]
enum Disagreeing {
    Own(#[ww(index = "email")] String),
    Inner(#[ww(flatten)] Header),
}

#[derive(WwCodec)]
#[ww(transparent, custom_value = true, custom_value, custom_value)]
struct Custom(String);

fn main() {}
