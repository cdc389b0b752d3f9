//! Gives types to upstream's objects, arrays and descriptions.

use std::collections::HashMap;

use super::Importer;
use super::phrase::{Phrase, Term};
use crate::json::{Json, Node};
use crate::model::{
    EnumValue, Field, MAX_TYPE_DEPTH, Scalar, Shape, Struct, Type, TypeDef, TypeRef,
};
use crate::{Place, naming};

/// Who writes a value. Upstream's `?` is an `Option`, which its server may write as null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Client,
    Server,
}

/// The type of one of upstream's scalar words.
pub(super) fn scalar(word: &str) -> Option<Type> {
    Some(Type::Scalar(match word {
        "metadata" => {
            return Some(Type::Map(
                Scalar::String,
                Box::new(Type::Scalar(Scalar::Base64)),
            ));
        }
        "i64ns" => Scalar::NanosString,
        "bytes" => Scalar::Base64,
        "usize" => Scalar::U64,
        "i8" | "i16" => Scalar::I32,
        "datetime" => Scalar::Rfc3339,
        "empty" => return None,
        "boolean" => Scalar::Bool,
        "object" => Scalar::Json,
        _ => Scalar::from_word(word)?,
    }))
}

/// Finds the field names that are described as a map somewhere under `node`.
pub(super) fn find_maps<'a>(node: &'a Node, maps: &mut HashMap<&'a str, Type>) {
    match &node.value {
        Json::Array(items) => items.iter().for_each(|item| find_maps(item, maps)),
        Json::Object(entries) => {
            for entry in entries {
                if let Some(map @ Type::Map(..)) = scalar_in(&entry.node) {
                    maps.insert(&entry.key, map);
                }
                find_maps(&entry.node, maps);
            }
        }
        Json::Plain(_) => {}
    }
}

fn scalar_in(node: &Node) -> Option<Type> {
    match Phrase::parse(node.as_str()?).term? {
        Term::Word(word) => scalar(word),
        _ => None,
    }
}

/// The text in brackets after a regular type, as in `Record[] (oldest first)`.
pub(super) fn typed_remark(node: &Node) -> Option<&str> {
    if let Json::Array(items) = &node.value {
        return typed_remark(items.first()?);
    }
    let phrase = Phrase::parse(node.as_str()?);
    phrase
        .term
        .and(Some(phrase.remark))
        .filter(|remark| !remark.is_empty())
}

/// The text of a value that could not be typed.
pub(super) fn prose(node: &Node) -> String {
    node.as_str()
        .map_or_else(|| node.to_value().to_string(), str::to_owned)
}

