//! Writes a handler's changes back without erasing the fields that its type lacks.
//!
//! It is a three-way merge of the stored value, that value as the type shows it, and the result.

use serde_json::Value;
use whitewater_client::{Error, Result};

use super::{Changes, Context, Data, from_context, to_context};

/// What a handler changed in `stored`, which its type `C` showed as `before`.
pub(crate) fn write_back<C: Data>(
    stored: &Context,
    before: &Context,
    after: &C,
) -> Result<Changes> {
    let plain = Changes::diff(before, to_context(after)?);
    let mut merged = plain.clone();
    for (key, value) in &mut merged.set {
        if let Some((stored, before)) = stored.get(key).zip(before.get(key)) {
            *value = merge(stored, before, value).ok_or_else(|| {
                Error::invalid(format!(
                    "a list in `{key}` was rearranged so that its elements cannot be told apart, and \
                     they have fields that `{}` lacks; name every field, or collect the rest with \
                     `#[serde(flatten)]`",
                    std::any::type_name::<C>()
                ))
            })?;
        }
    }
    // A field that the type reads under an alias looks unknown, and keeping it would give it twice.
    let reads = |changes: &Changes| from_context::<C>(&changes.applied_to(stored)).is_ok();
    Ok(if merged == plain || reads(&merged) || !reads(&plain) {
        merged
    } else {
        plain
    })
}

/// `None` if there is no telling which stored element of a list each new one stands for.
fn merge(stored: &Value, before: &Value, after: &Value) -> Option<Value> {
    match (stored, before, after) {
        _ if !has_hidden_fields(stored, before) => Some(after.clone()),
        _ if before == after => Some(stored.clone()),
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            let mut merged = stored.clone();
            merged.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, new) in after {
                let value = match stored.get(key).zip(before.get(key)) {
                    Some((stored, before)) => merge(stored, before, new)?,
                    None => new.clone(),
                };
                merged.insert(key.clone(), value);
            }
            Some(merged.into())
        }
        (Value::Array(stored), Value::Array(before), Value::Array(after)) => {
            // A set reorders its elements as it reads them.
            if !after.is_empty() && (stored.len() != before.len() || any_moved(stored, before)) {
                return None;
            }
            let elements = after.iter().zip(origins(before, after)?);
            let merged = elements.map(|(new, origin)| match origin {
                Some(index) => merge(&stored[index], &before[index], new),
                None => Some(new.clone()),
            });
            merged.collect()
        }
        _ => Some(after.clone()),
    }
}

fn has_hidden_fields(stored: &Value, shown: &Value) -> bool {
    match (stored, shown) {
        (Value::Object(stored), Value::Object(shown)) => stored.iter().any(|(key, field)| {
            shown
                .get(key)
                .is_none_or(|shown| has_hidden_fields(field, shown))
        }),
        (Value::Array(stored), Value::Array(shown)) => {
            (stored.iter().zip(shown)).any(|(stored, shown)| has_hidden_fields(stored, shown))
        }
        _ => false,
    }
}

/// For each element of `after`, its index in `before`, or `None` if it is new.
fn origins(before: &[Value], after: &[Value]) -> Option<Vec<Option<usize>>> {
    let count = |list: &[Value], element| list.iter().filter(|other| *other == element).count();
    let is_within = |few: &'_ [Value], many: &'_ [Value]| {
        few.iter().all(|element| {
            let count = |list: &[Value]| list.iter().filter(|other| *other == element).count();
            count(few) <= count(many)
        })
    };
    if !after.starts_with(before) && (is_within(after, before) || is_within(before, after)) {
        // Elements were only moved, removed or added.
        let origin = |new| match count(before, new) {
            0 => Some(None),
            1 => Some(before.iter().position(|old| old == new)),
            _ => None,
        };
        return after.iter().map(origin).collect();
    }
    let in_place = (0..after.len()).map(|index| (index < before.len()).then_some(index));
    (after.len() >= before.len() && !any_moved(before, after)).then(|| in_place.collect())
}

/// Whether some element now has a name or an id that only another element had.
fn any_moved(before: &[Value], after: &[Value]) -> bool {
    before.iter().zip(after).any(|(old, new)| {
        new.as_object().into_iter().flatten().any(|(key, value)| {
            let owners = || before.iter().filter(|other| other[key] == *value).count();
            let sharers = || after.iter().filter(|other| other[key] == *value).count();
            let identifies = value.is_string() || key == "id" || key.ends_with("_id");
            identifies && old[key] != *value && owners() == 1 && sharers() == 1
        })
    })
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;

    #[derive(Clone, Serialize, Deserialize)]
    struct Line {
        sku: String,
        #[serde(alias = "quantity")]
        n: u32,
    }

    #[derive(Serialize, Deserialize)]
    struct Order {
        lines: Vec<Line>,
    }

    fn edit(lines: &Value, change: fn(&mut Vec<Line>)) -> Result<Value> {
        let stored = to_context(&json!({"lines": lines}))?;
        let mut order: Order = from_context(&stored)?;
        let before = to_context(&order)?;
        change(&mut order.lines);
        Ok(write_back(&stored, &before, &order)?.applied_to(&stored)["lines"].clone())
    }

    fn new_line() -> Line {
        Line {
            sku: "c".into(),
            n: 0,
        }
    }

    #[test]
    fn hidden_fields_stay_with_their_elements() {
        let line = |sku: &str, n: u32| json!({"sku": sku, "n": n, "note": sku});
        let (a, b, c) = (line("a", 1), line("b", 2), json!({"sku": "c", "n": 0}));
        let after = |change| edit(&json!([a, b]), change).unwrap();
        assert_eq!(after(|lines| lines[0].n = 2), json!([line("a", 2), b]));
        assert_eq!(after(|lines| lines.reverse()), json!([b, a]));
        assert_eq!(after(|lines| drop(lines.remove(0))), json!([b]));
        assert_eq!(after(|lines| lines.push(new_line())), json!([a, b, c]));
        assert_eq!(after(|lines| lines.insert(0, new_line())), json!([c, a, b]));
        assert_eq!(after(Vec::clear), json!([]));
    }

    #[test]
    fn elements_that_cannot_be_told_apart_are_refused_if_they_hide_fields() {
        let swap_and_edit = |lines: &mut Vec<Line>| {
            lines.reverse();
            lines[0].n = 9;
        };
        let plain = json!([{"sku": "a", "n": 1}, {"sku": "b", "n": 1}]);
        assert_eq!(
            edit(&plain, swap_and_edit).unwrap()[0],
            json!({"sku": "b", "n": 9})
        );
        let hidden = json!([{"sku": "a", "n": 1, "note": 1}, {"sku": "b", "n": 1}]);
        let refusal = edit(&hidden, swap_and_edit).unwrap_err();
        assert!(
            refusal.message().starts_with("a list in `lines`"),
            "{refusal}"
        );
        let twins = json!([{"sku": "a", "n": 1, "note": 1}, {"sku": "a", "n": 1, "note": 2}]);
        edit(&twins, |lines| lines.truncate(1)).unwrap_err();
    }

    #[test]
    fn a_field_read_under_an_alias_is_not_kept_twice() {
        let edited = edit(&json!([{"sku": "a", "quantity": 1}]), |lines| {
            lines[0].n = 2
        });
        assert_eq!(edited.unwrap(), json!([{"sku": "a", "n": 2}]));
    }
}
