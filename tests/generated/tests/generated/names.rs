//! Any name compiles, and stays as it is on the wire.

use serde_json::json;
use whitewater_client::runtime::Operation;
use whitewater_generated_tests::awkward;

use crate::{encode, round_trip};

#[test]
fn fields_keep_their_wire_names() {
    let wire = json!({
        "type": 0, "gen": 1, "self": 2, "Self": 3, "crate": 4, "": 5, "_": 6, "名前": 7, "fooBar": 8, "foo_bar": 9,
        "foo_bar_2": 10, "1st": 11, "new": 12, "rest": 13, "a\"b\\c\n\u{202e}{}": 14, "None": "\"); panic!(\"\u{202e}",
    });
    assert_eq!(encode(&awkward::Names::new(0)), wire);
    let mut with_option = wire.clone();
    with_option["\"?"] = true.into();
    round_trip::<awkward::Names>(with_option);
    let names: awkward::Names = round_trip(wire);
    assert_eq!(
        [
            names.r#gen,
            names.self_,
            names.self_2,
            names.unnamed,
            names.u540d_u524d,
            names._1st,
            names.rest_
        ],
        [1, 2, 3, 5, 7, 11, 13]
    );
    // A name that is already Rust's keeps its spelling, though another came first.
    assert_eq!(
        [names.foo_bar_3, names.foo_bar, names.foo_bar_2],
        [8, 9, 10]
    );
}

#[test]
fn values_and_cases_keep_their_wire_names() {
    for value in ["Self", "unknown", "", "+", "a-b", "a_b", "AB", "2", "é"] {
        assert!(
            !matches!(round_trip(json!(value)), awkward::Self_::Unknown(_)),
            "{value}"
        );
    }
    assert!(matches!(
        round_trip(json!({"": "Unknown", "a": 1})),
        awkward::Result_::Unknown_(_)
    ));
    for name in ["unknown", "a.b", "a_b"] {
        assert_eq!(awkward::ErrorCode::from_name(name).unwrap().name(), name);
    }
    assert_eq!((awkward::limits::A_B, awkward::limits::A_B_2), (1, 2));
}

#[test]
fn recursive_types_are_boxed() {
    let list: awkward::Box_ = round_trip(json!({"next": {"all": []}, "all": [{"all": []}]}));
    assert_eq!(list.next, Some(Box::new(awkward::Box_::new())));
    assert!(matches!(
        round_trip(json!({"again": {"pair": {"left": "end"}}})),
        awkward::From_::Again(_)
    ));
}

#[test]
fn names_and_values_stay_text_in_a_url() {
    let request = awkward::V_::new("#?é /").with_type(awkward::Self_::Unnamed2);
    assert_eq!(
        request.query().unwrap().unwrap(),
        "type=%2B&a%26b%3Dc=%23%3F%C3%A9+%2F"
    );
}
