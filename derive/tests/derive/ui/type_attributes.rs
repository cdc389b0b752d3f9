extern crate renamed as whitewater_client;

use whitewater_client::WwCodec;

#[derive(WwCodec)]
#[ww(format = "xml", formt = "json", key, format, format = json)]
struct Unknown;

#[derive(WwCodec)]
#[ww(format = "json", format = "ordered", transparent, with = Mine)]
#[ww(crate = whitewater_client, crate = other)]
struct Repeated;

#[derive(WwCodec)]
#[ww]
#[ww("json", with(Mine), with, transparent = true, bound = "T T", crate = 1)]
struct Malformed;

#[derive(WwCodec)]
#[ww(transparent)]
struct TwoFields(u8, u8);

#[derive(WwCodec)]
#[ww(format = "ordered")]
enum NotAStruct {
    #[ww(key, other)]
    Variant,
}

#[derive(WwCodec)]
union Union {
    bits: u8,
}

#[derive(WwCodec)]
#[ww(with = Chain::new(codec::Inferred, Path).then(Lz4::new()))]
struct Endless;

fn main() {}
