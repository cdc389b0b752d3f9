//! Strict with the contract, and tolerant of newer servers.

use serde_json::json;
use whitewater_generated_tests::shapes::*;

use crate::{decode, encode, round_trip};

#[test]
fn absent_and_null_are_different() {
    let least = Presence::new(1);
    assert_eq!(
        encode(&least),
        json!({"required": 1, "nullable": null, "defaulted": 7, "null_or_default": 8})
    );
    assert_eq!(
        decode(&json!({"required": 1, "nullable": null, "both": null})),
        Ok(least)
    );
    let nulled: Presence =
        decode(&json!({"required": 1, "nullable": 2, "null_or_default": null})).unwrap();
    assert_eq!((nulled.nullable, nulled.null_or_default), (Some(2), None));
    let full = json!({"required": 1, "optional": 2, "nullable": 3, "both": 4, "defaulted": 5, "null_or_default": 6});
    let built = Presence::new(1)
        .with_optional(2)
        .with_nullable(3)
        .with_both(4);
    assert_eq!(
        round_trip::<Presence>(full),
        built.with_defaulted(5).with_null_or_default(6)
    );
}

#[test]
fn a_malformed_known_field_is_an_error_that_names_it() {
    for (json, expected) in [
        (json!({"required": 1}), "missing field `nullable`"),
        (json!({"nullable": 1}), "missing field `required`"),
        (
            json!({"required": 1, "nullable": 1, "optional": null}),
            "optional: invalid type: null",
        ),
        (
            json!({"required": 1, "nullable": 1, "defaulted": null}),
            "defaulted: invalid type: null",
        ),
        (
            json!({"required": 256, "nullable": 1}),
            "required: invalid value",
        ),
        (json!([1, 2, 3, 4, 5, 6]), "expected an object"),
    ] {
        let error = decode::<Presence>(&json).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let twice =
        serde_json::from_str::<Presence>(r#"{"required": 1, "nullable": 1, "required": 2}"#);
    assert!(
        twice
            .unwrap_err()
            .to_string()
            .contains("duplicate field `required`")
    );
    let deep = decode::<Step>(&json!({"kind": "put", "parts": {"a": {"at": 1, "data": "!"}}}));
    assert!(
        deep.unwrap_err()
            .starts_with("put: parts: data: invalid base64")
    );
}

#[test]
fn what_a_newer_server_adds_is_ignored_or_kept() {
    assert_eq!(
        decode(&json!({"a": {"b": [1]}, "required": 1, "nullable": null, "z": 1})),
        Ok(Presence::new(1))
    );
    assert_eq!(decode(&json!({"kind": "wait", "for": 3})), Ok(Step::Wait));
    assert_eq!(
        round_trip::<Colour>(json!("green")),
        Colour::Unknown("green".into())
    );
    let step = json!({"kind": "jump", "to": [1]});
    assert_eq!(round_trip::<Step>(step.clone()), Step::Unknown(step));
    for cell in [json!("Void"), json!({"F64": 0.5})] {
        assert_eq!(round_trip::<Cell>(cell.clone()), Cell::Unknown(cell));
    }
}

#[test]
fn known_cases_round_trip_with_their_scalars() {
    assert_eq!(round_trip::<Colour>(json!("dark-red")), Colour::DarkRed);
    assert_eq!(round_trip::<Cell>(json!("Null")), Cell::Null);
    assert_eq!(
        round_trip::<Cell>(json!({"I64": i64::MIN})),
        Cell::I64(i64::MIN)
    );
    assert_eq!(
        round_trip::<Cell>(json!({"Span": {"to": 1}})),
        CellSpan::new(1).into()
    );
    let at = whitewater_client::runtime::Timestamp::from_nanos(i64::MAX);
    let mark = json!({"kind": "mark", "cursor": "c", "at": "9223372036854775807", "raw": [0, 255]});
    assert_eq!(
        round_trip::<Step>(mark),
        StepMark::new("c", at, &[0, 255]).into()
    );
    let put = json!({"kind": "put", "parts": {"a": {"id": "0a000000-0000-4000-8000-000000000001", "at": -1, "data": "/+8="}}});
    assert!(matches!(round_trip(put), Step::Put(put) if *put.parts["a"].data == [0xff, 0xef]));
}

#[test]
fn a_malformed_known_case_is_never_unknown() {
    for step in [
        json!({"kind": "put"}),
        json!({"kind": 1}),
        json!({}),
        json!("wait"),
        json!(null),
    ] {
        assert!(decode::<Step>(&step).is_err(), "{step}");
    }
    for cell in [
        json!("I64"),
        json!({"I64": "4"}),
        json!({"Null": 1}),
        json!({"I64": 1, "Null": null}),
        json!({}),
        json!(4),
    ] {
        assert!(decode::<Cell>(&cell).is_err(), "{cell}");
    }
    assert!(decode::<Colour>(&json!(1)).is_err());
}

#[test]
fn defaults_are_those_of_the_contract() {
    let expected = json!({
        "ratio": -1.0, "least": i64::MIN, "most": u64::MAX, "text": "-5", "number": 5, "cursor": "c", "bytes": "",
        "colour": "dark-red", "step": {"kind": "wait"}, "cell": "Null", "any": null, "nothing": null,
    });
    assert_eq!(encode(&Defaults::new()), expected);
    assert_eq!(decode(&json!({})), Ok(Defaults::default()));
}

#[test]
fn other_keys_are_kept_in_rest() {
    let mut counters: Counters = round_trip(json!({"a": 1, "node": "n", "z": 2}));
    assert_eq!(counters.rest, [("a".into(), 1), ("z".into(), 2)].into());
    assert!(
        decode::<Counters>(&json!({"node": "n", "a": "x"}))
            .unwrap_err()
            .starts_with("a: ")
    );
    counters.rest.insert("node".into(), 3);
    assert!(
        serde_json::to_string(&counters)
            .unwrap_err()
            .to_string()
            .contains("`node` is a field")
    );
}
