//! JSON Schema 2020-12, which is also the dialect of OpenAPI 3.1.

use serde_json::{Map, Value, json};
use whitewater_spec::markdown::prose;
use whitewater_spec::model::{
    Body, Bounds, Contract, Enforcement, Field, Scalar, Shape, Struct, Type, TypeRef, Union,
    Variant,
};
use whitewater_spec::naming::type_name;

use super::{about_field, older_servers, sentences, untyped};

/// The definition of an error's body. No type can have this name, since it has a dot.
pub(super) const ERROR_BODY: &str = "error.body";

/// One document whose `$defs` hold every type under its Rust name, and:
///
/// - `<operation>.query`, `<operation>.request` and `<operation>.response`;
/// - `<union>.<variant>.returns`, for the result of each command;
/// - `error.body`.
pub fn json_schema(contract: &Contract) -> Value {
    let schemas = Schemas {
        contract,
        prefix: "#/$defs/",
    };
    let mut definitions = schemas.definitions();
    for (id, operation) in &contract.operations {
        if !operation.query.is_empty() {
            let query = Struct::new(operation.query.clone(), operation.place.clone());
            definitions.insert(format!("{id}.query"), schemas.object(&query));
        }
        if let Some(request) = &operation.request {
            definitions.insert(format!("{id}.request"), schemas.object(request));
        }
        definitions.insert(format!("{id}.response"), schemas.body(&operation.response));
    }
    for (name, def) in &contract.types {
        let Shape::Union(union) = &def.shape else {
            continue;
        };
        for variant in &union.variants {
            let key = format!("{}.{}.returns", type_name(name), variant.name);
            definitions.extend(
                variant
                    .returns
                    .as_ref()
                    .map(|returns| (key, schemas.target(returns))),
            );
        }
    }
    let document = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": format!("{} {}", contract.name, contract.version),
        "$defs": definitions,
    });
    sorted(described(document, prose(&contract.doc)))
}

/// The same text whether or not another crate has turned on serde_json's `preserve_order`.
pub(super) fn sorted(mut document: Value) -> Value {
    document.sort_all_objects();
    document
}

pub(super) fn described(mut schema: Value, text: String) -> Value {
    if !text.is_empty() {
        schema["description"] = text.into();
    }
    schema
}

pub(super) struct Schemas<'a> {
    pub(super) contract: &'a Contract,
    /// Where the definitions will be.
    pub(super) prefix: &'static str,
}

impl Schemas<'_> {
    pub(super) fn definitions(&self) -> Map<String, Value> {
        let types = self.contract.types.values().map(|def| {
            let schema = match &def.shape {
                Shape::Struct(object) => self.object(object),
                Shape::Alias(target) => self.target(target),
                Shape::Union(union) => self.union(union),
                Shape::Enum(values) => json!({"type": "string", "enum": Value::from_iter(values.iter().map(|value| &*value.name))}),
            };
            (type_name(&def.name), described(schema, prose(&def.doc)))
        });
        let error = json!({
            "type": "object",
            "required": ["error"],
            "properties": {
                "error": {"type": "string", "description": "What went wrong, for people."},
                "code": {"type": "string", "description": "Which error it is. Many have none."},
            },
        });
        types.chain([(ERROR_BODY.into(), error)]).collect()
    }

    pub(super) fn reference(&self, definition: &str) -> Value {
        json!({"$ref": format!("{}{definition}", self.prefix)})
    }

    pub(super) fn body(&self, body: &Body) -> Value {
        match body {
            Body::Type(target) => self.target(target),
            Body::Struct(object) => self.object(object),
        }
    }

    pub(super) fn object(&self, object: &Struct) -> Value {
        let properties = object
            .fields
            .iter()
            .map(|field| (field.name.clone(), self.field(field)));
        let mut schema = json!({"type": "object", "properties": Map::from_iter(properties)});
        let required = object.fields.iter().filter(|field| !field.may_be_absent());
        schema["required"] = required.map(|field| &*field.name).collect();
        match &object.rest {
            Some(rest) => schema["additionalProperties"] = self.target(rest),
            None if object.strict => schema["additionalProperties"] = false.into(),
            None => {}
        }
        schema
    }

    pub(super) fn field(&self, field: &Field) -> Value {
        let mut schema = self.ty(&field.ty);
        // A value beyond bounds that clamp is still a valid one.
        if let Some(bounds) = field
            .bounds
            .as_ref()
            .filter(|bounds| bounds.server == Enforcement::Refuses)
        {
            constrain(&mut schema, self.contract.resolve(&field.ty), bounds);
        }
        if field.nullable {
            schema = json!({"anyOf": [schema, {"type": "null"}]});
        }
        if let Some(default) = &field.default {
            schema["default"] = default.clone();
        }
        described(schema, about_field(field))
    }

    fn target(&self, target: &TypeRef) -> Value {
        described(self.ty(&target.ty), untyped(&target.prose))
    }

    fn ty(&self, ty: &Type) -> Value {
        match ty {
            Type::Scalar(kind) => scalar(*kind),
            Type::List(item) => json!({"type": "array", "items": self.ty(item)}),
            Type::Map(Scalar::String, value) => {
                json!({"type": "object", "additionalProperties": self.ty(value)})
            }
            Type::Map(key, value) => {
                json!({"type": "object", "propertyNames": scalar(*key), "additionalProperties": self.ty(value)})
            }
            Type::Named(name) => self.reference(&type_name(name)),
        }
    }

    fn union(&self, union: &Union) -> Value {
        let cases = union.variants.iter().map(|variant| {
            let mut schema = self.case(union.tag.as_deref(), variant);
            schema["title"] = variant.name.clone().into();
            described(
                schema,
                sentences([prose(&variant.doc), older_servers(&variant.older_servers)]),
            )
        });
        match union.variants.is_empty() {
            true => json!({"not": {}}),
            false => json!({"oneOf": Value::from_iter(cases)}),
        }
    }

    fn case(
        &self,
        tag: Option<&str>,
        Variant {
            name, body, place, ..
        }: &Variant,
    ) -> Value {
        let named = json!({"type": "string", "const": name});
        match (tag, body) {
            (None, None) => named,
            (None, Some(body)) => json!({
                "type": "object",
                "properties": {name: self.body(body)},
                "required": [name],
                "additionalProperties": false,
            }),
            (Some(tag), _) => {
                let empty = Struct::new(Vec::new(), place.clone());
                let mut schema =
                    self.object(body.as_ref().and_then(Body::as_struct).unwrap_or(&empty));
                schema["properties"][tag] = named;
                if let Value::Array(required) = &mut schema["required"] {
                    required.insert(0, tag.into());
                }
                schema
            }
        }
    }
}

