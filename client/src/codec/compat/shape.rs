//! Flattens one level of a schema into the plain cases that it allows.

use std::fmt;

use serde_json::{Map, Value};

/// Bounds the work of one comparison, since a published schema comes from outside.
pub(super) const MAX_STEPS: usize = 1_000_000;
const MAX_INDIRECTION: usize = 32;
pub(super) const TOO_LARGE: &str = "the schemas are too large or too deep to compare";

/// Whether a keyword constrains nothing.
fn is_annotation(keyword: &str) -> bool {
    const ANNOTATIONS: [&str; 12] = [
        "$schema",
        "$id",
        "$comment",
        "$defs",
        "definitions",
        "title",
        "description",
        "default",
        "examples",
        "deprecated",
        "readOnly",
        "writeOnly",
    ];
    keyword.starts_with("x-") || ANNOTATIONS.contains(&keyword)
}

/// Each keyword that the check reasons about, with the test of a well-formed value.
fn is_understood(keyword: &str, value: &Value) -> bool {
    let names = |value: &Value| {
        value
            .as_array()
            .is_some_and(|all| all.iter().all(Value::is_string))
    };
    match keyword {
        "const" | "items" | "additionalProperties" | "unevaluatedProperties" => true,
        "type" => value.is_string() || names(value),
        "required" => names(value),
        "$ref" | "format" | "pattern" => value.is_string(),
        "allOf" | "anyOf" | "oneOf" | "enum" | "prefixItems" => value.is_array(),
        "properties" | "patternProperties" => value.is_object(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "minLength" | "maxLength" | "minItems" | "maxItems" => value.is_u64(),
        "uniqueItems" => value.is_boolean(),
        _ => is_annotation(keyword),
    }
}

pub(super) static ANYTHING: Value = Value::Bool(true);
static BOOLEANS: [Value; 2] = [Value::Bool(false), Value::Bool(true)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    /// Any number, integers included.
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    const NAMED: [(&str, Self); 7] = [
        ("null", Self::Null),
        ("boolean", Self::Boolean),
        ("integer", Self::Integer),
        ("number", Self::Number),
        ("string", Self::String),
        ("array", Self::Array),
        ("object", Self::Object),
    ];

    fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Number,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    pub(super) fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Number, Self::Integer)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        })
    }
}

/// Schema objects that all apply to one value.
type Parts<'a> = Vec<&'a Map<String, Value>>;

/// One case of a schema: values of one kind, or one exact value.
#[derive(Debug)]
pub(super) struct Shape<'a> {
    pub kind: Kind,
    pub exact: Option<&'a Value>,
    /// The schema names no type, as for `serde_json::Value`.
    pub is_unconstrained: bool,
    parts: Parts<'a>,
}

impl<'a> Shape<'a> {
    /// Every value that `keyword` has here.
    pub fn all(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    /// The keywords that the check has no rule for, or that are malformed.
    pub fn unknown_keywords(&self) -> Vec<(&'a String, &'a Value)> {
        let keywords = self.parts.iter().copied().flatten();
        keywords
            .filter(|(name, value)| !is_understood(name, value))
            .collect()
    }
}

/// The cases of a value that satisfies all of `schemas`, or why they cannot be listed.
pub(super) fn shapes<'a>(
    root: &'a Value,
    schemas: &[&'a Value],
    steps: &mut usize,
) -> Result<Vec<Shape<'a>>, String> {
    let mut flattener = Flattener { root, steps };
    let mut cases = vec![Parts::new()];
    for schema in schemas {
        cases = flattener.narrow(cases, schema, 0)?;
    }
    let mut shapes = Vec::new();
    for parts in cases {
        let before = shapes.len();
        split_by_kind(&parts, &mut shapes)?;
        flattener.spend((shapes.len() - before) * parts.len())?;
    }
    Ok(shapes)
}

struct Flattener<'a, 's> {
    root: &'a Value,
    steps: &'s mut usize,
}

