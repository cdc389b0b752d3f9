use std::fmt::Debug;

use bytes::Bytes;
use proptest::prelude::*;
use uuid::Uuid;
use whitewater_client::WwCodec;
use whitewater_client::codec::Codec;
use whitewater_client::codec::{Inferred, Ordered};
use whitewater_client::runtime::Timestamp;

use super::{awkward_text, encode, for_all, golden, round_trip};

fn sorts_as_values<T: Ord + Debug>(codec: impl Codec<T>, values: impl Strategy<Value = T>) {
    for_all(32, prop::collection::vec(values, 2..40), |mut values| {
        values.sort();
        values.dedup();
        let keys: Vec<_> = values.iter().map(|value| encode(&codec, value)).collect();
        assert!(keys.is_sorted_by(|a, b| a < b));
        values.iter().for_each(|value| round_trip(&codec, value));
    });
}

#[test]
fn scalars_sort_as_their_values() {
    macro_rules! each {
        ($($ty:ty),+) => { $(sorts_as_values(Ordered, any::<$ty>());)+ };
    }
    each!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, bool, char);
    sorts_as_values(Ordered, awkward_text());
    sorts_as_values(Ordered, any::<u128>().prop_map(Uuid::from_u128));
    sorts_as_values(Ordered, any::<i64>().prop_map(Timestamp::from_nanos));
}

#[test]
fn tuples_sort_as_their_values() {
    // Few values, so that ties reach the later parts, and the bytes that need escaping.
    let bytes = || prop::collection::vec(0..3_u8, 0..3).prop_map(Bytes::from);
    sorts_as_values(
        Ordered,
        (bytes(), 0..3_u8, prop::option::of(bytes()), -2..2_i64),
    );
    sorts_as_values(Ordered, (awkward_text(), (awkward_text(), any::<u8>())));
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, WwCodec)]
#[ww(format = "ordered")]
struct Seat<Row> {
    hall: String,
    row: Row,
    number: Number,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, WwCodec)]
#[ww(format = "ordered")]
struct Number(u16);

#[test]
fn structs_sort_as_their_values() {
    let seat = |(hall, row, number): (String, i8, u16)| Seat {
        hall,
        row,
        number: Number(number),
    };
    sorts_as_values(
        Inferred,
        ("[a\0]{0,2}", -2..2_i8, any::<u16>()).prop_map(seat),
    );
    golden(
        &Inferred,
        seat(("a".to_owned(), -1, 9)),
        [1, b'a', 0, 0x7f, 0, 9],
    );
}
