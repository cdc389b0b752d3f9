//! For each rule, a change that fires it and a near one that does not.

use whitewater_spec::diff::{Diff, RULES, diff, reference};

use super::{changes, edited, listing, upstream_style, verdict};

fn verdicts(test: &str, changes: &Diff) -> Vec<String> {
    let id = test.replace('_', "-");
    changes
        .all()
        .filter(|found| found.rule.id == id)
        .map(verdict)
        .collect()
}

fn from_upstream_style(old: &str, new: &str) -> Diff {
    diff(&upstream_style(old), &upstream_style(new))
}

/// A verdict reads `subject: direction works compiles`.
macro_rules! rules {
    ($($rule:ident: $verdict:literal, fires $fires:expr, not $near:expr;)*) => {
        $(#[test]
        fn $rule() {
            let (fires, near) = ($fires, $near);
            assert_eq!(verdicts(stringify!($rule), &fires), [$verdict], "{:#?}", listing(&fires));
            assert_eq!(verdicts(stringify!($rule), &near), [""; 0]);
        })*

        #[test]
        fn every_rule_is_tested() {
            let ids: Vec<_> = RULES.iter().map(|rule| rule.id.replace('-', "_")).collect();
            assert_eq!(ids, [$(stringify!($rule)),*]);
        }
    };
}

#[test]
fn the_committed_reference_is_fresh() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/diff-rules.md");
    let command = "UPDATE_DOCS=1 cargo test -p whitewater-spec the_committed_reference";
    let page = format!(
        "<!-- Generated. To refresh: {command} -->\n\n{}",
        reference()
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "{path} is stale; run {command}"
    );
}

