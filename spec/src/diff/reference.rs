//! Writes the reference page of the rules.

use super::rules::{RULES, Rule, Source, Wire};

const INTRODUCTION: &str = "\
# Diff rules

`ww spec diff OLD NEW` reports each change under one of these rules. An id is never changed or reused.
[Spec bumps](spec-bumps.md) explains how to read a report.

- **Works** says whether a program built on OLD still works against a NEW server. Where it depends on the
  direction, the verdict for a request comes first and that for a response second. A type that travels both ways
  gets the graver one. *If refused* is a break when the server refuses what it does not expect (a strict struct,
  bounds that refuse), and is for review when the server ignores or clamps it.
- **Compiles** says whether that program still compiles once regenerated. *Depends* is a no when the field's
  Rust type changes, or when the constructor of a type that is sent changes its arguments. A changed constructor
  of a type that is only received is reported and is no break, since only a mock calls it.
- **Old servers** says what a program built on NEW meets on an OLD server.

| Rule | Change | Works | Compiles | Old servers | Advice |
|---|---|---|---|---|---|
";

/// The reference of every rule, in Markdown.
pub fn reference() -> String {
    INTRODUCTION.to_owned() + &RULES.iter().map(row).collect::<String>()
}

fn row(rule: &Rule) -> String {
    let word = |cell| match cell {
        Wire::Note => "yes (a note)",
        Wire::Works => "yes",
        Wire::Review => "review",
        Wire::BreaksIfRefused => "**no** if refused",
        Wire::Breaks => "**no**",
    };
    let works = match rule.always.map_or(rule.wire, |cell| [cell; 2]).map(word) {
        [request, response] if request == response => request.to_owned(),
        both => both.join(" / "),
    };
    let compiles = match rule.source {
        Source::Compiles => "yes",
        Source::Depends => "depends",
        Source::Fails => "**no**",
    };
    let old_servers = match rule.old_servers {
        [Some(request), Some(response)] => format!("Request: {request} Response: {response}"),
        [request, response] => request.or(response).unwrap_or_default().to_owned(),
    };
    let Rule {
        id,
        summary,
        advice,
        ..
    } = rule;
    format!("| `{id}` | {summary} | {works} | {compiles} | {old_servers} | {advice} |\n")
}
