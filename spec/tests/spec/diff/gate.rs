//! Which findings fail a build.

use serde_json::{Value, json};
use whitewater_spec::Mistakes;
use whitewater_spec::diff::{Acceptance, Diff, FailOn, Format};

use super::changes;

fn failing(changes: &Diff) -> String {
    let words = FailOn::WORDS
        .iter()
        .filter(|(_, kind)| changes.fails(*kind));
    Vec::from_iter(words.map(|(word, _)| *word)).join(" ")
}

fn load(entries: Value) -> Result<Vec<Acceptance>, Mistakes> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!("\u{feff}{:#}\n", json!({"format": 1, "accepted": entries}));
    std::fs::write(&file, text.replace('\n', "\r\n")).unwrap();
    Acceptance::load(&file)
}

#[test]
fn wire_and_source_breaks_fail_apart() {
    for (edit, expected) in [
        ((r#""/get""#, r#""/fetch""#), "wire breaking review any"),
        ((r#""ping":"#, r#""pong":"#), "source breaking review any"),
        ((r#""max": 20"#, r#""max": 19"#), "review any"),
        (("An order.", "One order."), "any"),
    ] {
        assert_eq!(failing(&changes(&[edit])), expected);
    }
}

#[test]
fn an_acceptance_covers_one_change_and_no_later_one() {
    let accepted = load(json!([{"rule": "path-changed", "subject": "get", "now": "/fetch", "reason": "Nobody calls it."}])).unwrap();
    let mut first = changes(&[(r#""/get""#, r#""/fetch""#)]);
    assert_eq!(
        (first.accept(&accepted).len(), failing(&first)),
        (0, String::new())
    );
    let report = first.report(Format::Text);
    assert!(
        report.contains("accepted: Nobody calls it.")
            && report.ends_with("1 accepted. Version bump: major.\n"),
        "{report}"
    );

    let mut second = changes(&[(r#""/get""#, r#""/read""#)]);
    assert_eq!(second.accept(&accepted).len(), 1);
    assert!(second.fails(FailOn::Wire));
}

#[test]
fn an_acceptance_needs_a_known_rule_and_a_reason() {
    for (entry, problem) in [
        (
            json!({"rule": "path-change", "subject": "get", "reason": "r"}),
            "did you mean \"path-changed\"",
        ),
        (
            json!({"rule": "path-changed", "subject": "get", "reason": " "}),
            "no reason",
        ),
        (
            json!({"rule": "path-changed", "subject": "get"}),
            "needs \"reason\"",
        ),
    ] {
        let report = load(json!([entry])).unwrap_err().to_string();
        assert!(report.contains(problem), "{report}");
    }
}
