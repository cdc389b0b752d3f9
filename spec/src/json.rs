//! JSON that remembers where each value was written, the order of its keys, and repeated keys.

use std::fmt;
use std::sync::Arc;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Mistakes, Place};

/// The deepest nesting of objects and arrays in a file.
pub const MAX_JSON_DEPTH: usize = 32;

/// A value and its place.
#[derive(Clone, Debug)]
pub struct Node {
    /// Where the value is.
    pub place: Place,
    /// The value.
    pub value: Json,
}

/// The kinds of value.
#[derive(Clone, Debug)]
pub enum Json {
    /// A string, number, boolean or null.
    Plain(Value),
    /// An array.
    Array(Vec<Node>),
    /// An object, with its entries as written.
    Object(Vec<Entry>),
}

/// One key of an object, with its value.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The key.
    pub key: String,
    /// From the start of the key to the end of the value.
    pub place: Place,
    /// The value.
    pub node: Node,
}

impl Node {
    /// Parses `text`, which may begin with a byte-order mark. Spans count the mark's bytes.
    pub fn parse(file: &Arc<str>, text: &str) -> Result<Self, Mistakes> {
        let body = text.trim_prefix('\u{feff}');
        let start = text.len() - body.len();
        let mut at = Place::start_of(file.clone());
        at.span = start..start;
        let mut parser = Parser { text, at };
        // Raw values are only skimmed, so a full parse comes first, for its exact errors.
        let checked = serde_json::from_str::<Value>(body).and_then(|_| serde_json::from_str(body));
        match checked {
            Ok(raw) => parser.node(raw, 0),
            Err(error) => Err(parser.syntax(body, &error)),
        }
    }

    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        self.plain()?.as_str()
    }

    /// The value, unless this is an array or an object.
    pub fn plain(&self) -> Option<&Value> {
        match &self.value {
            Json::Plain(value) => Some(value),
            _ => None,
        }
    }

    /// The entries, if this is an object.
    pub fn entries(&self) -> Option<&[Entry]> {
        match &self.value {
            Json::Object(entries) => Some(entries),
            _ => None,
        }
    }

    /// The value of the first entry with this key.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries()?.iter().find(|entry| entry.key == key)?;
        Some(&entry.node)
    }

    /// The value without its places.
    pub fn to_value(&self) -> Value {
        match &self.value {
            Json::Plain(value) => value.clone(),
            Json::Array(items) => items.iter().map(Node::to_value).collect(),
            Json::Object(entries) => {
                let pairs = entries.iter().map(|e| (e.key.clone(), e.node.to_value()));
                Value::Object(pairs.collect())
            }
        }
    }
}

/// Walks the text once from start to end, so that counting lines and columns stays linear.
struct Parser<'a> {
    text: &'a str,
    at: Place,
}

impl Parser<'_> {
    fn advance(&mut self, start: usize, length: usize) -> Place {
        let passed = self.text.get(self.at.span.start..start).unwrap_or_default();
        for character in passed.chars() {
            if character == '\n' {
                (self.at.line, self.at.column) = (self.at.line + 1, 1);
            } else {
                self.at.column += 1;
            }
        }
        self.at.span = start..start + length;
        self.at.clone()
    }

    /// The place of `part`, which is a slice of the text.
    fn place(&mut self, part: &str) -> Place {
        let start = self.text.substr_range(part).map_or(0, |range| range.start);
        self.advance(start, part.len())
    }

    fn node(&mut self, raw: &RawValue, depth: usize) -> Result<Node, Mistakes> {
        let text = raw.get();
        let place = self.place(text);
        let unreadable = |error: serde_json::Error| Mistakes::one(&place, error.to_string(), FIX);
        if depth >= MAX_JSON_DEPTH && text.starts_with(['{', '[']) {
            let problem = format!("this is nested more than {MAX_JSON_DEPTH} levels deep");
            return Err(Mistakes::one(&place, problem, "flatten it"));
        }
        let value = if text.starts_with('{') {
            let pairs = serde_json::Deserializer::from_str(text).deserialize_map(RawPairs);
            let mut entries = Vec::new();
            for (key, value) in pairs.map_err(unreadable)? {
                let mut place = self.place(key.get());
                let key = serde_json::from_str(key.get()).map_err(unreadable)?;
                let node = self.node(value, depth + 1)?;
                place.span.end = node.place.span.end;
                entries.push(Entry { key, place, node });
            }
            Json::Object(entries)
        } else if text.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(unreadable)?;
            let items = items.into_iter().map(|item| self.node(item, depth + 1));
            Json::Array(items.collect::<Result<_, _>>()?)
        } else {
            Json::Plain(serde_json::from_str(text).map_err(unreadable)?)
        };
        Ok(Node { place, value })
    }

    fn syntax(&mut self, body: &str, error: &serde_json::Error) -> Mistakes {
        let earlier_lines = body
            .split_inclusive('\n')
            .take(error.line().saturating_sub(1));
        let offset = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        let rest = &body[body.floor_char_boundary(offset)..];
        let place = self.place(rest);
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        let fix = match cause {
            _ if rest.starts_with(['/', '#']) => "remove the comment, which JSON does not allow",
            _ if error.is_eof() => "complete the file, which is empty or cut short",
            "trailing comma" => "remove the comma before this",
            "recursion limit exceeded" => "flatten it",
            _ => FIX,
        };
        Mistakes::one(&place, format!("this is not valid JSON: {cause}"), fix)
    }
}

const FIX: &str = "check the commas, quotes and brackets up to here";

struct RawPairs;

impl<'de> Visitor<'de> for RawPairs {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
