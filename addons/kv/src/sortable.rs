//! Packs a tuple into one named-key value that sorts as the tuple does.
//!
//! The server bounds only a tuple's first part, cannot page through ties, and fails a range read
//! that meets a zero byte. One packed value, free of zeros and ending in the row's key, avoids all
//! three.

use whitewater_client::Value;

/// Ends text or bytes, and sorts below any content.
const END: u8 = 1;
/// Goes before a byte that is too low to stand for itself.
const ESCAPE: u8 = 2;
const NULL: u8 = 0x10;
/// Sorts above null and below any other part.
pub(crate) const ABOVE_NULL: u8 = NULL + 1;
/// Sorts above any part.
pub(crate) const ABOVE_ALL: u8 = 0xFF;

pub(crate) fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    for &byte in bytes {
        match byte {
            0..=ESCAPE => out.extend([ESCAPE, byte + 1]),
            _ => out.push(byte),
        }
    }
}

/// Appends `bytes` so that what follows them does not change how they sort.
pub(crate) fn push_terminated(out: &mut Vec<u8>, bytes: &[u8]) {
    push_bytes(out, bytes);
    out.push(END);
}

/// Takes what [`push_terminated`] wrote off the front of `packed`.
pub(crate) fn take_terminated(packed: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match *packed.split_off_first()? {
            END => return Some(bytes),
            ESCAPE => bytes.push(packed.split_off_first()?.checked_sub(1)?),
            byte => bytes.push(byte),
        }
    }
}

pub(crate) fn push_part(out: &mut Vec<u8>, part: &Value) {
    let (tag, content): (u8, &[u8]) = match part {
        Value::Null => (NULL, &[]),
        Value::Bool(flag) => (NULL + 1, &[u8::from(*flag)]),
        Value::I64(number) => (NULL + 2, &(number ^ i64::MIN).to_be_bytes()),
        Value::Bytes(bytes) => (NULL + 3, bytes),
        Value::Text(text) => (NULL + 4, text.as_bytes()),
    };
    out.push(tag);
    push_terminated(out, content);
}

/// The value under which the row at `key` is listed.
pub(crate) fn pack(tuple: &[Value], key: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    tuple.iter().for_each(|part| push_part(&mut out, part));
    out.push(END);
    push_bytes(&mut out, key);
    out
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn golden_bytes() {
        let tuple = [
            Value::Null,
            Value::Bool(true),
            Value::I64(-2),
            Value::Text("a\0".into()),
        ];
        assert_eq!(
            pack(&tuple, b"k\x02"),
            b"\x10\x01\x11\x02\x02\x01\x12\x7F\xFF\xFF\xFF\xFF\xFF\xFF\xFE\x01\x14a\x02\x01\x01\x01k\x02\x03"
        );
    }

    fn listing() -> impl Strategy<Value = (Vec<Value>, Vec<u8>)> {
        let bytes = || vec(prop_oneof![0..4u8, Just(0xFF)], 0..3);
        let part = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::Bool),
            prop_oneof![-300..300i64, any::<i64>()].prop_map(Value::I64),
            bytes().prop_map(|bytes| Value::Bytes(bytes.into())),
            "[\0-\x03a]{0,2}".prop_map(Value::Text),
        ];
        (vec(part, 0..3), bytes())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 2000, ..Default::default() })]

        #[test]
        fn packing_keeps_the_order_and_writes_no_zero(a in listing(), b in listing()) {
            let (packed_a, packed_b) = (pack(&a.0, &a.1), pack(&b.0, &b.1));
            prop_assert_eq!(packed_a.cmp(&packed_b), a.cmp(&b));
            prop_assert!(!packed_a.contains(&0));
        }
    }
}
