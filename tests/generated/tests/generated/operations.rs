//! Routes, queries, bounds, resending and errors.

use serde_json::json;
use whitewater_client::runtime::validate::Validate;
use whitewater_client::runtime::{ErrorClass, Operation, OperationVisitor, Returns, Timestamp};
use whitewater_generated_tests::shapes::*;

use crate::encode;

#[test]
fn an_operation_knows_its_route() {
    let facts = OPERATIONS.iter().map(|i| {
        (
            i.id,
            i.method,
            i.authenticated,
            i.has_body,
            i.read_only,
            i.max_body_bytes,
        )
    });
    let expected = [
        ("parts.put", "PUT", true, true, false, Some(1024)),
        ("parts.list", "GET", false, false, true, None),
        ("parts.clear", "DELETE", true, false, false, None),
    ];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    assert_eq!(
        (CONTRACT_VERSION, PROTOCOL_MAJOR, limits::MAX_PARTS),
        ("2.3.4", 2, 2)
    );
    assert_eq!(<StepPut as Returns>::Data::from([1]), vec![1_u8]);

    struct Method;
    impl OperationVisitor for Method {
        type Output = &'static str;

        fn visit<O: Operation>(self) -> &'static str {
            O::INFO.method
        }
    }
    assert_eq!(
        [
            visit_operation("parts.clear", Method),
            visit_operation("parts", Method)
        ],
        [Some("DELETE"), None]
    );
}

#[test]
fn query_parameters_go_in_the_query_alone() {
    assert_eq!(PartsList::new().query(), Ok(None));
    assert_eq!(
        PartsList::new().with_colour(Colour::Blue).query(),
        Ok(Some("colour=blue".into()))
    );
    let put = PartsPut::new([]).with_dry_run(true);
    assert_eq!(put.query(), Ok(Some("dry_run=true".into())));
    assert_eq!(encode(&put), json!({"parts": [], "wait_ms": 5}));
}

#[test]
fn constructors_mint_ids_and_times() {
    let (first, second) = (Part::new(b"a"), Part::new(b"a"));
    assert!(first.id.is_some() && first.id != second.id);
    assert!(Timestamp::from(first.at) > Timestamp::from_nanos(1_700_000_000_000_000_000));
}

#[test]
fn resending_needs_the_field_in_every_item() {
    let mut put = PartsPut::new([Part::new(b"a"), Part::new(b"b")]);
    assert!(put.safe_to_resend());
    put.parts[1].id = None;
    assert!(!put.safe_to_resend());
    assert!(PartsList::new().safe_to_resend() && !PartsClear::new().safe_to_resend());
}

#[test]
fn only_bounds_that_the_server_refuses_are_checked() {
    let problem = |put: PartsPut| put.validate().unwrap_err().to_string();
    let (good, empty) = (Part::new(b"a"), Part::new(b""));
    assert_eq!(
        PartsPut::new([good.clone(), good.clone()])
            .with_wait_ms(99)
            .validate(),
        Ok(())
    );
    assert_eq!(
        problem(PartsPut::new(vec![good.clone(); 3])),
        "`parts` has a length of 3, and the most allowed is 2"
    );
    assert_eq!(
        problem(PartsPut::new([good, empty.clone()])),
        "`parts[1].data` has a length in bytes of 0, and the least allowed is 1"
    );
    let nested = PartsPut::new([]).with_then(StepPut::new([("k".to_owned(), empty)]));
    assert_eq!(nested.validate().unwrap_err().field(), "then.parts[k].data");
    assert_eq!(
        Defaults::new()
            .with_ratio(1.5)
            .check()
            .unwrap_err()
            .to_string(),
        "`ratio` is 1.5, and the most allowed is 1"
    );
}

#[test]
fn the_first_rule_that_matches_wins() {
    use ErrorClass::{Ambiguous, Contended, Refused, StaleSession, Unavailable};
    for (operation, status, code, text, name, class) in [
        (
            "parts.list",
            409,
            Some("behind"),
            "",
            Some("behind"),
            Contended,
        ),
        ("parts.list", 409, Some("ahead"), "behind", None, Refused),
        (
            "parts.put",
            503,
            None,
            "it is fenced off",
            Some("fenced"),
            StaleSession,
        ),
        (
            "parts.clear",
            400,
            Some("other"),
            "fenced",
            Some("fenced"),
            StaleSession,
        ),
        ("parts.list", 503, None, "fenced", Some("busy"), Unavailable),
        ("parts.put", 500, None, "fenced", None, Ambiguous),
    ] {
        let verdict = (PartsPut::INFO.classify)(operation, status, code, text);
        assert_eq!(
            (verdict.name, verdict.class),
            (name, class),
            "{operation} {status} {text}"
        );
    }
    assert_eq!(
        ErrorCode::from_name("busy").unwrap().class(),
        Some(Unavailable)
    );
    assert_eq!(ErrorCode::from_name("idle"), None);
}
