//! Checks a reply against a step's `expect`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use super::{
    path::{Bindings, select},
    report::excerpt,
    target::Reply,
};

const STATUS: &str = "error_status";
const CODE: &str = "error_code";

pub(super) fn check(
    expect: &Map<String, Value>,
    reply: &Reply,
    bindings: &Bindings,
) -> Result<(), String> {
    let got = || format!("got {} {}", reply.status, excerpt(&reply.body));
    match expect.get(STATUS) {
        Some(status) if *status != reply.status => {
            return Err(format!("expected status {status}, {}", got()));
        }
        None if !reply.is_success() && !anticipates_error(expect) => {
            return Err(format!("expected success, {}", got()));
        }
        _ => {}
    }
    if let Some(code) = expect
        .get(CODE)
        .filter(|code| reply.body.get("code") != Some(code))
    {
        return Err(format!("expected code {code}, {}", got()));
    }
    expect
        .iter()
        .filter(|(key, _)| ![STATUS, CODE].contains(&key.as_str()))
        .try_for_each(|(path, wanted)| check_path(&reply.body, path, wanted, bindings))
}

/// Whether the step asks for something that only an error reply has.
fn anticipates_error(expect: &Map<String, Value>) -> bool {
    [CODE, "code", "error"]
        .iter()
        .any(|key| expect.get(*key).is_some_and(|wanted| wanted != "absent"))
}

fn check_path(
    document: &Value,
    path: &str,
    wanted: &Value,
    bindings: &Bindings,
) -> Result<(), String> {
    let found = select(document, path)?;
    let present = found.is_some_and(|value| !value.is_null());
    let mut described = excerpt(wanted);
    let text = wanted.as_str().unwrap_or_default();
    let holds = if let "present" | "!=null" = text {
        present
    } else if text == "absent" {
        !present
    } else if let Some(least) = text.strip_prefix("len>=") {
        let least = least
            .trim()
            .parse()
            .map_err(|_| format!("`{path}`: malformed check {wanted}"))?;
        found.is_some_and(|value| length(value) >= least)
    } else if let Some(reference) = text.strip_prefix("==") {
        let other = bindings
            .resolve(reference.trim())
            .map_err(|why| format!("`{path}`: {why}"))?;
        described = format!("{} (`{reference}`)", excerpt(other));
        found == Some(other)
    } else if let Some(inner) = wanted.get("base64_json") {
        return check_encoded(found, inner, bindings).map_err(|why| format!("`{path}`: {why}"));
    } else {
        found == Some(wanted)
    };
    if holds {
        return Ok(());
    }
    Err(format!(
        "`{path}`: expected {described}, got {}",
        shown(found)
    ))
}

fn check_encoded(found: Option<&Value>, inner: &Value, bindings: &Bindings) -> Result<(), String> {
    let checks = inner
        .as_object()
        .ok_or("`base64_json` must hold an object of checks")?;
    let document: Value = found
        .and_then(Value::as_str)
        .and_then(|text| STANDARD.decode(text).ok())
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .ok_or_else(|| format!("expected JSON in base64, got {}", shown(found)))?;
    checks
        .iter()
        .try_for_each(|(path, wanted)| check_path(&document, path, wanted, bindings))
}

fn length(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::String(text) => text.len(),
        _ => 0,
    }
}

fn shown(found: Option<&Value>) -> String {
    found.map_or_else(|| "no value".to_owned(), excerpt)
}
