//! Contracts as they lie on disk.

use std::fs;
use std::path::Path;

use whitewater_spec::model::{Dialect, Shape};
use whitewater_spec::sync::NO_DOC;
use whitewater_spec::{builtin, load};

use crate::support::{contract_text, meaning};

const AREA: &str =
    "{\n  \"types\": {\n    \"Größe\": {\"fields\": {\"a\": {\"type\": \"u8\"}}}\n  }\n}";

#[test]
fn a_directory_or_its_manifest_loads_with_exact_spans() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(
        dir.path().join("contract.json"),
        contract_text(r#""areas": ["a.json"]"#),
    )
    .unwrap();
    let mut meanings = Vec::new();
    for text in [
        AREA.to_owned(),
        format!("\u{feff}{}\r\n\r\n", AREA.replace('\n', "\r\n")),
    ] {
        fs::write(dir.path().join("a.json"), &text).unwrap();
        for path in [dir.path().to_owned(), dir.path().join("contract.json")] {
            let contract = load(path).unwrap();
            let def = &contract.types["Größe"];
            assert!(def.place.to_string().ends_with("a.json:3:5"));
            let field = &def.shape.structs()[0].fields[0];
            assert_eq!((field.place.line, field.place.column), (3, 26));
            assert_eq!(&text[field.place.span.clone()], r#""a": {"type": "u8"}"#);
            meanings.push(meaning(&contract));
        }
    }
    meanings.dedup();
    assert_eq!(meanings.len(), 1);
}

#[test]
fn a_name_may_be_defined_in_only_one_file() {
    let dir = tempfile::tempdir().unwrap();
    let manifest = contract_text(r#""areas": ["a.json", "b.json", "a.json"]"#);
    for (name, text) in [
        ("contract.json", &*manifest),
        ("a.json", AREA),
        ("b.json", AREA),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let report = load(dir.path()).unwrap_err().to_string();
    assert!(
        report.contains("b.json:3:5: \"Größe\" is already defined at"),
        "{report}"
    );
    assert!(report.contains("listed twice"), "{report}");
}

#[test]
fn upstreams_folder_loads() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("endpoints.json"), r#"{"endpoints": []}"#).unwrap();
    assert_eq!(load(dir.path()).unwrap().dialect, Dialect::Upstream);
}

#[test]
fn what_cannot_be_read_says_why() {
    let dir = tempfile::tempdir().unwrap();
    let report = |path: &Path| load(path).unwrap_err().to_string();
    assert!(report(dir.path()).contains("neither contract.json nor endpoints.json"));
    let file = dir.path().join("c.json");
    assert!(report(&file).contains("c.json:1:1: cannot read"));
    fs::write(&file, b"\xff\xfe{\0}\0").unwrap();
    assert!(report(&file).contains("save it with the UTF-8 encoding"));
    fs::File::create(&file).unwrap().set_len(1 << 30).unwrap();
    assert!(report(&file).contains("at most 4 MiB"));
}

#[test]
fn the_builtin_contract_is_all_the_files_and_is_documented() {
    let contract = builtin().unwrap();
    assert_eq!(
        contract.files.len(),
        whitewater_spec::BUILTIN_FILES.len(),
        "a file is not in \"areas\""
    );
    let fields = contract.structs().flat_map(|object| &object.fields);
    let fields = fields.chain(contract.operations.values().flat_map(|op| op.inputs()));
    let mut docs: Vec<_> = fields.map(|field| (&field.doc, &field.place)).collect();
    docs.extend(
        contract
            .operations
            .values()
            .map(|item| (&item.doc, &item.place)),
    );
    docs.extend(
        contract
            .errors
            .values()
            .map(|item| (&item.doc, &item.place)),
    );
    docs.extend(
        contract
            .limits
            .values()
            .map(|item| (&item.doc, &item.place)),
    );
    for def in contract.types.values() {
        docs.push((&def.doc, &def.place));
        match &def.shape {
            Shape::Enum(values) => docs.extend(values.iter().map(|item| (&item.doc, &item.place))),
            Shape::Union(union) => {
                docs.extend(union.variants.iter().map(|item| (&item.doc, &item.place)))
            }
            Shape::Struct(_) | Shape::Alias(_) => {}
        }
    }
    for (doc, place) in docs {
        assert!(!["", NO_DOC].contains(&doc.trim()), "{place} has no doc");
    }
}

#[test]
fn the_schema_lists_the_words_of_the_model() {
    use whitewater_spec::model::{Auth, Enforcement, ErrorClass, Method, Mint, Safety};

    let schema: serde_json::Value = serde_json::from_str(whitewater_spec::SCHEMA).unwrap();
    macro_rules! check {
        ($($name:ident)*) => {$(
            let words = serde_json::Value::from_iter($name::WORDS.iter().map(|(word, _)| *word));
            assert_eq!(schema["$defs"][stringify!($name)]["enum"], words);
        )*};
    }
    check!(Auth Enforcement ErrorClass Method Mint Safety);
}

#[test]
fn an_extension_takes_what_it_uses_and_lends_no_bare_status() {
    let contract = crate::support::parse(
        r#""extends": "whitewater", "operations": {"peek": {
          "method": "POST", "path": "/peek", "auth": "read", "max_body_bytes": "max_body_bytes",
          "request": {"include": ["RoleResource"]}, "response": "list<Record>",
          "resend": {"safe": "never", "why": "w"}, "errors": ["not_found", "not_configured"]}}"#,
    )
    .unwrap();
    let types = ["Record", "RecordSource", "ResourceStatus", "RoleResource"];
    assert_eq!(Vec::from_iter(contract.types.keys()), types);
    assert_eq!(contract.operations["peek"].inputs().count(), 4);
    let covered = |name: &str| {
        Vec::from_iter(
            contract.errors[name]
                .rules
                .iter()
                .map(|rule| rule.covers("peek")),
        )
    };
    let expected = [vec![true], vec![false], vec![true, false]];
    assert_eq!(
        ["not_found", "already_exists", "not_configured"].map(covered),
        expected
    );
}
