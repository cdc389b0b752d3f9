//! The JSON Schema of the contract format, for editors.
//!
//! These types only describe the files. The reader does not deserialize into them, because it
//! reports every mistake with its place; a test keeps the keys of the two the same.

#![expect(dead_code, reason = "only the types' schemas are used")]

use std::borrow::Cow;
use std::collections::BTreeMap as Map;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use crate::model::{Auth, Enforcement, ErrorClass, FORMAT, Method, Mint, Safety};

/// The schema that a contract's manifest and its area files both follow.
pub fn schema() -> Value {
    schemars::schema_for!(ContractFile).to_value()
}

macro_rules! word_schemas {
    ($($name:ident),*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let words: Vec<_> = Self::WORDS.iter().map(|(word, _)| *word).collect();
                json_schema!({"type": "string", "enum": words})
            }
        }
    )*};
}
word_schemas!(Auth, Enforcement, ErrorClass, Method, Mint, Safety);

fn required(keys: &[&'static str]) -> Vec<&'static str> {
    keys.iter()
        .map(|key| key.trim_start_matches("r#"))
        .collect()
}

/// Declares objects of the format. The keys after the `?` may be left out, but never be null.
macro_rules! objects {
    ($($(#[$about:meta])* $name:ident {
        $($(#[$doc:meta])* $key:ident: $ty:ty,)*
        ? $($(#[$optional_doc:meta])* $optional:ident: $optional_ty:ty,)*
    })*) => {$(
        $(#[$about])*
        #[derive(JsonSchema)]
        #[schemars(deny_unknown_fields, extend("required" = required(&[$(stringify!($key)),*])))]
        struct $name {
            $($(#[$doc])* $key: $ty,)*
            $($(#[$optional_doc])* $optional: $optional_ty,)*
        }
    )*};
}

/// One file of a Whitewater contract: its manifest, or an area that the manifest lists.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum ContractFile {
    Manifest(Manifest),
    Area(Area),
}

/// A struct, an enum, a tagged union, or another name for a type.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum TypeDef {
    Struct(Struct),
    Enum(Enum),
    Union(Union),
    Alias(Alias),
}

/// A built-in type (string, bool, u8, u16, u32, u64, i64, f64, uuid, nanos_string, nanos_number,
/// base64, byte_array, cursor, name, json), a type's name, `list<T>` or `map<K, V>`.
#[derive(JsonSchema)]
struct Type(String);

/// How upstream's file differs, and why the contract follows the server.
#[derive(JsonSchema)]
struct Disagreement(String);

/// What older servers, which lack this, do instead.
#[derive(JsonSchema)]
struct OlderServers(String);

/// Plain text. Blank lines part paragraphs, and backticks mark code.
#[derive(JsonSchema)]
struct Doc(String);

/// A number, or the name of a limit.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Bound {
    Number(i128),
    Limit(String),
}

/// A type, or a struct that is defined in place.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Response {
    Type(Type),
    Body(Body),
}

objects! {
    /// The file that names a contract and lists its areas.
    Manifest {
        /// The version of the contract format.
        #[schemars(extend("const" = FORMAT))]
        format: u64,
        name: String,
        /// The contract's semantic version.
        version: String,
        /// The major version of the protocol that it describes.
        protocol_major: u64,
        ?
        #[schemars(rename = "$schema")]
        schema: String,
        doc: Doc,
        /// Further files, by their path from this one's directory.
        areas: Vec<String>,
        limits: Map<String, Limit>,
        types: Map<String, TypeDef>,
        operations: Map<String, Operation>,
        errors: Map<String, Error>,
    }

    /// One part of a contract.
    Area {
        ?
        #[schemars(rename = "$schema")]
        schema: String,
        doc: Doc,
        limits: Map<String, Limit>,
        types: Map<String, TypeDef>,
        operations: Map<String, Operation>,
        errors: Map<String, Error>,
    }

    /// A named number that the server enforces.
    Limit {
        value: u32,
        ?
        doc: Doc,
    }

    /// An object with known fields.
    Struct {
        ?
        doc: Doc,
        fields: Map<String, Field>,
        /// Structs whose fields are copied in before its own.
        include: Vec<String>,
        /// Whether the server rejects unknown fields.
        strict: bool,
        /// Keeps all other keys, with values of this type.
        rest: Type,
        disagreement: Disagreement,
    }

    /// The struct of a request or a response.
    Body {
        ?
        doc: Doc,
        fields: Map<String, Field>,
        include: Vec<String>,
        strict: bool,
        rest: Type,
    }

    /// One of several strings.
    Enum {
        values: Map<String, Doc>,
        ?
        doc: Doc,
        disagreement: Disagreement,
    }

    /// One of several tagged cases.
    Union {
        /// The field that names the case. With null, a case is its name, or an object with that one key.
        tag: Option<String>,
        variants: Map<String, Variant>,
        ?
        doc: Doc,
        disagreement: Disagreement,
    }

    /// Another name for a type.
    Alias {
        r#type: Type,
        ?
        doc: Doc,
        disagreement: Disagreement,
    }

    /// One case of a union.
    Variant {
        ?
        doc: Doc,
        fields: Map<String, Field>,
        include: Vec<String>,
        strict: bool,
        /// What it holds in place of fields. Only where the union's tag is null.
        r#type: Type,
        /// For a command, the type of its result's data.
        returns: Type,
        older_servers: OlderServers,
        disagreement: Disagreement,
    }

    /// A field of an object, or a query parameter.
    Field {
        r#type: Type,
        ?
        doc: Doc,
        /// It may be absent.
        optional: bool,
        /// It may be null.
        nullable: bool,
        /// It may be absent, which stands for this value.
        default: Value,
        bounds: Bounds,
        older_servers: OlderServers,
        /// The constructor fills it with a fresh UUID or the current time.
        mint: Mint,
        disagreement: Disagreement,
    }

    /// Inclusive bounds on a number's value, or on the length of anything else.
    Bounds {
        /// What the server does beyond them.
        server: Enforcement,
        ?
        min: Bound,
        max: Bound,
    }

    /// A route, with what goes to it and what comes back.
    Operation {
        method: Method,
        path: String,
        auth: Auth,
        response: Response,
        resend: Resend,
        ?
        doc: Doc,
        query: Map<String, Field>,
        request: Body,
        /// The names of the errors that are particular to it.
        errors: Vec<String>,
        max_body_bytes: Bound,
        frames: Frames,
        older_servers: OlderServers,
        disagreement: Disagreement,
        /// Paths in upstream's file, such as `request.limit`, each with why it is not followed.
        upstream_ignores: Map<String, String>,
    }

    /// When a request that may have been applied can be sent again.
    Resend {
        safe: Safety,
        why: String,
        ?
        /// For `with_fields`, the paths that must be set, such as `records[].request_id`.
        fields: Vec<String>,
    }

    /// The media types of the binary forms.
    Frames {
        ?
        request: String,
        response: String,
    }

    /// An error that the server can give.
    Error {
        class: ErrorClass,
        /// The ways to recognise it. The first rule of the contract that matches wins.
        r#match: Vec<Rule>,
        ?
        doc: Doc,
        disagreement: Disagreement,
    }

    /// Every part that is given must hold.
    Rule {
        status: Vec<u16>,
        ?
        /// The reply's code.
        code: String,
        /// A fragment of the reply's text.
        text: String,
        /// Operation ids, where a final `*` stands for any ending.
        operations: Vec<String>,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::read::keys::*;

    #[test]
    fn the_schema_and_the_reader_know_the_same_keys() {
        let schema = super::schema();
        let names = "Manifest Area Limit Struct Body Enum Union Alias Variant Field Bounds Operation Resend Frames Error Rule";
        let keys = [
            MANIFEST, AREA, LIMIT, STRUCT, BODY, ENUM, UNION, ALIAS, VARIANT, FIELD, BOUNDS,
            OPERATION, RESEND, FRAMES, ERROR, RULE,
        ];
        for (name, keys) in names.split(' ').zip(keys) {
            let properties = schema["$defs"][name]["properties"].as_object().unwrap();
            let in_schema: BTreeSet<_> = properties.keys().map(String::as_str).collect();
            assert_eq!(in_schema, keys.iter().copied().collect(), "{name}");
        }
    }
}
