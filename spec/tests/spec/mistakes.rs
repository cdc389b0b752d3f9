//! Each mistake is reported once, at its place, with a fix. A `»` marks where one is expected.

use whitewater_spec::Mistake;

use crate::support::{contract_text, parse};

/// Asserts that the mistakes of `marked` are at its marks, and say what `expected` does.
#[track_caller]
fn assert_file(marked: &str, expected: &[(&str, &str)]) {
    let mut places = Vec::new();
    for (index, line) in marked.lines().enumerate() {
        let mut column = 1;
        for part in line
            .split_inclusive('»')
            .filter_map(|part| part.strip_suffix('»'))
        {
            column += part.chars().count();
            places.push(format!("t.json:{}:{column}", index + 1));
        }
    }
    let found = whitewater_spec::parse("t.json", &marked.replace('»', "")).unwrap_err();
    let found_places: Vec<_> = found.0.iter().map(|m| m.place.to_string()).collect();
    assert_eq!(found_places, places, "{marked}\n{found}");
    assert_eq!(expected.len(), places.len());
    for (Mistake { problem, fix, .. }, (in_problem, in_fix)) in found.0.iter().zip(expected) {
        assert!(
            problem.contains(in_problem) && fix.contains(in_fix),
            "{found}"
        );
    }
}

#[track_caller]
fn assert_one(sections: &str, problem: &str, fix: &str) {
    assert_file(&contract_text(sections), &[(problem, fix)]);
}

