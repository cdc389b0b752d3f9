//! The built-in contract's version keeps up with its changes.

use whitewater_spec::diff::{Format, diff};
use whitewater_spec::json::{Json, Node};
use whitewater_spec::model::IndexMap;
use whitewater_spec::{BUILTIN_FILES, Contract, MANIFEST, Source, load_with};

/// A contract's files with one fact a line, as `file/key/key = value`, whatever their layout.
/// The key `-` stands for the next item of an array.
fn pack<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    fn facts(path: &str, node: &Node) -> String {
        match &node.value {
            Json::Object(entries) if !entries.is_empty() => {
                let inner = entries.iter();
                inner
                    .map(|entry| facts(&format!("{path}/{}", entry.key), &entry.node))
                    .collect()
            }
            Json::Array(items) if !items.is_empty() => items
                .iter()
                .map(|item| fact(&format!("{path}/-"), item))
                .collect(),
            _ => fact(path, node),
        }
    }
    fn fact(path: &str, node: &Node) -> String {
        let mut value = node.to_value();
        value.sort_all_objects();
        format!("{path} = {value}\n")
    }
    let file = |(name, text): (&str, &str)| facts(name, &Node::parse(&name.into(), text).unwrap());
    files.into_iter().map(file).collect()
}

/// The JSON text of the value that these paths and values describe, with its keys in their order.
fn assemble(facts: &[(&str, &str)]) -> String {
    let mut entries: IndexMap<&str, Vec<_>> = IndexMap::new();
    for &(path, value) in facts {
        match path {
            "" => return value.into(),
            "/-" => {
                return format!(
                    "[{}]",
                    Vec::from_iter(facts.iter().map(|fact| fact.1)).join(",")
                );
            }
            _ => {
                let (key, rest) = path[1..].split_at(path[1..].find('/').unwrap_or(path.len() - 1));
                entries.entry(key).or_default().push((rest, value));
            }
        }
    }
    let entries = entries
        .iter()
        .map(|(key, inner)| format!("{key:?}:{}", assemble(inner)));
    format!("{{{}}}", Vec::from_iter(entries).join(","))
}

fn unpack(packed: &str) -> Contract {
    let open = |name: &str| {
        let lines = packed
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.split_once(" = "));
        Ok(Source {
            path: name.into(),
            text: assemble(&Vec::from_iter(lines)),
        })
    };
    load_with(&open(MANIFEST).unwrap(), open).unwrap()
}

fn check_version(baseline: &Contract, current: &Contract) -> Result<(), String> {
    let changes = diff(baseline, current);
    match changes.bump().is_met(&baseline.version, &current.version) {
        true => Ok(()),
        false => Err(format!(
            "{}The version is {}. Set it to {} in {}.",
            changes.report(Format::Text),
            current.version,
            changes.bump().apply(&baseline.version),
            current.version_place,
        )),
    }
}

/// The baseline is a snapshot, which can be accepted only once the version is right.
#[test]
fn the_version_has_the_bump_that_the_diff_calls_for() {
    let current = whitewater_spec::builtin().unwrap();
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/spec/diff/snapshots/spec__diff__version__baseline.snap"
    );
    // Without the file, the assertion below fails.
    if let Ok(baseline) = std::fs::read_to_string(path) {
        check_version(&unpack(&baseline), &current).unwrap_or_else(|report| panic!("{report}"));
    }
    let packed = pack(BUILTIN_FILES.iter().copied());
    insta::assert_snapshot!("baseline", packed);
}

#[test]
fn a_change_without_its_bump_is_caught() {
    let baseline = unpack(&pack(BUILTIN_FILES.iter().copied()));
    let mut current = whitewater_spec::builtin().unwrap();
    assert_eq!(check_version(&baseline, &current), Ok(()));

    current.operations[0].path.push_str("/moved");
    current.version.minor += 1;
    let report = check_version(&baseline, &current).unwrap_err();
    assert!(
        report.contains(&format!("Set it to {}.0.0 in", baseline.version.major + 1)),
        "{report}"
    );
    current.version.major += 1;
    assert_eq!(check_version(&baseline, &current), Ok(()));
}

#[test]
fn a_new_field_adds_a_line_for_each_of_its_facts() {
    let anchor = r#""feed_name": {"#;
    let field = format!(r#""region": {{"type": "string", "optional": true}}, {anchor}"#);
    let texts = BUILTIN_FILES
        .iter()
        .map(|(name, text)| (*name, text.replace(anchor, &field)));
    let texts = Vec::from_iter(texts);
    let after = pack(texts.iter().map(|(name, text)| (*name, text.as_str())));
    let (added, kept): (Vec<_>, Vec<_>) = after.lines().partition(|line| line.contains("/region/"));
    let expected = [
        r#"records.json/types/RecordSource/fields/region/type = "string""#,
        "records.json/types/RecordSource/fields/region/optional = true",
    ];
    assert_eq!(added, expected);
    assert!(pack(BUILTIN_FILES.iter().copied()).lines().eq(kept));
}
