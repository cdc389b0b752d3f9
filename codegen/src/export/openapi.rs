//! OpenAPI 3.1.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use whitewater_spec::markdown::{code, prose};
use whitewater_spec::model::{ApiKey, Auth, Body, Contract, Location, Operation, Type};
use whitewater_spec::naming::{response_name, type_name};

use super::schema::{ERROR_BODY, Form, Schemas, described, flagged, number, sorted};
use super::{about_resend, deprecation, older_servers, sentences};

const JSON: &str = "application/json";

/// The contract as an OpenAPI 3.1 document. Types, requests and replies are under their Rust names.
///
/// What OpenAPI has no word for is in the extensions `x-whitewater-auth`, `x-whitewater-resend`,
/// `x-whitewater-max-body-bytes` and `x-whitewater-frames` of each operation. The last has the media
/// types of the binary forms, which a generated client could not read.
pub fn openapi(contract: &Contract) -> Value {
    let schemas = Schemas {
        contract,
        form: Form::OpenApi,
    };
    let mut document = Document {
        definitions: schemas.definitions(),
        schemas,
    };
    let (mut paths, mut tags) = (json!({}), BTreeSet::new());
    for def in contract.operations.values() {
        paths[&def.path][def.method.as_str().to_lowercase()] = document.operation(def);
        tags.insert(tag(def));
    }
    let tags = tags.into_iter().map(
        |name| json!({"name": name, "description": format!("The {} operations.", code(name))}),
    );
    let servers = match &contract.servers[..] {
        [] => json!([{"url": "/"}]),
        urls => urls.iter().map(|url| json!({"url": url})).collect(),
    };
    let info = json!({"title": contract.name, "version": contract.version.to_string()});
    sorted(json!({
        "openapi": "3.1.0",
        "info": described(info, prose(&contract.doc)),
        "servers": servers,
        "tags": Value::from_iter(tags),
        "paths": paths,
        "security": [{"apiKey": []}],
        "components": {
            "schemas": document.definitions,
            "securitySchemes": {"apiKey": security_scheme(&contract.api_key)},
        },
    }))
}

/// The first part of its id.
fn tag(operation: &Operation) -> &str {
    operation.id.split('.').next().unwrap_or_default()
}

/// The first sentence of its doc, or else its id.
fn summary(operation: &Operation) -> String {
    let doc = Vec::from_iter(operation.doc.split_whitespace()).join(" ");
    match doc.split(". ").next().unwrap_or_default().trim_suffix('.') {
        "" => operation.id.clone(),
        sentence => sentence.to_owned(),
    }
}

fn security_scheme(api_key: &ApiKey) -> Value {
    match api_key {
        bearer if *bearer == ApiKey::default() => json!({"type": "http", "scheme": "bearer"}),
        ApiKey::Header { name, .. } => {
            let about = format!("Sent as {}.", code(&api_key.to_string()));
            json!({"type": "apiKey", "in": "header", "name": name, "description": about})
        }
        ApiKey::Query(name) => json!({"type": "apiKey", "in": "query", "name": name}),
    }
}

struct Document<'a> {
    schemas: Schemas<'a>,
    definitions: Map<String, Value>,
}

impl Document<'_> {
    fn define(&mut self, name: String, schema: Value) -> Value {
        let reference = self.schemas.reference(&name);
        self.definitions.insert(name, schema);
        reference
    }

    fn operation(&mut self, def: &Operation) -> Value {
        let resend_fields = Value::from_iter(def.resend.fields.iter().map(|path| &*path.text));
        let about = [
            prose(&def.doc),
            about_resend(def),
            older_servers(&def.older_servers),
            deprecation(&def.deprecated),
        ];
        let mut operation = json!({
            "operationId": def.id,
            "summary": summary(def),
            "tags": [tag(def)],
            "description": sentences(about),
            "responses": self.responses(def),
            "x-whitewater-auth": def.auth.as_str(),
            "x-whitewater-resend": {"safe": def.resend.safe.as_str(), "fields": resend_fields},
        });
        if def.auth == Auth::None {
            operation["security"] = json!([]);
        }
        let parameters = Vec::from_iter(def.parameters().map(|(location, field)| {
            let required = location == Location::Path || !field.may_be_absent();
            let parameter = json!({"name": field.name, "in": location.as_str(), "required": required, "schema": self.schemas.field(field)});
            flagged(parameter, &field.deprecated)
        }));
        if !parameters.is_empty() {
            operation["parameters"] = parameters.into();
        }
        if let Some(mut schema) = self.schemas.request(def) {
            if !def.request_is_type {
                schema = self.define(type_name(&def.id), schema);
            }
            operation["requestBody"] =
                json!({"required": true, "content": {JSON: {"schema": schema}}});
        }
        if let Some(limit) = &def.max_body_bytes {
            operation["x-whitewater-max-body-bytes"] = number(limit.value);
        }
        for (side, frames) in [
            ("request", &def.request_frames),
            ("response", &def.response_frames),
        ] {
            if let Some(media_type) = frames {
                operation["x-whitewater-frames"][side] = media_type.as_str().into();
            }
        }
        flagged(operation, &def.deprecated)
    }

    fn responses(&mut self, def: &Operation) -> Map<String, Value> {
        let mut by_status: BTreeMap<u16, BTreeSet<String>> = BTreeMap::new();
        let errors = &self.schemas.contract.errors;
        for error in def.errors.iter().filter_map(|name| errors.get(&name.text)) {
            let rules = error.rules.iter().filter(|rule| rule.covers(&def.id));
            for status in rules.flat_map(|rule| &rule.statuses) {
                by_status.entry(*status).or_default().insert(format!(
                    "{} ({})",
                    code(&error.name),
                    error.class
                ));
            }
        }
        let failure = |description: String| {
            // A web framework or a proxy rejects in plain text.
            let content = json!({JSON: {"schema": self.schemas.reference(ERROR_BODY)}, "text/plain": {"schema": {"type": "string"}}});
            json!({"description": description, "content": content})
        };
        let mut responses = Map::from_iter(by_status.into_iter().map(|(status, errors)| {
            (
                status.to_string(),
                failure(format!(
                    "Among others: {}.",
                    Vec::from_iter(errors).join(", ")
                )),
            )
        }));
        responses.insert("default".into(), failure("Any other error.".into()));

        let schema = self.schemas.body(&def.response);
        let schema = match &def.response {
            Body::Type(target) if target.ty == Type::EMPTY => None,
            Body::Type(_) => Some(schema),
            Body::Struct(_) => Some(self.define(response_name(&def.id), schema)),
        };
        let mut success = json!({"description": "Success."});
        if let Some(schema) = schema {
            success["content"] = json!({JSON: {"schema": schema}});
            // Some generators know only exact statuses.
            responses.insert("200".into(), success.clone());
        }
        responses.insert("2XX".into(), success);
        responses
    }
}
