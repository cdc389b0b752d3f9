//! Reads what a manifest says of the whole service.

use crate::Mistakes;
use crate::json::Node;
use crate::model::{ApiKey, ErrorBody};

pub(super) fn error_body(node: &Node, mistakes: &mut Mistakes) -> Option<ErrorBody> {
    let keys = mistakes.keys(node, "\"error_body\"", "ErrorBody")?;
    let [text, code] = ["text", "code"].map(|key| {
        let node = keys.get(key)?;
        let pointer = Some(mistakes.text(Some(node))?).filter(|text| text.starts_with('/'));
        pointer.or_else(|| mistakes.expected(node, "a JSON Pointer, such as \"/error/message\""))
    });
    let default = ErrorBody::default();
    Some(ErrorBody {
        text: text.unwrap_or(default.text),
        code: code.unwrap_or(default.code),
    })
}

pub(super) fn api_key(node: &Node, mistakes: &mut Mistakes) -> Option<ApiKey> {
    let keys = mistakes.keys(node, "\"api_key\"", "ApiKey")?;
    match ["header", "prefix", "query"].map(|key| mistakes.text(keys.get(key))) {
        [Some(name), prefix, None]
            if crate::check::is_header_name(&name)
                && prefix
                    .as_ref()
                    .is_none_or(|text| text.chars().all(|c| matches!(c, ' '..='~'))) =>
        {
            Some(ApiKey::Header {
                name,
                prefix: prefix.unwrap_or_default(),
            })
        }
        [None, None, Some(name)] => Some(ApiKey::Query(name)),
        _ => {
            let fix = "give a \"header\" name with any ASCII \"prefix\", or a \"query\" name alone";
            mistakes.add(&node.place, "this does not say where the key goes", fix);
            None
        }
    }
}
