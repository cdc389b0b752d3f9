//! Reads types and their fields.

use super::Reader;
use super::values::Keys;
use crate::Place;
use crate::json::{Entry, Node};
use crate::model::{
    Body, Bound, Bounds, Enforcement, EnumValue, Field, Mint, Scalar, Shape, Struct, Type, TypeDef,
    TypeRef, Union, Variant,
};

impl Reader<'_> {
    pub(super) fn type_def(&mut self, entry: &Entry) -> Option<TypeDef> {
        if entry.key.parse() != Ok(Type::Named(entry.key.clone()))
            && !Scalar::from_word(&entry.key).is_some_and(Scalar::may_be_redefined)
        {
            let problem = format!("{:?} cannot be the name of a type", entry.key);
            let fix = "use a name in PascalCase that is not a built-in type";
            self.mistakes.add(&entry.place, problem, fix);
        }
        let node = &entry.node;
        let has = |keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
        let (keys, shape);
        if has(&["variants", "tag"]) {
            keys = self.mistakes.keys(node, "a union", "Union")?;
            shape = Shape::Union(self.union(&keys));
        } else if has(&["values"]) {
            keys = self.mistakes.keys(node, "an enum", "Enum")?;
            shape = Shape::Enum(self.enum_values(&keys));
        } else if has(&["type"]) {
            keys = self.mistakes.keys(node, "an alias", "Alias")?;
            shape = Shape::Alias(self.type_ref(keys.get("type")?));
        } else {
            keys = self.mistakes.keys(node, "a struct", "Struct")?;
            if !has(&["include", "rest"]) {
                self.mistakes.required(&keys, "fields");
            }
            shape = Shape::Struct(self.object(&keys, &node.place));
        }
        Some(TypeDef {
            name: entry.key.clone(),
            doc: self.mistakes.doc(&keys),
            shape,
            disagreement: self.mistakes.text(keys.get("disagreement")),
            deprecated: self.mistakes.text(keys.get("deprecated")),
            place: entry.place.clone(),
        })
    }

    fn enum_values(&mut self, keys: &Keys<'_>) -> Vec<EnumValue> {
        let entries = self.mistakes.entries(keys.get("values"));
        entries
            .into_iter()
            .map(|entry| self.enum_value(entry))
            .collect()
    }

    fn enum_value(&mut self, entry: &Entry) -> EnumValue {
        let mut value = EnumValue::new(&entry.key, entry.place.clone());
        if entry.node.entries().is_none() {
            value.doc = self.mistakes.text(Some(&entry.node)).unwrap_or_default();
        } else if let Some(keys) = self.mistakes.keys(&entry.node, "a value", "EnumValue") {
            value.doc = self.mistakes.doc(&keys);
            value.rust = self.mistakes.text(keys.get("rust"));
            value.deprecated = self.mistakes.text(keys.get("deprecated"));
        }
        value
    }

    fn union(&mut self, keys: &Keys<'_>) -> Union {
        let [tag, variants] = ["tag", "variants"].map(|key| self.mistakes.required(keys, key));
        let tag = tag.filter(|tag| !tag.plain().is_some_and(|value| value.is_null()));
        let tag = self.mistakes.text(tag);
        let entries = self.mistakes.entries(variants);
        let variants = entries
            .into_iter()
            .filter_map(|entry| self.variant(entry))
            .collect();
        Union { tag, variants }
    }

    fn variant(&mut self, entry: &Entry) -> Option<Variant> {
        let keys = self.mistakes.keys(&entry.node, "a variant", "Variant")?;
        let returns = keys.get("returns").map(|node| self.type_ref(node));
        let object = self.object(&keys, &entry.node.place);
        let has_fields = !object.fields.is_empty() || !object.include.is_empty();
        let body = match keys.get("type") {
            Some(node) if has_fields || returns.is_some() => {
                let problem = "a variant with a \"type\" cannot have \"fields\" or \"returns\"";
                self.mistakes
                    .add(&node.place, problem, "keep one or the other");
                None
            }
            Some(node) => Some(Body::Type(self.type_ref(node))),
            // A command needs a struct, even an empty one, to bind its result type to.
            None if has_fields || returns.is_some() => Some(Body::Struct(object)),
            None => keys.get("fields").map(|_| Body::Struct(object)),
        };
        Some(Variant {
            name: entry.key.clone(),
            doc: self.mistakes.doc(&keys),
            body,
            returns,
            rust: self.mistakes.text(keys.get("rust")),
            older_servers: self.mistakes.text(keys.get("older_servers")),
            disagreement: self.mistakes.text(keys.get("disagreement")),
            deprecated: self.mistakes.text(keys.get("deprecated")),
            place: entry.place.clone(),
        })
    }

    pub(super) fn object(&mut self, keys: &Keys<'_>, place: &Place) -> Struct {
        let include = self.mistakes.texts(keys.get("include"));
        for name in &include {
            self.require_type(&name.text, &name.place);
        }
        Struct {
            doc: String::new(),
            fields: self.fields(keys.get("fields")),
            include,
            strict: self.mistakes.flag(keys.get("strict")),
            rest: keys.get("rest").map(|node| self.type_ref(node)),
            place: place.clone(),
        }
    }

    pub(super) fn fields(&mut self, node: Option<&Node>) -> Vec<Field> {
        let entries = self.mistakes.entries(node);
        entries.into_iter().map(|entry| self.field(entry)).collect()
    }

    fn field(&mut self, entry: &Entry) -> Field {
        let mut field = Field::new(&entry.key, unreadable_type(), entry.place.clone());
        let Some(keys) = self.mistakes.keys(&entry.node, "a field", "Field") else {
            return field;
        };
        if let Some(node) = self.mistakes.required(&keys, "type") {
            field.ty = self.type_ref(node).ty;
        }
        field.doc = self.mistakes.doc(&keys);
        field.optional = self.mistakes.flag(keys.get("optional"));
        field.nullable = self.mistakes.flag(keys.get("nullable"));
        field.keep_null = self.mistakes.flag(keys.get("keep_null"));
        field.rust = self.mistakes.text(keys.get("rust"));
        field.deprecated = self.mistakes.text(keys.get("deprecated"));
        field.default = keys.get("default").map(Node::to_value);
        field.bounds = keys.get("bounds").and_then(|node| self.bounds(node));
        field.older_servers = self.mistakes.text(keys.get("older_servers"));
        field.mint = self.mistakes.word(keys.get("mint"), "mint", Mint::WORDS);
        field.disagreement = self.mistakes.text(keys.get("disagreement"));
        field
    }

    fn bounds(&mut self, node: &Node) -> Option<Bounds> {
        let keys = self.mistakes.keys(node, "a pair of bounds", "Bounds")?;
        let server = self.mistakes.required(&keys, "server");
        if keys.get("min").is_none() {
            self.mistakes.required(&keys, "max");
        }
        Some(Bounds {
            min: self.bound(keys.get("min")),
            max: self.bound(keys.get("max")),
            server: self
                .mistakes
                .word(server, "server behaviour", Enforcement::WORDS)?,
        })
    }

    pub(super) fn bound(&mut self, node: Option<&Node>) -> Option<Bound> {
        let node = node?;
        if let Some(name) = node.as_str() {
            if self.complete && !self.defined_limits.contains(name) {
                let known = self.defined_limits.iter().copied();
                let fix = "define it under \"limits\", or write a number without quotes";
                self.mistakes
                    .unknown(&node.place, ("limit", name), known, fix);
            }
            let (value, limit) = (self.limits.get(name)?.value.into(), Some(name.to_owned()));
            return Some(Bound { value, limit });
        }
        match node.plain().and_then(|value| value.as_number()?.as_i128()) {
            Some(value) => Some(Bound { value, limit: None }),
            None => self
                .mistakes
                .expected(node, "a whole number or the name of a limit"),
        }
    }

    pub(super) fn type_ref(&mut self, node: &Node) -> TypeRef {
        let mut target = self.response_type(node);
        if target.ty == Type::EMPTY {
            target.ty = self.misplaced_empty(node);
        }
        target
    }

    fn misplaced_empty(&mut self, node: &Node) -> Type {
        let fix = "leave this out, or give it a type with content";
        self.mistakes
            .add(&node.place, "only a whole response can be empty", fix);
        unreadable_type()
    }

    /// A type, or `empty`.
    pub(super) fn response_type(&mut self, node: &Node) -> TypeRef {
        let mut parsed = self.mistakes.text(Some(node)).and_then(|text| {
            let fix = "write a built-in type, a type's name, list<T> or map<K, V>";
            let report = |why| {
                self.mistakes
                    .add(&node.place, format!("{text:?} is not a type: {why}"), fix)
            };
            text.parse::<Type>().map_err(report).ok()
        });
        if let Some(inner) = parsed.as_mut().map(Type::innermost_mut)
            && let Type::Scalar(scalar) = *inner
            && scalar.may_be_redefined()
            && self.types.contains(scalar.as_str())
        {
            *inner = Type::Named(scalar.to_string());
        }
        if let Some((&Type::EMPTY, 1..)) = parsed.as_ref().map(Type::innermost) {
            parsed = Some(self.misplaced_empty(node));
        } else if let Some(name) = parsed.as_ref().and_then(Type::mentions) {
            self.require_type(name, &node.place);
        }
        TypeRef {
            ty: parsed.unwrap_or_else(unreadable_type),
            prose: None,
            place: node.place.clone(),
        }
    }

    fn require_type(&mut self, name: &str, place: &Place) {
        if self.complete && !self.types.contains(name) {
            let scalars = Scalar::WORDS.iter().map(|(word, _)| *word);
            let known = scalars.chain(self.types.iter().copied());
            let fix = "define it under \"types\", or use a built-in type";
            self.mistakes.unknown(place, ("type", name), known, fix);
        }
    }
}

/// Stands for a type whose mistake has been reported. Later checks pass over undefined names.
pub(super) fn unreadable_type() -> Type {
    Type::Named(String::new())
}
