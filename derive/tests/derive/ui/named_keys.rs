extern crate renamed as whitewater_client;

use whitewater_client::WwCodec;

#[derive(WwCodec)]
struct Eleven {
    #[ww(index)]
    a: u8,
    #[ww(index)]
    b: u8,
    #[ww(index)]
    c: u8,
    #[ww(index)]
    d: u8,
    #[ww(index)]
    e: u8,
    #[ww(index)]
    f: u8,
    #[ww(index)]
    g: u8,
    #[ww(index)]
    h: u8,
    #[ww(index)]
    i: u8,
    #[ww(index)]
    j: u8,
    #[ww(index)]
    k: u8,
}

#[derive(WwCodec)]
struct Bad {
    #[ww(index)]
    price: Option<f64>,
    #[ww(unique = "E-mail")]
    email: String,
    #[ww(index)]
    _hidden: u8,
    #[ww(index = "a1234567890123456789012345678901234567890123456789012345678901234")]
    long: u8,
    #[ww(index = "price")]
    cost: u8,
}

#[derive(WwCodec)]
enum Disagreeing {
    First(#[ww(unique = "id")] u8),
    Second(#[ww(index = "id")] u8),
}

fn main() {}
