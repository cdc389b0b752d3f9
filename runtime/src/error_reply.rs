//! Reads and classifies a reply that is not a success.

use serde::Deserialize;

use crate::{Error, OperationInfo};

const MAX_QUOTED_BYTES: usize = 2048;

pub(crate) fn error_reply(info: &OperationInfo, status: reqwest::StatusCode, body: &[u8]) -> Error {
    #[derive(Deserialize)]
    struct ErrorBody {
        error: String,
        code: Option<String>,
    }

    // The web framework's own rejections are plain text, or empty.
    let ErrorBody {
        error: mut text,
        code,
    } = serde_json::from_slice(body).unwrap_or_else(|_| ErrorBody {
        error: String::from_utf8_lossy(body).trim().to_owned(),
        code: None,
    });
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