impl Importer<'_> {
    /// The fields of an object. Types that they need are named after `owner`.
    pub(super) fn object(&mut self, node: &Node, owner: &str, writer: Writer) -> Struct {
        let entries = self.mistakes.entries(Some(node));
        let fields = entries.into_iter().map(|entry| {
            let mut field = Field::new(&entry.key, Type::JSON, entry.place.clone());
            match self.example_of_map(&entry.key, &entry.node) {
                Some(map) => field.ty = map,
                None => {
                    let name = format!("{owner:.64}{}", naming::type_name(&entry.key));
                    self.describe(&mut field, &entry.node, &name, writer);
                }
            }
            field
        });
        Struct::new(fields.collect(), node.place.clone())
    }

    /// Upstream also writes a map as one example entry, which looks like a struct of one field. It
    /// is taken for a map if a field of the same name is such a map elsewhere in the file.
    fn example_of_map(&self, name: &str, node: &Node) -> Option<Type> {
        let (map @ Type::Map(_, value), [example]) = (self.maps.get(name)?, node.entries()?) else {
            return None;
        };
        (scalar_in(&example.node)? == **value).then(|| map.clone())
    }

    pub(super) fn type_ref(&mut self, node: &Node, name: &str) -> TypeRef {
        let mut field = Field::new("", Type::JSON, node.place.clone());
        self.describe(&mut field, node, name, Writer::Server);
        // Only a field can be nullable.
        if field.nullable {
            (field.ty, field.prose) = (Type::JSON, Some(prose(node)));
        }
        TypeRef {
            ty: field.ty,
            prose: field.prose,
            place: field.place,
        }
    }

    /// Fills in what `node` says of a field. A type that has to be made for it is called `name`.
    fn describe(&mut self, field: &mut Field, node: &Node, name: &str, writer: Writer) {
        let mut lists = 0;
        let mut item = node;
        while let Json::Array(items) = &item.value
            && let [only] = &items[..]
            && lists < MAX_TYPE_DEPTH / 2
        {
            (item, lists) = (only, lists + 1);
        }
        let typed = match (item.as_str(), item.entries()) {
            (Some(text), _) if lists == 0 => self.phrase(field, text, name, writer),
            // Only a field can be nullable.
            (Some(text), _) if Phrase::parse(text).admits_null() => false,
            (Some(text), _) => {
                let mut inner = Field::new("", Type::JSON, item.place.clone());
                let typed = self.phrase(&mut inner, text, name, writer);
                (field.ty, field.doc) = (inner.ty, inner.doc);
                typed
            }
            (None, Some([_, ..])) => {
                let name = self.fresh_name(name);
                let shape = Shape::Struct(self.object(item, &name, writer));
                field.ty = self.define(name, shape, &item.place);
                true
            }
            (None, _) => false,
        };
        for _ in 0..lists {
            field.ty = Type::List(Box::new(field.ty.clone()));
        }
        if !typed {
            field.prose = Some(prose(node));
            // Whether it may be left out is somewhere in the prose too.
            field.optional |= field.ty == Type::JSON;
        }
    }

    /// Applies a description, and says whether all of its type was understood.
    fn phrase(&mut self, field: &mut Field, text: &str, name: &str, writer: Writer) -> bool {
        let phrase = Phrase::parse(text);
        let Some(term) = &phrase.term else {
            return false;
        };
        let may_be_null = matches!(term, Term::Word(word) if self.nullable_scalars.contains(word))
            || phrase.admits_null();
        let (ty, typed) = self.term(term, name, &field.place);
        field.ty = ty;
        field.optional = phrase.optional;
        field.nullable = phrase.nullable || (may_be_null && writer == Writer::Server);
        field.default = phrase.default;
        field.bounds = phrase.bounds;
        if typed {
            phrase.remark.clone_into(&mut field.doc);
        }
        typed
    }

    fn term(&mut self, term: &Term<'_>, name: &str, place: &Place) -> (Type, bool) {
        let ty = match term {
            Term::Word(word) => self.word(word),
            Term::List(item) => {
                let (item, typed) = self.term(item, name, place);
                return (Type::List(Box::new(item)), typed);
            }
            Term::Map(key, value) => {
                let (value, typed) = self.term(value, name, place);
                let key = match scalar(key) {
                    Some(Type::Scalar(key @ (Scalar::Uuid | Scalar::Name))) => key,
                    _ => Scalar::String,
                };
                return (Type::Map(key, Box::new(value)), typed);
            }
            // A choice between types is not an enum, though an enum may have a value such as `name`.
            Term::Choice(words) if words.iter().all(|word| self.word(word).is_some()) => None,
            Term::Choice(words) => {
                let name = self.fresh_name(name);
                Some(self.define(name, choice(words, place), place))
            }
        };
        ty.map_or((Type::JSON, false), |ty| (ty, true))
    }

    fn word(&self, word: &str) -> Option<Type> {
        scalar(word).or_else(|| Some(Type::Named(self.common.get(word)?.clone())))
    }

    /// A type's name that nothing else has, in the contract or in Rust.
    pub(super) fn fresh_name(&mut self, wanted: &str) -> String {
        let wanted = naming::type_name(wanted).trim_end_matches('_').to_owned();
        let mut name = wanted.clone();
        while !self.taken.insert(naming::type_name(&name)) {
            self.renamed += 1;
            name = format!("{wanted}{}", self.renamed + 1);
        }
        name
    }

    pub(super) fn define(&mut self, name: String, shape: Shape, place: &Place) -> Type {
        let def = TypeDef {
            name: name.clone(),
            doc: String::new(),
            shape,
            disagreement: None,
            deprecated: None,
            place: place.clone(),
        };
        self.contract.types.insert(name.clone(), def);
        Type::Named(name)
    }
}

fn choice(words: &[&str], place: &Place) -> Shape {
    let distinct: indexmap::IndexSet<_> = words.iter().collect();
    let values = distinct
        .into_iter()
        .map(|word| EnumValue::new(*word, place.clone()));
    Shape::Enum(values.collect())
}
