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
pub(super) enum Fragment {
    /// A value that stays on one line.
    Line(String),
    /// An object with an entry on each line.
    Block(Entries),
}

pub(super) type Entries = IndexMap<String, Fragment>;

impl Fragment {
    pub(super) fn value(value: impl Into<Value>) -> Self {
        Self::Line(value.into().to_string())
    }

    pub(super) fn block<K: Into<String>>(entries: impl IntoIterator<Item = (K, Fragment)>) -> Self {
        Self::Block(
            entries
                .into_iter()
                .map(|(key, fragment)| (key.into(), fragment))
                .collect(),
        )
    }

    /// An object on one line.
    pub(super) fn inline<K: Into<String>>(
        entries: impl IntoIterator<Item = (K, Fragment)>,
    ) -> Self {
        Self::Line(Self::block(entries).text(None))
    }

    /// An array on one line.
    pub(super) fn list(items: impl IntoIterator<Item = Fragment>) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| item.text(None)).collect();
        Self::Line(format!("[{}]", items.join(", ")))
    }

    /// Without an indent, all on one line.
    pub(super) fn text(&self, indent: Option<&Indent>) -> String {
        match (self, indent) {
            (Self::Line(text), _) => text.clone(),
            (Self::Block(entries), Some(indent)) if !entries.is_empty() => {
                let inner = indent.deeper();
                format!(
                    "{{{}{}{}}}",
                    inner.start,
                    join(entries, Some(&inner)),
                    indent.start
                )
            }
            (Self::Block(entries), _) => format!("{{{}}}", join(entries, None)),
        }
    }
}

/// How a line begins.
pub(super) struct Indent {
    /// The line break and the indentation.
    pub(super) start: String,
    /// One more level of indentation.
    pub(super) step: String,
}

impl Indent {
    /// That of a new file.
    pub(super) fn top() -> Self {
        Self {
            start: "\n".into(),
            step: "  ".into(),
        }
    }

    fn deeper(&self) -> Self {
        Self {
            start: format!("{}{}", self.start, self.step),
            step: self.step.clone(),
        }
    }
}

fn separator(indent: Option<&Indent>) -> String {
    format!(",{}", indent.map_or(" ", |indent| &indent.start))
}

fn join<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Fragment)>,
    indent: Option<&Indent>,
) -> String {
    let entry = |(key, fragment): (&String, &Fragment)| {
        format!("{}: {}", Value::from(key.as_str()), fragment.text(indent))
    };
    entries
        .into_iter()
        .map(entry)
        .collect::<Vec<_>>()
        .join(&separator(indent))
}

/// Where in a file new entries go.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Anchor {
    Root,
    /// At the end of the object that closes at this offset.
    Inside(usize),
    /// Before the entry that starts at this offset.
    Before(usize),
}

/// The insertions of one sync, by file.
#[derive(Default)]
pub(super) struct Edits(HashMap<Arc<str>, HashMap<Anchor, Entries>>);

impl Edits {
    /// Adds an entry to a section of a file, such as its `types`.
    pub(super) fn define(&mut self, file: &Arc<str>, section: &str, key: &str, fragment: Fragment) {
        self.add(file, Anchor::Root, &[section], key, fragment);
    }

    /// Adds an entry under `path` in the object at `place`. What is missing of the path is made.
    pub(super) fn inside(&mut self, place: &Place, path: &[&str], key: &str, fragment: Fragment) {
        self.add(
            &place.file,
            Anchor::Inside(place.span.end),
            path,
            key,
            fragment,
        );
    }

    /// Adds an entry just before the one at `place`.
    pub(super) fn before(&mut self, place: &Place, key: &str, fragment: Fragment) {
        self.add(
            &place.file,
            Anchor::Before(place.span.start),
            &[],
            key,
            fragment,
        );
    }