fn scalar(kind: Scalar) -> Value {
    let text = |pattern: &str| json!({"type": "string", "pattern": pattern});
    match kind {
        Scalar::String | Scalar::Cursor => json!({"type": "string"}),
        Scalar::Bool => json!({"type": "boolean"}),
        Scalar::F64 => json!({"type": "number", "format": "double"}),
        Scalar::I64 | Scalar::NanosNumber => {
            json!({"type": "integer", "format": "int64", "minimum": i64::MIN, "maximum": i64::MAX})
        }
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => {
            let (format, max) = (
                kind.as_str().replace('u', "uint"),
                kind.integer_range().map(|(_, max)| number(max)),
            );
            json!({"type": "integer", "format": format, "minimum": 0, "maximum": max})
        }
        Scalar::Uuid => json!({"type": "string", "format": "uuid"}),
        Scalar::NanosString => text("^-?[0-9]{1,19}$"),
        Scalar::Name => text(r"^[a-z][a-z0-9]*(\.[a-z][a-z0-9]*)*$"),
        Scalar::Base64 => {
            json!({"type": "string", "contentEncoding": "base64", "pattern": "^[A-Za-z0-9+/]*={0,2}$"})
        }
        Scalar::ByteArray => json!({"type": "array", "items": scalar(Scalar::U8)}),
        Scalar::Json => json!({}),
    }
}

/// The contract counts bytes where JSON Schema counts characters, so a bound on text is the
/// tightest that refuses nothing valid.
fn constrain(schema: &mut Value, ty: &Type, bounds: &Bounds) {
    let keywords = match ty {
        Type::List(_) | Type::Scalar(Scalar::ByteArray) => ["minItems", "maxItems"],
        Type::Map(..) => ["minProperties", "maxProperties"],
        Type::Scalar(kind) if kind.is_number() => ["minimum", "maximum"],
        _ => ["minLength", "maxLength"],
    };
    for (keyword, bound) in keywords.into_iter().zip([&bounds.min, &bounds.max]) {
        let Some(value) = bound.as_ref().map(|bound| bound.value) else {
            continue;
        };
        let groups_of = |size: i128| value.saturating_add(size - 1) / size;
        schema[keyword] = number(match (ty, keyword) {
            (Type::Scalar(Scalar::Base64), _) => groups_of(3).saturating_mul(4),
            (Type::Scalar(Scalar::String | Scalar::Cursor), "minLength") => groups_of(4),
            _ => value,
        });
    }
}

pub(super) fn number(value: i128) -> Value {
    serde_json::Number::from_i128(value).map_or((value as f64).into(), Value::Number)
}
