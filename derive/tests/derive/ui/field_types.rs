extern crate renamed as whitewater_client;

use whitewater_client::WwCodec;

use serde::{Deserialize, Serialize};

// rustc lists the first few types that have a codec. Names that sort early keep
// the client's types out of that list.

type Price = f64;

#[derive(Serialize, Deserialize)]
struct Plain;

#[derive(Serialize, Deserialize, WwCodec)]
enum Abc1 {
    Placed(#[ww(event_time)] i64, #[ww(index = "price")] Price),
    Paid(#[ww(event_time = "millis")] String, #[ww(metadata = "plain")] Plain),
    Sent(#[ww(index = "to")] u32),
    Lost(#[ww(index = "to")] String),
}

#[derive(WwCodec)]
#[ww(format = "ordered")]
struct Abc2(Vec<u8>);

#[derive(WwCodec)]
#[ww(with = 7)]
struct Abc3;

fn main() {}

#[derive(WwCodec)]
struct NoSerde;

#[derive(Serialize, Deserialize, WwCodec)]
#[ww(format = "msgpack")]
struct NoFeature;
