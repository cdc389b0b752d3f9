//! Every codec, alone and under every chain of transforms.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use proptest::prelude::*;
use uuid::Uuid;
use whitewater_client::CodecError;
use whitewater_client::codec::Codec;
use whitewater_client::codec::{
    Base64, Chain, FnCodec, Inferred, Json, Lz4, NoOp, Ordered, Path, Raw, Transform, Utf8,
};
use whitewater_client::runtime::Timestamp;

use super::{awkward_text, encode, for_all, read_error, round_trip, write_error};

/// A transform as a user would write one.
struct Reverse;

impl Transform for Reverse {
    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend(input.iter().rev());
        Ok(())
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes, CodecError> {
        Ok(bytes.iter().rev().copied().collect())
    }
}

/// `codec` under every sequence of up to `length` transforms.
pub fn chains<T: 'static>(codec: Arc<dyn Codec<T>>, length: u8) -> Vec<Arc<dyn Codec<T>>> {
    if length == 0 {
        return vec![codec];
    }
    let longer: [Arc<dyn Codec<T>>; 6] = [
        Arc::new(Chain::new(codec.clone(), NoOp)),
        Arc::new(Chain::new(codec.clone(), Base64::Key)),
        Arc::new(Chain::new(codec.clone(), Base64::Value)),
        Arc::new(Chain::new(codec.clone(), Path)),
        Arc::new(Chain::new(codec.clone(), Lz4::new())),
        Arc::new(Chain::new(codec.clone(), Reverse)),
    ];
    let longer = longer.into_iter().flat_map(|next| chains(next, length - 1));
    longer.chain([codec]).collect()
}

pub fn round_trips<T: PartialEq + Debug + 'static>(
    codec: impl Codec<T>,
    values: impl Strategy<Value = T>,
) {
    let chains = chains(Arc::new(codec), 2);
    for_all(64, values, |value| {
        chains.iter().for_each(|chain| round_trip(chain, &value));
    });
}

#[test]
fn text_survives_every_chain_of_three() {
    let chains = chains(Arc::new(Utf8), 3);
    assert_eq!(chains.len(), 1 + 6 + 36 + 216);
    for_all(128, awkward_text(), |text| {
        chains.iter().for_each(|chain| round_trip(chain, &text));
    });
}

#[test]
fn every_codec_survives_every_chain() {
    round_trips(Raw, any::<Vec<u8>>());
    round_trips(Raw, any::<Vec<u8>>().prop_map(Bytes::from));
    round_trips(
        Json,
        (awkward_text(), any::<(i128, Option<u8>, Vec<bool>)>()),
    );
    round_trips(Ordered, (awkward_text(), any::<i64>()));
    round_trips(Inferred, (awkward_text(), awkward_text(), any::<Vec<u8>>()));
    round_trips(Inferred, any::<(u128, i8, usize, bool, f64, f32)>());
    round_trips(Inferred, any::<u128>().prop_map(Uuid::from_u128));
    round_trips(Inferred, any::<i64>().prop_map(Timestamp::from_nanos));
    let closures = FnCodec::new(
        |number: &u32, out| {
            out.extend(number.to_be_bytes());
            Ok(())
        },
        |bytes| {
            Ok(u32::from_be_bytes(
                bytes[..].try_into().map_err(CodecError::new)?,
            ))
        },
    );
    round_trips(closures, any::<u32>());
}

#[test]
fn arbitrary_bytes_are_read_or_refused_and_never_change() {
    let (path, base64) = (Raw.then(Path), Raw.then(Base64::Value));
    for_all(2000, awkward_text(), |stored| {
        let stored = Bytes::from(stored);
        if let Ok::<Bytes, _>(key) = path.decode(stored.clone()) {
            assert_eq!(encode(&path, &key), stored);
        }
        if let Ok::<Bytes, _>(value) = base64.decode(stored.clone()) {
            assert_eq!(encode(&base64, &value), stored);
        }
    });
}

#[test]
fn path_agrees_with_kvcodec_wherever_that_round_trips() {
    let kvcodec_keeps = |key: &String| {
        !key.contains('.') && !key.ends_with('/') && key.split('/').next() != Some("_root_")
    };
    for_all(
        500,
        awkward_text().prop_filter("lossy", kvcodec_keeps),
        |key| {
            let root = if key.starts_with('/') { "_root_" } else { "" };
            let expected = format!("{root}{}", key.replace('/', "."));
            assert_eq!(encode(&Utf8.then(Path), &key), expected.as_bytes());
        },
    );
}

#[test]
fn invalid_utf8_is_refused() {
    assert!(read_error(&Utf8, [b'a', 0xff]).contains("from index 1"));
}

#[test]
fn lz4_is_bounded_both_ways() {
    let (small, large) = (Raw.then(Lz4::with_max_bytes(100)), Raw.then(Lz4::new()));
    round_trip(&small, &vec![7; 100]);
    let too_long = vec![7; 101];
    let expected = "101 uncompressed bytes exceed the limit of 100";
    assert!(write_error(&small, &too_long).starts_with(expected));
    assert!(read_error::<Bytes>(&small, encode(&large, &too_long)).starts_with(expected));

    let zeros = vec![0; 1 << 20];
    assert!(encode(&large, &zeros).len() < zeros.len() / 200);
    round_trip(&large, &zeros);
}

#[test]
fn damaged_lz4_is_refused() {
    let error = |stored: &[u8]| read_error::<Bytes>(&Raw.then(Lz4::new()), stored);
    assert!(error(b"").contains("no version 1 header"));
    assert!(error(br#"{"plain":1}"#).contains("no version 1 header"));
    assert!(error(b"\x01\xff\xff\xff\xff\x20hi").contains("exceed the limit"));
    assert!(error(b"\x01\0\0\0\x01\x20hi").contains("does not hold 16777216 bytes"));
    assert!(error(b"\x01\x03\0\0\0\x20hi").contains("does not hold 3 bytes"));
    assert!(error(b"\x01\x02\0\0\0\x20h").starts_with("not a value that `Lz4` wrote"));
}