#[track_caller]
fn assert_types(types: &str, problem: &str, fix: &str) {
    assert_one(&format!(r#""types": {{{types}}}"#), problem, fix);
}

#[track_caller]
fn assert_field(field: &str, problem: &str, fix: &str) {
    assert_types(&format!(r#""T": {{"fields": {{{field}}}}}"#), problem, fix);
}

const OPERATION: &str = r#""method": "POST", "path": "/a", "auth": "read", "response": "json", "resend": {"safe": "never", "why": "w"}"#;

/// Checks an operation in which `from` has become `to`. A mark alone points at the operation's id.
#[track_caller]
fn assert_operation((from, to): (&str, &str), problem: &str, fix: &str) {
    let mark = if to.contains('»') { "" } else { "»" };
    let operation = OPERATION.replacen(from, to, 1);
    assert_one(
        &format!(r#""operations": {{{mark}"a": {{{operation}}}}}"#),
        problem,
        fix,
    );
}

#[test]
fn all_mistakes_come_at_once_and_in_order() {
    let text = r#"{
  "format": 1, "name": "é", "version": »"1.0", "protocol_major": 1,
  "types": {
    "Page": {"fields": {
      "items": {"type": »"list<Itme>"},
      »"size": {"type": "u8", "default": 300},
      "more": {"type": "bool", »"optinal": true}
    }},
    "Item": {"values": {"a": "", »"a": ""}}
  }
}"#;
    let expected = [
        ("semantic version", "1.0.0"),
        ("unknown type \"Itme\"", "did you mean \"Item\"?"),
        ("cannot have the default 300", "a default is"),
        ("unknown key", "did you mean \"optional\"?"),
        ("already defined at t.json:9:25", "remove or rename"),
    ];
    assert_file(text, &expected);
    assert_file(&text.replace('\n', "\r\n"), &expected);
}

#[test]
fn a_mistake_prints_its_place_and_its_fix() {
    let mistakes = parse(r#""types": {"T": {"type": "strng"}}"#).unwrap_err();
    let expected = "t.json:1:93: unknown type \"strng\"\n  fix: did you mean \"string\"?";
    assert_eq!(mistakes.to_string(), expected);
}

#[test]
fn json_syntax() {
    assert_file(
        "{\n  \"é\": 1,\n»}",
        &[("trailing comma", "remove the comma")],
    );
    assert_file("{\n  »// note\n}", &[("not valid JSON", "comment")]);
    assert_file("{\"é\": 1 »\"b\": 2}", &[("expected `,`", "commas")]);
    assert_file("{\"a\": »[", &[("EOF", "cut short")]);
    assert_file("»", &[("EOF", "empty")]);
}

#[test]
fn the_manifest() {
    assert_file("»[]", &[("neither a contract", "\"format\": 1")]);
    assert_file(r#"{"format": »2}"#, &[("format 2", "release")]);
    assert_file(
        r#"»{"format": 1, "name": "t", "version": "1.0.0"}"#,
        &[("needs \"protocol_major\"", "add")],
    );
    assert_one(r#"»"colour": 1"#, "unknown key", "may have: $schema");
    assert_one(
        r#""doc": »7"#,
        "expected a string, and found 7",
        "write a string",
    );
    assert_one(r#""types": »[]"#, "found an array", "an object");
    assert_one(r#""areas": [»"../a.json"]"#, "outside", "move the file");
    assert_one(r#""areas": [»"/a.json"]"#, "outside", "move the file");
    // The missing file may define the type, so that is not reported as well.
    assert_one(
        r#""areas": [»"a.json"], "types": {"T": {"type": "U"}}"#,
        "cannot read",
        "check the path",
    );
}

#[test]
fn limits() {
    assert_one(
        r#""limits": {"a": {"value": »-1}}"#,
        "whole number",
        "write",
    );
    assert_one(
        r#""limits": {»"a": {"value": 4294967296}}"#,
        "32-bit",
        "bounds",
    );
    let misspelt = r#""limits": {"most": {"value": 1}}, "types": {"T": {"fields": {"a": {"type": "u8", "bounds": {"max": »"mots", "server": "clamps"}}}}}"#;
    assert_one(misspelt, "unknown limit", "\"most\"");
}

#[test]
fn type_expressions() {
    for (text, why) in [
        ("list<u8", "`>`"),
        ("map<u8, u8>", "key"),
        ("map<string>", "key type"),
        ("set<u8>", "only"),
        ("", "one type"),
        ("list<u8, u8>", "one type"),
    ] {
        assert_field(&format!(r#""a": {{"type": »"{text}"}}"#), why, "list<T>");
    }
    let deep = format!("{}u8{}", "list<".repeat(9), ">".repeat(9));
    assert_field(
        &format!(r#""a": {{"type": »"{deep}", "default": []}}"#),
        "more than 8",
        "list<T>",
    );
}

#[test]
fn fields() {
    assert_field(r#""a": »"u8""#, "a field as an object", "write");
    assert_field(r#""a": »{}"#, "needs \"type\"", "add");
    assert_field(r#""a": {»"tpye": "u8"}"#, "unknown key", "\"type\"");
    assert_field(
        r#""a": {"type": "u8", "optional": »"yes"}"#,
        "true or false",
        "write",
    );
    assert_field(
        r#""a": {"type": "uuid", "mint": »"uuid"}"#,
        "unknown mint",
        "id, now",
    );
    assert_field(
        r#"»"a": {"type": "string", "mint": "id"}"#,
        "cannot fill",
        "fills a uuid",
    );
    assert_field(
        r#"»"a": {"type": "nanos_number", "mint": "now", "default": 0}"#,
        "both",
        "keep one",
    );
    for (ty, default) in [
        ("u8", "-1"),
        ("u64", "1.5"),
        ("bool", "null"),
        ("list<u8>", "[1]"),
        ("nanos_string", "\"x\""),
        ("name", "\"a\""),
        ("T", "{}"),
    ] {
        let field = format!(r#"»"a": {{"type": "{ty}", "default": {default}}}"#);
        assert_field(&field, "cannot have the default", "optional");
    }
}

#[test]
fn bounds() {
    let field =
        |ty, rest| format!(r#"»"a": {{"type": "{ty}", "bounds": {{"server": "refuses", {rest}}}"#);
    assert_field(
        &field("bool", r#""max": 1}"#),
        "no value or length",
        "remove",
    );
    assert_field(&field("u8", r#""max": 256}"#), "no u8 can reach", "change");
    assert_field(
        &field("string", r#""min": -1}"#),
        "no string can reach",
        "change",
    );
    assert_field(
        &field("u8", r#""min": 2, "max": 1}"#),
        "above its max",
        "swap",
    );
    assert_field(
        &field("u8", r#""min": 2}, "default": 1"#),
        "outside its bounds",
        "change",
    );
    assert_field(
        r#""a": {"type": "u8", "bounds": »{"max": 1}}"#,
        "needs \"server\"",
        "add",
    );
    assert_field(
        r#""a": {"type": "u8", "bounds": {"max": »1.5, "server": "clamps"}}"#,
        "whole number",
        "limit",
    );
}

#[test]
fn types() {
    assert_types(
        r#"»"uuid": {"fields": {}}"#,
        "cannot be the name",
        "PascalCase",
    );
    assert_types(r#""T": »{"doc": "d"}"#, "needs \"fields\"", "add");
    assert_types(
        r#""T": {"values": {}, »"fields": {}}"#,
        "unknown key",
        "an enum may have",
    );
    assert_types(r#""T": »{"variants": {}}"#, "needs \"tag\"", "add");
    assert_types(r#"»"T": {"type": "list<T>"}"#, "back to itself", "struct");
    assert_types(
        r#""T": {"tag": "k", "variants": {"a": {"type": »"u8"}}}"#,
        "tagged by",
        "null",
    );
    assert_types(
        r#""T": {"tag": null, "variants": {"a": {"type": »"u8", "returns": "u8"}}}"#,
        "cannot have",
        "keep one",
    );
    assert_types(
        r#""T": {"tag": "k", "variants": {"a": {"fields": {»"k": {"type": "u8"}}}}}"#,
        "union's tag",
        "remove",
    );
}

#[test]
fn includes() {
    let base = r#""B": {"fields": {"a": {"type": "u8"}}}"#;
    assert_types(
        r#""T": {"include": [»"Gone"]}"#,
        "unknown type",
        "define it",
    );
    assert_types(r#""T": {"include": [»"T"]}"#, "includes itself", "remove");
    assert_types(
        r#""E": {"values": {}}, "T": {"include": [»"E"]}"#,
        "not a struct",
        "field",
    );
    assert_types(
        r#""R": {"rest": "u8"}, "T": {"include": [»"R"]}"#,
        "has \"rest\"",
        "move",
    );
    assert_types(
        &format!(r#"{base}, "T": »{{"include": ["B", "B"]}}"#),
        "included twice",
        "remove",
    );
    let again =
        format!(r#"{base}, "T": {{"include": ["B"], "fields": {{»"a": {{"type": "u8"}}}}}}"#);
    assert_types(&again, "already defined", "rename");
    assert_types(
        r#""B": {"fields": {»"a": {"type": "u8", "mint": "id"}}}, "T": {"include": ["B"]}"#,
        "cannot fill",
        "uuid",
    );
}

#[test]
fn names_that_collide_in_rust() {
    assert_types(
        r#""AB": {"fields": {}}, "FooBar": {"fields": {}}, »"foo_bar": {"fields": {}}"#,
        "`FooBar`",
        "rename",
    );
    assert_types(
        r#""U": {"tag": "k", "variants": {"a": {"fields": {}}}}, »"UA": {"fields": {}}"#,
        "`UA`",
        "rename",
    );
    let sections = format!(
        r#""operations": {{"get.all": {{{OPERATION}}}}}, "types": {{»"GetAll": {{"fields": {{}}}}}}"#
    );
    assert_one(&sections, "`GetAll`", "rename");
}

#[test]
fn operations() {
    let adding = |text: &str| format!("{text}, \"method\"");
    assert_operation(("\"POST\"", "»\"post\""), "unknown method", "\"POST\"");
    assert_operation(("\"read\"", "»\"root\""), "unknown auth", "none, read");
    for path in [
        "a", "/a?b=1", "/a/{id", "/a/:id", "/a/../b", "//host", "/a b",
    ] {
        assert_operation(("/a", path), "not a plain path", "query");
    }
    assert_operation(
        ("\"POST\"", r#""GET", "request": {}"#),
        "no request body",
        "POST",
    );
    assert_operation(
        ("\"method\"", &adding(r#""max_body_bytes": -1"#)),
        "cannot be -1",
        "size",
    );
    assert_operation(
        ("\"method\"", &adding(r#""frames": {"request": "a/b\r\n"}"#)),
        "media type",
        "such as",
    );
    assert_operation(
        ("\"method\"", &adding(r#""errors": [»"gone"]"#)),
        "unknown error",
        "define it",
    );
    assert_operation(
        (
            "\"method\"",
            &adding(r#""query": {»"q": {"type": "list<list<u8>>"}}"#),
        ),
        "query parameter",
        "use text",
    );
    assert_operation(
        (
            "\"method\"",
            &adding(r#""query": {»"q": {"type": "u8", "nullable": true}}"#),
        ),
        "null",
        "optional",
    );
    let both = r#""query": {"q": {"type": "u8"}}, "request": {"fields": {»"q": {"type": "u8"}}}"#;
    assert_operation(("\"method\"", &adding(both)), "already defined", "rename");
    assert_operation(
        (r#"{"safe": "never""#, r#"»{"safe": "with_fields""#),
        "go together",
        "list the fields",
    );
    assert_operation(
        ("\"never\"", r#""with_fields", "fields": [»"id"]"#),
        "unknown field",
        "records[]",
    );
    assert_one(
        &format!(r#""operations": {{"a": {{{OPERATION}}}, »"b": {{{OPERATION}}}}}"#),
        "already the route",
        "merge",
    );
}

#[test]
fn parameters() {
    let with = |path: &str, keys: &str| format!(r#""{path}", {keys}"#);
    assert_operation(
        ("/a", "/a/{id}"),
        "not among its parameters",
        "path_parameters",
    );
    for (path, keys, problem) in [
        (
            "/a",
            r#""path_parameters": {»"id": {"type": "u8"}}"#,
            "is not in the path",
        ),
        (
            "/{id}",
            r#""path_parameters": {»"id": {"type": "u8", "optional": true}}"#,
            "cannot be absent",
        ),
        (
            "/{id}",
            r#""path_parameters": {»"id": {"type": "list<u8>"}}"#,
            "cannot be of type",
        ),
        (
            "/a",
            r#""headers": {»"a b": {"type": "u8"}}"#,
            "cannot be set",
        ),
        (
            "/a",
            r#""headers": {»"Host": {"type": "string"}}"#,
            "cannot be set",
        ),
        (
            "/a",
            r#""headers": {»"authorization": {"type": "string"}}"#,
            "API key",
        ),
        (
            "/a",
            r#""headers": {"A": {"type": "u8"}, »"a": {"type": "u8"}}"#,
            "only in case",
        ),
        ("/a", r#""request": »"empty""#, "whole response"),
    ] {
        assert_operation(("\"/a\"", &with(path, keys)), problem, "");
    }
    assert_operation(
        ("\"json\"", "»\"list<empty>\""),
        "whole response",
        "content",
    );
}

#[test]
fn rust_names_and_nulls() {
    assert_field(
        r#"»"a": {"type": "u8", "rust": "x; y"}"#,
        "cannot be its Rust name",
        "snake_case",
    );
    assert_types(
        r#""T": {"values": {»"<": {"rust": "Unknown"}}}"#,
        "cannot be its Rust name",
        "PascalCase",
    );
    assert_types(
        r#""T": {"tag": "k", "variants": {»"a": {"rust": "B"}, "b": {"rust": "B"}}}"#,
        "cannot be its Rust name",
        "in use",
    );
    assert_field(
        r#"»"a": {"type": "u8", "nullable": true, "keep_null": true}"#,
        "no null to keep",
        "optional",
    );
}

#[test]
fn the_service() {
    assert_one(
        r#""error_body": {"text": »"message"}"#,
        "JSON Pointer",
        "/error/message",
    );
    for key in [
        r#"{"header": "a b"}"#,
        r#"{"header": "a", "prefix": "\n"}"#,
        r#"{"header": "a", "query": "b"}"#,
    ] {
        assert_one(
            &format!(r#""api_key": »{key}"#),
            "where the key goes",
            "header",
        );
    }
    assert_one(
        r#""extends": »"kafka", "types": {"T": {"type": "Record"}}"#,
        "unknown contract",
        "whitewater",
    );
    assert_one(
        r#""extends": "whitewater", "types": {»"Record": {"fields": {}}}"#,
        "already defined at spec/",
        "rename",
    );
}

#[test]
fn errors() {
    let error =
        |rules: &str| format!(r#""errors": {{"e": {{"class": "refused", "match": {rules}}}}}"#);
    assert_one(
        r#""errors": {"e": {"class": »"fatal", "match": [{"status": [400]}]}}"#,
        "unknown class",
        "refused",
    );
    assert_one(&error("»[]"), "a way to recognise", "add a rule");
    assert_one(
        &error(r#"[{"status": [»200]}]"#),
        "HTTP status",
        "300 to 599",
    );
    assert_one(
        &error(r#"[{"status": [400], "operations": [»"x.*"]}]"#),
        "unknown operation",
        "followed by *",
    );
    assert_one(
        &error(r#"[{"status": [400, 409]}, »{"status": [409], "text": "t"}]"#),
        "never match",
        "narrower",
    );
    assert!(
        parse(&error(
            r#"[{"status": [400]}, {"status": [400, 409], "text": "t"}]"#
        ))
        .is_ok()
    );
}

#[test]
fn sizes_and_nesting() {
    let list = |count: usize, item: &dyn Fn(usize) -> String| {
        (0..count).map(item).collect::<Vec<_>>().join(",")
    };
    let only_problem = |sections: String| {
        let mistakes = parse(&sections).unwrap_err();
        assert_eq!(mistakes.0.len(), 1, "{mistakes}");
        mistakes.0[0].problem.clone()
    };
    let chain = |length| {
        let link = |i| {
            format!(
                r#""T{i}": {{"fields": {{"next": {{"type": "T{}"}}}}}}"#,
                i + 1
            )
        };
        format!(
            r#""types": {{{}, "T{length}": {{"values": {{}}}}}}"#,
            list(length, &link)
        )
    };
    assert!(parse(&chain(31)).is_ok());
    assert!(only_problem(chain(32)).contains("more than 32 types"));
    assert!(only_problem(chain(10_000)).contains("more than 32 types"));

    let wide = |count| {
        format!(
            r#""T": {{"fields": {{{}}}}}"#,
            list(count, &|i| format!(r#""f{i}": {{"type": "u8"}}"#))
        )
    };
    assert!(only_problem(format!(r#""types": {{{}}}"#, wide(257))).contains("257 fields"));
    let copies = list(300, &|i| format!(r#""C{i}": {{"include": ["T"]}}"#));
    assert!(
        only_problem(format!(r#""types": {{{}, {copies}}}"#, wide(256)))
            .contains("at most 50000 fields")
    );

    let nested = |depth| format!(r#""doc": {}{}"#, "[".repeat(depth), "]".repeat(depth));
    assert!(only_problem(nested(40)).contains("more than 32 levels"));
    assert!(only_problem(nested(100_000)).contains("recursion limit"));
    assert!(only_problem(format!(r#""doc": "{}""#, "x".repeat(4 << 20))).contains("at most 4 MiB"));
}
