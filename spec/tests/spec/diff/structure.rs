//! Directions, shared types, includes, aliases and renames.

use whitewater_spec::diff::{Bump, Level, MAX_OPERATIONS, diff};
use whitewater_spec::model::Version;

use super::{changes, edited, listing, upstream_style};
use crate::support::parse;

fn operation(id: &str, keys: &str) -> String {
    format!(
        r#""{id}": {{"method": "POST", "path": "/{id}", "auth": "read", "resend": {{"safe": "never", "why": "w"}}, {keys}}}"#
    )
}

#[test]
fn a_contract_does_not_differ_from_itself() {
    let contract = whitewater_spec::builtin().unwrap();
    let changes = diff(&contract, &contract);
    assert_eq!((listing(&changes), changes.bump()), (vec![], Bump::None));
}

#[test]
fn one_edit_is_judged_by_the_direction_it_travels_in() {
    let cases = [
        (
            r#""x": {"type": "u8"}"#,
            "required-field-added",
            "request no no",
            "response yes unless_constructed",
        ),
        (
            r#""x": {"type": "u8", "nullable": true}"#,
            "required-field-added",
            "request no yes",
            "response yes yes",
        ),
        (
            r#""x": {"type": "uuid", "mint": "id"}"#,
            "required-field-added",
            "request no yes",
            "response yes yes",
        ),
    ];
    for (field, rule, sent, received) in cases {
        let found = |anchor: &str| listing(&changes(&[(anchor, &format!("{field}, {anchor}"))]));
        assert_eq!(found(r#""in_opt""#), [format!("{rule} In.x: {sent}")]);
        assert_eq!(found(r#""out_opt""#), [format!("{rule} Out.x: {received}")]);
    }
}

#[test]
fn types_are_ordered_by_the_values_they_allow() {
    for (old, new, rule) in [
        ("u8", "i64", "type-widened"),
        ("u64", "i64", "type-changed"),
        ("f64", "u32", "type-narrowed"),
        ("i64", "nanos_number", "type-renamed"),
        ("nanos_string", "nanos_number", "type-changed"),
        ("string", "cursor", "type-renamed"),
        ("string", "name", "type-narrowed"),
        ("string", "base64", "type-changed"),
        ("string", "Colour", "type-narrowed"),
        ("Inner", "json", "type-widened"),
        ("byte_array", "list<u8>", "type-renamed"),
        ("list<u8>", "list<u16>", "type-widened"),
        ("list<u8>", "u8", "type-changed"),
        ("map<uuid, u16>", "map<string, u8>", "type-changed"),
    ] {
        let with = |ty| {
            edited(&[(
                r#""out_text": {"type": "string"}"#,
                &format!(r#""out_text": {{"type": "{ty}"}}"#),
            )])
        };
        let ids: Vec<_> = diff(&with(old), &with(new))
            .all()
            .map(|found| found.rule.id)
            .collect();
        assert_eq!(ids, [rule], "{old} to {new}");
    }
}

#[test]
fn what_the_server_ignores_or_clamps_is_for_review() {
    let clamped = changes(&[(r#""max": 20"#, r#""max": 19"#)]);
    assert_eq!(
        listing(&clamped),
        ["bounds-narrowed In.in_clamped: request review yes"]
    );
    assert!(!clamped.breaks());
    let ignored = changes(&[(r#""in_opt": {"type": "u32", "optional": true},"#, "")]);
    assert_eq!(
        listing(&ignored),
        ["optional-field-removed In.in_opt: request review no"]
    );
}

#[test]
fn a_shared_type_is_reported_once_with_its_operations_and_places() {
    let changes = changes(&[(
        r#"{"inner_a": {"type": "u8"}}"#,
        "\n{\"inner_a\": {\"type\": \"u16\"}}",
    )]);
    assert_eq!(
        listing(&changes),
        ["type-widened Inner.inner_a: response no no"]
    );
    let found = &changes.findings[0];
    assert_eq!(found.operations.join(" "), "get put");
    let places =
        [&found.old_place, &found.new_place].map(|place| place.as_ref().unwrap().to_string());
    assert_eq!(places, ["old.json:25:26", "new.json:26:2"]);
}

#[test]
fn what_a_command_returns_is_a_response_of_the_operation_that_sends_it() {
    let changes = changes(&[(
        r#""made_a": {"type": "u8"}"#,
        r#""made_a": {"type": "u8", "optional": true}"#,
    )]);
    assert_eq!(
        listing(&changes),
        ["field-became-optional Made.made_a: response no no"]
    );
    assert_eq!(changes.findings[0].operations.join(" "), "put");
}

#[test]
fn an_included_field_is_reported_where_it_is_defined() {
    let with = |fields: &str| {
        let send = operation(
            "send",
            r#""request": {"strict": true, "include": ["Base"], "fields": {}}, "response": "json""#,
        );
        let list = operation("list", r#""response": "Row""#);
        let types = format!(
            r#""Row": {{"include": ["Base"], "fields": {{}}}}, "Base": {{"fields": {{{fields}}}}}"#
        );
        parse(&format!(
            r#""types": {{{types}}}, "operations": {{{send}, {list}}}"#
        ))
        .unwrap()
    };
    let changes = diff(&with(r#""a": {"type": "u8", "optional": true}"#), &with(""));
    assert_eq!(
        listing(&changes),
        ["optional-field-removed Base.a: both no no"]
    );
    assert_eq!(changes.findings[0].operations.join(" "), "list send");
}

#[test]
fn a_renamed_type_is_compared_by_its_content() {
    let renamed = [
        (r#""Inner""#, r#""Core""#),
        (
            r#"{"inner_a": {"type": "u8"}}"#,
            r#"{"inner_a": {"type": "bool"}}"#,
        ),
    ];
    let expected = [
        "type-changed Core.inner_a: response no no",
        "type-removed Inner: none yes no",
        "type-renamed Out.out_inner: response yes no",
        "type-added Core: none yes yes",
    ];
    assert_eq!(listing(&changes(&renamed)), expected);

    let aliased = [
        renamed[0],
        (r#""Made": {"#, r#""Inner": {"type": "Core"}, "Made": {"#),
    ];
    assert_eq!(
        listing(&changes(&aliased)),
        ["type-added Core: none yes yes"]
    );
}

#[test]
fn a_case_that_gains_content_keeps_its_json_only_under_a_tag() {
    let content = (
        r#""stop": {}"#,
        r#""stop": {"fields": {"x": {"type": "u8", "optional": true}}}"#,
    );
    let expected = [
        "type-renamed Command.stop: request yes no",
        "optional-field-added Command.stop.x: request yes yes",
    ];
    assert_eq!(listing(&changes(&[content])), expected);
    let untagged = (r#""kind""#, "null");
    let changes = diff(&edited(&[untagged]), &edited(&[untagged, content]));
    assert_eq!(
        listing(&changes),
        ["type-changed Command.stop: request no no"]
    );
}

#[test]
fn a_new_program_is_told_what_old_servers_lack() {
    let changes = changes(&[(r#""out_opt""#, r#""x": {"type": "u8"}, "out_opt""#)]);
    assert_eq!(
        changes.findings[0].old_servers,
        ["They leave the field out, so their replies do not decode."]
    );
}

#[test]
fn ours_can_be_compared_with_upstreams_form() {
    let ours = parse(&format!(
        r#""limits": {{"most": {{"value": 1}}}}, "operations": {{{}}}"#,
        operation(
            "put",
            r#""doc": "Ours.", "max_body_bytes": 9, "request": {"strict": true, "fields": {"a": {"type": "u8"}}}, "response": "json""#
        )
    ));
    let theirs = upstream_style(r#""auth": "read", "request": {"a": "u64"}, "notes": "theirs""#);
    assert_eq!(
        listing(&diff(&ours.unwrap(), &theirs)),
        ["type-widened put request.a: request yes no"]
    );
}

#[test]
fn a_right_is_tightened_when_a_key_that_served_no_longer_does() {
    // Each right, and those that a key with it also has.
    let rights = [
        ("none", ""),
        ("read", "none"),
        ("write", "none"),
        ("manage", "none read write"),
        ("admin", "none read write manage"),
    ];
    let needing = |right| upstream_style(&format!(r#""auth": "{right}""#));
    for (old, implied) in rights {
        for (new, _) in rights.into_iter().filter(|(new, _)| *new != old) {
            let breaks = diff(&needing(old), &needing(new)).breaks();
            assert_eq!(breaks, !implied.contains(new), "{old} to {new}");
        }
    }
}

#[test]
fn prose_is_not_taken_to_say_that_a_field_is_optional() {
    let [typed, told] = ["u64", "how many there are"]
        .map(|text| upstream_style(&format!(r#""response": {{"a": "{text}"}}"#)));
    for changes in [diff(&typed, &told), diff(&told, &typed)] {
        assert_eq!(
            listing(&changes),
            ["prose-changed put response.a: response review no"]
        );
    }
}

#[test]
fn the_lists_of_operations_are_bounded() {
    let with = |ty: &str| {
        let operations: Vec<_> = (0..3 * MAX_OPERATIONS)
            .map(|n| operation(&format!("op{n}"), r#""response": "A""#))
            .collect();
        let types = format!(
            r#""A": {{"fields": {{"next": {{"type": "list<A>"}}, "x": {{"type": "{ty}"}}}}}}"#
        );
        parse(&format!(
            r#""types": {{{types}}}, "operations": {{{}}}"#,
            operations.join(",")
        ))
        .unwrap()
    };
    let changes = diff(&with("u8"), &with("bool"));
    let [found] = &changes.findings[..] else {
        panic!("{:?}", listing(&changes))
    };
    assert_eq!(
        (found.operations.len(), found.more_operations),
        (MAX_OPERATIONS, true)
    );
}

#[test]
fn the_gravest_change_sets_the_bump() {
    let wording = ("An order.", "One order.");
    let addition = (r#""stop": {},"#, r#""stop": {}, "go": {},"#);
    let breaking = (r#""/get""#, r#""/fetch""#);
    let old = Version::new(1, 2, 3);
    for (edits, next, too_low) in [
        (&[wording][..], "1.2.4", "1.2.3"),
        (&[wording, addition], "1.3.0", "1.2.9"),
        (&[wording, addition, breaking], "2.0.0", "1.9.0"),
    ] {
        let changes = changes(edits);
        assert_eq!(
            (changes.count(Level::Note), changes.findings.len()),
            (1, edits.len() - 1)
        );
        assert_eq!(changes.bump().apply(&old).to_string(), next);
        assert!(changes.bump().is_met(&old, &next.parse().unwrap()));
        assert!(!changes.bump().is_met(&old, &too_low.parse().unwrap()));
    }
}
