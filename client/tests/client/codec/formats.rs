//! JSON, MessagePack and protobuf.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whitewater_client::codec::Codec;
use whitewater_client::codec::Json;

use super::{encode, for_all, golden, read_error, round_trip, write_error};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(Box<Shape>),
    Tuple(u8, Box<Shape>),
    Struct { inner: Box<Shape> },
    List(Vec<Shape>),
    Map(BTreeMap<u8, Shape>),
    Maybe(Option<Box<Shape>>),
    Float(f64),
}

const WRAPPERS: [fn(Shape) -> Shape; 6] = [
    |inner| Shape::Newtype(inner.into()),
    |inner| Shape::Tuple(1, inner.into()),
    |inner| Shape::Struct {
        inner: inner.into(),
    },
    |inner| Shape::List(vec![Shape::Maybe(None), inner]),
    |inner| Shape::Map([(1, inner)].into()),
    |inner| Shape::Maybe(Some(inner.into())),
];

/// Whatever nesting is written can be read.
fn writes_only_what_it_reads(codec: &impl Codec<Shape>) {
    for wrap in WRAPPERS {
        let mut shape = Shape::Unit;
        let mut levels = 0;
        while codec.encode(&shape, &mut Vec::new()).is_ok() {
            round_trip(codec, &shape);
            shape = wrap(shape);
            levels += 1;
            assert!(levels <= 128);
        }
        assert!(levels >= 64);
        assert!(write_error(codec, &shape).contains("127 levels of nesting"));
    }
}

#[test]
fn json_is_what_serde_json_writes() {
    let shape = WRAPPERS
        .iter()
        .fold(Shape::Float(0.5), |shape, wrap| wrap(shape));
    golden(&Json, shape.clone(), serde_json::to_vec(&shape).unwrap());
}

#[test]
fn json_refuses_floats_that_it_cannot_hold() {
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let expected = format!("the float {float} could not be read back");
        assert!(write_error(&Json, &Some(float as f32)).ends_with(&expected));
        for wrap in WRAPPERS {
            assert!(write_error(&Json, &wrap(Shape::Float(float))).ends_with(&expected));
        }
    }
    let error = write_error(&Json, &WRAPPERS[2](Shape::Float(f64::NAN)));
    assert!(
        error.contains("Shape` as JSON: in `inner`: the float NaN"),
        "{error}"
    );
}

#[test]
fn json_floats_come_back_bit_for_bit() {
    for_all(5000, any::<(u64, u32)>(), |bits| {
        let floats = (f64::from_bits(bits.0), f32::from_bits(bits.1));
        if floats.0.is_finite() && floats.1.is_finite() {
            let read: (f64, f32) = Json.decode(encode(&Json, &floats).into()).unwrap();
            assert_eq!((read.0.to_bits(), read.1.to_bits()), bits);
        }
    });
}

#[test]
fn json_refuses_a_some_that_would_become_none() {
    assert!(write_error(&Json, &Some(None::<u8>)).contains("a `Some` that holds a null"));
    assert!(write_error(&Json, &Some(Value::Null)).contains("a `Some` that holds a null"));
    round_trip(&Json, &Some(json!([null, {"a": null}])));
    round_trip(&Json, &(Some(Some(1)), None::<Option<u8>>));
}

#[test]
fn json_writes_only_the_nesting_that_it_reads() {
    writes_only_what_it_reads(&Json);
}

#[test]
fn a_json_error_names_the_type_and_the_place() {
    assert_eq!(
        read_error::<u8>(&Json, "1 2"),
        "cannot read `u8` from JSON: trailing characters at line 1 column 3"
    );
}

#[cfg(feature = "msgpack")]
mod msgpack {
    use whitewater_client::WwCodec;
    use whitewater_client::codec::{Inferred, MessagePack};

    use super::*;
    use crate::codec::chains::round_trips;

    #[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
    #[ww(format = "msgpack")]
    struct Old {
        a: u8,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
    #[ww(format = "msgpack")]
    struct New {
        added: Option<u8>,
        a: u8,
    }

