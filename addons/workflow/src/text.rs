//! Names, and the wording of errors.

use whitewater_client::{Error, ErrorKind};

pub(crate) fn conflict(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

/// Listings rely on there being no control character in a name.
pub(crate) fn check_name(what: &str, name: &str, max_bytes: usize) -> Result<(), String> {
    if name.is_empty() {
        Err(format!("the {what} is empty"))
    } else if name.len() > max_bytes {
        Err(format!(
            "the {what} has {} bytes, and the limit is {max_bytes}",
            name.len()
        ))
    } else if name.contains(char::is_control) {
        Err(format!("the {what} {name:?} has a control character"))
    } else if name.trim() != name {
        Err(format!("the {what} {name:?} begins or ends with a space"))
    } else {
        Ok(())
    }
}

/// The form in which the names of handlers and steps are compared.
pub(crate) fn normalize_name(name: &str) -> String {
    name.replace(['-', '_', ' '], "").to_lowercase()
}

pub(crate) fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted: Vec<_> = names
        .into_iter()
        .map(|name| format!("`{}`", name.as_ref()))
        .collect();
    if quoted.is_empty() {
        "none".into()
    } else {
        quoted.join(", ")
    }
}

/// Cuts text so that it takes at most `max_bytes` as a JSON string.
pub(crate) fn truncate(text: &str, max_bytes: usize) -> String {
    let mut room = max_bytes - '…'.len_utf8();
    let mut truncated = String::new();
    for character in text.chars() {
        let cost = match character {
            '"' | '\\' => 2,
            ..' ' => "\\u0000".len(),
            _ => character.len_utf8(),
        };
        let Some(left) = room.checked_sub(cost) else {
            truncated.push('…');
            break;
        };
        room = left;
        truncated.push(character);
    }
    truncated
}
