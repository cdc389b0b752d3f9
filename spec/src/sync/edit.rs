//! Inserts entries into JSON text, in the layout that the text already has.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use crate::json::Node;
use crate::model::IndexMap;
use crate::{Mistakes, Place};

/// JSON that is yet to be laid out.
#[derive(Clone, Debug)]
pub(super) enum Piece {
    /// A value that stays on one line.
    Line(String),
    /// An object with an entry on each line.
    Block(Entries),
}

pub(super) type Entries = IndexMap<String, Piece>;

impl Piece {
    pub(super) fn value(value: impl Into<Value>) -> Self {
        Self::Line(value.into().to_string())
    }

    pub(super) fn block<K: Into<String>>(entries: impl IntoIterator<Item = (K, Piece)>) -> Self {
        Self::Block(
            entries
                .into_iter()
                .map(|(key, piece)| (key.into(), piece))
                .collect(),
        )
    }

    /// An object on one line.
    pub(super) fn inline<K: Into<String>>(entries: impl IntoIterator<Item = (K, Piece)>) -> Self {
        Self::Line(Self::block(entries).text(None))
    }

    /// An array on one line.
    pub(super) fn list(items: impl IntoIterator<Item = Piece>) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| item.text(None)).collect();
        Self::Line(format!("[{}]", items.join(", ")))
    }

    /// With no margin, all on one line.
    pub(super) fn text(&self, margin: Option<&Margin>) -> String {
        match (self, margin) {
            (Self::Line(text), _) => text.clone(),
            (Self::Block(entries), Some(margin)) if !entries.is_empty() => {
                let inner = margin.deeper();
                format!(
                    "{{{}{}{}}}",
                    inner.start,
                    join(entries, Some(&inner)),
                    margin.start
                )
            }
            (Self::Block(entries), _) => format!("{{{}}}", join(entries, None)),
        }
    }
}

/// How a line begins.
pub(super) struct Margin {
    /// The line break and the indentation.
    pub(super) start: String,
    /// One more level of indentation.
    pub(super) step: String,
}

impl Margin {
    fn deeper(&self) -> Self {
        Self {
            start: format!("{}{}", self.start, self.step),
            step: self.step.clone(),
        }
    }
}

fn separator(margin: Option<&Margin>) -> String {
    format!(",{}", margin.map_or(" ", |margin| &margin.start))
}

fn join<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Piece)>,
    margin: Option<&Margin>,
) -> String {
    let entry = |(key, piece): (&String, &Piece)| {
        format!("{}: {}", Value::from(key.as_str()), piece.text(margin))
    };
    entries
        .into_iter()
        .map(entry)
        .collect::<Vec<_>>()
        .join(&separator(margin))
}

/// Where in a file new entries go.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Spot {
    Root,
    /// At the end of the object that closes at this offset.
    Inside(usize),
    /// Before the entry that starts at this offset.
    Before(usize),
}

/// The insertions of one sync, by file.
#[derive(Default)]
pub(super) struct Edits(HashMap<Arc<str>, HashMap<Spot, Entries>>);

impl Edits {
    /// Adds an entry to a section of a file, such as its `types`.
    pub(super) fn define(&mut self, file: &Arc<str>, section: &str, key: &str, piece: Piece) {
        self.add(file, Spot::Root, &[section], key, piece);
    }

    /// Adds an entry under `path` in the object at `place`. What is missing of the path is made.
    pub(super) fn inside(&mut self, place: &Place, path: &[&str], key: &str, piece: Piece) {
        self.add(&place.file, Spot::Inside(place.span.end), path, key, piece);
    }

    /// Adds an entry just before the one at `place`.
    pub(super) fn before(&mut self, place: &Place, key: &str, piece: Piece) {
        self.add(&place.file, Spot::Before(place.span.start), &[], key, piece);
    }

    fn add(&mut self, file: &Arc<str>, spot: Spot, path: &[&str], key: &str, piece: Piece) {
        let nested = path
            .iter()
            .rev()
            .fold((key.to_owned(), piece), |inner, key| {
                ((*key).to_owned(), Piece::block([inner]))
            });
        merge(
            self.0
                .entry(file.clone())
                .or_default()
                .entry(spot)
                .or_default(),
            nested,
        );
    }