    #[test]
    fn structs_survive_an_added_field() {
        golden(&Inferred, Old { a: 7 }, b"\x81\xa1a\x07");
        let new = New::decode(encode(&Inferred, &Old { a: 7 }).into()).unwrap();
        assert_eq!(new, New { added: None, a: 7 });
        let stored = encode(
            &Inferred,
            &New {
                added: Some(1),
                a: 7,
            },
        );
        assert_eq!(Old::decode(stored.into()).unwrap(), Old { a: 7 });
    }

    #[test]
    fn values_survive_every_chain() {
        round_trips(MessagePack, any::<(String, i64, Option<f64>, Vec<u8>)>());
        round_trip(&MessagePack, &f64::INFINITY);
        writes_only_what_it_reads(&MessagePack);
    }

    #[test]
    fn types_with_two_forms_survive_inside_a_tagged_enum() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind")]
        enum Peer {
            Host { address: std::net::IpAddr },
        }
        round_trip(
            &MessagePack,
            &Peer::Host {
                address: [10, 0, 0, 1].into(),
            },
        );
    }

    #[test]
    fn nothing_is_dropped() {
        assert!(read_error::<u8>(&MessagePack, [1, 2, 3]).ends_with("2 bytes follow the value"));
        assert!(write_error(&MessagePack, &Some(None::<u8>)).contains("holds a null"));
        assert!(read_error::<Value>(&MessagePack, [0x91; 5000]).contains("depth limit"));
    }

    #[test]
    fn endless_variants_do_not_use_up_the_stack() {
        let endless = b"\x81\xa7Newtype".repeat(200_000);
        assert!(read_error::<Shape>(&MessagePack, endless).contains("depth limit"));
    }

    #[test]
    fn a_unit_struct_counts_as_a_level() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct End;
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        enum Path {
            Step(Box<Path>),
            Stop(End),
        }
        let path = |steps| (0..steps).fold(Path::Stop(End), |rest, _| Path::Step(rest.into()));
        round_trip(&MessagePack, &path(125));
        assert!(write_error(&MessagePack, &path(126)).contains("127 levels"));
    }
}

#[cfg(feature = "protobuf")]
mod protobuf {
    use whitewater_client::codec::{Inferred, Protobuf};
    use whitewater_client::{Keyed, WwCodec};

    use super::*;
    use crate::codec::chains::round_trips;

    #[derive(Clone, PartialEq, prost::Message, WwCodec)]
    #[ww(format = "protobuf")]
    struct Reading {
        #[ww(key)]
        #[prost(string, tag = "1")]
        sensor: String,
        #[prost(sint64, tag = "2")]
        value: i64,
    }

    #[test]
    fn messages_survive_every_chain() {
        let reading = |(sensor, value)| Reading { sensor, value };
        let sample = reading(("s".to_owned(), -1));
        assert_eq!(*sample.key(), "s");
        golden(&Inferred, sample, b"\x0a\x01s\x10\x01");
        round_trips(Protobuf, any::<(String, i64)>().prop_map(reading));
        assert!(read_error::<Reading>(&Inferred, b"\x0a\x05s").contains("from protobuf"));
    }

    #[derive(Clone, PartialEq, prost::Message)]
    struct Link {
        #[prost(bytes = "vec", tag = "1")]
        load: Vec<u8>,
        #[prost(message, optional, boxed, tag = "2")]
        message: Option<Box<Link>>,
        #[prost(group, optional, boxed, tag = "3")]
        group: Option<Box<Link>>,
    }

    #[test]
    fn only_the_nesting_that_prost_reads_is_written() {
        type Field = fn(&mut Link) -> &mut Option<Box<Link>>;
        let wrappers: [Field; 2] = [|link| &mut link.message, |link| &mut link.group];
        for inner_of in wrappers {
            let chain = |levels| {
                (0..levels).fold(Link::default(), |inner, _| {
                    let mut outer = Link::default();
                    *inner_of(&mut outer) = Some(inner.into());
                    outer
                })
            };
            round_trip(&Protobuf, &chain(100));
            assert!(write_error(&Protobuf, &chain(101)).contains("100 levels of nesting"));
            let only_looks_deep = Link {
                load: prost::Message::encode_to_vec(&chain(150)),
                ..Link::default()
            };
            round_trip(&Protobuf, &only_looks_deep);
        }
    }
}
