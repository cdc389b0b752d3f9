//! Reads and classifies a reply that is not a success.

use serde_json::Value;

use crate::{Error, OperationInfo};

const MAX_QUOTED_BYTES: usize = 2048;

pub(crate) fn error_reply(info: &OperationInfo, status: reqwest::StatusCode, body: &[u8]) -> Error {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let part = |pointer| match json.pointer(pointer)? {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    let code = part(info.contract.error_code);
    // A web framework's or a proxy's own rejections are plain text, or empty.
    let mut text = part(info.contract.error_text)
        .unwrap_or_else(|| String::from_utf8_lossy(body).trim().to_owned());
    let classified = (info.classify)(info.id, status.as_u16(), code.as_deref(), &text);
    text.truncate(text.floor_char_boundary(MAX_QUOTED_BYTES));
    if text.is_empty() {
        text = status
            .canonical_reason()
            .unwrap_or("no reason given")
            .to_owned();
    }
    Error::from_reply(status.as_u16(), code, text, classified)
}
