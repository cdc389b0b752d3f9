//! Compares structs and maps.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::compare::Comparison;
use super::shape::{self, ANYTHING, Kind, Shape};
use super::{Finding, FindingKind};

type Schemas<'a> = Vec<&'a Value>;

/// All parts of a shape merged, as serde merges flattened fields and tags.
struct Object<'a> {
    fields: BTreeMap<&'a str, Schemas<'a>>,
    required: BTreeSet<&'a str>,
    patterns: BTreeMap<&'a str, Schemas<'a>>,
    rest: Rest<'a>,
}

/// What is said of keys that are neither a field nor match a pattern.
enum Rest<'a> {
    /// A plain struct writes none, and skips them when it reads.
    Unstated,
    Refused,
    Kept(Schemas<'a>),
}

impl<'a> Object<'a> {
    fn of(shape: &Shape<'a>) -> Self {
        let by_name = |keyword| {
            let mut merged = BTreeMap::<_, Schemas>::new();
            for (name, schema) in shape.all(keyword).filter_map(Value::as_object).flatten() {
                merged.entry(name.as_str()).or_default().push(schema);
            }
            merged
        };
        let required = shape.all("required").filter_map(Value::as_array).flatten();
        let rest = shape.all("additionalProperties");
        let rest: Schemas = rest.chain(shape.all("unevaluatedProperties")).collect();
        let rest = if rest.contains(&&Value::Bool(false)) {
            Rest::Refused
        } else if !rest.is_empty() {
            Rest::Kept(rest)
        } else if shape.is_unconstrained || shape.exact.is_some() {
            Rest::Kept(vec![&ANYTHING])
        } else {
            Rest::Unstated
        };
        Self {
            fields: by_name("properties"),
            required: required.filter_map(Value::as_str).collect(),
            patterns: by_name("patternProperties"),
            rest,
        }
    }

    /// The schemas of undeclared keys, under their pattern if they have one.
    fn open_keys(&self) -> impl Iterator<Item = (Option<&'a str>, &Schemas<'a>)> {
        let rest = match &self.rest {
            Rest::Kept(schemas) => Some((None, schemas)),
            Rest::Unstated | Rest::Refused => None,
        };
        let patterns = self.patterns.iter();
        patterns
            .map(|(pattern, schemas)| (Some(*pattern), schemas))
            .chain(rest)
    }
}

/// Which variant of an enum an object is.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Variant<'a> {
    /// The field that holds the name; `None` if the name is the object's only key.
    pub tag: Option<&'a str>,
    pub name: &'a str,
}

pub(super) fn variant<'a>(root: &'a Value, shape: &Shape<'a>) -> Option<Variant<'a>> {
    if shape.kind != Kind::Object {
        return None;
    }
    let object = Object::of(shape);
    let is_single = object.fields.len() == 1 && object.required.len() == 1;
    object.required.iter().find_map(|field| {
        let schemas = object.fields.get(field)?;
        let constant = schemas
            .iter()
            .find_map(|s| shape::target(root, s).get("const")?.as_str());
        match (constant, &object.rest) {
            (Some(name), _) => Some(Variant {
                tag: Some(field),
                name,
            }),
            (None, Rest::Refused) if is_single => Some(Variant {
                tag: None,
                name: field,
            }),
            (None, _) => None,
        }
    })
}

pub(super) fn compare<'a>(
    comparison: &mut Comparison<'a>,
    writer: &Shape<'a>,
    reader: &Shape<'a>,
) -> Vec<Finding> {
    let (mut writer, reader) = (Object::of(writer), Object::of(reader));
    for name in &writer.required {
        writer.fields.entry(name).or_insert_with(|| vec![&ANYTHING]);
    }
    let mut findings = Vec::new();
    for name in reader.required.difference(&writer.required) {
        let written = if writer.fields.contains_key(name) {
            "may be left out"
        } else {
            "is not written"
        };
        let finding = Finding::breaks(format!("{written}, but the reader requires it"));
        let is_absent = !writer.fields.contains_key(name) && writer.open_keys().next().is_none();
        findings.push(finding.structural_if(is_absent).under(&format!(".{name}")));
    }
    for (name, written) in &writer.fields {
        let step = format!(".{name}");
        findings.extend(match reader.fields.get(name) {
            Some(read) => comparison.at(&step, written, read),
            None => undeclared(
                comparison,
                &step,
                written,
                &reader,
                writer.required.contains(name),
            ),
        });
    }
    for (pattern, written) in writer.open_keys() {
        // Such a key may have the name of a field that only the reader declares.
        for (name, read) in &reader.fields {
            if !writer.fields.contains_key(name) {
                findings.extend(comparison.at(&format!(".{name}"), written, read));
            }
        }
        findings.extend(
            match pattern.and_then(|pattern| wider_pattern(pattern, &reader)) {
                Some(read) => comparison.at(".*", written, read),
                None => undeclared(comparison, ".*", written, &reader, false),
            },
        );
    }
    findings
}

/// The reader's schemas for a pattern that is known to match every key that `pattern` does.
fn wider_pattern<'o, 'a>(pattern: &str, reader: &'o Object<'a>) -> Option<&'o Schemas<'a>> {
    // How schemars describes the keys of maps from unsigned and from signed integers.
    const UNSIGNED: &str = r"^\d+$";
    const SIGNED: &str = r"^-?\d+$";
    let signed = || reader.patterns.get(SIGNED).filter(|_| pattern == UNSIGNED);
    reader.patterns.get(pattern).or_else(signed)
}

/// A written key that the reader has no field for.
fn undeclared<'a>(
    comparison: &mut Comparison<'a>,
    step: &str,
    written: &Schemas<'a>,
    reader: &Object<'a>,
    is_always_written: bool,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (_, read) in reader.open_keys() {
        findings.extend(comparison.at(step, written, read));
    }
    let finding = match (&reader.rest, reader.patterns.keys().next()) {
        (Rest::Kept(_), _) => return findings,
        (Rest::Unstated, _) => Finding::new(FindingKind::Ignored, "the reader skips this field"),
        (Rest::Refused, None) => {
            Finding::breaks("the reader refuses unknown fields").structural_if(is_always_written)
        }
        (Rest::Refused, Some(pattern)) => {
            Finding::undecided(format!("the reader wants keys that match `{pattern}`"))
        }
    };
    findings.push(finding.under(step));
    findings
}
