//! The stored bytes of each format. A change here strands users' data.

use bytes::Bytes;
use serde_json::json;
use uuid::Uuid;
use whitewater_client::codec::{Base64, Inferred, Lz4, NoOp, Ordered, Path, Raw, Utf8};
use whitewater_client::runtime::{Name, Timestamp};

use super::{golden, read_error};

const ID: Uuid = Uuid::from_u128(0x0123_4567_89ab_cdef_0011_2233_4455_6677);

#[test]
fn defaults_are_plain_text() {
    golden(&Inferred, "né".to_owned(), "né");
    golden(&Inferred, Name::new("shop.orders").unwrap(), "shop.orders");
    golden(&Inferred, vec![0, 255], [0, 255]);
    golden(&Inferred, Bytes::from_static(b"\xff"), [255]);
    golden(&Inferred, -42_i64, "-42");
    golden(&Inferred, u64::MAX, "18446744073709551615");
    golden(&Inferred, true, "true");
    golden(&Inferred, 0.1_f64, "0.1");
    golden(&Inferred, ID, "01234567-89ab-cdef-0011-223344556677");
    golden(&Inferred, Timestamp::from_nanos(-5), "-5");
    golden(&Inferred, json!({"a": [1, null]}), r#"{"a":[1,null]}"#);
}

#[test]
fn composite_keys() {
    golden(&Inferred, ("eu".to_owned(), 42_u32), "eu.42");
    golden(&Inferred, ("a.b".to_owned(), "5%".to_owned()), "a%2Eb.5%25");
    golden(&Inferred, (String::new(), String::new()), ".");
    golden(&Inferred, ((1_u8, 2_u8), 3_u8), "1%2E2.3");
    let error = |key| read_error::<(String, String)>(&Inferred, key);
    assert!(error("a.b.c").ends_with("expected 2 dot-separated parts, found 3"));
    assert!(error("a%41.b").contains("must begin `%2E` or `%25`"));
}

#[test]
fn ordered_keys() {
    golden(&Ordered, 258_u16, [1, 1, 2]);
    golden(&Ordered, -1_i32, [1, 0x7f, 0xff, 0xff, 0xff]);
    golden(&Ordered, String::new(), [1, 0]);
    golden(&Ordered, "a\0\u{1}".to_owned(), [1, b'a', 1, 0, 1, 1, 0]);
    golden(&Ordered, Bytes::from_static(b"\0\xff"), [1, 1, 0, 255, 0]);
    golden(&Ordered, ID, [&[1], &ID.as_bytes()[..]].concat());
    golden(
        &Ordered,
        Timestamp::from_nanos(1),
        [1, 128, 0, 0, 0, 0, 0, 0, 1],
    );
    golden(
        &Ordered,
        (true, None::<u8>, Some(7_u8), 'a'),
        [1, 3, 2, 3, 7, 0, 0, 0, 97],
    );
    assert!(read_error::<u8>(&Ordered, [2, 7]).contains("version byte 1"));
    assert!(read_error::<u8>(&Ordered, [1, 7, 7]).contains("remaining"));
}

#[test]
fn base64() {
    golden(&Utf8.then(Base64::Key), "a.b".to_owned(), "YQ.Yg");
    golden(&Utf8.then(Base64::Key), "a..".to_owned(), "YQ..");
    golden(&Utf8.then(Base64::Value), "a.b".to_owned(), "YS5i");
    golden(&Raw.then(Base64::Key), vec![0xfb, 0xff], "-_8");
    assert!(read_error(&Utf8.then(Base64::Key), "YQ==").contains("Base64"));
    assert!(read_error(&Utf8.then(Base64::Key), "YQ.YS5i").contains("`YS5i` holds a dot"));
}

#[test]
fn paths() {
    for (path, stored) in [
        ("a/b", "a.b"),
        ("/config/app/db", "_root_.config.app.db"),
        ("/", "_root_"),
        ("//a", "_root_..a"),
        ("50%/_root_", "50%._root_"),
        ("a.b/c", "a/b.c"),
        ("a/b/", "a.b."),
        ("//", "_root_.."),
        ("_root_", "._root_"),
        ("_root_/a", "._root_.a"),
        ("_root_.a", "_root_/a"),
    ] {
        golden(&Utf8.then(Path), path.to_owned(), stored);
    }
    let error = read_error(&Utf8.then(Path), ".a");
    assert_eq!(error, "no path is stored as `.a`");
}

#[test]
fn lz4_and_no_op() {
    let lz4 = Utf8.then(Lz4::new());
    golden(&lz4, "hi".to_owned(), b"\x01\x02\0\0\0\x20hi");
    golden(&lz4, String::new(), b"\x01\0\0\0\0\0");
    golden(&Utf8.then(NoOp), "a.b/c".to_owned(), "a.b/c");
    // One literal, a match of 14 at distance 1, and five literals.
    let stored = Bytes::from_static(b"\x01\x14\0\0\0\x1aa\x01\0\x50aaaaa");
    let value = whitewater_client::codec::Codec::decode(&lz4, stored).unwrap();
    assert_eq!(value, "a".repeat(20));
}

#[test]
fn a_float_that_json_lacks_is_refused_on_writing_and_still_read() {
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        assert!(super::write_error(&Inferred, &float).contains("not a JSON number"));
        assert!(super::write_error(&Inferred, &(float as f32)).contains("not a JSON number"));
    }
    let stored = <f64 as whitewater_client::WwCodec>::decode("inf".into());
    assert_eq!(stored.unwrap(), f64::INFINITY);
}
