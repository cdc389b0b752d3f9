//! Each rule of the compatibility check, where it fires and where it does not.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whitewater_client::schema::{self, Finding, FindingKind, JsonSchema, Schema};

macro_rules! types {
    ($($item:item)*) => { $(#[derive(Serialize, Deserialize, JsonSchema)] $item)* };
}

fn failures(findings: &[Finding]) -> Vec<&str> {
    let failures = findings.iter().filter(|finding| finding.is_failure());
    failures.map(|finding| &*finding.path).collect()
}

/// Asserts the offending fields in each direction, and that a type suits itself.
#[track_caller]
fn change<Old: JsonSchema, New: JsonSchema>(backward: &[&str], forward: &[&str]) {
    let report = schema::check_type::<New>(&schema::of::<Old>());
    assert_eq!(failures(&report.backward), backward, "{report}");
    assert_eq!(failures(&report.forward), forward, "{report}");
    assert_eq!(report.new_reads_old(), backward.is_empty());
    assert_eq!(report.old_reads_new(), forward.is_empty());
    let same = schema::check_type::<Old>(&schema::of::<Old>());
    assert!(
        same.backward.is_empty() && same.forward.is_empty(),
        "{same}"
    );
}

fn reading(writer: Value, reader: Value) -> Vec<Finding> {
    let schema = |value| Schema::try_from(value).unwrap();
    schema::check(&schema(writer), &schema(reader)).backward
}

#[track_caller]
fn undecided(writer: Value, reader: Value) {
    let findings = reading(writer, reader);
    assert!(!findings.is_empty());
    assert!(
        findings.iter().all(|f| f.kind == FindingKind::Undecided),
        "{findings:?}"
    );
}

types! {
    struct Base { id: u32 }
    struct Required { id: u32, name: String }
    struct Optional { id: u32, name: Option<String> }
    struct Defaulted { id: u32, #[serde(default)] name: String }
    struct Renamed { id: u32, #[serde(rename = "label")] name: Option<String> }
    #[serde(deny_unknown_fields)] struct Strict { id: u32 }
    struct Open { id: u32, #[serde(flatten)] rest: BTreeMap<String, u8> }
    struct Flat { #[serde(flatten)] base: Base, name: String }

    enum Colour { Red, Green }
    enum MoreColours { Red, /** Documented. */ Green, Blue }
    enum External { Cash, Card { number: u32 }, Iban(String) }
    enum External2 { Cash, Card { number: u64 }, Iban(String), Cheque(u8, u8) }
    #[serde(tag = "kind")] enum Internal { Cash, Card { number: u32 }, Base(Base) }
    #[serde(tag = "kind")] enum Internal2 { Cash, Card { number: u64 }, Base(Required), Gift }
    #[serde(tag = "kind")] enum Internal3 { Base(Strict) }
    #[serde(tag = "t", content = "c")] enum Adjacent { A(u8), B }
    #[serde(tag = "t", content = "c")] enum Adjacent2 { A(u16), B }
    #[serde(untagged)] enum Untagged { Number(u8), Text(String), Base(Base) }

    struct Tree<T> { value: T, children: Vec<Tree<T>>, next: Option<Box<Tree<T>>> }
}

#[test]
fn fields() {
    change::<Base, Optional>(&[], &[]);
    change::<Base, Defaulted>(&[], &[]);
    change::<Base, Required>(&["$.name"], &[]);
    change::<Required, Base>(&[], &["$.name"]);
    change::<Required, Defaulted>(&[], &[]);
    change::<Defaulted, Optional>(&[], &["$.name"]);
    change::<Strict, Optional>(&[], &["$.name"]);
    change::<Strict, Base>(&[], &[]);
    change::<Required, Flat>(&[], &[]);
    change::<Open, Optional>(&["$.name"], &["$.name"]);
}

#[test]
fn a_renamed_optional_field_is_noted() {
    let report = schema::check_type::<Renamed>(&schema::of::<Optional>());
    assert!(report.is_full());
    assert_eq!(
        report.backward[0].to_string(),
        "$.name: note: the reader skips this field"
    );
    assert_eq!(report.forward[0].path, "$.label");
}

#[test]
fn what_a_type_writes_counts_as_well_as_what_it_reads() {
    types! { struct Unwritten { id: u32, #[serde(skip_serializing)] #[allow(dead_code)] name: String } }
    let report = schema::check(&schema::of::<Required>(), &schema::of::<Unwritten>());
    assert_eq!(failures(&report.forward), ["$.name"]);
    let report = schema::check_type::<Unwritten>(&schema::of::<Required>());
    assert_eq!(failures(&report.forward), ["$.name"]);

    // Old records hold a `name` that the old type never read.
    types! { struct Unread { id: u32, #[serde(skip_deserializing)] name: Option<Colour> } }
    types! { struct Numbered { id: u32, name: Option<u8> } }
    let report = schema::check_type::<Numbered>(&schema::of::<Unread>());
    assert_eq!(failures(&report.backward), ["$.name"]);
    assert!(report.old_reads_new());
}

#[test]
fn an_untagged_case_that_takes_a_value_first_and_rounds_it_is_a_break() {
    types! {
        #[serde(untagged)] enum FloatFirst { Float(f64), Whole(u64) }
        #[serde(untagged)] enum FloatLast { Whole(u64), Float(f64) }
    }
    let read = serde_json::from_value(json!(u64::MAX)).unwrap();
    assert!(matches!(read, FloatFirst::Float(_)));
    assert!(!schema::check_type::<FloatFirst>(&schema::of::<u64>()).new_reads_old());
    change::<u64, FloatLast>(&[], &["$"]);
}

#[test]
fn common_types_suit_themselves() {
    use std::{net::IpAddr, num::NonZeroI32, ops::Range, time::Duration};
    types! {
        struct Many {
            ids: (uuid::Uuid, NonZeroI32, IpAddr, whitewater_client::Timestamp),
            spans: (Duration, Range<u8>),
            outcome: Result<Option<f32>, String>,
            by_flag: BTreeMap<bool, u128>,
            by_id: BTreeMap<uuid::Uuid, Value>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")] tags: Vec<char>,
            #[serde(flatten)] payment: Internal,
            #[serde(flatten)] base: Option<Optional>,
        }
    }
    change::<Many, Many>(&[], &[]);
}

#[test]
fn numbers() {
    change::<u8, u16>(&[], &["$"]);
    change::<u32, i64>(&[], &["$"]);
    change::<u64, i64>(&["$"], &["$"]);
    change::<u128, i128>(&["$"], &["$"]);
    change::<usize, u64>(&[], &[]);
    change::<i32, f64>(&[], &["$"]);
    change::<i64, f64>(&["$"], &["$"]);
    change::<f32, f64>(&[], &["$"]);
    let integers = |max: u64| json!({"type": "integer", "maximum": max});
    assert_eq!(reading(integers(u64::MAX), integers(u64::MAX - 1)).len(), 1);
    let (closed, open) = (json!({"minimum": 0}), json!({"exclusiveMinimum": 0}));
    assert_eq!(reading(closed.clone(), open.clone()).len(), 1);
    assert_eq!(reading(open, closed), []);
}

#[test]
fn other_scalars() {
    change::<bool, Option<bool>>(&[], &["$"]);
    change::<bool, String>(&["$"], &["$"]);
    change::<char, String>(&[], &["$"]);
    change::<uuid::Uuid, String>(&[], &["$"]);
    change::<Vec<Base>, Vec<Value>>(&[], &["$[]", "$[].id", "$[].id"]);
}

#[test]
fn collections() {
    change::<Vec<u8>, Vec<u16>>(&[], &["$[]"]);
    change::<BTreeSet<u8>, Vec<u8>>(&[], &["$"]);
    change::<[u8; 2], Vec<u8>>(&[], &["$"]);
    change::<(u8, u8), [u8; 2]>(&[], &[]);
    change::<(u8, u8), (u8, u16)>(&[], &["$[1]"]);
    change::<(u8, u8), (u8, u8, u8)>(&["$"], &["$"]);
    change::<BTreeMap<String, u8>, BTreeMap<String, u16>>(&[], &["$.*"]);
    change::<BTreeMap<u8, u8>, BTreeMap<String, u8>>(&[], &["$.*"]);
    change::<BTreeMap<u8, u8>, BTreeMap<i16, u8>>(&[], &["$.*"]);
    change::<Base, BTreeMap<String, u32>>(&[], &["$.id"]);
}

#[test]
fn enums() {
    change::<Colour, MoreColours>(&[], &["$"]);
    change::<Option<Colour>, Option<String>>(&[], &["$"]);
    change::<External, External2>(&[], &["$.Card.number", "$"]);
    change::<Internal, Internal2>(&["$(Base).name"], &["$(Card).number", "$"]);
    change::<Internal3, Internal2>(&["$(Base).name"], &["$", "$", "$(Base).name", "$"]);
    change::<Adjacent, Adjacent2>(&[], &["$(A).c"]);
    change::<u8, Untagged>(&[], &["$"]);
}

#[test]
fn recursive_types() {
    change::<Tree<u8>, Tree<u8>>(&[], &[]);
    let report = schema::check_type::<Tree<u16>>(&schema::of::<Tree<u8>>());
    assert!(report.new_reads_old());
    assert!(failures(&report.forward).contains(&"$.value"));
}

#[test]
fn a_pass_that_rested_on_a_failed_assumption_is_withdrawn() {
    // `link` passes while `node` is assumed to. Then `node` fails, which the union
    // under `a` forgives, so `b` must compare `link` afresh.
    let schema = |value: &str, a: Value| {
        let node = json!({"$ref": "#/$defs/node"});
        json!({
            "type": "object",
            "properties": {"a": a, "b": {"$ref": "#/$defs/link"}},
            "$defs": {
                "link": {"type": "array", "items": node},
                "node": {"type": "object", "properties": {
                    "link": {"$ref": "#/$defs/link"},
                    "value": {"type": value},
                }},
            },
        })
    };
    let link = json!({"type": "array", "items": {"$ref": "#/$defs/node"}});
    let reader = schema("string", json!({"anyOf": [link, {"type": "array"}]}));
    assert_eq!(
        failures(&reading(schema("null", link), reader)),
        ["$.b[].value"]
    );
}

#[test]
fn what_cannot_be_judged_never_passes() {
    let text = |pattern| json!({"type": "string", "pattern": pattern});
    undecided(text("^a"), text("^a|b"));
    assert_eq!(reading(text("^a"), text("^a")), []);
    let even = json!({"type": "integer", "multipleOf": 2});
    undecided(json!({"type": "integer"}), even.clone());
    assert_eq!(reading(even.clone(), even), []);
    for broken in [
        json!({"$ref": "other.json"}),
        json!({"$ref": "#"}),
        json!({"type": "text"}),
        json!({"type": "array", "items": [true]}),
        json!({"type": "object", "not": {"$ref": "#/$defs/a"}}),
    ] {
        undecided(broken.clone(), broken);
    }
    undecided(
        json!({"type": "object"}),
        json!({"type": "object", "required": "id"}),
    );
}

#[test]
fn runaway_schemas_are_refused() {
    let either = json!({"anyOf": [{"type": "null"}, {"type": "null"}]});
    let doubling = json!({"allOf": vec![either; 60]});
    undecided(doubling.clone(), doubling);
    let deep = (0..100).fold(
        json!(true),
        |items, _| json!({"type": "array", "items": items}),
    );
    undecided(deep.clone(), deep);
}

#[test]
fn the_report_explains_each_field() {
    types! {
        struct Old { total: i32, payment: Internal, lines: Vec<Base> }
        struct New { total: Option<u32>, payment: Internal2, lines: Vec<Required> }
    }
    insta::assert_snapshot!(schema::check_type::<New>(&schema::of::<Old>()));
}

/// Whenever the check passes a pair of types, serde reads what the first one writes.
#[test]
fn every_pass_agrees_with_serde() {
    type Rewrite = fn(&Value) -> Option<Value>;
    fn entry<T: JsonSchema + Serialize + DeserializeOwned>() -> (Schema, Rewrite) {
        let rewrite = |value: &Value| Some(json!(T::deserialize(value).ok()?));
        (schema::of::<T>(), rewrite)
    }
    macro_rules! entries {
        ($($ty:ty),+) => { [$(entry::<$ty>()),+] };
    }
    let types = entries![
        Base, Required, Optional, Defaulted, Renamed, Strict, Open, Flat, Colour, MoreColours,
        External, External2, Internal, Internal2, Internal3, Adjacent, Adjacent2, Untagged, Value,
        (), bool, u8, i8, u32, i64, u64, f64, char, String, Option<u8>, Option<Colour>, Vec<u8>,
        (u8, u8), [u8; 3], Vec<Value>, BTreeMap<String, u8>, BTreeMap<String, Value>
    ];
    let samples = json!([
        null, true, 0, -1, 200, 70_000, u64::MAX, i64::MIN, 0.5, "", "x", "Red", "Blue", "Cash",
        [], [1, 2], [1, 2, 3], [-1], {}, {"id": 1}, {"id": 300, "name": "a"}, {"id": 1, "name": 2},
        {"id": 1, "label": "a"}, {"Card": {"number": u64::MAX}}, {"Iban": ""}, {"Cheque": [1, 2]},
        {"kind": "Gift"}, {"kind": "Cash"}, {"kind": "Card", "number": u64::MAX},
        {"kind": "Base", "id": 1}, {"kind": "Base", "id": 1, "name": ""}, {"t": "A", "c": 300}, {"t": "B"},
    ]);
    let mut read = 0;
    for (old, write) in &types {
        let records: Vec<_> = samples
            .as_array()
            .unwrap()
            .iter()
            .filter_map(write)
            .collect();
        for (new, reread) in &types {
            if schema::check(old, new).new_reads_old() {
                for record in &records {
                    assert!(reread(record).is_some(), "{record} of {old:?} as {new:?}");
                    read += 1;
                }
            }
        }
    }
    assert!(read > 500, "only {read} records were read");
}
