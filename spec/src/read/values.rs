//! Takes typed values out of JSON, reporting each one that is not what it should be.
//!
//! A wrong value gives `None` or a harmless stand-in, so that reading goes on and finds the rest.

use std::collections::HashMap;

use crate::json::{Entry, Json, Node};
use crate::model::Located;
use crate::{Mistakes, Place};

/// An object of the format, whose keys are known in advance.
pub(crate) struct Keys<'a> {
    kind: &'static str,
    place: &'a Place,
    entries: Vec<&'a Entry>,
}

impl<'a> Keys<'a> {
    pub(crate) fn get(&self, key: &str) -> Option<&'a Node> {
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        Some(&entry.node)
    }
}

impl Mistakes {
    pub(crate) fn expected<T>(&mut self, node: &Node, what: &str) -> Option<T> {
        let found = match &node.value {
            Json::Object(_) => "an object".to_owned(),
            Json::Array(_) => "an array".to_owned(),
            Json::Plain(value) => format!("{:.60}", value.to_string()),
        };
        let problem = format!("expected {what}, and found {found}");
        self.add(&node.place, problem, format!("write {what} here"));
        None
    }

    /// The entries of an object, without those whose key was already used.
    pub(crate) fn entries<'a>(&mut self, node: Option<&'a Node>) -> Vec<&'a Entry> {
        let entries = node.and_then(|n| n.entries().or_else(|| self.expected(n, "an object")));
        let mut seen: HashMap<_, &Place> = HashMap::new();
        let mut distinct = Vec::new();
        for entry in entries.unwrap_or_default() {
            match seen.get(&entry.key) {
                Some(first) => self.repeated(&entry.key, &entry.place, first),
                None => {
                    seen.insert(&entry.key, &entry.place);
                    distinct.push(entry);
                }
            }
        }
        distinct
    }

    pub(crate) fn repeated(&mut self, name: &str, place: &Place, first: &Place) {
        let problem = format!("{name:?} is already defined at {first}");
        self.add(place, problem, "remove or rename one of the two");
    }

    /// Reads an object that is a `kind`, and may have the keys of this `definition` in the schema.
    pub(crate) fn keys<'a>(
        &mut self,
        node: &'a Node,
        kind: &'static str,
        definition: &str,
    ) -> Option<Keys<'a>> {
        self.keys_among(node, kind, &super::keys::of(definition))
    }

    /// Reads an object that is a `kind`, and may have the `allowed` keys.
    pub(crate) fn keys_among<'a>(
        &mut self,
        node: &'a Node,
        kind: &'static str,
        allowed: &[&str],
    ) -> Option<Keys<'a>> {
        if node.entries().is_none() {
            return self.expected(node, &format!("{kind} as an object"));
        }
        let mut entries = self.entries(Some(node));
        for entry in entries.extract_if(.., |entry| !allowed.contains(&entry.key.as_str())) {
            let fix = format!("remove it; {kind} may have: {}", allowed.join(", "));
            self.unknown(
                &entry.place,
                ("key", &entry.key),
                allowed.iter().copied(),
                &fix,
            );
        }
        let place = &node.place;
        Some(Keys {
            kind,
            place,
            entries,
        })
    }

    /// The value of a key that must be there.
    pub(crate) fn required<'a>(&mut self, keys: &Keys<'a>, key: &str) -> Option<&'a Node> {
        let node = keys.get(key);
        // A misspelling of the key has been reported, and that is the same mistake.
        let suggestion = || format!("did you mean {key:?}?");
        let inside = |place: &Place| {
            place.file == keys.place.file && keys.place.span.contains(&place.span.start)
        };
        let misspelt =
            || (self.0.iter().rev().take(16)).any(|m| inside(&m.place) && m.fix == suggestion());
        if node.is_none() && !misspelt() {
            let problem = format!("{} needs {key:?}", keys.kind);
            self.add(keys.place, problem, format!("add {key:?} to this object"));
        }
        node
    }

    pub(crate) fn items<'a>(&mut self, node: Option<&'a Node>) -> &'a [Node] {
        match node.map(|node| (node, &node.value)) {
            Some((_, Json::Array(items))) => items,
            Some((node, _)) => self.expected(node, "an array").unwrap_or_default(),
            None => &[],
        }
    }

    pub(crate) fn text(&mut self, node: Option<&Node>) -> Option<String> {
        let node = node?;
        let text = node.as_str().or_else(|| self.expected(node, "a string"))?;
        Some(text.to_owned())
    }

    pub(crate) fn doc(&mut self, keys: &Keys<'_>) -> String {
        self.text(keys.get("doc")).unwrap_or_default()
    }

    pub(crate) fn texts(&mut self, node: Option<&Node>) -> Vec<Located> {
        let located = |item: &Node| {
            let (text, place) = (self.text(Some(item))?, item.place.clone());
            Some(Located { text, place })
        };
        match node.map(|node| (node, &node.value)) {
            Some((_, Json::Array(items))) => items.iter().filter_map(located).collect(),
            Some((node, _)) => self
                .expected(node, "an array of strings")
                .unwrap_or_default(),
            None => Vec::new(),
        }
    }

    pub(crate) fn flag(&mut self, node: Option<&Node>) -> bool {
        node.and_then(|node| {
            let flag = node.plain().and_then(|value| value.as_bool());
            flag.or_else(|| self.expected(node, "true or false"))
        }) == Some(true)
    }

    pub(crate) fn whole_number(&mut self, node: Option<&Node>) -> Option<u64> {
        let node = node?;
        let number = node.plain().and_then(|value| value.as_u64());
        number.or_else(|| self.expected(node, "a whole number that is not negative"))
    }

    /// Reads one of the format's `words` for a `kind` of thing.
    pub(crate) fn word<T: Copy>(
        &mut self,
        node: Option<&Node>,
        kind: &str,
        words: &[(&str, T)],
    ) -> Option<T> {
        let text = self.text(node)?;
        let found = words.iter().find(|(word, _)| *word == text);
        if found.is_none() {
            let known: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            let fix = format!("use one of: {}", known.join(", "));
            self.unknown(&node?.place, (kind, &text), known, &fix);
        }
        Some(found?.1)
    }
}
