//! The Rust names of what a contract defines. Any text has one; the wire name is never changed.

use std::collections::{HashMap, HashSet};

use heck::{ToSnakeCase, ToUpperCamelCase};

use crate::model::{EnumValue, ErrorDef, Field, Variant};

/// A member of a struct or an enum, whose Rust name depends on those of its siblings.
pub trait Member {
    /// The Rust name that the contract chooses for it, or else the name to make one from.
    fn wanted_name(&self) -> &str;
}

macro_rules! members {
    ($($member:ident),*) => {$(
        impl Member for $member {
            fn wanted_name(&self) -> &str {
                self.rust.as_ref().unwrap_or(&self.name)
            }
        }
    )*};
}
members!(EnumValue, Field, Variant);

impl Member for ErrorDef {
    fn wanted_name(&self) -> &str {
        &self.name
    }
}

/// Names that generated code needs for itself. A type with one of these gets a final underscore.
const TAKEN_TYPES: &[&str] = &[
    "A",
    "Box",
    "D",
    "Default",
    "ErrorCode",
    "From",
    "Into",
    "M",
    "Option",
    "Result",
    "S",
    "Self",
    "String",
    "V",
    "Vec",
];

/// The Rust name of a named type, or of an operation's request.
pub fn type_name(name: &str) -> String {
    escape(pascal(name), TAKEN_TYPES)
}

/// The Rust name of an operation's response, when it is defined in place.
pub fn response_name(operation: &str) -> String {
    format!("{}Response", pascal(operation))
}

/// The Rust name of the struct that a case holds, given the case's own Rust name.
pub fn case_name(union: &str, variant: &str) -> String {
    escape(pascal(union) + variant.trim_matches('_'), TAKEN_TYPES)
}

/// The Rust names of an enum's values, a union's cases or a contract's errors.
pub fn variant_names<'a, M: Member + 'a>(members: impl IntoIterator<Item = &'a M>) -> Vec<String> {
    let names = members.into_iter().map(M::wanted_name);
    let convert = |name: &str| escape(pascal(name), &["Self", "Unknown"]);
    distinct(names, convert, "")
}

/// The Rust names of a struct's fields. Keywords among them are written as raw identifiers.
/// `has_rest` says that `rest` is needed for the struct's other keys.
pub fn field_names<'a>(fields: impl IntoIterator<Item = &'a Field>, has_rest: bool) -> Vec<String> {
    let names = fields.into_iter().map(Field::wanted_name);
    let taken = ["rest", "crate", "self", "super"];
    let taken = &taken[usize::from(!has_rest)..];
    distinct(names, |name| escape(snake(name), taken), "_")
}

/// The Rust names of a contract's limits.
pub fn constant_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    distinct(names, |name| snake(name).to_uppercase(), "_")
}

fn pascal(name: &str) -> String {
    let is_pascal = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric());
    match is_pascal {
        true => name.to_owned(),
        false => identifier(ascii(name).to_upper_camel_case(), "Unnamed"),
    }
}

fn snake(name: &str) -> String {
    identifier(ascii(name).to_snake_case(), "unnamed")
}

/// Spells out what is not ASCII, because rustc warns of many such identifiers.
fn ascii(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    for character in name.chars() {
        match character.is_ascii() {
            true => out.push(character),
            false => out.push_str(&format!("_u{:x}_", u32::from(character))),
        }
    }
    out
}

fn identifier(converted: String, if_empty: &str) -> String {
    match converted.chars().next() {
        None => if_empty.to_owned(),
        Some('0'..='9') => format!("_{converted}"),
        Some(_) => converted,
    }
}

fn escape(name: String, taken: &[&str]) -> String {
    match taken.contains(&name.as_str()) {
        true => name + "_",
        false => name,
    }
}

/// Converts the names and numbers those that collide. A name that needs no conversion keeps its
/// spelling wherever it stands, so adding `fooBar` beside `foo_bar` renames nothing.
fn distinct<'a>(
    names: impl IntoIterator<Item = &'a str>,
    convert: impl Fn(&str) -> String,
    separator: &str,
) -> Vec<String> {
    let pairs: Vec<_> = names
        .into_iter()
        .map(|name| (name, convert(name)))
        .collect();
    let mut owners = HashMap::new();
    for (index, (wire, rust)) in pairs.iter().enumerate() {
        let owner = owners.entry(rust.as_str()).or_insert(index);
        if wire == rust {
            *owner = index;
        }
    }
    let mut numbered = HashSet::new();
    let mut counters = HashMap::new();
    let named = pairs.iter().enumerate().map(|(index, (_, rust))| {
        if owners[rust.as_str()] == index {
            return rust.clone();
        }
        let counter = counters.entry(rust).or_insert(1);
        loop {
            *counter += 1;
            let name = format!("{}{separator}{counter}", rust.trim_end_matches('_'));
            if !owners.contains_key(name.as_str()) && numbered.insert(name.clone()) {
                return name;
            }
        }
    });
    named.collect()
}
