//! A schema of the Schema Registry, compiled: it judges bytes, types and other schemas.

use std::collections::HashMap;
use std::fmt;

use boon::{Compiler, Draft, SchemaIndex, Schemas, SchemeUrlLoader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::compat::{self, Finding};
use super::{CodecError, Encoding};

/// Gives the JSON Schema of what a type writes, if it has one.
pub(super) type TypeSchema = fn() -> Option<Value>;

/// The language of a registered schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum SchemaType {
    /// JSON Schema.
    #[default]
    Json,
    /// An Avro schema, which needs the feature `avro`.
    Avro,
    /// A `.proto` file, which is kept and not parsed.
    Protobuf,
}

pub(crate) struct Validator {
    /// Which schema this is, for messages.
    label: String,
    compiled: Compiled,
    /// What each type needs, by the address of its [`TypeSchema`].
    verdicts: Mutex<HashMap<usize, Verdict>>,
}

enum Compiled {
    Json(Value, Schemas, SchemaIndex),
    #[cfg(feature = "avro")]
    Avro(super::Avro),
    Protobuf,
}

/// What is known of all that a codec writes.
#[derive(Clone, PartialEq)]
pub(crate) enum Verdict {
    Valid,
    /// It depends on the value, or nothing is known.
    CheckEach,
    Mismatch(String),
}

impl Validator {
    pub fn new(label: String, kind: SchemaType, definition: &str) -> Result<Self, CodecError> {
        let compiled = match kind {
            SchemaType::Json => compile_json(definition),
            #[cfg(feature = "avro")]
            SchemaType::Avro => super::Avro::new(definition).map(Compiled::Avro),
            #[cfg(not(feature = "avro"))]
            SchemaType::Avro => Err(CodecError::new("Avro needs the client's feature `avro`")),
            SchemaType::Protobuf if definition.trim().is_empty() => {
                Err(CodecError::new("it is empty"))
            }
            SchemaType::Protobuf => Ok(Compiled::Protobuf),
        };
        Ok(Self {
            compiled: compiled.map_err(|error| error.context(&label))?,
            label,
            verdicts: Mutex::default(),
        })
    }

    /// Checks one key or payload.
    pub fn validate(&self, bytes: &[u8], is_key: bool) -> Result<(), CodecError> {
        let json = || serde_json::from_slice::<Value>(bytes);
        let outcome = match &self.compiled {
            _ if bytes.is_empty() => Err("it is empty".to_owned()),
            Compiled::Json(schema, schemas, index) => {
                let check = |value| {
                    let valid = schemas.validate(&value, *index);
                    // The first line names only the schema's address.
                    valid.map_err(|error| {
                        error
                            .to_string()
                            .lines()
                            .skip(1)
                            .map(str::trim)
                            .collect::<Vec<_>>()
                            .join(" ")
                    })
                };
                let as_text = || check(String::from_utf8_lossy(bytes).into());
                // As in the official SDKs, text that is not JSON counts as a string.
                match json() {
                    Ok(Value::Number(_) | Value::Bool(_) | Value::Null)
                        if is_key && schema["type"] == "string" =>
                    {
                        as_text()
                    }
                    Ok(value) => check(value),
                    Err(cause) => as_text().map_err(|as_text| {
                        format!("it is not JSON ({cause}), and as a string: {as_text}")
                    }),
                }
            }
            #[cfg(feature = "avro")]
            Compiled::Avro(avro) => {
                let as_json = json().ok().map(|value| {
                    let value = apache_avro::types::Value::try_from(value)?;
                    value.resolve(&avro.schema)
                });
                let as_datum = || avro.read_all(bytes, |reader, bytes| reader.read_value(bytes));
                match as_json {
                    Some(Ok(_)) => Ok(()),
                    Some(Err(cause)) => as_datum().map(drop).map_err(|_| cause.to_string()),
                    None => as_datum().map(drop).map_err(|cause| cause.to_string()),
                }
            }
            Compiled::Protobuf => Ok(()),
        };
        outcome.map_err(|why| CodecError::new(format!("{} refuses it: {why}", self.label)))
    }

    /// Judges all that a codec with this `encoding` writes for a type.
    pub(super) fn judge(&self, encoding: &Encoding, type_schema: TypeSchema) -> Verdict {
        let mismatch = |why: &str| Verdict::Mismatch(format!("{} {why}", self.label));
        match (&self.compiled, encoding) {
            (Compiled::Json(schema, ..), Encoding::Json) => {
                let judge = || {
                    let Some(written) = type_schema() else {
                        return Verdict::CheckEach;
                    };
                    let findings = compat::findings(&written, schema);
                    match describe(findings.iter().filter(|finding| finding.is_structural)) {
                        Some(why) => mismatch(&format!("refuses what the type writes:{why}")),
                        None if findings.iter().any(Finding::is_failure) => Verdict::CheckEach,
                        None => Verdict::Valid,
                    }
                };
                let mut verdicts = self.verdicts.lock();
                verdicts
                    .entry(type_schema as usize)
                    .or_insert_with(judge)
                    .clone()
            }
            (Compiled::Json(..), Encoding::Avro(_)) => {
                mismatch("is for JSON, and the codec writes Avro")
            }
            #[cfg(feature = "avro")]
            (Compiled::Avro(avro), Encoding::Avro(_)) => match super::Codec::<()>::encoding(avro)
                == *encoding
            {
                true => Verdict::Valid,
                false => mismatch("is not the codec's Avro schema, and so would misread its data"),
            },
            // A message whose fields all have their defaults is empty.
            (Compiled::Protobuf, Encoding::Binary) => Verdict::Valid,
            _ => Verdict::CheckEach,
        }
    }

