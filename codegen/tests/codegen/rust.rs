//! The text of the generated Rust. The crate in `tests/generated` compiles and runs it.

use quote::ToTokens;
use syn::{ImplItem, Item};
use whitewater_codegen::rust;

const SAMPLE: &str = r#"{
  "format": 1, "name": "sample", "version": "1.0.0", "protocol_major": 1,
  "limits": {"max_tags": {"value": 4, "doc": "The most tags on a note."}},
  "types": {"Place": {"doc": "Where a note goes.", "tag": "kind", "variants": {
    "top": {"doc": "Before all others."},
    "after": {"doc": "After another.", "fields": {"cursor": {"type": "cursor", "doc": "The other."}}}
  }}},
  "operations": {"note.add": {
    "doc": "Adds a note.", "method": "POST", "path": "/notes", "auth": "write",
    "request": {"fields": {
      "id": {"type": "uuid", "mint": "id", "optional": true, "doc": "Names the note."},
      "tags": {"type": "list<name>", "bounds": {"max": "max_tags", "server": "refuses"}, "doc": "Its tags."},
      "place": {"type": "Place", "default": {"kind": "top"}, "doc": "Its place.", "older_servers": "They append."}
    }},
    "response": "cursor",
    "resend": {"safe": "with_fields", "fields": ["id"], "why": "An id is stored once."}, "errors": ["full"]
  }},
  "errors": {"full": {"doc": "There is no room.", "class": "refused", "match": [{"status": [400], "text": "no room"}]}}
}"#;

#[test]
fn a_small_contract_in_full() {
    insta::assert_snapshot!(rust(
        &whitewater_spec::parse("sample.json", SAMPLE).unwrap()
    ));
}

#[test]
fn the_docs_give_an_operations_errors_and_an_errors_status_and_class() {
    let code = rust(&whitewater_spec::parse("sample.json", SAMPLE).unwrap());
    assert!(code.contains("/// - [`ErrorCode::Full`]: HTTP 400, class `refused`.\n"));
    assert!(code.contains("/// HTTP 400, class `refused`.\n        Full,"));
}

#[test]
fn output_is_deterministic() {
    let [first, second] = [(); 2].map(|()| rust(&whitewater_spec::builtin().unwrap()));
    assert!(first == second);
}

/// Tokens on one line, as a person would space them.
fn text(tokens: impl ToTokens) -> String {
    let spaced = tokens.to_token_stream().to_string();
    let tight = [
        (" :: ", "::"),
        (" < ", "<"),
        (" >", ">"),
        (" ,", ","),
        (" :", ":"),
        (" (", "("),
        ("& ", "&"),
        (",)", ")"),
        ("rt::", ""),
    ];
    tight
        .iter()
        .fold(spaced, |text, (from, to)| text.replace(from, to))
}

/// One line for each thing that a program can name, without docs and bodies.
fn api(items: &[Item], lines: &mut Vec<String>) {
    for item in items {
        match item {
            Item::Mod(module) => api(&module.content.as_ref().unwrap().1, lines),
            Item::Const(item) if matches!(item.vis, syn::Visibility::Inherited) => {}
            Item::Const(item) => lines.push(format!("const {}: {}", item.ident, text(&item.ty))),
            Item::Type(item) => lines.push(format!("type {} = {}", item.ident, text(&item.ty))),
            Item::Fn(item) => lines.push(text(&item.sig)),
            Item::Struct(item) => {
                lines.push(format!("struct {}", item.ident));
                lines.extend(
                    item.fields
                        .iter()
                        .map(|f| format!("  {}: {}", text(&f.ident), text(&f.ty))),
                );
            }
            Item::Enum(item) => {
                lines.push(format!("enum {}", item.ident));
                lines.extend(
                    item.variants
                        .iter()
                        .map(|v| format!("  {}{}", v.ident, text(&v.fields))),
                );
            }
            Item::Impl(block) => lines.extend(block.items.iter().filter_map(|item| match item {
                ImplItem::Fn(method) if block.trait_.is_none() => {
                    Some(format!("  {}", text(&method.sig)))
                }
                ImplItem::Type(alias) => {
                    Some(format!("  type {} = {}", alias.ident, text(&alias.ty)))
                }
                _ => None,
            })),
            _ => {}
        }
    }
}

#[test]
fn the_api_of_the_builtin_contract() {
    let file = syn::parse_file(&rust(&whitewater_spec::builtin().unwrap())).unwrap();
    let mut lines = Vec::new();
    api(&file.items, &mut lines);
    insta::assert_snapshot!(lines.join("\n"));
}
