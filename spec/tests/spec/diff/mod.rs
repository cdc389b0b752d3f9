//! Comparing contracts.

mod behaviour;
mod gate;
mod reports;
mod rules;
mod structure;
mod upstream;
mod version;

use whitewater_spec::diff::{Diff, Finding, diff};
use whitewater_spec::{Contract, parse};

const BASE: &str = include_str!("base.json");

/// The base contract, with each text replaced by its partner.
fn edited(edits: &[(&str, &str)]) -> Contract {
    let text = edits.iter().fold(BASE.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "the contract has no {from}");
        text.replace(from, to)
    });
    parse("new.json", &text).unwrap()
}

fn changes(edits: &[(&str, &str)]) -> Diff {
    diff(&parse("old.json", BASE).unwrap(), &edited(edits))
}

/// The subject, the direction, whether it works, and whether it compiles.
fn verdict(found: &Finding) -> String {
    format!(
        "{}: {} {} {}",
        found.subject, found.direction, found.works, found.compiles
    )
}

fn listing(changes: &Diff) -> Vec<String> {
    changes
        .all()
        .map(|found| format!("{} {}", found.rule.id, verdict(found)))
        .collect()
}

/// A file in the style of upstream's, with one endpoint that has these keys.
fn upstream_style(keys: &str) -> Contract {
    let text =
        format!(r#"{{"endpoints": [{{"op": "put", "method": "POST", "path": "/put", {keys}}}]}}"#);
    parse("endpoints.json", &text).unwrap()
}
