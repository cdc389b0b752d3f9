//! Replaces `{{tokens}}` in a step's `args` and `expect`.

use std::collections::HashMap;

use serde_json::{Map, Value};
use uuid::Uuid;

use super::path::Bindings;

/// What one run of a scenario has generated and bound so far.
#[derive(Debug)]
pub(super) struct Scope {
    uniq: String,
    labelled: HashMap<String, Uuid>,
    pub bindings: Bindings,
}

impl Scope {
    pub fn new() -> Self {
        Self {
            uniq: fresh_suffix(),
            labelled: HashMap::new(),
            bindings: Bindings::default(),
        }
    }

    /// Fills in an object. `step_uuids` holds the value of each plain `{{uuid}}` in order of
    /// appearance, so that passing it again repeats them.
    pub fn fill(
        &mut self,
        object: &Map<String, Value>,
        step_uuids: &mut Vec<Uuid>,
        now_ns: &(dyn Fn() -> i64 + Sync),
    ) -> Result<Map<String, Value>, String> {
        Pass {
            scope: self,
            step_uuids,
            used: 0,
            now_ns,
        }
        .object(object)
    }
}

/// Eight random hex digits.
pub(super) fn fresh_suffix() -> String {
    format!("{:08x}", Uuid::new_v4().as_fields().0)
}

/// A value as it is spliced into text: a string without its quotes, anything else as JSON.
pub(super) fn as_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

struct Pass<'a> {
    scope: &'a mut Scope,
    step_uuids: &'a mut Vec<Uuid>,
    used: usize,
    now_ns: &'a (dyn Fn() -> i64 + Sync),
}

impl Pass<'_> {
    fn object(&mut self, object: &Map<String, Value>) -> Result<Map<String, Value>, String> {
        object
            .iter()
            .map(|(key, value)| Ok((key.clone(), self.value(value)?)))
            .collect()
    }

    fn value(&mut self, value: &Value) -> Result<Value, String> {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(object) => self.object(object).map(Value::Object),
            other => Ok(other.clone()),
        }
    }

    fn text(&mut self, text: &str) -> Result<Value, String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once("{{") {
            let (token, after) = opened
                .split_once("}}")
                .ok_or_else(|| format!("unclosed token in {text:?}"))?;
            let value = self
                .token(token.trim())
                .map_err(|why| format!("unresolved token {{{{{token}}}}}: {why}"))?;
            if token.len() + "{{}}".len() == text.len() {
                return Ok(value);
            }
            filled.push_str(before);
            filled.push_str(&as_text(&value));
            rest = after;
        }
        Ok(Value::String(filled + rest))
    }

    fn token(&mut self, token: &str) -> Result<Value, String> {
        let text = match token.split_once(':') {
            None if token == "uniq" => self.scope.uniq.clone(),
            None if token == "now_ns" => (self.now_ns)().to_string(),
            None if token == "uuid" => {
                if self.used == self.step_uuids.len() {
                    self.step_uuids.push(Uuid::new_v4());
                }
                self.used += 1;
                self.step_uuids[self.used - 1].to_string()
            }
            Some(("uuid", label)) => self
                .scope
                .labelled
                .entry(label.to_owned())
                .or_insert_with(Uuid::new_v4)
                .to_string(),
            Some(("now_ns", offset)) => offset
                .trim()
                .parse()
                .ok()
                .and_then(|offset| (self.now_ns)().checked_add(offset))
                .ok_or("the offset must be an integer that keeps the time within 64 bits")?
                .to_string(),
            _ => return self.scope.bindings.resolve(token).cloned(),
        };
        Ok(Value::String(text))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fill(scope: &mut Scope, step_uuids: &mut Vec<Uuid>, value: Value) -> Result<Value, String> {
        let object = Map::from_iter([("v".to_owned(), value)]);
        scope
            .fill(&object, step_uuids, &|| 1000)
            .map(|filled| filled["v"].clone())
    }

    #[test]
    fn a_lone_token_keeps_its_type_and_a_spliced_one_becomes_text() {
        let mut scope = Scope::new();
        scope
            .bindings
            .bind("r", json!({"n": 7, "s": "x", "o": {"a": 1}}));
        let given = json!(["{{ r.n }}", "{{r.o}}", "{{r.s}}{{r.n}}", "<{{r.o}}}", "{{now_ns:-1}}", {"{{r.s}}": "{{now_ns}}"}]);
        let filled = json!([7, {"a": 1}, "x7", "<{\"a\":1}}", "999", {"{{r.s}}": "1000"}]);
        assert_eq!(fill(&mut scope, &mut Vec::new(), given), Ok(filled));
    }

    #[test]
    fn uuids_differ_by_place_and_survive_a_resend() {
        let (mut scope, mut step_uuids) = (Scope::new(), Vec::new());
        let given = json!(["{{uuid}}", "{{uuid}}", "{{uuid:a}}", "{{uuid:a}}"]);
        let first = fill(&mut scope, &mut step_uuids, given.clone()).unwrap();
        assert_ne!(first[0], first[1]);
        assert_eq!(first[2], first[3]);
        assert_eq!(
            fill(&mut scope, &mut step_uuids, given.clone()).unwrap(),
            first
        );

        let next_step = fill(&mut scope, &mut Vec::new(), given).unwrap();
        assert_ne!(next_step[0], first[0]);
        assert_eq!(next_step[2], first[2]);
    }
}
