//! Paths into a reply: `a.b`, `a[2]` and `a["x.y"]`.

use std::collections::HashMap;

use serde_json::Value;

/// Follows a path. A missing field or index is `None`; a path that cannot be parsed is an error.
pub(super) fn select<'a>(root: &'a Value, path: &str) -> Result<Option<&'a Value>, String> {
    let malformed = || format!("malformed path `{path}`");
    let mut found = Some(root);
    let mut rest = path;
    loop {
        if let Some(quoted) = rest.strip_prefix("[\"") {
            let (field, after) = quoted.split_once("\"]").ok_or_else(malformed)?;
            found = found.and_then(|value| value.get(field));
            rest = after;
        } else if let Some(bracketed) = rest.strip_prefix('[') {
            let (index, after) = bracketed.split_once(']').ok_or_else(malformed)?;
            let index: usize = index.parse().map_err(|_| malformed())?;
            found = found.and_then(|value| value.get(index));
            rest = after;
        } else {
            let (field, after) = rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len()));
            if field.is_empty() {
                return Err(malformed());
            }
            found = found.and_then(|value| value.get(field));
            rest = after;
        }
        match rest.strip_prefix('.') {
            Some(next) => rest = next,
            None if rest.is_empty() => return Ok(found),
            None if rest.starts_with('[') => {}
            None => return Err(malformed()),
        }
    }
}

/// The replies that earlier steps kept with `bind`.
#[derive(Debug, Default)]
pub(super) struct Bindings(HashMap<String, Value>);

impl Bindings {
    pub fn bind(&mut self, name: &str, reply: Value) {
        self.0.insert(name.to_owned(), reply);
    }

    /// The value that `name.path` refers to, which has to exist.
    pub fn resolve(&self, reference: &str) -> Result<&Value, String> {
        let (name, path) = match reference.split_once('.') {
            Some((name, path)) => (name, Some(path)),
            None => (reference, None),
        };
        let reply = self
            .0
            .get(name)
            .ok_or_else(|| format!("no earlier step binds `{name}`"))?;
        let Some(path) = path else { return Ok(reply) };
        select(reply, path)?.ok_or_else(|| format!("the reply bound as `{name}` has no `{path}`"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_selects() {
        let reply = json!({"a": {"b": [[1, 2], {"x.y": 3}]}, "n": null});
        assert_eq!(select(&reply, "a.b[0][1]"), Ok(Some(&json!(2))));
        assert_eq!(select(&reply, r#"a.b[1]["x.y"]"#), Ok(Some(&json!(3))));
        assert_eq!(select(&reply, "n"), Ok(Some(&Value::Null)));
        assert_eq!(select(&json!([{"a": 1}]), "[0].a"), Ok(Some(&json!(1))));
        assert_eq!(select(&reply, "a.b[2].c"), Ok(None));
    }

    #[test]
    fn a_malformed_path_is_an_error_even_past_a_missing_field() {
        for path in [
            "", "a.", "a..b", "a[", "a[x]", "a[-1]", "a[0]b", "a]", "a[\"x]",
        ] {
            assert!(select(&json!({}), path).is_err(), "{path}");
        }
    }
}
