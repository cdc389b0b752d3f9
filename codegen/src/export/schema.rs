//! JSON Schema 2020-12, which is also the dialect of OpenAPI 3.1.

use serde_json::{Map, Value, json};
use whitewater_spec::markdown::prose;
use whitewater_spec::model::{
    Body, Bounds, Contract, Enforcement, EnumValue, ErrorBody, Field, Operation, Scalar, Shape,
    Struct, Type, TypeRef, Union, Variant,
};
use whitewater_spec::naming::{case_name, type_name, variant_names};

use super::{about_field, deprecation, older_servers, sentences, untyped};

/// The definition of an error's body. No type can have this name, since it has a dot.
pub(super) const ERROR_BODY: &str = "error.body";

/// One document whose `$defs` hold every type under its Rust name, and:
///
/// - `<operation>.path`, `.query`, `.header`, `.request` and `.response`;
/// - `<union>.<variant>.returns`, for the result of each command;
/// - `error.body`.
pub fn json_schema(contract: &Contract) -> Value {
    let schemas = Schemas {
        contract,
        form: Form::JsonSchema,
    };
    let mut definitions = schemas.definitions();
    for (id, operation) in &contract.operations {
        let lists = [
            ("path", &operation.path_parameters),
            ("query", &operation.query),
            ("header", &operation.headers),
        ];
        for (location, fields) in lists.into_iter().filter(|(_, fields)| !fields.is_empty()) {
            let parameters = Struct::new(fields.clone(), operation.place.clone());
            definitions.insert(format!("{id}.{location}"), schemas.object(&parameters));
        }
        definitions.extend(
            schemas
                .request(operation)
                .map(|schema| (format!("{id}.request"), schema)),
        );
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

/// Marks a schema or an operation as deprecated, if it is.
pub(super) fn flagged(mut schema: Value, deprecated: &Option<String>) -> Value {
    if deprecated.is_some() {
        schema["deprecated"] = true.into();
    }
    schema
}

/// The document that the schemas are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    JsonSchema,
    OpenApi,
}

pub(super) struct Schemas<'a> {
    pub(super) contract: &'a Contract,
    pub(super) form: Form,
}

impl Schemas<'_> {
    pub(super) fn definitions(&self) -> Map<String, Value> {
        let mut definitions = Map::new();
        for def in self.contract.types.values() {
            let schema = match &def.shape {
                Shape::Struct(object) => self.object(object),
                Shape::Alias(target) => self.target(target),
                Shape::Union(union) => self.union(&def.name, union, &mut definitions),
                Shape::Enum(values) => self.choice(values),
            };
            let about = sentences([prose(&def.doc), deprecation(&def.deprecated)]);
            definitions.insert(
                type_name(&def.name),
                flagged(described(schema, about), &def.deprecated),
            );
        }
        definitions.insert(ERROR_BODY.into(), self.error_body());
        definitions
    }

    fn choice(&self, values: &[EnumValue]) -> Value {
        let known = json!({"type": "string", "enum": Value::from_iter(values.iter().map(|value| &*value.name))});
        match self.form {
            Form::JsonSchema => known,
            Form::OpenApi if values.is_empty() => json!({"type": "string"}),
            Form::OpenApi => json!({"anyOf": [known, {"type": "string"}]}),
        }
    }

    fn error_body(&self) -> Value {
        let ErrorBody { text, code } = &self.contract.error_body;
        let parts = [
            (
                code,
                false,
                json!({"type": ["string", "number"], "description": "Which error it is. Many have none."}),
            ),
            (
                text,
                true,
                json!({"type": "string", "description": "What went wrong, for people."}),
            ),
        ];
        let mut body = json!({});
        for (pointer, is_required, part) in parts {
            let mut schema = &mut body;
            for step in pointer.split('/').skip(1) {
                let key = step.replace("~1", "/").replace("~0", "~");
                if key.parse::<usize>().is_ok() {
                    schema["type"] = "array".into();
                    schema = &mut schema["items"];
                    continue;
                }
                schema["type"] = "object".into();
                if is_required {
                    schema["required"] = json!([key]);
                }
                schema = &mut schema["properties"][key];
            }
            *schema = part;
        }
        body
    }

    fn uri(&self, definition: &str) -> String {
        match self.form {
            Form::JsonSchema => format!("#/$defs/{definition}"),
            Form::OpenApi => format!("#/components/schemas/{definition}"),
        }
    }

    pub(super) fn reference(&self, definition: &str) -> Value {
        json!({"$ref": self.uri(definition)})
    }

    pub(super) fn request(&self, operation: &Operation) -> Option<Value> {
        Some(match operation.whole_body() {
            Some(body) => self.ty(&body.ty),
            None => self.object(operation.request.as_ref()?),
        })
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
        if field.nullable && *self.contract.resolve(&field.ty) != Type::JSON {
            schema = json!({"anyOf": [schema, {"type": "null"}]});
        }
        if let Some(default) = &field.default {
            schema["default"] = default.clone();
        }
        flagged(described(schema, about_field(field)), &field.deprecated)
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

    /// Each case is a definition of its own, since generators name their classes after those.
    fn union(&self, name: &str, union: &Union, definitions: &mut Map<String, Value>) -> Value {
        let (mut cases, mut mapping) = (Vec::new(), Map::new());
        for (variant, rust_name) in union.variants.iter().zip(variant_names(&union.variants)) {
            // Only a case with a struct has a Rust name, which nothing else can have.
            let key = match &variant.body {
                Some(Body::Struct(_)) => case_name(name, &rust_name),
                _ => format!("{}.{rust_name}", type_name(name)),
            };
            let about = [
                prose(&variant.doc),
                older_servers(&variant.older_servers),
                deprecation(&variant.deprecated),
            ];
            let schema = described(self.case(union.tag.as_deref(), variant), sentences(about));
            cases.push(self.reference(&key));
            mapping.insert(variant.name.clone(), self.uri(&key).into());
            definitions.insert(key, flagged(schema, &variant.deprecated));
        }
        match (&union.tag, self.form) {
            _ if cases.is_empty() => json!({"not": {}}),
            (Some(tag), Form::OpenApi) => {
                json!({"oneOf": cases, "discriminator": {"propertyName": tag, "mapping": mapping}})
            }
            _ => json!({"oneOf": cases}),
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
        Scalar::F32 => json!({"type": "number", "format": "float"}),
        Scalar::I32 => {
            json!({"type": "integer", "format": "int32", "minimum": i32::MIN, "maximum": i32::MAX})
        }
        Scalar::Rfc3339 => json!({"type": "string", "format": "date-time"}),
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
        Scalar::Json | Scalar::Empty => json!({}),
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
