//! Codecs, key filters and the derive.

#[cfg(feature = "avro")]
mod avro;
mod chains;
mod derive;
mod filter;
mod flatten;
mod formats;
mod golden;
mod keys;
mod on_the_wire;
mod ordered;
mod times;

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use whitewater_client::codec::Codec;

/// Checks a property on the same cases in every run.
fn for_all<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&strategy, |value| {
        property(value);
        Ok(())
    });
    outcome.unwrap();
}

/// Encodes behind other bytes, as in a batch, and checks that those survive.
fn encode<T>(codec: &impl Codec<T>, value: &T) -> Vec<u8> {
    let mut out = b"a.%/".to_vec();
    codec.encode(value, &mut out).unwrap();
    out.strip_prefix(b"a.%/").unwrap().to_vec()
}

fn round_trip<T: PartialEq + Debug>(codec: &impl Codec<T>, value: &T) {
    assert_eq!(&codec.decode(encode(codec, value).into()).unwrap(), value);
}

/// Checks both directions against fixed bytes.
#[track_caller]
fn golden<T: PartialEq + Debug>(codec: &impl Codec<T>, value: T, bytes: impl AsRef<[u8]>) {
    let bytes = bytes.as_ref().to_vec();
    assert_eq!(
        encode(codec, &value).escape_ascii().to_string(),
        bytes.escape_ascii().to_string()
    );
    assert_eq!(codec.decode(bytes.into()).unwrap(), value);
}

fn write_error<T>(codec: &impl Codec<T>, value: &T) -> String {
    let error = codec.encode(value, &mut Vec::new()).unwrap_err();
    error.to_string()
}

fn read_error<T: Debug>(codec: &impl Codec<T>, bytes: impl AsRef<[u8]>) -> String {
    let error = codec.decode(bytes.as_ref().to_vec().into()).unwrap_err();
    error.to_string()
}

/// Text that is thick with what separates, escapes or stands for tokens.
fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = [
        "/", ".", "_root_", "a", "b", "%", "%2E", "*", ">", "\\", "é", " ", "\0", "\u{1}",
    ];
    let piece = prop::sample::select(pieces.to_vec());
    prop_oneof![
        4 => prop::collection::vec(piece, 0..7).prop_map(|pieces| pieces.concat()),
        1 => any::<String>(),
    ]
}
