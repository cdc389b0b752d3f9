//! The wire reference.

use whitewater_spec::markdown::{code, prose};
use whitewater_spec::model::{
    Auth, Body, Contract, ErrorClass, Field, Operation, Rule, Scalar, Shape, Struct, Type, TypeDef,
    TypeRef, Union,
};
use whitewater_spec::naming::type_name;

use super::{about_field, about_resend, deprecation, labelled, older_servers, sentences, untyped};

/// A reference page with every operation, type, error and limit of the contract.
pub fn markdown(contract: &Contract) -> String {
    let mut page = Page(String::new());
    page.block(format!(
        "# Wire reference: {} {}",
        prose(&contract.name),
        contract.version
    ));
    page.block(sentences([
        prose(&contract.doc),
        format!("Protocol major version: {}.", contract.protocol_major),
    ]));
    page.block("[Operations](#operations) · [Types](#types) · [Errors](#errors) · [Limits](#limits) · [Scalars](#scalars)");

    page.block("## Operations");
    page.block(format!(
        "Bodies are JSON unless a binary form is named. The key goes in {}.",
        code(&contract.api_key.to_string())
    ));
    let routes = contract.operations.values().map(|operation| {
        [
            code(&operation.id),
            route(operation),
            operation.auth.to_string(),
            operation.resend.safe.to_string(),
        ]
    });
    page.table(["Operation", "Route", "Right", "Resend"], routes);
    contract
        .operations
        .values()
        .for_each(|operation| page.operation(operation));

    page.block("## Types");
    contract.types.values().for_each(|def| page.definition(def));

    page.block("## Errors");
    page.block(format!(
        "The body is JSON with the text at {} and any code at {}, or else plain text. The first rule that \
         matches names the error. With none, a 5xx is `ambiguous` and anything else `refused`.",
        code(&contract.error_body.text),
        code(&contract.error_body.code)
    ));
    page.table(
        ["Class", "Meaning"],
        ErrorClass::WORDS
            .iter()
            .map(|(word, class)| [code(word), about_class(*class).into()]),
    );
    let errors = contract.errors.values().map(|error| {
        let rules = Vec::from_iter(error.rules.iter().map(rule)).join("<br>");
        [
            code(&error.name),
            error.class.to_string(),
            rules,
            sentences([
                prose(&error.doc),
                if error.per_node {
                    "Another node may answer otherwise.".into()
                } else {
                    String::new()
                },
                deprecation(&error.deprecated),
                disagreement(&error.disagreement),
            ]),
        ]
    });
    page.table(["Error", "Class", "Recognised by", "Meaning"], errors);

    page.block("## Limits");
    let limits = contract.limits.values().map(|limit| {
        [
            code(&limit.name),
            limit.value.to_string(),
            prose(&limit.doc),
        ]
    });
    page.table(["Limit", "Value", "Meaning"], limits);

    page.block("## Scalars");
    page.block("A bound applies to a number's value, and to the length of anything else: in bytes for text and bytes.");
    page.table(
        ["Scalar", "On the wire"],
        Scalar::WORDS
            .iter()
            .map(|(word, kind)| [code(word), about_scalar(*kind)]),
    );
    page.0
}

struct Page(String);

impl Page {
    fn block(&mut self, text: impl AsRef<str>) {
        if !text.as_ref().is_empty() {
            self.0.extend([
                if self.0.is_empty() { "" } else { "\n" },
                text.as_ref(),
                "\n",
            ]);
        }
    }

    fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let line = |cells: [String; N]| {
            format!(
                "| {} |",
                cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
            )
        };
        let rows = Vec::from_iter(rows.map(line));
        if !rows.is_empty() {
            self.block(format!(
                "{}\n|{}\n{}",
                line(header.map(String::from)),
                "---|".repeat(N),
                rows.join("\n")
            ));
        }
    }

    fn operation(&mut self, operation: &Operation) {
        self.block(format!("### {}", code(&operation.id)));
        self.block(sentences([
            prose(&operation.doc),
            older_servers(&operation.older_servers),
            deprecation(&operation.deprecated),
            disagreement(&operation.disagreement),
        ]));
        let mut facts = vec![
            match operation.auth {
                Auth::None => format!("{}, with no key.", route(operation)),
                right => format!("{}, with the `{right}` right.", route(operation)),
            },
            about_resend(operation),
        ];
        facts.extend(
            operation
                .max_body_bytes
                .iter()
                .map(|limit| format!("The body is at most {} bytes.", limit.value)),
        );
        for (side, frames) in [
            ("request", &operation.request_frames),
            ("response", &operation.response_frames),
        ] {
            facts.extend(
                frames
                    .iter()
                    .map(|media_type| format!("The {side} can be {}.", code(media_type))),
            );
        }
        let errors = Vec::from_iter(operation.errors.iter().map(|name| code(&name.text)));
        facts.extend(
            (!errors.is_empty())
                .then(|| format!("Particular [errors](#errors): {}.", errors.join(", "))),
        );
        self.block(format!("- {}", facts.join("\n- ")));

        self.fields("Path parameter", &operation.path_parameters);
        self.fields("Query parameter", &operation.query);
        self.fields("Header", &operation.headers);
        if let Some(body) = operation.whole_body() {
            self.block(format!("Request: {}.", linked(&body.ty)));
        } else if let Some(request) = &operation.request {
            self.object("Request field", request);
        }
        self.body("Response", &operation.response);
    }

    fn definition(&mut self, def: &TypeDef) {
        self.block(format!("### Type {}", code(&type_name(&def.name))));
        self.block(sentences([
            prose(&def.doc),
            deprecation(&def.deprecated),
            disagreement(&def.disagreement),
        ]));
        match &def.shape {
            Shape::Struct(object) => self.object("Field", object),
            Shape::Alias(target) => self.target("Another name for", target),
            Shape::Union(union) => self.union(union),
            Shape::Enum(values) => self.table(
                ["Value", "Meaning"],
                values.iter().map(|value| {
                    [
                        code(&value.name),
                        sentences([prose(&value.doc), deprecation(&value.deprecated)]),
                    ]
                }),
            ),
        }
    }

    fn union(&mut self, union: &Union) {
        self.block(match &union.tag {
            Some(tag) => format!("An object whose field {} names one of these cases.", code(tag)),
            None => "One of these cases: its name as a string, or else an object whose one key is its name.".into(),
        });
        for variant in &union.variants {
            let about = [
                prose(&variant.doc),
                older_servers(&variant.older_servers),
                deprecation(&variant.deprecated),
                disagreement(&variant.disagreement),
            ];
            self.block(sentences(
                [format!("Case {}.", code(&variant.name))]
                    .into_iter()
                    .chain(about),
            ));
            variant
                .body
                .iter()
                .for_each(|body| self.body("Content", body));
            variant
                .returns
                .iter()
                .for_each(|returns| self.target("Returns", returns));
        }
    }

    fn body(&mut self, label: &str, body: &Body) {
        match body {
            Body::Type(target) => self.target(&format!("{label}:"), target),
            Body::Struct(object) => self.object(&format!("{label} field"), object),
        }
    }

    fn target(&mut self, label: &str, target: &TypeRef) {
        self.block(sentences([
            format!("{label} {}.", linked(&target.ty)),
            untyped(&target.prose),
        ]));
    }

    fn object(&mut self, label: &str, object: &Struct) {
        self.fields(label, &object.fields);
        let field = label.to_lowercase();
        match &object.rest {
            Some(rest) => self.target(&format!("Any other {field} holds"), rest),
            None if object.strict => self.block(format!("The server refuses any other {field}.")),
            None => {}
        }
    }

    fn fields(&mut self, label: &str, fields: &[Field]) {
        let rows = fields.iter().map(|field| {
            let presence = match &field.default {
                Some(value) => format!("default {}", code(&value.to_string())),
                None if field.optional => "optional".into(),
                None => "required".into(),
            };
            let ty = linked(&field.ty) + if field.nullable { " or null" } else { "" };
            [
                code(&field.name),
                ty,
                presence,
                sentences([about_field(field), disagreement(&field.disagreement)]),
            ]
        });
        self.table([label, "Type", "Presence", "Meaning"], rows);
    }
}

fn disagreement(text: &Option<String>) -> String {
    labelled("Disagreement", text)
}

fn route(operation: &Operation) -> String {
    code(&format!("{} {}", operation.method, operation.path))
}

fn linked(ty: &Type) -> String {
    match ty.mentions() {
        Some(name) => format!(
            "[{}](#type-{})",
            code(&ty.to_string()),
            type_name(name).to_lowercase()
        ),
        None => code(&ty.to_string()),
    }
}

fn rule(rule: &Rule) -> String {
    let mut parts = vec![Vec::from_iter(rule.statuses.iter().map(u16::to_string)).join(" or ")];
    parts.extend(rule.code.iter().map(|name| format!("code {}", code(name))));
    parts.extend(
        rule.text
            .iter()
            .map(|fragment| format!("text with {}", code(fragment))),
    );
    let labels = Vec::from_iter(rule.ascending.iter().map(|label| code(label)));
    parts.extend(
        (!labels.is_empty()).then(|| format!("numbers that rise after {}", labels.join(" and "))),
    );
    let operations = Vec::from_iter(rule.operations.iter().map(|pattern| code(&pattern.text)));
    parts.extend((!operations.is_empty()).then(|| format!("on {}", operations.join(", "))));
    parts.join(", ")
}

fn about_class(class: ErrorClass) -> &'static str {
    match class {
        ErrorClass::Refused => "Not applied, and final.",
        ErrorClass::Unauthorized => "The key is missing, unknown or lacks the right.",
        ErrorClass::Conflict => "It contradicts what the server holds, and is final.",
        ErrorClass::Contended => "It lost a race or its data moved. Not applied; retry.",
        ErrorClass::LeaseConflict => "Another member holds the lease.",
        ErrorClass::StaleSession => "A newer session has replaced this one.",
        ErrorClass::HistoryLost => "The position is no longer in the Feed's history.",
        ErrorClass::Unavailable => "Not applied; retry.",
        ErrorClass::Ambiguous => "It may have been applied; retry if it is safe to resend.",
    }
}

fn about_scalar(kind: Scalar) -> String {
    let text = match kind {
        Scalar::String => "A string.",
        Scalar::Bool => "`true` or `false`.",
        Scalar::F32 => "A number of single precision.",
        Scalar::F64 => "A number.",
        Scalar::Rfc3339 => "A date and time with its offset, as an RFC 3339 string.",
        Scalar::Empty => "No content. Any body is ignored.",
        Scalar::Uuid => "A UUID, as a string with hyphens.",
        Scalar::NanosString => "Unix nanoseconds, as a decimal string.",
        Scalar::NanosNumber => "Unix nanoseconds, as a number. A double cannot hold it.",
        Scalar::Base64 => "Bytes, as a padded standard base64 string.",
        Scalar::ByteArray => "Bytes, as an array of numbers.",
        Scalar::Cursor => "A position, as a string that must not be parsed or compared for order.",
        Scalar::Name => {
            "Segments joined by dots, each a lower-case letter and then such letters and digits."
        }
        Scalar::Json => "Any JSON.",
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 | Scalar::I32 | Scalar::I64 => {
            let (min, max) = kind.integer_range().unwrap_or_default();
            return format!("An integer from {min} to {max}.");
        }
    };
    text.into()
}