    fn add(
        &mut self,
        file: &Arc<str>,
        anchor: Anchor,
        path: &[&str],
        key: &str,
        fragment: Fragment,
    ) {
        let nested = path
            .iter()
            .rev()
            .fold((key.to_owned(), fragment), |inner, key| {
                ((*key).to_owned(), Fragment::block([inner]))
            });
        merge(
            self.0
                .entry(file.clone())
                .or_default()
                .entry(anchor)
                .or_default(),
            nested,
        );
    }

    pub(super) fn apply(self, texts: &mut HashMap<Arc<str>, String>) -> Result<(), Mistakes> {
        for (file, anchors) in self.0 {
            let Some(text) = texts.get_mut(&file) else {
                continue;
            };
            let root = Node::parse(&file, text)?;
            let mut editor = Editor {
                text,
                step: "  ",
                anchors,
                splices: Vec::new(),
            };
            let first = root.entries().and_then(<[_]>::first);
            if let Some(start) = first.and_then(|entry| editor.line_start(&entry.place)) {
                editor.step = start.trim_start_matches(['\r', '\n']);
            }
            let at_root = editor.anchors.remove(&Anchor::Root).unwrap_or_default();
            editor.visit(&root, editor.indent("\n"), at_root);
            *text = editor.finish();
        }
        Ok(())
    }
}

fn merge(entries: &mut Entries, (key, fragment): (String, Fragment)) {
    match (entries.get_mut(&key), fragment) {
        (Some(Fragment::Block(present)), Fragment::Block(more)) => {
            more.into_iter().for_each(|entry| merge(present, entry))
        }
        (_, fragment) => drop(entries.insert(key, fragment)),
    }
}

struct Editor<'a> {
    text: &'a str,
    step: &'a str,
    anchors: HashMap<Anchor, Entries>,
    /// What to put in place of each range, in the order of the text.
    splices: Vec<(Range<usize>, String)>,
}

impl<'a> Editor<'a> {
    /// The line break and indentation before `place`, if nothing else is before it on its line.
    fn line_start(&self, place: &Place) -> Option<&'a str> {
        let before = &self.text[..place.span.start];
        let earlier = before.trim_end_matches([' ', '\t']).strip_suffix('\n')?;
        Some(&before[earlier.trim_suffix('\r').len()..])
    }

    fn indent(&self, start: &str) -> Option<Indent> {
        Some(Indent {
            start: start.to_owned(),
            step: self.step.to_owned(),
        })
    }

    /// Adds `new` and whatever else is pending to the object `node`, whose line begins with `outer`.
    fn visit(&mut self, node: &Node, outer: Option<Indent>, mut new: Entries) {
        let Some(entries) = node.entries() else {
            return;
        };
        let pending = self.anchors.remove(&Anchor::Inside(node.place.span.end));
        pending
            .into_iter()
            .flatten()
            .for_each(|entry| merge(&mut new, entry));
        let Some(last) = entries.last() else {
            if !new.is_empty() {
                self.splices.push((
                    node.place.span.clone(),
                    Fragment::Block(new).text(outer.as_ref()),
                ));
            }
            return;
        };
        for entry in entries {
            let indent = self
                .line_start(&entry.place)
                .and_then(|start| self.indent(start));
            let start = entry.place.span.start;
            if let Some(earlier) = self.anchors.remove(&Anchor::Before(start)) {
                self.splices.push((
                    start..start,
                    join(&earlier, indent.as_ref()) + &separator(indent.as_ref()),
                ));
            }
            let deeper = match new.shift_remove(&entry.key) {
                Some(Fragment::Block(deeper)) => deeper,
                _ => Entries::new(),
            };
            self.visit(&entry.node, indent, deeper);
        }
        if !new.is_empty() {
            let start = entries
                .iter()
                .rev()
                .find_map(|entry| self.line_start(&entry.place));
            let (indent, end) = (
                start.and_then(|start| self.indent(start)),
                last.place.span.end,
            );
            self.splices.push((
                end..end,
                separator(indent.as_ref()) + &join(&new, indent.as_ref()),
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
