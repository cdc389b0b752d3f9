//! `GET INDEX`.

use base64::Engine;
use serde_json::json;

use super::Result;
use super::tokens::Tokens;
use crate::server::catalog::Refusal;
use crate::server::feed::base64;

pub(super) fn get_index(t: &mut Tokens) -> Result {
    let mut command =
        json!({ "command": "get_index", "index": t.word()?, "predicate": predicate(t)? });
    while !t.at_end() {
        let options = [
            ("LIMIT", "limit"),
            ("STRICT", "strict"),
            ("WAIT", "wait_ms"),
        ];
        let option = t.one_of("LIMIT, STRICT or WAIT", &options)?;
        command[option] = match option {
            "strict" => true.into(),
            _ => t.number::<u64>()?.into(),
        };
    }
    Ok(command)
}

fn predicate(t: &mut Tokens) -> Result {
    if t.eat("EQ") {
        Ok(json!({ "exact": { "values": t.list(value)? } }))
    } else if t.eat("PREFIX") {
        let (leading, text) = (t.list(value)?, t.optional("MATCH", Tokens::word)?);
        Ok(json!({ "prefix": { "leading": leading, "partial_text": text } }))
    } else if t.eat("RANGE") {
        let (lower, upper) = (bound(t)?, bound(t.expect("TO")?)?);
        Ok(json!({ "range": { "leading": [], "lower": lower, "upper": upper } }))
    } else {
        Err(t.expected("EQ, PREFIX or RANGE"))
    }
}

fn bound(t: &mut Tokens) -> Result {
    if t.eat("MIN") || t.eat("MAX") {
        return Err(Refusal::Syntax("RANGE takes no open bounds".into()));
    }
    Ok(json!({ "value": value(t)?, "inclusive": true }))
}

fn value(t: &mut Tokens) -> Result {
    Ok(if t.eat("NULL") {
        json!("Null")
    } else if let Ok(truth) = t.one_of("", &[("TRUE", true), ("FALSE", false)]) {
        json!({ "Bool": truth })
    } else if t.eat("B64") {
        json!({ "Bytes": t.convert("base64", |token| base64().decode(token).ok())? })
    } else if let Ok(number) = t.number::<i64>() {
        json!({ "I64": number })
    } else {
        t.eat("TEXT");
        json!({ "Text": t.word()? })
    })
}
