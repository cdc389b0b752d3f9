//! The scalars that generated types are made of.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{from_str, from_value, json};
use whitewater_runtime::raw::{decode_base64, encode_base64};
use whitewater_runtime::{Base64, ByteArray, Cursor, Name, Timestamp};

#[test]
fn base64_is_the_same_on_every_path_and_at_every_length() {
    let mut random = fastrand::Rng::with_seed(3);
    for length in (0..100).chain(1530..1545).chain([3072, 10_000]) {
        let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        let expected = json!(BASE64_STANDARD.encode(&bytes));
        let (mut text, mut decoded) = (b"x".to_vec(), b"x".to_vec());
        encode_base64(&bytes, &mut text);
        assert_eq!(str::from_utf8(&text[1..]).ok(), expected.as_str());
        let range = decode_base64(&text[1..], &mut decoded).unwrap();
        assert_eq!(decoded[range], bytes);
        let value = Base64::from(bytes);
        assert_eq!(json!(value), expected);
        assert_eq!(from_str::<Base64>(&expected.to_string()).unwrap(), value);
        assert_eq!(from_value::<Base64>(expected).unwrap(), value);
    }
}

#[test]
fn base64_is_standard_and_padded() {
    assert_eq!(*from_str::<Base64>(r#""\/w\u003d=""#).unwrap(), [0xff]);
    for text in [r#""aw""#, r#""_w==""#, r#""a w==""#, "[107]", "null"] {
        assert!(from_str::<Base64>(text).is_err(), "{text}");
    }
    assert!(from_str::<ByteArray>(r#""aw==""#).is_err() && from_str::<ByteArray>("[256]").is_err());
}

#[test]
fn cursors_ids_and_times_are_read_without_allocating() {
    let text = json!(["c".repeat(54), uuid::Uuid::max(), "-1700000000000000000"]).to_string();
    let used = allocation_counter::measure(|| {
        drop(from_str::<(Cursor, uuid::Uuid, Timestamp)>(&text).unwrap())
    });
    assert_eq!(used.count_total, 0);
}

#[test]
fn a_cursor_of_any_length_keeps_its_text() {
    for text in (0..80).map(|length| "é".repeat(length)) {
        let cursor: Cursor = from_value(json!(text)).unwrap();
        assert_eq!((cursor.as_str(), json!(cursor)), (&*text, json!(text)));
        assert_eq!(cursor, Cursor::new(&text));
    }
}

#[test]
fn timestamps_are_exact_decimal_strings() {
    let of_19_characters = [
        -100_000_000_000_000_001,
        1_700_000_000_000_000_001,
        i64::MAX,
    ];
    for nanos in [i64::MIN, -1, 0].into_iter().chain(of_19_characters) {
        let time = Timestamp::from_nanos(nanos);
        assert_eq!(json!(time), json!(nanos.to_string()));
        assert_eq!(from_value::<Timestamp>(json!(time)).unwrap(), time);
    }
    let long = [
        r#""9223372036854775808""#,
        r#""9999999999999999999""#,
        r#""170000000000000000:""#,
    ];
    for text in ["5", r#""5.0""#, r#""""#].into_iter().chain(long) {
        assert!(from_str::<Timestamp>(text).is_err(), "{text}");
    }
    let before = Timestamp::from_nanos(-1_500);
    assert_eq!(Timestamp::from(SystemTime::from(before)), before);
    assert_eq!(
        Timestamp::from(UNIX_EPOCH + Duration::from_secs(1 << 36)).as_nanos(),
        i64::MAX
    );
}

#[test]
fn names_follow_the_servers_rules() {
    for text in ["a", "shop.orders2", &"a".repeat(512)] {
        assert_eq!(Name::new(text).unwrap(), text);
    }
    for (text, problem) in [
        ("", "must start"),
        ("a..b", "must start"),
        ("a.1", "must start"),
        ("a_b", "'_'"),
        ("Shop", "'S'"),
        (&"a".repeat(513), "513 bytes"),
    ] {
        assert!(
            Name::new(text).unwrap_err().to_string().contains(problem),
            "{text}"
        );
        assert!(from_value::<Name>(json!(text)).is_err());
    }
}
