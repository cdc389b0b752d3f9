//! Validates bodies against both exports, with a validator that is not ours.

use std::collections::BTreeMap;

use boon::{Compiler, Schemas};
use serde_json::{Value, json};
use whitewater_codegen::export;
use whitewater_spec::Contract;

pub struct Validator {
    contract: Contract,
    compiler: Compiler,
    schemas: Schemas,
}

impl Validator {
    pub fn new(contract: Contract) -> Self {
        let mut compiler = Compiler::new();
        compiler.enable_format_assertions();
        compiler.enable_content_assertions();
        compiler
            .add_resource("urn:test:schema", export::json_schema(&contract))
            .unwrap();
        compiler
            .add_resource("urn:test:openapi", export::openapi(&contract))
            .unwrap();
        Self {
            contract,
            compiler,
            schemas: Schemas::new(),
        }
    }

    pub fn builtin() -> Self {
        Self::new(whitewater_spec::builtin().unwrap())
    }

    fn at(&mut self, location: &str, value: &Value) -> Result<(), String> {
        let schema = self
            .compiler
            .compile(location, &mut self.schemas)
            .unwrap_or_else(|error| panic!("{error:#}"));
        self.schemas
            .validate(value, schema)
            .map_err(|error| format!("{error:#}"))
    }

    /// Against one of the `$defs` of the JSON Schema.
    pub fn definition(&mut self, name: &str, value: &Value) -> Result<(), String> {
        self.at(&format!("urn:test:schema#/$defs/{name}"), value)
    }

    pub fn in_openapi(&mut self, id: &str, part: &str, value: &Value) -> Result<(), String> {
        let operation = &self.contract.operations[id];
        let (path, method) = (
            operation
                .path
                .replace('/', "~1")
                .replace('{', "%7B")
                .replace('}', "%7D"),
            operation.method.as_str().to_lowercase(),
        );
        self.at(
            &format!(
                "urn:test:openapi#/paths/{path}/{method}/{part}/content/application~1json/schema"
            ),
            value,
        )
    }

    /// A request's parameters and fields together, as a sample holds them.
    pub fn request(&mut self, id: &str, fields: &Value) -> Result<(), String> {
        let operation = self.contract.operations[id].clone();
        let (mut body, mut parameters) = (fields.clone(), BTreeMap::new());
        for (location, parameter) in operation.parameters() {
            let values = parameters.entry(location).or_insert(json!({}));
            if let Some(value) = body.as_object_mut().unwrap().remove(&parameter.name) {
                values[&parameter.name] = value;
            }
        }
        for (location, values) in parameters {
            self.definition(&format!("{id}.{location}"), &values)?;
        }
        if operation.request_is_type {
            body = body["body"].take();
        }
        match operation.request {
            Some(_) => self.body(id, &body),
            None => Ok(()),
        }
    }

    pub fn body(&mut self, id: &str, body: &Value) -> Result<(), String> {
        self.definition(&format!("{id}.request"), body)?;
        self.in_openapi(id, "requestBody", body)
    }

    pub fn reply(&mut self, id: &str, status: u16, body: &Value) -> Result<(), String> {
        let (definition, response) = match status {
            200 => (format!("{id}.response"), "responses/200"),
            _ => ("error.body".into(), "responses/default"),
        };
        self.definition(&definition, body)?;
        self.in_openapi(id, response, body)
    }

    /// The `data` that a command gave, if the contract says what it returns.
    pub fn result(&mut self, command: &Value, data: &Value) -> Result<(), String> {
        let whitewater_spec::model::Shape::Union(commands) = &self.contract.types["Command"].shape
        else {
            panic!()
        };
        match commands
            .variants
            .iter()
            .find(|variant| command["command"] == variant.name && variant.returns.is_some())
        {
            Some(variant) => self.definition(&format!("Command.{}.returns", variant.name), data),
            None => Ok(()),
        }
    }
}