impl<'a> Flattener<'a, '_> {
    fn spend(&mut self, steps: usize) -> Result<(), String> {
        *self.steps = self.steps.saturating_add(steps);
        if *self.steps > MAX_STEPS {
            return Err(TOO_LARGE.to_owned());
        }
        Ok(())
    }

    /// What is left of `cases` once `schema` applies too.
    fn narrow(
        &mut self,
        mut cases: Vec<Parts<'a>>,
        schema: &'a Value,
        depth: usize,
    ) -> Result<Vec<Parts<'a>>, String> {
        self.spend(1 + cases.iter().map(Vec::len).sum::<usize>())?;
        if depth > MAX_INDIRECTION {
            return Err(TOO_LARGE.to_owned());
        }
        let part = match schema {
            Value::Bool(true) => return Ok(cases),
            Value::Bool(false) => return Ok(Vec::new()),
            Value::Object(part) => part,
            other => return Err(format!("{} stands where a schema should", Kind::of(other))),
        };
        cases.iter_mut().for_each(|parts| parts.push(part));
        if let Some(reference) = part.get("$ref").and_then(Value::as_str) {
            let undefined = || format!("`{reference}` is not defined in the schema");
            let target = resolve(self.root, reference).ok_or_else(undefined)?;
            cases = self.narrow(cases, target, depth + 1)?;
        }
        let list = |keyword| part.get(keyword).and_then(Value::as_array);
        for schema in list("allOf").into_iter().flatten() {
            cases = self.narrow(cases, schema, depth + 1)?;
        }
        for union in [list("anyOf"), list("oneOf")].into_iter().flatten() {
            let before = std::mem::take(&mut cases);
            for schema in union {
                cases.extend(self.narrow(before.clone(), schema, depth + 1)?);
            }
        }
        Ok(cases)
    }
}

fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
    root.pointer(&pointer.decode_utf8_lossy())
}

/// What `schema` refers to, if it is a reference and constrains nothing itself.
pub(super) fn target<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let only_refers = |part: &&Map<_, _>| {
        part.keys()
            .all(|key: &String| key == "$ref" || is_annotation(key))
    };
    let reference = schema
        .as_object()
        .filter(only_refers)
        .and_then(|part| part.get("$ref")?.as_str());
    reference
        .and_then(|reference| resolve(root, reference))
        .unwrap_or(schema)
}

fn split_by_kind<'a>(parts: &Parts<'a>, shapes: &mut Vec<Shape<'a>>) -> Result<(), String> {
    let mut kinds = Kind::NAMED.map(|(_, kind)| kind).to_vec();
    let mut listed: Option<Vec<&Value>> = None;
    for part in parts {
        if let Some(names) = part.get("type") {
            let names = names
                .as_array()
                .map_or(std::slice::from_ref(names), Vec::as_slice);
            let named = |name: &Value| {
                let found = Kind::NAMED.iter().find(|(known, _)| name == known);
                found
                    .map(|(_, kind)| *kind)
                    .ok_or_else(|| format!("{name} is not a type"))
            };
            let allowed = names.iter().map(named).collect::<Result<Vec<_>, _>>()?;
            kinds.retain(|kind| allowed.iter().any(|allowed| allowed.includes(*kind)));
        }
        let constant = part.get("const").map(std::slice::from_ref);
        let values = part
            .get("enum")
            .and_then(Value::as_array)
            .map(Vec::as_slice);
        for values in [constant, values].into_iter().flatten() {
            match &mut listed {
                Some(listed) => listed.retain(|value| values.contains(value)),
                None => listed = Some(values.iter().collect()),
            }
        }
    }

    let is_unconstrained = kinds.len() == Kind::NAMED.len();
    let mut push = |kind, exact| {
        let parts = parts.clone();
        shapes.push(Shape {
            kind,
            exact,
            is_unconstrained,
            parts,
        });
    };
    if let Some(listed) = listed {
        let allowed = listed
            .into_iter()
            .filter(|value| kinds.contains(&Kind::of(value)));
        allowed.for_each(|value| push(Kind::of(value), Some(value)));
        return Ok(());
    }
    for kind in &kinds {
        match kind {
            Kind::Null => push(Kind::Null, Some(&Value::Null)),
            Kind::Boolean => BOOLEANS.iter().for_each(|v| push(*kind, Some(v))),
            Kind::Integer if kinds.contains(&Kind::Number) => {}
            _ => push(*kind, None),
        }
    }
    Ok(())
}
