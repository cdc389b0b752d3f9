//! Verdicts follow what generated code does, and not how the contract spells it.

use serde_json::json;
use whitewater_spec::Contract;
use whitewater_spec::diff::{Level, diff};
use whitewater_spec::model::ErrorClass;

use super::listing;
use crate::support::parse;

const OPERATION: &str =
    r#""method": "POST", "auth": "none", "resend": {"safe": "never", "why": "w"}"#;

fn try_errors(errors: &[&str]) -> Option<Contract> {
    let operation = |id| format!(r#""{id}": {{{OPERATION}, "path": "/{id}", "response": "json"}}"#);
    let sections = format!(
        r#""operations": {{{}, {}}}, "errors": {{{}}}"#,
        operation("pay"),
        operation("refund"),
        errors.join(",")
    );
    parse(&sections).ok()
}

fn errors(errors: &[&str]) -> Contract {
    try_errors(errors).unwrap()
}

const BUSY: &str =
    r#""busy": {"class": "unavailable", "match": [{"status": [503], "operations": ["pay"]}]}"#;

#[test]
fn an_order_that_turns_a_refusal_into_a_retry_breaks() {
    let gone = r#""gone": {"class": "refused", "match": [{"status": [503], "text": "deleted"}]}"#;
    let changes = diff(&errors(&[gone, BUSY]), &errors(&[BUSY, gone]));
    let [found] = &changes.findings[..] else {
        panic!("{:?}", listing(&changes))
    };
    assert_eq!(
        (found.level(), found.operations.join(" ")),
        (Level::Break, "pay".into())
    );
    assert_eq!(
        found.before.as_deref(),
        Some(r#"503 text "deleted" is gone (refused)"#)
    );
    assert_eq!(
        found.after.as_deref(),
        Some(r#"503 text "deleted" is busy (unavailable) on pay"#)
    );
}

#[test]
fn a_new_rule_that_turns_perhaps_applied_into_not_applied_breaks() {
    let unknown = r#""unknown": {"class": "ambiguous", "match": [{"status": [503]}]}"#;
    let changes = diff(&errors(&[unknown]), &errors(&[BUSY, unknown]));
    assert_eq!(
        listing(&changes)[0],
        "reply-reclassified errors.busy: response no yes"
    );
}

#[test]
fn a_new_rule_breaks_unless_only_a_new_code_meets_it() {
    let general = r#""general": {"class": "conflict", "match": [{"status": [409]}]}"#;
    for (rule, breaks) in [
        (r#""status": [429]"#, true),
        (r#""status": [409], "text": "race""#, true),
        (r#""status": [503], "text": "timeout""#, true),
        (r#""status": [409], "code": "race""#, false),
        (r#""status": [503], "code": "full""#, false),
    ] {
        let busy = format!(r#""busy": {{"class": "contended", "match": [{{{rule}}}]}}"#);
        let changes = diff(&errors(&[general]), &errors(&[&busy, general]));
        assert_eq!(
            (changes.breaks(), changes.count(Level::Review)),
            (breaks, usize::from(!breaks)),
            "{rule}"
        );
    }
}

#[test]
fn a_wider_reclassification_reads_differently() {
    let readings = |busy: &str| {
        let changes = diff(&errors(&[]), &errors(&[busy]));
        let breaks = changes.all().filter(|found| found.level() == Level::Break);
        Vec::from_iter(breaks.map(|found| found.after.clone().unwrap()))
    };
    assert_eq!(readings(BUSY), ["503 is busy (unavailable) on pay"]);
    let wider = BUSY.replace("[503]", "[503, 504]").replace("pay", "*");
    assert_eq!(
        readings(&wider),
        [503, 504].map(|status| format!("{status} is busy (unavailable) on pay, refund"))
    );
}

/// Whether a reply would be retried, and whether it may have been applied.
fn outcome(contract: &Contract, operation: &str, status: u16, code: &str, text: &str) -> [bool; 2] {
    let error = contract.errors.values().find(|error| {
        error.rules.iter().any(|rule| {
            rule.covers(operation)
                && rule.statuses.contains(&status)
                && rule.code.as_ref().is_none_or(|own| own == code)
                && rule.text.as_ref().is_none_or(|own| text.contains(own))
        })
    });
    let class = error.map(|error| error.class);
    [
        class == Some(ErrorClass::Unavailable),
        class.map_or(status >= 500, |class| class == ErrorClass::Ambiguous),
    ]
}

#[test]
fn a_reordering_breaks_exactly_when_some_reply_is_treated_otherwise() {
    let (mut random, mut verdicts) = (fastrand::Rng::with_seed(5), [0; 2]);
    for _ in 0..1500 {
        let mut list = Vec::from_iter((0..4).map(|index| {
            let mut rule = json!({"status": [random.choice([409, 503])]});
            for (key, values) in [
                ("code", json!(["x", "y"])),
                ("text", json!(["ab", "b", "c"])),
                ("operations", json!([["pay"], ["re*"]])),
            ] {
                if let Some(value) = values.get(random.usize(..4)) {
                    rule[key] = value.clone();
                }
            }
            let class = random.choice(["refused", "unavailable", "ambiguous"]);
            format!(
                r#""e{index}": {}"#,
                json!({"class": class, "match": [rule]})
            )
        }));
        let old = try_errors(&Vec::from_iter(list.iter().map(String::as_str)));
        random.shuffle(&mut list);
        let Some((old, new)) =
            old.zip(try_errors(&Vec::from_iter(list.iter().map(String::as_str))))
        else {
            continue;
        };
        let mut differs = false;
        for (operation, status) in [("pay", 409), ("pay", 503), ("refund", 409), ("refund", 503)] {
            for code in ["", "x", "y"] {
                for text in ["", "ab", "b", "c", "ab c", "b c"] {
                    differs |= outcome(&old, operation, status, code, text)
                        != outcome(&new, operation, status, code, text);
                }
            }
        }
        assert_eq!(diff(&old, &new).breaks(), differs, "{list:#?}");
        verdicts[usize::from(differs)] += 1;
    }
    assert!(verdicts.iter().all(|count| *count > 100), "{verdicts:?}");
}

fn between(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|keys| {
        let path = if keys.contains("\"path\"") { "" } else { r#", "path": "/a""# };
        let response = if keys.contains("\"response\"") { "" } else { r#", "response": "json""# };
        let types = r#""Book": {"fields": {"isbn": {"type": "string"}}}"#;
        parse(&format!(r#""types": {{{types}}}, "operations": {{"a": {{{OPERATION}, {keys}{path}{response}}}}}"#)).unwrap()
    });
    listing(&diff(&old, &new))
}

#[test]
fn bounds_that_exclude_nothing_are_no_change() {
    let field = |ty, bounds: &str| {
        let bounds = if bounds.is_empty() {
            String::new()
        } else {
            format!(r#", "bounds": {{{bounds}, "server": "refuses"}}"#)
        };
        format!(r#""request": {{"fields": {{"n": {{"type": "{ty}"{bounds}}}}}}}"#)
    };
    for (ty, bounds, count) in [
        ("u8", r#""min": 0, "max": 255"#, 0),
        ("string", r#""min": 0"#, 0),
        ("i32", r#""min": 0"#, 1),
        ("u8", r#""max": 254"#, 1),
    ] {
        assert_eq!(
            between(&field(ty, ""), &field(ty, bounds)).len(),
            count,
            "{ty} {bounds}"
        );
        assert_eq!(
            between(&field(ty, bounds), &field(ty, "")).len(),
            count,
            "{ty} {bounds}"
        );
    }
}

#[test]
fn parameters_bodies_and_empty_replies_are_judged_by_what_is_sent() {
    let in_path = |name| {
        format!(r#""path": "/a/{{{name}}}", "path_parameters": {{"{name}": {{"type": "u8"}}}}"#)
    };
    let (id, isbn) = (in_path("id"), in_path("isbn"));
    let header = r#""headers": {"X-Id": {"type": "u8"}}"#;
    let cases: [(&str, &str, &[&str]); 9] = [
        (
            &id,
            &isbn,
            &["rust-name-changed a request.isbn: request yes no"],
        ),
        (header, &header.replace("X-Id", "x-id"), &[]),
        (
            header,
            &header.replace("headers", "query"),
            &["field-moved a request.X-Id: request no yes"],
        ),
        (
            r#""query": {"n": {"type": "u8"}}"#,
            r#""query": {"n": {"type": "list<u8>"}}"#,
            &["type-changed a request.n: request no no"],
        ),
        (
            r#""request": {"include": ["Book"]}"#,
            r#""request": "Book""#,
            &["type-renamed a request: request yes no"],
        ),
        (
            r#""request": "Book""#,
            r#""request": "list<Book>""#,
            &["type-changed a request.body: request no no"],
        ),
        (
            r#""response": "Book""#,
            r#""response": "empty""#,
            &["type-widened a response: response no no"],
        ),
        (
            r#""response": "empty""#,
            r#""response": "Book""#,
            &["type-narrowed a response: response yes no"],
        ),
        (
            r#""response": "string""#,
            r#""response": "rfc3339""#,
            &["type-narrowed a response: response yes no"],
        ),
    ];
    for (old, new, expected) in cases {
        assert_eq!(between(old, new), expected, "{old} to {new}");
    }
}

#[test]
fn too_many_changed_rules_are_a_break_and_not_a_long_wait() {
    let error = |n| {
        format!(r#""e{n}": {{"class": "refused", "match": [{{"status": [400], "code": "c{n}"}}]}}"#)
    };
    let list = Vec::from_iter((0..3000).map(error));
    let forwards = Vec::from_iter(list.iter().map(String::as_str));
    let backwards = Vec::from_iter(forwards.iter().rev().copied());
    let old = errors(&forwards);
    assert_eq!(listing(&diff(&old, &old)), [""; 0]);
    assert_eq!(
        listing(&diff(&old, &errors(&backwards)))[0],
        "reply-reclassified errors: none no yes"
    );
}
