//! Parses upstream's descriptions of a value, such as `u64? (default 30, max 600)`.

use serde_json::Value;

use crate::model::{Bound, Bounds, Enforcement, MAX_TYPE_DEPTH};

/// What is regular in a description.
#[derive(Debug, Default)]
pub(super) struct Phrase<'a> {
    /// The type, unless it is prose.
    pub(super) term: Option<Term<'a>>,
    pub(super) optional: bool,
    pub(super) nullable: bool,
    pub(super) default: Option<Value>,
    pub(super) bounds: Option<Bounds>,
    /// The text in brackets.
    pub(super) remark: &'a str,
}

#[derive(Debug)]
pub(super) enum Term<'a> {
    /// The name of a scalar or a type, defined or not.
    Word(&'a str),
    List(Box<Term<'a>>),
    Map(&'a str, Box<Term<'a>>),
    /// Several words, of which the value is one.
    Choice(Vec<&'a str>),
}

/// Splits `head (remark)`.
pub(super) fn split_remark(text: &str) -> (&str, &str) {
    let text = text.trim();
    let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
    parts.map_or((text, ""), |(head, remark)| (head.trim(), remark.trim()))
}

pub(super) fn clauses(remark: &str) -> impl Iterator<Item = Vec<&str>> {
    remark
        .split([',', ';'])
        .map(|clause| clause.split_whitespace().collect())
}

pub(super) fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

impl<'a> Phrase<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (head, remark) = split_remark(text);
        let mut options: Vec<_> = head
            .trim_end_matches('?')
            .split('|')
            .map(str::trim)
            .collect();
        let nullable = options.extract_if(.., |option| *option == "null").count() > 0;
        let optional = head.ends_with('?') || options.iter().any(|option| option.ends_with('?'));
        let term = match options[..] {
            [only] => term(only.trim_end_matches('?'), 0),
            [_, _, ..] if options.iter().all(|option| is_word(option)) => {
                Some(Term::Choice(options))
            }
            _ => None,
        };
        let mut phrase = Self {
            term,
            optional,
            nullable,
            remark,
            ..Self::default()
        };
        clauses(remark).for_each(|clause| phrase.apply(&clause));
        phrase
    }

    /// Whether the server may write the value as null.
    pub(super) fn admits_null(&self) -> bool {
        self.nullable || (self.optional && self.default.is_none())
    }

    fn apply(&mut self, clause: &[&str]) {
        use Enforcement::{Clamps, Refuses};
        let Some((first, rest)) = clause.split_first() else {
            return;
        };
        match (first.to_lowercase().as_str(), rest) {
            // A field for one mode only cannot be required.
            ("optional", []) | (_, ["only"]) => self.optional = true,
            ("default" | "default:", [value]) | ("defaults", ["to", value]) => {
                self.default =
                    Some(serde_json::from_str(value).unwrap_or_else(|_| (*value).into()));
            }
            ("default" | "default:" | "defaults", _) => self.optional = true,
            ("min", [min]) => self.bound(min, "", Refuses),
            ("max", [max]) => self.bound("", max, Refuses),
            ("capped", ["at", max]) => self.bound("", max, Clamps),
            (word @ ("bounded" | "clamped"), [range] | ["to", range]) => {
                // Upstream writes both `1..256` and `1..=1000` for ranges that include their end.
                let (min, max) = range.split_once("..").unwrap_or_default();
                let server = if word == "clamped" { Clamps } else { Refuses };
                self.bound(min, max.trim_start_matches('='), server);
            }
            _ => {}
        }
    }

    fn bound(&mut self, min: &str, max: &str, server: Enforcement) {
        let [min, max] = [min, max].map(|text| {
            let value = text.replace('_', "").parse().ok()?;
            Some(Bound { value, limit: None })
        });
        if min.is_some() || max.is_some() {
            let (old_min, old_max) = self
                .bounds
                .take()
                .map_or((None, None), |old| (old.min, old.max));
            self.bounds = Some(Bounds {
                min: min.or(old_min),
                max: max.or(old_max),
                server,
            });
        }
    }
}

fn term(text: &str, depth: usize) -> Option<Term<'_>> {
    let text = text.trim();
    let inner = |text| Some(Box::new(term(text, depth + 1)?));
    if is_word(text) {
        Some(Term::Word(text))
    } else if depth == MAX_TYPE_DEPTH / 2 {
        None
    } else if let Some(item) = text.strip_suffix("[]") {
        Some(Term::List(inner(item)?))
    } else {
        let (key, value) = text
            .strip_prefix("map<")?
            .strip_suffix('>')?
            .split_once(',')?;
        Some(Term::Map(key.trim(), inner(value)?))
    }
}
