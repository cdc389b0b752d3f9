//! The four forms of a report.

use serde_json::Value;
use whitewater_spec::diff::{Diff, Format, diff};
use whitewater_spec::markdown::code;

use super::{BASE, changes, edited};

fn one_of_each_level() -> Diff {
    changes(&[
        (r#""/get""#, r#""/fetch""#),
        (r#""max": 20"#, r#""max": 19"#),
        (r#""out_opt""#, r#""x": {"type": "u8"}, "out_opt""#),
        ("An order.", "One order."),
    ])
}

#[test]
fn each_form_is_stable() {
    for (word, format) in Format::WORDS {
        insta::assert_snapshot!(*word, one_of_each_level().report(*format));
    }
}

#[test]
fn a_contracts_text_stays_text() {
    let name = "a\n::error::b\r\u{1b}[2J`` @team <img> [x](y) 100% \u{202e}";
    let field = format!(r#"{}: {{"type": "u8"}}, "out_opt""#, Value::from(name));
    let old = whitewater_spec::parse("old.json", BASE).unwrap();
    let mut new = edited(&[(r#""out_opt""#, &field)]);
    let whitewater_spec::model::Shape::Struct(out) = &mut new.types["Out"].shape else {
        panic!()
    };
    out.fields
        .iter_mut()
        .for_each(|field| field.place.file = "a,b:c\n.json".into());
    let report = |format| diff(&old, &new).report(format);

    let shown = r"Out.a\n::error::b\r\u{1b}[2J`` @team <img> [x](y) 100% \u{202e}";
    assert!(
        report(Format::Text).starts_with(&format!("compatible[required-field-added] {shown}: "))
    );
    assert!(report(Format::Markdown).contains(&format!("\n- ```{shown}```: ")));
    let annotations = report(Format::Github);
    assert!(
        annotations.starts_with("::notice file=a%2Cb%3Ac%0A.json,line=18,"),
        "{annotations}"
    );
    assert!(annotations.contains("100%25 ") && annotations.lines().count() == 2);
    let json: Value = serde_json::from_str(&report(Format::Json)).unwrap();
    assert_eq!(json["findings"][0]["subject"], format!("Out.{name}"));
}

#[test]
fn a_code_span_cannot_be_closed_from_inside() {
    assert_eq!(
        ["a", "a`b", "`a", " a", ""].map(code),
        ["`a`", "``a`b``", "`` `a ``", "`  a `", "`\"\"`"]
    );
}
