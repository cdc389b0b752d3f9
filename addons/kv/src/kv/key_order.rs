//! Stores keys in a form whose bytes sort as their values do in Rust.
//!
//! A store has one [`KeyOrder`], that of its first opener's key codec. The stored form is made from
//! the *encoded* key, so handles with other key types reach the same keys as they would without it.
//!
//! - `Bytes`: the encoded key itself.
//! - Otherwise [`SORTED`] and the form below or, for a key of another shape, [`OTHER`] and the key.
//! - `Decimal`: `0x80` plus the number of digits, and the digits. Below zero it is `0x80` minus
//!   their number, and each digit taken from nine.
//! - `Tuple`: the form of each part, escaped and terminated.

use bytes::Bytes;
use whitewater_client::codec::KeyOrder;

use crate::sortable;

const SORTED: u8 = 1;
const OTHER: u8 = 2;
const ZERO_DIGITS: u8 = 0x80;
const MAX_NESTING: usize = 16;

pub(super) fn to_stored(order: &KeyOrder, encoded: &[u8]) -> Vec<u8> {
    match (order, sort(order, encoded)) {
        (KeyOrder::Bytes, Some(sorted)) => sorted,
        (_, Some(sorted)) => [&[SORTED], &sorted[..]].concat(),
        (_, None) => [&[OTHER], encoded].concat(),
    }
}

pub(super) fn from_stored(order: &KeyOrder, stored: Bytes) -> Option<Bytes> {
    match (order, stored.split_first()) {
        (KeyOrder::Bytes, _) => Some(stored),
        (_, Some((&SORTED, sorted))) => unsort(order, sorted).map(Bytes::from),
        (_, Some((&OTHER, _))) => Some(stored.slice(1..)),
        _ => None,
    }
}

/// Where the keys of this order end, if others follow them.
pub(super) fn end(order: &KeyOrder) -> Option<&'static [u8]> {
    (*order != KeyOrder::Bytes).then_some(&[OTHER])
}

/// `None` unless `encoded` is just what a codec of this order writes, so no two keys share a form.
fn sort(order: &KeyOrder, encoded: &[u8]) -> Option<Vec<u8>> {
    match order {
        KeyOrder::Bytes => Some(encoded.to_vec()),
        KeyOrder::Decimal => {
            let digits = encoded.trim_prefix(b"-");
            let is_canonical = encoded == b"0" || digits.first().is_some_and(|d| *d != b'0');
            if !is_canonical || !digits.iter().all(u8::is_ascii_digit) {
                return None;
            }
            let count = i8::try_from(digits.len()).ok()?.cast_unsigned();
            Some(if digits.len() == encoded.len() {
                [&[ZERO_DIGITS + count], digits].concat()
            } else {
                [vec![ZERO_DIGITS - count], from_nine(digits)].concat()
            })
        }
        KeyOrder::Tuple(orders) => {
            let (mut parts, mut sorted) = (encoded.split(|byte| *byte == b'.'), Vec::new());
            for order in orders {
                sortable::push_terminated(&mut sorted, &sort(order, &unescape(parts.next()?)?)?);
            }
            parts.next().is_none().then_some(sorted)
        }
    }
}

fn unsort(order: &KeyOrder, mut sorted: &[u8]) -> Option<Vec<u8>> {
    match order {
        KeyOrder::Bytes => Some(sorted.to_vec()),
        KeyOrder::Decimal => match sorted.split_first()? {
            (ZERO_DIGITS.., digits) => Some(digits.to_vec()),
            (_, digits) => Some([vec![b'-'], from_nine(digits)].concat()),
        },
        KeyOrder::Tuple(orders) => {
            let part = |order| {
                Some(escape(&unsort(
                    order,
                    &sortable::take_terminated(&mut sorted)?,
                )?))
            };
            let parts: Option<Vec<_>> = orders.iter().map(part).collect();
            Some(parts?.join(&b'.'))
        }
    }
}

