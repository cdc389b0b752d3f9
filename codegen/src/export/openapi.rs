//! OpenAPI 3.1.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use whitewater_spec::markdown::{code, prose};
use whitewater_spec::model::{Auth, Contract, Operation, Rule};

use super::schema::{ERROR_BODY, Schemas, described, number, sorted};
use super::{about_resend, older_servers, sentences};

const JSON: &str = "application/json";

/// The contract as an OpenAPI 3.1 document. Types are under their Rust names.
///
/// What OpenAPI has no word for is in the extensions `x-whitewater-auth`, `x-whitewater-resend`
/// and `x-whitewater-max-body-bytes` of each operation.
pub fn openapi(contract: &Contract) -> Value {
    let schemas = Schemas {
        contract,
        prefix: "#/components/schemas/",
    };
    let mut paths = json!({});
    for def in contract.operations.values() {
        paths[&def.path][def.method.as_str().to_lowercase()] = operation(&schemas, def);
    }
    let info = json!({"title": contract.name, "version": contract.version.to_string()});
    sorted(json!({
        "openapi": "3.1.0",
        "info": described(info, prose(&contract.doc)),
        "paths": paths,
        "security": [{"apiKey": []}],
        "components": {
            "schemas": schemas.definitions(),
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }))
}

fn operation(schemas: &Schemas<'_>, def: &Operation) -> Value {
    let resend_fields = Value::from_iter(def.resend.fields.iter().map(|path| &*path.text));
    let mut operation = json!({
        "operationId": def.id,
        "description": sentences([prose(&def.doc), about_resend(def), older_servers(&def.older_servers)]),
        "responses": responses(schemas, def),
        "x-whitewater-auth": def.auth.as_str(),
        "x-whitewater-resend": {"safe": def.resend.safe.as_str(), "fields": resend_fields},
    });
    if def.auth == Auth::None {
        operation["security"] = json!([]);
    }
    if !def.query.is_empty() {
        let parameters = def.query.iter().map(|field| {
            json!({"name": field.name, "in": "query", "required": !field.may_be_absent(), "schema": schemas.field(field)})
        });
        operation["parameters"] = parameters.collect();
    }
    if let Some(request) = &def.request {
        let content = content(schemas.object(request), &def.request_frames);
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    if let Some(limit) = &def.max_body_bytes {
        operation["x-whitewater-max-body-bytes"] = number(limit.value);
    }
    operation
}

fn content(schema: Value, frames: &Option<String>) -> Value {
    let binary = frames
        .iter()
        .map(|media_type| (media_type.clone(), json!({})));
    binary
        .chain([(JSON.into(), json!({"schema": schema}))])
        .collect()
}

fn responses(schemas: &Schemas<'_>, def: &Operation) -> Map<String, Value> {
    let covers = |rule: &&Rule| {
        let mut patterns = rule.operations.iter().map(|pattern| &pattern.text);
        rule.operations.is_empty()
            || patterns.any(|text| {
                text.strip_suffix('*')
                    .map_or(*text == def.id, |start| def.id.starts_with(start))
            })
    };
    let mut by_status: BTreeMap<u16, BTreeSet<String>> = BTreeMap::new();
    for error in def
        .errors
        .iter()
        .filter_map(|name| schemas.contract.errors.get(&name.text))
    {
        for status in error
            .rules
            .iter()
            .filter(covers)
            .flat_map(|rule| &rule.statuses)
        {
            by_status.entry(*status).or_default().insert(format!(
                "{} ({})",
                code(&error.name),
                error.class
            ));
        }
    }
    let failure = |description: String| {
        // The server's web framework rejects in plain text.
        let content = json!({JSON: {"schema": schemas.reference(ERROR_BODY)}, "text/plain": {"schema": {"type": "string"}}});
        json!({"description": description, "content": content})
    };
    let success = json!({"description": "Success.", "content": content(schemas.body(&def.response), &def.response_frames)});
    let particular = by_status.into_iter().map(|(status, errors)| {
        (
            status.to_string(),
            failure(format!(
                "Among others: {}.",
                Vec::from_iter(errors).join(", ")
            )),
        )
    });
    particular
        .chain([
            ("200".into(), success),
            ("default".into(), failure("Any other error.".into())),
        ])
        .collect()
}
