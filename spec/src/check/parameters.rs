//! Checks the inputs that travel in an operation's path, query and headers.

use std::collections::HashSet;

use crate::Mistakes;
use crate::model::{ApiKey, Auth, Contract, Field, Location, Operation, Scalar, Shape, Type};
use crate::route::parameter_names;

/// The headers that frame a message, which the HTTP client writes.
const FRAMING_HEADERS: &[&str] = &["connection", "content-length", "host", "transfer-encoding"];

/// Whether `name` is a token of RFC 9110 that a contract may use.
pub(crate) fn is_header_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
        && !FRAMING_HEADERS.contains(&name.to_ascii_lowercase().as_str())
}

pub(super) fn check(contract: &Contract, operation: &Operation, mistakes: &mut Mistakes) {
    let in_path: HashSet<_> = parameter_names(&operation.path).collect();
    let declared = operation
        .path_parameters
        .iter()
        .map(|field| field.name.as_str());
    let declared: HashSet<_> = declared.collect();
    for name in in_path.difference(&declared) {
        let problem = format!("the path has {name:?}, which is not among its parameters");
        mistakes.add(
            &operation.place,
            problem,
            "give it a type under \"path_parameters\"",
        );
    }
    let mut headers = HashSet::new();
    for (location, parameter) in operation.parameters() {
        let name = parameter.name.as_str();
        let holds_key = operation.auth != Auth::None
            && match (&contract.api_key, location) {
                (ApiKey::Header { name: key, .. }, Location::Header) => {
                    key.eq_ignore_ascii_case(name)
                }
                (ApiKey::Query(key), Location::Query) => key == name,
                _ => false,
            };
        let (problem, fix) = match location {
            _ if !is_text(contract, parameter, location) => (
                format!("cannot be of type {}", contract.resolve(&parameter.ty)),
                "use text, a number, a boolean or an enum, or in a query a list of those",
            ),
            _ if parameter.nullable => ("cannot be null".into(), "mark it \"optional\" instead"),
            _ if holds_key => ("is where the API key goes".into(), "remove it"),
            Location::Path if !in_path.contains(name) => {
                ("is not in the path".into(), "write it there in braces")
            }
            Location::Path if parameter.is_option() => {
                ("cannot be absent".into(), "remove \"optional\"")
            }
            Location::Header if !is_header_name(name) => (
                "cannot be set".into(),
                "use letters, digits and hyphens, and leave Host and the framing headers to the client",
            ),
            Location::Header if !headers.insert(name.to_ascii_lowercase()) => (
                "differs from another only in case".into(),
                "remove one of the two",
            ),
            _ => continue,
        };
        mistakes.add(
            &parameter.place,
            format!("the {location} parameter {name:?} {problem}"),
            fix,
        );
    }
}

fn is_text(contract: &Contract, parameter: &Field, location: Location) -> bool {
    let ty = match contract.resolve(&parameter.ty) {
        Type::List(item) if location == Location::Query => contract.resolve(item),
        ty => ty,
    };
    match ty {
        Type::Scalar(scalar) => !matches!(scalar, Scalar::Json | Scalar::ByteArray),
        Type::Named(_) => contract
            .definition(ty)
            .is_none_or(|def| matches!(def.shape, Shape::Enum(_))),
        Type::List(_) | Type::Map(..) => false,
    }
}