    /// Whether every key that is plain text passes.
    pub(super) fn takes_any_text(&self) -> bool {
        matches!(&self.compiled, Compiled::Json(schema, ..) if schema["type"] == "string"
            && compat::findings(&json!({"type": "string"}), schema).is_empty())
    }

    /// Why this schema cannot read what `writer` allows, if it cannot.
    pub fn cannot_read(&self, writer: &Self) -> Option<String> {
        let why = match (&self.compiled, &writer.compiled) {
            (Compiled::Json(reader, ..), Compiled::Json(written, ..)) => {
                let mut reader = reader.clone();
                for_each_object(&mut reader, drop_defaults_from_required);
                describe(compat::reading(written, &reader).iter().filter(|finding| finding.is_failure()))?
            }
            #[cfg(feature = "avro")]
            (Compiled::Avro(reader), Compiled::Avro(written)) => {
                use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
                match SchemaCompatibility::can_read(&written.schema, &reader.schema) {
                    Ok(Compatibility::Full) => return None,
                    Ok(Compatibility::Partial) => " it lacks a symbol or a union's branch".into(),
                    Err(cause) => format!(" {}", crate::runtime::WithCauses(&cause)),
                }
            }
            (Compiled::Protobuf, Compiled::Protobuf) => {
                " this client cannot compare Protobuf schemas; check them yourself, and use `Mode::None`".into()
            }
            _ => " it is in another language".into(),
        };
        Some(format!(
            "{} cannot read the data of {}:{why}",
            self.label, writer.label
        ))
    }
}

impl fmt::Debug for Validator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Validator").field(&self.label).finish()
    }
}

fn describe<'a>(findings: impl Iterator<Item = &'a Finding>) -> Option<String> {
    let lines: String = findings.map(|finding| format!("\n  {finding}")).collect();
    (!lines.is_empty()).then_some(lines)
}

/// A schema that names no draft is tried under the newest first.
fn compile_json(definition: &str) -> Result<Compiled, CodecError> {
    const ADDRESS: &str = "urn:whitewater:registered";
    let invalid = |why: String| CodecError::new(why).context("not a JSON Schema");
    let schema: Value =
        serde_json::from_str(definition).map_err(|cause| invalid(cause.to_string()))?;
    let mut enforced = schema.clone();
    for_each_object(&mut enforced, drop_backtracking_pattern);
    let compile = |draft| {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.set_default_draft(draft);
        // The default loader would let another client's `$ref` read this machine's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let explain = |cause| format!("{cause:#}");
        (compiler.add_resource(ADDRESS, enforced.clone())).map_err(explain)?;
        let index = compiler.compile(ADDRESS, &mut schemas).map_err(explain)?;
        Ok::<_, String>((schemas, index))
    };
    let (schemas, index) = compile(Draft::V2020_12).or_else(|newest| {
        (compile(Draft::V7).or_else(|_| compile(Draft::V4))).map_err(|_| invalid(newest))
    })?;
    Ok(Compiled::Json(schema, schemas, index))
}

/// In the registry's rules, a reader can do without a required property that has a default.
fn drop_defaults_from_required(schema: &mut Value) {
    if let (Some(required), Some(properties)) =
        (schema["required"].as_array(), schema.get("properties"))
    {
        let lacks_default = |name: &&Value| {
            name.as_str()
                .is_none_or(|name| properties[name].get("default").is_none())
        };
        schema["required"] = required.iter().filter(lacks_default).cloned().collect();
    }
}

/// The other SDKs' patterns may look around or refer back, which the `regex` crate cannot. Failing
/// on one would stop every write.
fn drop_backtracking_pattern(schema: &mut Value) {
    let backtracks = |pattern: &&str| {
        let unescaped = pattern.replace(r"\\", "").replace(r"\(", "");
        let refers_back = |pair: &[u8]| matches!(pair, [b'\\', b'1'..=b'9' | b'k']);
        ["(?=", "(?!", "(?<=", "(?<!"]
            .iter()
            .any(|mark| unescaped.contains(mark))
            || unescaped.as_bytes().windows(2).any(refers_back)
    };
    if let Some(pattern) = schema["pattern"].as_str().filter(backtracks) {
        tracing::warn!(
            pattern,
            "a registered pattern looks around or refers back, so it is not enforced"
        );
        schema["pattern"] = "".into();
    }
}

fn for_each_object(value: &mut Value, visit: fn(&mut Value)) {
    if value.is_object() {
        visit(value);
    }
    match value {
        Value::Object(members) => members
            .values_mut()
            .for_each(|member| for_each_object(member, visit)),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| for_each_object(item, visit)),
        _ => {}
    }
}
