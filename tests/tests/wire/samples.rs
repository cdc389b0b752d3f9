//! Reads the samples, and checks that they say nothing which the types drop.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("samples")
        .join(relative)
}

pub fn read<T: DeserializeOwned>(name: &str) -> T {
    let path = path(&format!("{name}.json"));
    let text = std::fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn operation(id: &str) -> Value {
    let mut sample: Value = read(&format!("operations/{id}"));
    // Snapshots of open JSON must not depend on whether some crate turns on `preserve_order`.
    sample.sort_all_objects();
    sample
}

pub fn names_in(directory: &str) -> BTreeSet<String> {
    let stem = |entry: std::io::Result<std::fs::DirEntry>| {
        entry
            .unwrap()
            .path()
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    };
    std::fs::read_dir(path(directory))
        .unwrap()
        .map(stem)
        .collect()
}

/// Unknown fields are ignored, so a field misspelt in the contract would otherwise go unseen.
#[track_caller]
pub fn assert_nothing_lost(sample: &Value, decoded: &impl Serialize, place: &str) {
    assert_within(sample, &serde_json::to_value(decoded).unwrap(), place);
}

#[track_caller]
fn assert_within(sample: &Value, kept: &Value, place: &str) {
    match (sample, kept) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, field) in fields {
                assert_within(field, &kept[name], &format!("{place}.{name}"));
            }
        }
        (Value::Array(items), Value::Array(kept)) if items.len() == kept.len() => {
            for (item, kept) in items.iter().zip(kept) {
                assert_within(item, kept, &format!("{place}[]"));
            }
        }
        _ => assert_eq!(sample, kept, "at {place}"),
    }
}
