//! Writes a contract in the forms that other tools and people read.
//!
//! The JSON Schema is for validators, so an enum has only the listed values. The OpenAPI document is
//! for generators of clients, so an enum takes any string.

mod markdown;
mod openapi;
mod schema;

pub use markdown::markdown;
pub use openapi::openapi;
pub use schema::json_schema;
use whitewater_spec::markdown::{code, prose};
use whitewater_spec::model::{Enforcement, Field, Mint, Operation, Safety, Type};

/// Joins the sentences that are not empty.
fn sentences(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
}

fn labelled(label: &str, text: &Option<String>) -> String {
    text.as_ref()
        .map(|text| format!("{label}: {}", prose(text)))
        .unwrap_or_default()
}

fn older_servers(instead: &Option<String>) -> String {
    labelled("On older servers", instead)
}

fn deprecation(why: &Option<String>) -> String {
    labelled("Deprecated", why)
}

fn untyped(text: &Option<String>) -> String {
    text.as_ref()
        .map(|text| format!("Described only as {}.", code(text)))
        .unwrap_or_default()
}

/// What a field means and what the server does with it, in Markdown.
fn about_field(field: &Field) -> String {
    let bounds = field.bounds.as_ref().map(|bounds| {
        let ends = [("at least", &bounds.min), ("at most", &bounds.max)].into_iter();
        let ends = Vec::from_iter(
            ends.filter_map(|(end, bound)| Some(format!("{end} {}", bound.as_ref()?.value))),
        );
        let measure = match &field.ty {
            Type::Scalar(kind) if kind.is_number() => "",
            // An alias may stand for a number.
            Type::Named(_) => "",
            Type::Scalar(_) => "its length in bytes is ",
            Type::List(_) | Type::Map(..) => "its length is ",
        };
        match bounds.server {
            Enforcement::Clamps => format!("Clamped to {}.", ends.join(" and ")),
            Enforcement::Refuses => format!("Refused unless {measure}{}.", ends.join(" and ")),
        }
    });
    let mint = match field.mint {
        Some(Mint::Id) => "Choose a fresh id before the first send.",
        Some(Mint::Now) => "Fix the time before the first send.",
        None => "",
    };
    sentences([
        prose(&field.doc),
        untyped(&field.prose),
        bounds.unwrap_or_default(),
        mint.into(),
        if field.keep_null {
            "Null and absence mean different things.".into()
        } else {
            String::new()
        },
        older_servers(&field.older_servers),
        deprecation(&field.deprecated),
    ])
}

/// When an operation may be sent again, in Markdown.
fn about_resend(operation: &Operation) -> String {
    let resend = &operation.resend;
    let rule = match resend.safe {
        Safety::ReadOnly | Safety::Idempotent => "Safe to resend.".into(),
        Safety::Never => "Not safe to resend.".into(),
        Safety::WithFields => {
            let fields = Vec::from_iter(resend.fields.iter().map(|path| code(&path.text)));
            format!("Safe to resend with {} set.", fields.join(" and "))
        }
    };
    let node = if operation.node_local {
        "It acts on the node that receives it, so do not fail over."
    } else {
        ""
    };
    sentences([rule, prose(&resend.why), node.into()])
}