fn from_nine(digits: &[u8]) -> Vec<u8> {
    let flip = |digit: &u8| (b'0' + b'9').wrapping_sub(*digit);
    digits.iter().map(flip).collect()
}

fn escape(part: &[u8]) -> Vec<u8> {
    let escaped = part.iter().flat_map(|byte| match byte {
        b'.' => b"%2E",
        b'%' => b"%25",
        byte => std::slice::from_ref(byte),
    });
    escaped.copied().collect()
}

fn unescape(escaped: &[u8]) -> Option<Vec<u8>> {
    let part = Vec::from_iter(percent_encoding::percent_decode(escaped));
    (escape(&part) == escaped).then_some(part)
}

/// Appends the order's name in a store's marker: `b`, `d`, or the parts' names in parentheses.
pub(super) fn write_name(order: &KeyOrder, name: &mut Vec<u8>) {
    match order {
        KeyOrder::Bytes => name.push(b'b'),
        KeyOrder::Decimal => name.push(b'd'),
        KeyOrder::Tuple(parts) => {
            name.push(b'(');
            parts.iter().for_each(|part| write_name(part, name));
            name.push(b')');
        }
    }
}

pub(super) fn parse_name(mut name: &[u8]) -> Option<KeyOrder> {
    take_name(&mut name, 0).filter(|_| name.is_empty())
}

fn take_name(name: &mut &[u8], depth: usize) -> Option<KeyOrder> {
    match name.split_off_first()? {
        b'b' => Some(KeyOrder::Bytes),
        b'd' => Some(KeyOrder::Decimal),
        b'(' if depth < MAX_NESTING => {
            let mut parts = Vec::new();
            while *name.first()? != b')' {
                parts.push(take_name(name, depth + 1)?);
            }
            name.split_off_first();
            Some(KeyOrder::Tuple(parts))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use whitewater_client::WwCodec;

    use super::*;

    type Nested = (i64, (String, u8), String);

    fn stored<K: WwCodec>(key: &K) -> Vec<u8> {
        let mut encoded = Vec::new();
        key.encode(&mut encoded).unwrap();
        to_stored(&K::key_order().unwrap(), &encoded)
    }

    #[test]
    fn golden_bytes() {
        assert_eq!(stored(&"10".to_owned()), b"10");
        assert_eq!(stored(&10), b"\x01\x8210");
        assert_eq!(stored(&-10), b"\x01\x7E89");
        assert_eq!(
            stored(&("a.\0".to_owned(), 0)),
            b"\x01a.\x02\x01\x01\x810\x01"
        );
        assert_eq!(to_stored(&KeyOrder::Decimal, b"010"), b"\x02010");

        let (order, mut name) = (Nested::key_order().unwrap(), Vec::new());
        write_name(&order, &mut name);
        assert_eq!(name, b"(d(bd)b)");
        assert_eq!(parse_name(&name), Some(order));
        assert_eq!(parse_name(&[b'('; 60_000]), None);
    }

    fn nested() -> impl Strategy<Value = Nested> {
        let text = || "[\0-\x03.%/a]{0,2}";
        (
            prop_oneof![-11..11i64, any::<i64>()],
            (text(), 8..12u8),
            text(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 2000, ..Default::default() })]

        #[test]
        fn stored_keys_sort_as_their_values(a in nested(), mut b in nested(), same_start: bool) {
            if same_start {
                b.0 = a.0;
            }
            prop_assert_eq!(stored(&a).cmp(&stored(&b)), a.cmp(&b));
        }

        #[test]
        fn any_encoded_key_comes_back_unchanged(key in "(-|0|1|\\.|%2E|%2e|%25|%|\x01){0,6}") {
            for order in [KeyOrder::Decimal, <(i64, String)>::key_order().unwrap()] {
                let stored = to_stored(&order, key.as_bytes());
                prop_assert_eq!(from_stored(&order, stored.into()), Some(key.clone().into()));
            }
        }
    }
}
