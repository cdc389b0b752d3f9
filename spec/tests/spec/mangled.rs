//! Cut and altered files give a contract or mistakes with true places, and never a panic.

use crate::support::{contract_text, upstream_files};

const SECTIONS: &str = r#"
  "limits": {"most": {"value": 9}},
  "types": {
    "É": {"fields": {"n": {"type": "u8", "default": 1, "bounds": {"max": "most", "server": "refuses"}}, "u": {"type": "list<U>"}}},
    "U": {"tag": "kind", "variants": {"a": {"include": ["É"], "returns": "M"}, "b": {}}},
    "M": {"type": "map<name, É>"}
  },
  "operations": {"o": {"method": "POST", "path": "/o", "auth": "read", "request": {"include": ["É"]}, "response": "U",
    "errors": ["e"], "resend": {"safe": "with_fields", "fields": ["u[]"], "why": "w"}}},
  "errors": {"e": {"class": "refused", "match": [{"status": [400], "operations": ["o*"]}]}}"#;

/// Whether the text is a contract.
fn load_and_verify_places(text: &str) -> bool {
    let Err(mistakes) = whitewater_spec::parse("t.json", text) else {
        return true;
    };
    assert!(!mistakes.0.is_empty());
    for mistake in &mistakes.0 {
        let (place, before) = (&mistake.place, &text[..mistake.place.span.start]);
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        assert_eq!(
            (place.line, place.column),
            (before.split('\n').count(), column),
            "{text}"
        );
        assert!(text.get(place.span.clone()).is_some() && !mistake.fix.is_empty());
    }
    false
}

/// Replaces, swaps or garbles a few of the strings of `text`, which mostly leaves it JSON.
fn alter(text: &str, random: &mut fastrand::Rng) -> String {
    let mut parts: Vec<String> = text.split('"').map(str::to_owned).collect();
    for _ in 0..random.usize(1..4) {
        let [at, other] = [(); 2].map(|()| random.usize(..parts.len() / 2) * 2 + 1);
        match random.u8(..4) {
            0 => parts[at] = parts[other].clone(),
            1 => parts.swap(at, other),
            2 => parts[at] = parts[at].chars().filter(|_| random.u8(..8) > 0).collect(),
            _ => parts[at].push_str(
                random
                    .choice(["[]", "?", "|", " (", ")", ">", ".", "*", "é", "\""])
                    .unwrap(),
            ),
        }
    }
    parts.join("\"")
}

fn assert_survives_alteration(text: &str, runs: usize) {
    assert!(load_and_verify_places(text));
    let mut random = fastrand::Rng::with_seed(7);
    let accepted = (0..runs)
        .filter(|_| load_and_verify_places(&alter(text, &mut random)))
        .count();
    assert!(
        0 < accepted && accepted < runs,
        "{accepted} of {runs} were accepted"
    );
}

#[test]
fn a_cut_contract_is_never_accepted() {
    let text = contract_text(SECTIONS);
    for (end, _) in text.char_indices() {
        assert!(!load_and_verify_places(&text[..end]));
    }
}

#[test]
fn an_altered_contract() {
    assert_survives_alteration(&contract_text(SECTIONS), 1500);
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn an_altered_upstream_file() {
    let [.., newest] = upstream_files();
    assert_survives_alteration(&std::fs::read_to_string(newest).unwrap(), 150);
}