rules! {
    protocol_major_changed: "contract: none no yes",
        fires changes(&[(r#""protocol_major": 1"#, r#""protocol_major": 2"#)]),
        not changes(&[(r#""1.0.0""#, r#""2.0.0""#)]);
    api_key_moved: "contract: none no yes",
        fires changes(&[(r#""limits""#, r#""api_key": {"header": "X-Key"}, "limits""#)]),
        not changes(&[(r#""limits""#, r#""api_key": {"header": "authorization", "prefix": "Bearer "}, "limits""#)]);
    error_body_changed: "contract: none no yes",
        fires changes(&[(r#""limits""#, r#""error_body": {"code": "/type"}, "limits""#)]),
        not changes(&[(r#""limits""#, r#""error_body": {"code": "/code"}, "limits""#)]);
    deprecated: "Colour.red: both yes yes",
        fires changes(&[(r#""red": """#, r#""red": {"deprecated": "Too loud."}"#)]),
        not changes(&[(r#""red": """#, r#""red": {"doc": "Loud."}"#)]);
    no_longer_deprecated: "get: both yes yes",
        fires diff(&edited(&[(r#""/get""#, r#""/get", "deprecated": "Use put.""#)]), &edited(&[])),
        not changes(&[(r#""/get""#, r#""/get", "deprecated": "Use put.""#)]);
    operation_added: "pong: both yes yes",
        fires changes(&[(r#""ping": {"method": "GET", "path": "/ping""#, r#""pong": {"method": "GET", "path": "/pong""#)]),
        not changes(&[(r#""ping":"#, r#""pong":"#)]);
    operation_removed: "ping: both no no",
        fires changes(&[(r#""ping": {"method": "GET", "path": "/ping""#, r#""pong": {"method": "GET", "path": "/pong""#)]),
        not changes(&[(r#""ping":"#, r#""pong":"#)]);
    operation_renamed: "pong: both yes no",
        fires changes(&[(r#""ping":"#, r#""pong":"#)]),
        not changes(&[(r#""ping": {"method": "GET", "path": "/ping""#, r#""pong": {"method": "GET", "path": "/pong""#)]);
    method_changed: "get: request no yes",
        fires changes(&[(r#""POST", "path": "/get""#, r#""GET", "path": "/get""#)]),
        not changes(&[(r#""/get""#, r#""/fetch""#)]);
    path_changed: "get: request no yes",
        fires changes(&[(r#""/get""#, r#""/fetch""#)]),
        not changes(&[(r#""POST", "path": "/get""#, r#""GET", "path": "/get""#)]);
    auth_tightened: "put: request no yes",
        fires changes(&[(r#""write""#, r#""manage""#)]),
        not changes(&[(r#""auth": "read""#, r#""auth": "none""#)]);
    auth_loosened: "get: request yes yes",
        fires changes(&[(r#""auth": "read""#, r#""auth": "none""#)]),
        not changes(&[(r#""write""#, r#""read""#)]);
    body_added: "get: request no yes",
        fires changes(&[(r#""response": "list<Out>""#, r#""request": {"fields": {}}, "response": "list<Out>""#)]),
        not changes(&[(r#""in_opt":"#, r#""x": {"type": "u8"}, "in_opt":"#)]);
    body_removed: "get: request yes yes",
        fires diff(&edited(&[(r#""response": "list<Out>""#, r#""request": {"fields": {}}, "response": "list<Out>""#)]), &edited(&[])),
        not changes(&[(r#""response": "list<Out>""#, r#""request": {"fields": {}}, "response": "list<Out>""#)]);
    body_limit_lowered: "put: request no yes",
        fires changes(&[("100", "99")]),
        not changes(&[("100", "101")]);
    body_limit_raised: "put: request yes yes",
        fires changes(&[(r#""max_body_bytes": 100,"#, "")]),
        not changes(&[("100", "99")]);
    reply_limit_changed: "get: response review yes",
        fires changes(&[(r#""/get""#, r#""/get", "max_reply_bytes": 5"#)]),
        not changes(&[("100", "99")]);
    frames_added: "put: response yes yes",
        fires changes(&[(r#""a/b""#, r#""a/b", "response": "c/d""#)]),
        not changes(&[(r#""a/b""#, r#""a/c""#)]);
    frames_changed: "put: request review yes",
        fires changes(&[(r#""a/b""#, r#""a/c""#)]),
        not changes(&[(r#""a/b""#, r#""a/b", "response": "c/d""#)]);
    resend_weakened: "put: request no yes",
        fires changes(&[(r#"["token"]"#, r#"["token", "note"]"#)]),
        not changes(&[(r#""read_only""#, r#""idempotent""#)]);
    resend_strengthened: "ping: request yes yes",
        fires changes(&[(r#""never""#, r#""idempotent""#)]),
        not changes(&[(r#"["token"]"#, r#"["note"]"#)]);
    no_longer_read_only: "get: request review yes",
        fires changes(&[(r#""read_only""#, r#""idempotent""#)]),
        not changes(&[(r#""never""#, r#""idempotent""#)]);
    node_local_changed: "get: request review yes",
        fires changes(&[(r#""/get""#, r#""/get", "node_local": true"#)]),
        not changes(&[(r#""/get""#, r#""/get", "node_local": false"#)]);
    required_field_added: "In.x: request no no",
        fires changes(&[(r#""in_opt":"#, r#""x": {"type": "u8"}, "in_opt":"#)]),
        not changes(&[(r#""in_opt":"#, r#""x": {"type": "u8", "default": 0}, "in_opt":"#)]);
    optional_field_added: "In.x: request yes yes",
        fires changes(&[(r#""in_opt":"#, r#""x": {"type": "u8", "default": 0}, "in_opt":"#)]),
        not changes(&[(r#""in_opt":"#, r#""x": {"type": "u8", "nullable": true}, "in_opt":"#)]);
    untyped_field_added: "put request.x: request review yes",
        fires from_upstream_style(r#""request": {}"#, r#""request": {"x": "a list of things"}"#),
        not from_upstream_style(r#""request": {}"#, r#""request": {"x": "u64?"}"#);
    required_field_removed: "Out.out_a: response no no",
        fires changes(&[(r#""out_a": {"type": "u32"},"#, "")]),
        not changes(&[(r#""out_opt": {"type": "u32", "optional": true},"#, "")]);
    optional_field_removed: "put request.note: request no no",
        fires changes(&[(r#""note": {"type": "string", "optional": true},"#, "")]),
        not changes(&[(r#""note": {"type": "string", "optional": true},"#, ""), (r#""dry":"#, r#""note": {"type": "string", "optional": true}, "dry":"#)]);
    field_moved: "put request.note: request no yes",
        fires changes(&[(r#""note": {"type": "string", "optional": true},"#, ""), (r#""dry":"#, r#""note": {"type": "string", "optional": true}, "dry":"#)]),
        not changes(&[(r#""note": {"type": "string", "optional": true},"#, "")]);
    field_became_required: "In.in_opt: request no no",
        fires changes(&[(r#""in_opt": {"type": "u32", "optional": true}"#, r#""in_opt": {"type": "u32"}"#)]),
        not changes(&[(r#""in_opt": {"type": "u32", "optional": true}"#, r#""in_opt": {"type": "u32", "default": 1}"#)]);
    field_became_optional: "Out.out_a: response no no",
        fires changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "u32", "optional": true}"#)]),
        not changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "u32", "nullable": true}"#)]);
    field_became_nullable: "Out.out_a: response no no",
        fires changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "u32", "nullable": true}"#)]),
        not changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "u32", "optional": true}"#)]);
    field_became_non_null: "In.in_null: request no no",
        fires changes(&[(r#""in_null": {"type": "u32", "nullable": true}"#, r#""in_null": {"type": "u32"}"#)]),
        not changes(&[(r#""in_opt": {"type": "u32", "optional": true}"#, r#""in_opt": {"type": "u32"}"#)]);
    keep_null_changed: "In.in_null: request yes no",
        fires diff(&edited(&[(r#""nullable": true"#, r#""nullable": true, "optional": true"#)]), &edited(&[(r#""in_null": {"#, r#""in_null": {"keep_null": true, "#), (r#""nullable": true"#, r#""nullable": true, "optional": true"#)])),
        not changes(&[(r#""nullable": true"#, r#""nullable": true, "optional": true"#)]);
    default_added: "In.in_opt: request yes no",
        fires changes(&[(r#""in_opt": {"type": "u32", "optional": true}"#, r#""in_opt": {"type": "u32", "default": 1}"#)]),
        not changes(&[(r#""out_default": {"type": "u32", "default": 1}"#, r#""out_default": {"type": "u32", "default": 2}"#)]);
    default_removed: "In.in_default: request review no",
        fires changes(&[(r#""in_default": {"type": "u32", "default": 1}"#, r#""in_default": {"type": "u32", "optional": true}"#)]),
        not changes(&[(r#""out_default": {"type": "u32", "default": 1}"#, r#""out_default": {"type": "u32", "default": 2}"#)]);
    default_changed: "Out.out_default: response no yes",
        fires changes(&[(r#""out_default": {"type": "u32", "default": 1}"#, r#""out_default": {"type": "u32", "default": 2}"#)]),
        not changes(&[(r#""out_default": {"type": "u32", "default": 1}"#, r#""out_default": {"type": "u32", "default": 1, "optional": true}"#)]);
    mint_changed: "In.in_id: request review no",
        fires changes(&[(r#", "mint": "id""#, "")]),
        not changes(&[(r#""mint": "id""#, r#""mint": "id", "optional": true"#)]);
    bounds_narrowed: "In.in_refused: request no yes",
        fires changes(&[(r#""value": 10"#, r#""value": 9"#)]),
        not changes(&[(r#""max": "most""#, r#""max": 10"#)]);
    bounds_widened: "In.in_clamped: request yes yes",
        fires changes(&[(r#""max": 20"#, r#""max": 21"#)]),
        not changes(&[(r#""value": 10"#, r#""value": 9"#)]);
    bounds_now_refuse: "In.in_clamped: request no yes",
        fires changes(&[(r#""clamps""#, r#""refuses""#)]),
        not changes(&[(r#""refuses""#, r#""clamps""#)]);
    bounds_now_clamp: "In.in_refused: request yes yes",
        fires changes(&[(r#""refuses""#, r#""clamps""#)]),
        not changes(&[(r#""clamps""#, r#""refuses""#)]);
    arguments_reordered: "In: request yes no",
        fires changes(&[(r#""in_a": {"type": "u32"}, "in_b""#, r#""in_b": {"type": "u32"}, "in_a""#)]),
        not changes(&[(r#""in_opt": {"type": "u32", "optional": true},"#, ""), (r#""in_a":"#, r#""in_opt": {"type": "u32", "optional": true}, "in_a":"#)]);
    strictness_changed: "put request: request yes yes",
        fires changes(&[(r#""strict": true,"#, "")]),
        not changes(&[(r#""response": "list<Out>""#, r#""request": {"fields": {}}, "response": "list<Out>""#)]);
    rest_added: "In.*: request yes yes",
        fires changes(&[(r#""An order.","#, r#""An order.", "rest": "json","#)]),
        not changes(&[(r#""rest": "json""#, r#""rest": "u8""#)]);
    rest_removed: "Out.*: response review no",
        fires changes(&[(r#", "rest": "json""#, "")]),
        not changes(&[(r#""rest": "json""#, r#""rest": "u8""#)]);
    type_added: "Fresh: none yes yes",
        fires changes(&[(r#""Made": {"#, r#""Fresh": {"type": "u8"}, "Made": {"#)]),
        not changes(&[(r#""Twin": {"fields": {"inner_a": {"type": "u8"} }},"#, "")]);
    type_removed: "Twin: none yes no",
        fires changes(&[(r#""Twin": {"fields": {"inner_a": {"type": "u8"} }},"#, "")]),
        not changes(&[(r#""Made": {"#, r#""Fresh": {"type": "u8"}, "Made": {"#)]);
    type_renamed: "Out.out_inner: response yes no",
        fires changes(&[(r#""out_inner": {"type": "Inner"}"#, r#""out_inner": {"type": "Twin"}"#)]),
        not changes(&[(r#""Made": {"#, r#""Fresh": {"type": "u8"}, "Made": {"#), (r#""inner_a": {"type": "u8"}"#, r#""inner_a": {"type": "Fresh"}"#)]);
    type_widened: "Out.out_a: response no no",
        fires changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "u64"}"#)]),
        not changes(&[(r#""in_a": {"type": "u32"}"#, r#""in_a": {"type": "u16"}"#)]);
    type_narrowed: "In.in_a: request no no",
        fires changes(&[(r#""in_a": {"type": "u32"}"#, r#""in_a": {"type": "u16"}"#)]),
        not changes(&[(r#""in_a": {"type": "u32"}"#, r#""in_a": {"type": "bool"}"#)]);
    type_changed: "Out.out_a: response no no",
        fires changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "string"}"#)]),
        not changes(&[(r#""out_a": {"type": "u32"}"#, r#""out_a": {"type": "u64"}"#)]);
    recursion_changed: "Out.out_inner: response yes no",
        fires changes(&[(r#"{"inner_a": {"type": "u8"}}"#, r#"{"inner_a": {"type": "u8"}, "up": {"type": "Out", "optional": true}}"#)]),
        not changes(&[(r#"{"inner_a": {"type": "u8"}}"#, r#"{"inner_a": {"type": "u8"}, "up": {"type": "list<Out>"}}"#)]);
    rust_name_changed: "Colour.red: both yes no",
        fires changes(&[(r#""red": """#, r#""_red": "", "red": """#)]),
        not changes(&[(r#""red": """#, r#""red": "", "_red": """#)]);
    prose_changed: "put response: response review yes",
        fires from_upstream_style(r#""response": "some rows""#, r#""response": "some rows, sorted""#),
        not from_upstream_style(r#""response": "some rows""#, r#""response": " some  rows""#);
    enum_value_added: "Colour.blue: both yes yes",
        fires changes(&[(r#""red": """#, r#""red": "", "blue": """#)]),
        not changes(&[(r#""red": "", "green": """#, r#""green": "", "red": """#)]);
    enum_value_removed: "Colour.red: both no no",
        fires changes(&[(r#""red": "", "#, "")]),
        not changes(&[(r#""red": """#, r#""red": "", "blue": """#)]);
    variant_added: "Command.go: request yes yes",
        fires changes(&[(r#""stop": {},"#, r#""stop": {}, "go": {},"#)]),
        not changes(&[(r#""stop": {},"#, "")]);
    variant_removed: "Command.stop: request no no",
        fires changes(&[(r#""stop": {},"#, "")]),
        not changes(&[(r#""stop": {},"#, r#""stop": {}, "go": {},"#)]);
    tag_changed: "Command: request no yes",
        fires changes(&[(r#""kind""#, r#""type""#)]),
        not changes(&[(r#""stop": {},"#, r#""stop": {}, "go": {},"#)]);
    returns_added: "Command.stop returns: response yes yes",
        fires changes(&[(r#""stop": {}"#, r#""stop": {"returns": "Made"}"#)]),
        not changes(&[(r#", "returns": "Made""#, "")]);
    returns_removed: "Command.make returns: response review no",
        fires changes(&[(r#", "returns": "Made""#, "")]),
        not changes(&[(r#""stop": {}"#, r#""stop": {"returns": "Made"}"#)]);
    error_added: "errors.odd: response yes yes",
        fires changes(&[(r#""gone":"#, r#""odd": {"class": "refused", "match": [{"status": [418]}]}, "gone":"#)]),
        not changes(&[("[503, 429]", "[503, 429, 502]")]);
    error_removed: "errors.gone: response yes no",
        fires changes(&[(r#""gone": {"class": "refused", "match": [{"status": [410]}]},"#, "")]),
        not changes(&[(r#"["busy"]"#, "[]")]);
    error_class_changed: "errors.busy: response no yes",
        fires changes(&[(r#""unavailable""#, r#""ambiguous""#)]),
        not changes(&[(r#""code": "busy""#, r#""code": "full""#)]);
    error_match_added: "errors.busy: response review yes",
        fires changes(&[("[503, 429]", "[503, 429, 502]")]),
        not changes(&[("[503, 429]", r#"[429], "code": "busy"}, {"status": [503]"#)]);
    error_match_removed: "errors.busy: response yes yes",
        fires changes(&[("[503, 429]", "[503]")]),
        not changes(&[(r#""code": "busy""#, r#""code": "full""#)]);
    error_match_changed: "errors.busy: response no yes",
        fires changes(&[(r#""code": "busy""#, r#""code": "full""#)]),
        not changes(&[(r#""code": "busy""#, r#""code": "busy", "operations": ["put"]"#)]);
    error_scope_changed: "errors.gone: response review yes",
        fires changes(&[(r#""gone": {"#, r#""gone": {"per_node": true, "#)]),
        not changes(&[(r#""gone": {"#, r#""gone": {"per_node": false, "#)]);
    reply_reclassified: "errors.down: response no yes",
        fires changes(&[(r#""gone":"#, r#""down": {"class": "unavailable", "match": [{"status": [500]}]}, "gone":"#)]),
        not changes(&[(r#""gone":"#, r#""down": {"class": "ambiguous", "match": [{"status": [500]}]}, "gone":"#)]);
    reply_refined: "errors.down: response review yes",
        fires changes(&[(r#""gone":"#, r#""down": {"class": "unavailable", "match": [{"status": [500], "code": "down"}]}, "gone":"#)]),
        not changes(&[(r#""gone":"#, r#""down": {"class": "conflict", "match": [{"status": [410], "code": "down"}]}, "gone":"#)]);
    operation_error_added: "put errors.gone: response yes yes",
        fires changes(&[(r#"["busy"]"#, r#"["busy", "gone"]"#)]),
        not changes(&[(r#""gone":"#, r#""odd": {"class": "refused", "match": [{"status": [418]}]}, "gone":"#)]);
    operation_error_removed: "put errors.busy: response yes yes",
        fires changes(&[(r#"["busy"]"#, "[]")]),
        not changes(&[(r#""gone": {"class": "refused", "match": [{"status": [410]}]},"#, "")]);
    limit_added: "limits.extra: none yes yes",
        fires changes(&[(r#""spare":"#, r#""extra": {"value": 2}, "spare":"#)]),
        not changes(&[(r#""value": 10"#, r#""value": 9"#)]);
    limit_removed: "limits.spare: none yes no",
        fires changes(&[(r#", "spare": {"value": 1}"#, "")]),
        not changes(&[(r#""spare":"#, r#""extra": {"value": 2}, "spare":"#)]);
    limit_changed: "limits.most: none review yes",
        fires changes(&[(r#""value": 10"#, r#""value": 9"#)]),
        not changes(&[(r#""max": 20"#, r#""max": 21"#)]);
    wording_changed: "In: request yes yes",
        fires changes(&[("An order.", "One order.")]),
        not changes(&[("An order.", "An   order. ")]);
    errors_reordered: "errors: response yes yes",
        fires changes(&[(r#""gone": {"class": "refused", "match": [{"status": [410]}]}, "late": {"class": "refused", "match": [{"status": [408]}]}"#, r#""late": {"class": "refused", "match": [{"status": [408]}]}, "gone": {"class": "refused", "match": [{"status": [410]}]}"#)]),
        not changes(&[(r#""gone":"#, r#""odd": {"class": "refused", "match": [{"status": [418]}]}, "gone":"#)]);
}
