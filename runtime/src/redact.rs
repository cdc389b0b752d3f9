//! Keeps the key out of errors. A proxy's error page may quote the request.

use crate::{Error, KeyPlacement, WithCauses};

const MARK: &str = "[redacted]";

/// `error` without `key`, which its message, code or cause may hold.
pub(crate) fn without_key(error: Error, key: &str, placement: KeyPlacement) -> Error {
    let label = match placement {
        KeyPlacement::Header { prefix, .. } if !prefix.trim().is_empty() => prefix.trim(),
        KeyPlacement::Header { name, .. } | KeyPlacement::Query(name) => name,
    };
    let in_query = serde_urlencoded::to_string([("", key)]).unwrap_or_default();
    // A page may escape the key or cut it short, so each long run of its letters goes too.
    let runs = key.split(|c: char| !c.is_ascii_alphanumeric());
    let secrets: Vec<_> = [key, in_query.strip_prefix('=').unwrap_or(key)]
        .into_iter()
        .chain(runs.filter(|run| run.len() >= 16))
        .collect();
    let redact = |text: &str| {
        let text =
            (secrets.iter()).fold(text.to_owned(), |text, secret| text.replace(secret, MARK));
        match quoted_key_start(&text, key, label) {
            Some(start) => format!("{}{MARK}", &text[..start]),
            None => text,
        }
    };
    let cause = std::error::Error::source(&error).map(|cause| WithCauses(cause).to_string());
    let error = error.map_text(redact);
    match cause.map(|cause| (redact(&cause), cause)) {
        Some((redacted, cause)) if redacted != cause => error.with_source(redacted),
        _ => error,
    }
}

/// Where `text` has the first letters of `key`, after the `label` that it is sent under.
fn quoted_key_start(text: &str, key: &str, label: &str) -> Option<usize> {
    let letters = (key.split(|c: char| !c.is_ascii_alphanumeric())).find(|run| !run.is_empty())?;
    let scheme = text
        .to_ascii_lowercase()
        .find(&label.to_ascii_lowercase())?
        + label.len();
    let first_letters = &letters[..letters.len().min(4)];
    Some(scheme + text[scheme..].find(first_letters)?)
}
