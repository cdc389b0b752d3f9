extern crate renamed as whitewater_client;

use whitewater_client::WwCodec;

#[derive(WwCodec)]
enum Event {
    Opened(#[ww(key)] u8),
    Moved(#[ww(key)] u8, #[ww(key)] u8),
    Closed,
}

#[derive(WwCodec)]
struct Seven(#[ww(key)] u8, #[ww(key)] u8, #[ww(key)] u8, #[ww(key)] u8, #[ww(key)] u8, #[ww(key)] u8, #[ww(key)] u8);

#[derive(WwCodec)]
struct Float(#[ww(key)] f64);

#[derive(WwCodec)]
#[ww(format = "ordered")]
struct OrderedFloat(f32);

fn main() {}