    pub(super) fn apply(self, texts: &mut HashMap<Arc<str>, String>) -> Result<(), Mistakes> {
        for (file, spots) in self.0 {
            let Some(text) = texts.get_mut(&file) else {
                continue;
            };
            let root = Node::parse(&file, text)?;
            let mut editor = Editor {
                text,
                step: "  ",
                spots,
                splices: Vec::new(),
            };
            let first = root.entries().and_then(<[_]>::first);
            if let Some(start) = first.and_then(|entry| editor.line_start(&entry.place)) {
                editor.step = start.trim_start_matches(['\r', '\n']);
            }
            let at_root = editor.spots.remove(&Spot::Root).unwrap_or_default();
            editor.visit(&root, editor.margin("\n"), at_root);
            *text = editor.finish();
        }
        Ok(())
    }
}

fn merge(entries: &mut Entries, (key, piece): (String, Piece)) {
    match (entries.get_mut(&key), piece) {
        (Some(Piece::Block(present)), Piece::Block(more)) => {
            more.into_iter().for_each(|entry| merge(present, entry))
        }
        (_, piece) => drop(entries.insert(key, piece)),
    }
}

struct Editor<'a> {
    text: &'a str,
    step: &'a str,
    spots: HashMap<Spot, Entries>,
    /// What to put in place of each range, in the order of the text.
    splices: Vec<(Range<usize>, String)>,
}

impl<'a> Editor<'a> {
    /// The line break and indentation before `place`, if nothing else is before it on its line.
    fn line_start(&self, place: &Place) -> Option<&'a str> {
        let before = &self.text[..place.span.start];
        let earlier = before.trim_end_matches([' ', '\t']).strip_suffix('\n')?;
        Some(&before[earlier.strip_suffix('\r').unwrap_or(earlier).len()..])
    }

    fn margin(&self, start: &str) -> Option<Margin> {
        Some(Margin {
            start: start.to_owned(),
            step: self.step.to_owned(),
        })
    }

    /// Adds `new` and whatever else is due to the object `node`, whose line begins with `outer`.
    fn visit(&mut self, node: &Node, outer: Option<Margin>, mut new: Entries) {
        let Some(entries) = node.entries() else {
            return;
        };
        let due = self.spots.remove(&Spot::Inside(node.place.span.end));
        due.into_iter()
            .flatten()
            .for_each(|entry| merge(&mut new, entry));
        let Some(last) = entries.last() else {
            if !new.is_empty() {
                self.splices.push((
                    node.place.span.clone(),
                    Piece::Block(new).text(outer.as_ref()),
                ));
            }
            return;
        };
        for entry in entries {
            let margin = self
                .line_start(&entry.place)
                .and_then(|start| self.margin(start));
            let start = entry.place.span.start;
            if let Some(earlier) = self.spots.remove(&Spot::Before(start)) {
                self.splices.push((
                    start..start,
                    join(&earlier, margin.as_ref()) + &separator(margin.as_ref()),
                ));
            }
            let deeper = match new.shift_remove(&entry.key) {
                Some(Piece::Block(deeper)) => deeper,
                _ => Entries::new(),
            };
            self.visit(&entry.node, margin, deeper);
        }
        if !new.is_empty() {
            let start = entries
                .iter()
                .rev()
                .find_map(|entry| self.line_start(&entry.place));
            let (margin, end) = (
                start.and_then(|start| self.margin(start)),
                last.place.span.end,
            );
            self.splices.push((
                end..end,
                separator(margin.as_ref()) + &join(&new, margin.as_ref()),
            ));
        }
    }

    fn finish(self) -> String {
        let (mut out, mut copied) = (String::new(), 0);
        for (range, insert) in self.splices {
            out.push_str(&self.text[copied..range.start]);
            out.push_str(&insert);
            copied = range.end;
        }
        out + &self.text[copied..]
    }
}
