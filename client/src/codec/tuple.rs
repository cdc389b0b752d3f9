//! Composite keys, format 1: the parts joined by dots, with `.` and `%` escaped
//! inside a part. Each part is thus one token of a key pattern.

use bytes::Bytes;

use super::{CodecError, KeyOrder, KeyText, WwCodec};

fn write_part(part: &impl WwCodec, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let start = out.len();
    part.encode(out)?;
    if out.iter().skip(start).any(|byte| b".%".contains(byte)) {
        for byte in out.split_off(start) {
            match byte {
                b'.' => out.extend_from_slice(b"%2E"),
                b'%' => out.extend_from_slice(b"%25"),
                other => out.push(other),
            }
        }
    }
    Ok(())
}

fn read_part<T: WwCodec>(mut escaped: &[u8]) -> Result<T, CodecError> {
    let mut part = Vec::with_capacity(escaped.len());
    loop {
        let (byte, rest) = match escaped {
            [] => return T::decode(part.into()),
            [b'%', b'2', b'E', rest @ ..] => (b'.', rest),
            [b'%', b'2', b'5', rest @ ..] => (b'%', rest),
            [b'%', ..] => {
                return Err(CodecError::new(
                    "a `%` in a composite key must begin `%2E` or `%25`",
                ));
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        part.push(byte);
        escaped = rest;
    }
}

fn split<T, const PARTS: usize>(key: &[u8]) -> Result<[&[u8]; PARTS], CodecError> {
    let parts = || key.split(|byte| *byte == b'.');
    let found = parts().count();
    if found != PARTS {
        let cause = format!("expected {PARTS} dot-separated parts, found {found}");
        return Err(CodecError::reading::<T>("a composite key", cause));
    }
    let mut parts = parts();
    Ok(std::array::from_fn(|_| parts.next().unwrap_or_default()))
}

macro_rules! composite {
    ($First:ident $first:ident $(, $Part:ident $part:ident)+) => {
        impl<$First: WwCodec, $($Part: WwCodec),+> WwCodec for ($First, $($Part),+) {
            fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
                let ($first, $($part),+) = self;
                write_part($first, out)?;
                $(
                    out.push(b'.');
                    write_part($part, out)?;
                )+
                Ok(())
            }

            fn decode(bytes: Bytes) -> Result<Self, CodecError> {
                let [$first, $($part),+] = split::<Self, _>(&bytes)?;
                Ok((read_part($first)?, $(read_part($part)?),+))
            }

            fn key_text() -> Option<KeyText> {
                let plain = |text: Option<KeyText>| text.is_some_and(|text| text.is_plain());
                (plain($First::key_text()) $(&& plain($Part::key_text()))+).then(KeyText::plain)
            }

            fn key_order() -> Option<KeyOrder> {
                Some(KeyOrder::Tuple(vec![$First::key_order()?, $($Part::key_order()?),+]))
            }
        }
    };
}

composite!(A a, B b);
composite!(A a, B b, C c);
composite!(A a, B b, C c, D d);
composite!(A a, B b, C c, D d, E e);
composite!(A a, B b, C c, D d, E e, F f);
