//! The real versions of upstream's file.

use whitewater_spec::diff::{Diff, Level, diff};
use whitewater_spec::{load, parse};

use super::{listing, upstream_style};
use crate::support::upstream_files;

fn between(from: usize, to: usize) -> Diff {
    let [old, new] = [from, to].map(|number| load(&upstream_files()[number - 1]).unwrap());
    diff(&old, &new)
}

/// The findings, but for the types and errors that come with new operations and fields.
fn substance(changes: &Diff) -> Vec<String> {
    let own = changes
        .findings
        .iter()
        .filter(|found| !matches!(found.rule.id, "type-added" | "error-added"));
    own.map(|found| format!("{} {}", found.rule.id, found.subject))
        .collect()
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn the_first_bump_only_adds() {
    let changes = between(1, 2);
    let expected = [
        "required-field-added Record.source",
        "operation-added feed.append",
        "operation-added index.query",
        "operation-added state_store.lookup",
        "operation-added state_store.mutate",
        "operation-added state_store.rebuild",
        "operation-added state_store.sync",
        "operation-added subscription.member.transfer",
    ];
    assert_eq!(substance(&changes), expected);
    assert!(listing(&changes).contains(&"type-added RecordSource: none yes yes".into()));
    let reached = "feed.records reader.fetch reader.temporary_fetch subscription.member.fetch";
    let source = changes.all().find(|found| found.subject == "Record.source");
    assert_eq!(source.unwrap().operations.join(" "), reached);
    assert!(!changes.breaks() && changes.notes.is_empty());
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn the_second_bump_adds_and_changes_prose() {
    let changes = between(2, 3);
    let expected = [
        "prose-changed state_store.mutate request.op",
        "operation-added admin.demand.feeds",
        "operation-added admin.demand.indexes",
        "operation-added admin.demand.subscriptions",
        "optional-field-added feed.append request.use_compression",
        "required-field-added health response.limits",
        "required-field-added health response.members",
        "required-field-added health response.node_id",
        "required-field-added health response.protocol",
        "operation-added state_store.clear",
        "operation-added state_store.get_by",
        "operation-added state_store.iterate",
        "required-field-added subscription.member.fetch response.delivery_attempt",
        "untyped-field-added subscription.member.fetch response.next_delivery_ns",
        "optional-field-added writer.append request.use_compression",
    ];
    assert_eq!(substance(&changes), expected);
    assert_eq!(
        (changes.count(Level::Break), changes.count(Level::Review)),
        (0, 1)
    );
    let reworded: Vec<_> = changes.notes.iter().map(|note| &note.subject).collect();
    assert_eq!(reworded, ["health", "state_store.mutate"]);
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn going_back_breaks() {
    let changes = between(3, 1);
    let removed = changes
        .findings
        .iter()
        .filter(|found| found.rule.id == "operation-removed");
    assert_eq!(removed.count(), 13);
    assert!(changes.breaks());
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn order_and_layout_are_no_change() {
    let [.., newest] = upstream_files();
    // This sorts every object's keys.
    let mut file: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&newest).unwrap()).unwrap();
    file.sort_all_objects();
    let endpoints = file["endpoints"].as_array_mut().unwrap();
    endpoints.reverse();
    let errors = endpoints
        .iter_mut()
        .filter_map(|endpoint| endpoint.get_mut("errors")?.as_array_mut());
    errors.for_each(|errors| errors.reverse());
    let shuffled = parse("shuffled.json", &file.to_string()).unwrap();
    assert_eq!(listing(&diff(&load(newest).unwrap(), &shuffled)), [""; 0]);
}

#[test]
fn no_change_to_its_text_is_hidden() {
    for (old, new) in [
        (
            r#""errors": ["when it is full"]"#,
            r#""errors": ["when it is full", "or empty"]"#,
        ),
        (
            r#""errors": ["busy(503) retry"]"#,
            r#""errors": ["busy(503) never retry"]"#,
        ),
        (
            r#""auth": "admin (for now)""#,
            r#""auth": "admin (or the owner)""#,
        ),
        (
            r#""response": "u64 (seconds)""#,
            r#""response": "u64 (hours)""#,
        ),
        (
            r#""request": {"a": "u64 (seconds)"}"#,
            r#""request": {"a": "u64 (hours)"}"#,
        ),
        (r#""request": "a key""#, r#""request": "a key and a value""#),
        (r#""since": "v1""#, r#""since": "v2""#),
    ] {
        let changes = diff(&upstream_style(old), &upstream_style(new));
        assert!(
            changes.all().count() == 1 && !changes.breaks(),
            "{new}: {:?}",
            listing(&changes)
        );
    }
}
