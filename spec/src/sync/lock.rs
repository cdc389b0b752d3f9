//! The record of upstream's file as a person last accepted it: a fingerprint of each of its facts.
//!
//! The facts come from the JSON itself, so a change shows whether or not the import understands it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Note;
use crate::json::{Json, Node};
use crate::{Mistakes, Place, Source};

/// The name of the lock file, which lies beside the manifest.
pub const LOCK_FILE: &str = "upstream.lock";

const FORMAT: u64 = 1;
const FINGERPRINT_DIGITS: usize = 16;

/// A fingerprint for each fact of one version of upstream's file, by a name such as `Record.cursor`.
#[derive(Clone, Debug, Default)]
pub struct Lock(BTreeMap<String, Fact>);

#[derive(Clone, Debug)]
struct Fact {
    fingerprint: String,
    /// Where it stands, in upstream's file or in the lock file.
    place: Place,
}

impl Lock {
    /// The facts of upstream's file. Its layout, and the order of its keys, endpoints and errors,
    /// are not among them.
    pub fn of(upstream: &Source) -> Result<Self, Mistakes> {
        let root = Node::parse(&upstream.path, &upstream.text)?;
        let mut lock = Self::default();
        for entry in root.entries().unwrap_or_default() {
            match (entry.key.as_str(), &entry.node.value) {
                ("common_types", Json::Object(types)) => {
                    types
                        .iter()
                        .for_each(|def| lock.add(def.key.clone(), &def.node));
                }
                ("endpoints", Json::Array(endpoints)) => {
                    for endpoint in endpoints {
                        let id = endpoint
                            .get("op")
                            .and_then(Node::as_str)
                            .unwrap_or_default()
                            .trim();
                        for part in endpoint.entries().unwrap_or_default() {
                            lock.add(format!("{id} {}", part.key), &part.node);
                        }
                    }
                }
                (key, _) => lock.add(key.to_owned(), &entry.node),
            }
        }
        Ok(lock)
    }

    fn add(&mut self, name: String, node: &Node) {
        match &node.value {
            Json::Object(entries) if !entries.is_empty() => {
                entries
                    .iter()
                    .for_each(|entry| self.add(format!("{name}.{}", entry.key), &entry.node));
            }
            Json::Array(items) if matches!(&items[..], [only] if only.entries().is_some()) => {
                self.add(format!("{name}[]"), &items[0]);
            }
            _ => {
                let mut value = normalized(node);
                if let Value::Array(errors) = &mut value
                    && name.ends_with(" errors")
                {
                    errors.sort_by_cached_key(Value::to_string);
                }
                // Two facts that share a name share a fingerprint.
                let earlier = self.0.get(&name).map_or("", |fact| &fact.fingerprint);
                let hash = blake3::hash(format!("{earlier}{value}").as_bytes());
                let fingerprint = hash.to_hex()[..FINGERPRINT_DIGITS].to_owned();
                self.0.insert(
                    name,
                    Fact {
                        fingerprint,
                        place: node.place.clone(),
                    },
                );
            }
        }
    }

    /// Reads a lock file.
    pub fn read(file: &Source) -> Result<Self, Mistakes> {
        let root = Node::parse(&file.path, &file.text)?;
        let format = root
            .get("format")
            .and_then(Node::plain)
            .and_then(Value::as_u64);
        let (Some(FORMAT), Some(facts)) = (format, root.get("facts")) else {
            let fix = "restore it, or delete it and sync with the file that was last accepted";
            return Err(Mistakes::one(
                &root.place,
                format!("this is not a lock file of format {FORMAT}"),
                fix,
            ));
        };
        let mut mistakes = Mistakes::default();
        let facts = mistakes
            .entries(Some(facts))
            .into_iter()
            .filter_map(|entry| {
                let (fingerprint, place) = (mistakes.text(Some(&entry.node))?, entry.place.clone());
                Some((entry.key.clone(), Fact { fingerprint, place }))
            });
        let lock = Self(facts.collect());
        mistakes.or(lock)
    }

    /// The text of the lock file, with one fact a line.
    pub fn text(&self) -> String {
        let facts = self.0.iter().map(|(name, fact)| (name, &fact.fingerprint));
        let mut file = json!({"facts": BTreeMap::from_iter(facts), "format": FORMAT});
        file.sort_all_objects();
        format!("{file:#}\n")
    }

    /// Each fact that `now` has added, changed or removed.
    pub fn changes(&self, now: &Self) -> Vec<Note> {
        let mut notes = Vec::new();
        for (name, fact) in &now.0 {
            match self.0.get(name) {
                None => notes.push(Note::new(name, "new", &fact.place)),
                Some(was) if was.fingerprint != fact.fingerprint => {
                    notes.push(Note::new(name, "changed", &fact.place))
                }
                Some(_) => {}
            }
        }
        let removed = self.0.iter().filter(|(name, _)| !now.0.contains_key(*name));
        notes.extend(removed.map(|(name, fact)| Note::new(name, "removed", &fact.place)));
        notes.sort_by(|a, b| a.subject.cmp(&b.subject));
        notes
    }
}

/// The value with its keys sorted and its texts free of layout.
fn normalized(node: &Node) -> Value {
    match &node.value {
        Json::Plain(Value::String(text)) => {
            Vec::from_iter(text.split_whitespace()).join(" ").into()
        }
        Json::Plain(value) => value.clone(),
        Json::Array(items) => items.iter().map(normalized).collect(),
        Json::Object(entries) => {
            let sorted = BTreeMap::from_iter(
                entries
                    .iter()
                    .map(|entry| (&entry.key, normalized(&entry.node))),
            );
            sorted.into_iter().collect()
        }
    }
}
