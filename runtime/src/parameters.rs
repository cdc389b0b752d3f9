//! Writes the values that travel outside a request's body.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::InvalidRequest;

/// All but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A scalar as JSON spells it, without quotes.
pub fn text(name: &str, value: &impl Serialize) -> Result<String, InvalidRequest> {
    let invalid = |cause| InvalidRequest::new(name, format!("cannot be written as text: {cause}"));
    let json = serde_json::to_string(value).map_err(invalid)?;
    match json.as_str() {
        "null" => Err(InvalidRequest::new(name, "is not a finite number".into())),
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).map_err(invalid),
        _ => Ok(json),
    }
}

/// The value of a path parameter, encoded so that it stays within its segment.
pub fn segment(name: &str, value: &impl Serialize) -> Result<String, InvalidRequest> {
    match text(name, value)?.as_str() {
        // Servers resolve these to another route, however they are encoded.
        text @ ("" | "." | "..") => Err(InvalidRequest::new(
            name,
            format!("is {text:?}, which a path cannot hold"),
        )),
        text => Ok(utf8_percent_encode(text, RESERVED).to_string()),
    }
}

/// Builds a query string.
#[derive(Debug, Default)]
pub struct Query(String);

impl Query {
    /// Adds a parameter.
    pub fn put(&mut self, name: &str, value: &impl Serialize) -> Result<(), InvalidRequest> {
        let pair = serde_urlencoded::to_string([(name, text(name, value)?)])
            .map_err(|cause| InvalidRequest::new(name, format!("cannot be in a URL: {cause}")))?;
        if !self.0.is_empty() {
            self.0.push('&');
        }
        self.0.push_str(&pair);
        Ok(())
    }

    /// The query string, if any parameter was set.
    pub fn finish(self) -> Option<String> {
        Some(self.0).filter(|query| !query.is_empty())
    }
}
