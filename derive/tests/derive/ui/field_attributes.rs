extern crate renamed as whitewater_client;

use whitewater_client::WwCodec;

#[derive(WwCodec)]
struct Order {
    #[ww(key = "id", key, indexed, transparent)]
    id: String,
    #[ww(index, unique, metadata = 7)]
    customer: String,
    #[ww(event_time = "ms")]
    placed: i64,
    #[ww(event_time = "millis", metadata = "when")]
    paid: i64,
    #[ww(event_time = "millis", metadata = "when")]
    sent: i64,
}

#[derive(WwCodec)]
struct Unnamed(#[ww(index, metadata)] u8);

// The stub keeps these from being errors too.
fn stub(order: &Order) -> String {
    let _ = (order.encode(&mut Vec::new()), Order::BY_CUSTOMER);
    whitewater_client::Keyed::key(order).into_owned()
}

fn main() {}
