//! `CREATE PIPE`.

use serde_json::{Value, json};

use super::Result;
use super::clauses::field;
use super::tokens::Tokens;

pub(super) fn create_pipe(t: &mut Tokens) -> Result {
    let mut command = json!({
        "command": "define_pipe",
        "name": t.word()?,
        "subscription": t.expect("FROM SUBSCRIPTION")?.word()?,
        "operation": { "operation": "forward" },
    });
    if t.expect("TO")?.eat("STATESTORE") {
        command["output_store"] = t.word()?.into();
        command["operation"] = window(t.expect("WINDOW")?)?;
        command["emit_feed"] = t.last("EMIT TO FEED", Tokens::word)?.into();
    } else {
        command["output_feed"] = t.expect("FEED")?.word()?.into();
        t.last("ENRICH", |t| enrich(t, &mut command))?;
    }

    Ok(command)
}

fn enrich(t: &mut Tokens, command: &mut Value) -> Result<()> {
    command["output_store"] = t.expect("STATESTORE")?.word()?.into();
    let strict_first = t.eat("STRICT");
    let named = t.optional("NAMED", Tokens::word)?;
    let strict = strict_first || t.eat("STRICT");
    let key = field(t.expect("BY")?)?;
    let choices = [("DROP", "drop"), ("QUARANTINE", "quarantine")];
    let on_miss = t.last("MISS", |t| t.one_of("DROP or QUARANTINE", &choices))?;
    if on_miss == Some("quarantine") {
        command["quarantine_feed"] = t.word()?.into();
    }
    command["operation"] = json!({
        "operation": "enrich",
        "key": key,
        "freshness": if strict { "strict" } else { "latest" },
        "named": named,
        "on_miss": on_miss.unwrap_or("forward"),
    });
    Ok(())
}

fn window(t: &mut Tokens) -> Result {
    let window_ns = t.duration()?;
    let time = t.one_of("", &[("EVENT", "event"), ("INGEST", "ingest")]);
    let mut operation = json!({
        "operation": "window",
        "window_ns": window_ns,
        "time": time.unwrap_or("event"),
        "max_late_ns": t.optional("MAX_LATE", Tokens::duration)?,
    });
    if t.eat("WATERMARK") {
        operation["watermark_ns"] = t.duration()?.into();
        operation["grace_ns"] = t.optional("GRACE", Tokens::duration)?.into();
    }
    operation["expire_ns"] = t.optional("EXPIRE", Tokens::duration)?.into();
    while t.eat("LIMIT") {
        let limit = t.one_of(
            "KEYS or BYTES",
            &[("KEYS", "key_limit"), ("BYTES", "byte_limit")],
        )?;
        operation[limit] = t.number::<u64>()?.into();
    }
    operation["key"] = field(t.expect("BY")?)?;
    let aggregations = [("COUNT", "count"), ("SUM", "sum"), ("AVG", "average")];
    operation["aggregation"] = match t.one_of("COUNT, SUM or AVG", &aggregations)? {
        "count" => json!({ "aggregation": "count" }),
        other => json!({ "aggregation": other, "value": field(t)? }),
    };
    Ok(operation)
}
