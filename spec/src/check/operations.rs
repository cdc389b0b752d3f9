//! Checks routes, query parameters, resend rules and the order of error rules.

use std::collections::HashMap;

use super::{fields, parameters};
use crate::Mistakes;
use crate::model::{Contract, Dialect, Method, Operation, Rule};

pub(super) fn check(contract: &Contract, mistakes: &mut Mistakes) {
    // Upstream may describe one route or status twice, and its file is not the user's to correct.
    let is_ours = contract.dialect == Dialect::Contract;
    let mut routes = HashMap::new();
    for operation in contract.operations.values() {
        if let Some(first) = routes.insert(operation.route(), operation)
            && is_ours
        {
            let problem = format!(
                "{} {:?} is already the route of {:?}",
                first.method, first.path, first.id
            );
            mistakes.add(
                &operation.place,
                problem,
                "correct the method or path, or merge the two",
            );
        }
        check_route(operation, mistakes);
        if operation.parameters().next().is_some() {
            let has_rest = operation
                .request
                .as_ref()
                .is_some_and(|request| request.rest.is_some());
            fields::check_all(
                contract,
                operation.inputs().collect(),
                has_rest,
                &operation.place,
                mistakes,
            );
        }
        parameters::check(contract, operation, mistakes);
        for path in &operation.resend.fields {
            if contract.follow(operation, &path.text).is_none() {
                let known = operation.inputs().map(|field| field.name.as_str());
                let fix =
                    "name a field of the request, as in \"request_id\" or \"records[].request_id\"";
                mistakes.unknown(&path.place, ("field", &path.text), known, fix);
            }
        }
    }
    if is_ours {
        check_rule_order(contract, mistakes);
    }
}

/// Whether `path`, but for its parameters, reaches the server exactly as it is written.
pub(crate) fn is_plain_path(path: &str) -> bool {
    let path = crate::route::fill(path, "x");
    let plain = |c: char| c.is_ascii_alphanumeric() || "/-._~:".contains(c);
    let odd_segment = |segment: &str| matches!(segment, "." | "..") || segment.starts_with(':');
    path.starts_with('/')
        && !path.starts_with("//")
        && path.chars().all(plain)
        && !path.split('/').any(odd_segment)
}

fn check_route(operation: &Operation, mistakes: &mut Mistakes) {
    let mut report = |problem: String, fix| mistakes.add(&operation.place, problem, fix);
    if !is_plain_path(&operation.path) {
        let fix = "start it with one slash, use only letters, digits and -._~ between slashes, and write parameters as {name} or under \"query\"";
        report(format!("{:?} is not a plain path", operation.path), fix);
    }
    if operation.method == Method::Get && operation.request.is_some() {
        report(
            "a GET has no request body".into(),
            "move its fields to \"query\", or use POST",
        );
    }
    for (key, bound) in [
        ("max_body_bytes", &operation.max_body_bytes),
        ("max_reply_bytes", &operation.max_reply_bytes),
    ] {
        if let Some(bound) = bound
            && u32::try_from(bound.value).is_err()
        {
            report(
                format!("{key:?} cannot be {}", bound.value),
                "give a size below 4 GiB",
            );
        }
    }
    for media_type in [&operation.request_frames, &operation.response_frames]
        .into_iter()
        .flatten()
    {
        if !media_type.contains('/') || !media_type.chars().all(|c| matches!(c, ' '..='~')) {
            report(
                format!("{media_type:?} is not a media type"),
                "write one such as \"application/octet-stream\"",
            );
        }
    }
}

/// Reports each rule that can never match, because earlier ones take every reply that it describes.
fn check_rule_order(contract: &Contract, mistakes: &mut Mistakes) {
    let mut earlier: HashMap<_, &Rule> = HashMap::new();
    let own = contract
        .errors
        .values()
        .filter(|error| !contract.inherits_error(&error.name));
    for rule in own.flat_map(|error| &error.rules) {
        let (code, text) = (rule.code.as_deref(), rule.text.as_deref());
        let wider = [(None, None), (code, None), (None, text), (code, text)];
        let shadowing: Option<Vec<_>> = (rule.statuses.iter())
            .map(|status| {
                wider
                    .iter()
                    .find_map(|parts| earlier.get(&(*status, *parts)))
            })
            .collect();
        if let Some([first, ..]) = shadowing.as_deref() {
            let problem = format!(
                "this rule can never match, because the one at {} is tried first",
                first.place
            );
            mistakes.add(
                &rule.place,
                problem,
                "put the narrower rule before the wider one, or remove it",
            );
        }
        if rule.operations.is_empty() && rule.ascending.is_empty() {
            for status in &rule.statuses {
                earlier.entry((*status, (code, text))).or_insert(rule);
            }
        }
    }
}
