//! Turns a step's op and args into an operation of the contract and its fields on the wire.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use super::report::excerpt;

/// The contract's id for an op. Fixtures shorten some; any other op is an id already.
pub(super) fn operation_id(op: &str) -> String {
    match op.split_once('.') {
        None if op == "wcl" => "admin.wcl".to_owned(),
        Some(("member", verb)) => format!("subscription.member.{verb}"),
        Some(("statestore", verb)) => format!("state_store.{verb}"),
        _ => op.to_owned(),
    }
}

pub(super) fn to_wire(
    operation: &str,
    mut args: Map<String, Value>,
) -> Result<Map<String, Value>, String> {
    rewrite(&mut args)?;
    if let Some(Value::Array(records)) = args.get_mut("records") {
        records
            .iter_mut()
            .filter_map(Value::as_object_mut)
            .try_for_each(rewrite)?;
    }
    if operation == "state_store.mutate" && !args.contains_key("op") {
        let op = ["kind", "key_base64", "payload_base64", "named"]
            .into_iter()
            .filter_map(|field| args.remove_entry(field))
            .collect();
        args.insert("op".to_owned(), Value::Object(op));
    }
    Ok(args)
}

fn rewrite(fields: &mut Map<String, Value>) -> Result<(), String> {
    for name in ["key", "payload", "after_key"] {
        if let Some(bytes) = fields.remove(name) {
            fields.insert(format!("{name}_base64"), encode(name, &bytes)?);
        }
    }
    if let Some(metadata) = fields.remove("metadata") {
        let entries = metadata.as_object().ok_or("`metadata` must be an object")?;
        let encoded = entries
            .iter()
            .map(|(name, bytes)| Ok((name.clone(), encode(name, bytes)?)))
            .collect::<Result<_, String>>()?;
        fields.insert("metadata_base64".to_owned(), Value::Object(encoded));
    }
    for name in ["event_time_ns", "after_event_time_ns", "timestamp_ns"] {
        if let Some(time) = fields
            .get_mut(name)
            .filter(|time| time.is_i64() || time.is_u64())
        {
            *time = Value::String(time.to_string());
        }
    }
    Ok(())
}

fn encode(name: &str, bytes: &Value) -> Result<Value, String> {
    let text = |form| bytes.get(form).and_then(Value::as_str);
    let encoded = match bytes.as_str().or(text("utf8")) {
        Some(text) => Some(STANDARD.encode(text)),
        None => text("hex")
            .and_then(|digits| hex::decode(digits).ok())
            .map(|raw| STANDARD.encode(raw)),
    };
    encoded.map(Value::String).ok_or_else(|| {
        format!(
            r#"`{name}` must be a string, {{"utf8": text}} or {{"hex": pairs of digits}}, not {}"#,
            excerpt(bytes)
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn wire(op: &str, args: Value) -> Value {
        let args = serde_json::from_value(args).unwrap();
        Value::Object(to_wire(&operation_id(op), args).unwrap())
    }

    #[test]
    fn records_are_rewritten_and_nothing_is_added() {
        let record = json!({"key": "k", "payload": {"hex": "00ff"}, "metadata": {"m": {"utf8": "v"}}, "event_time_ns": i64::MIN});
        let sent = json!({"key_base64": "aw==", "payload_base64": "AP8=", "metadata_base64": {"m": "dg=="}, "event_time_ns": "-9223372036854775808"});
        assert_eq!(
            wire("writer.append_batch", json!({"records": [record, {}]})),
            json!({"records": [sent, {}]})
        );
    }

    #[test]
    fn a_mutation_is_nested() {
        assert_eq!(
            wire(
                "statestore.mutate",
                json!({"store": "a.s", "kind": "delete_row", "key": "k"})
            ),
            json!({"store": "a.s", "op": {"kind": "delete_row", "key_base64": "aw=="}})
        );
    }
}
