//! The parts that statements are made of.

use serde_json::{Value, json};

use super::Result;
use super::tokens::Tokens;
use crate::server::catalog::FORMATS;

pub(super) fn kind(t: &mut Tokens) -> Result<&'static str> {
    const KINDS: &[(&str, &str)] = &[
        ("DOMAIN", "domain"),
        ("SPACE", "domain"),
        ("FEED", "feed"),
        ("WRITER", "writer"),
        ("READER", "reader"),
        ("SUBSCRIPTION", "subscription"),
        ("PIPE", "pipe"),
        ("INDEX", "index"),
        ("STATESTORE", "state_store"),
        ("ROLE", "role"),
    ];
    t.one_of("a kind of resource", KINDS)
}

pub(super) fn listing(t: &mut Tokens) -> Result<&'static str> {
    const LISTINGS: &[(&str, &str)] = &[
        ("DOMAINS", "domains"),
        ("SPACES", "domains"),
        ("FEEDS", "feeds"),
        ("WRITERS", "writers"),
        ("READERS", "readers"),
        ("SUBSCRIPTIONS", "subscriptions"),
        ("PIPES", "pipes"),
        ("INDEXES", "indexes"),
        ("STATESTORES", "state_stores"),
        ("ROLES", "roles"),
        ("GRANTS", "grants"),
        ("SCHEMAS", "schemas"),
        ("HISTORY POLICIES", "history_policies"),
        ("LEGAL HOLDS", "legal_holds"),
        ("API KEYS", "api_keys"),
    ];
    t.one_of("what to show", LISTINGS)
}

pub(super) fn action(t: &mut Tokens) -> Result<&'static str> {
    let actions = [("READ", "read"), ("WRITE", "write"), ("MANAGE", "manage")];
    t.one_of("READ, WRITE or MANAGE", &actions)
}

pub(super) fn scope(t: &mut Tokens) -> Result {
    let kinds = [("DOMAIN", "domain"), ("SPACE", "domain"), ("FEED", "feed")];
    let kind = t.expect("ON")?.one_of("DOMAIN or FEED", &kinds)?;
    Ok(json!({ "kind": kind, "name": t.word()? }))
}

pub(super) fn beginning() -> Value {
    json!({ "kind": "beginning" })
}

pub(super) fn start(t: &mut Tokens) -> Result {
    if t.eat("CURSOR") {
        return Ok(json!({ "kind": "cursor", "cursor": t.word()? }));
    }
    if t.eat("TIMESTAMP") {
        return Ok(json!({ "kind": "timestamp", "cursor": t.number::<i64>()? }));
    }
    let kinds = [("BEGINNING", "beginning"), ("NOW", "now")];
    Ok(json!({ "kind": t.one_of("BEGINNING, NOW, CURSOR or TIMESTAMP", &kinds)? }))
}

pub(super) fn field(t: &mut Tokens) -> Result {
    if t.eat("KEY") {
        Ok(json!({ "kind": "key" }))
    } else if t.eat("METADATA") {
        Ok(json!({ "kind": "metadata", "name": t.word()? }))
    } else if t.eat("JSON") {
        Ok(json!({ "kind": "projection", "extractor": "json", "version": 1, "field": t.word()? }))
    } else {
        Err(t.expected("KEY, METADATA or JSON"))
    }
}

pub(super) fn named_key(t: &mut Tokens) -> Result {
    let (name, extractor) = (t.word()?, t.optional("=", field)?);
    Ok(json!({ "name": name, "extractor": extractor, "unique": t.eat("UNIQUE") }))
}

pub(super) fn exhausted_policy(t: &mut Tokens) -> Result {
    let attempts = t.expect("DELIVERY ATTEMPTS")?.positive()?;
    let dispositions = [("QUARANTINE", "quarantine"), ("SKIP", "skip")];
    let then = t.optional("THEN", |t| t.one_of("QUARANTINE or SKIP", &dispositions))?;
    Ok(json!({ "max_delivery_attempts": attempts, "disposition": then.unwrap_or("quarantine") }))
}

pub(super) fn history_policy(t: &mut Tokens) -> Result {
    let bounds = [
        ("TIER AFTER", "tier_after_ns"),
        ("EXPIRE AFTER", "expire_after_ns"),
        ("MAX RETAINED BYTES", "max_retained_bytes"),
    ];
    let mut policy = json!({});
    loop {
        let bound = t.one_of("TIER AFTER, EXPIRE AFTER or MAX RETAINED BYTES", &bounds)?;
        policy[bound] = match bound {
            "max_retained_bytes" => t.positive()?.into(),
            _ => t.duration()?.into(),
        };
        if t.at_end() {
            return Ok(policy);
        }
    }
}

pub(super) fn schema(t: &mut Tokens) -> Result {
    let mut schema = json!({});
    loop {
        let side = t.one_of("KEY or VALUE", &[("KEY", "key"), ("VALUE", "value")])?;
        let format = match t.optional("CUSTOM", Tokens::word)? {
            Some(name) => format!("custom.{}", name.to_ascii_lowercase()),
            None => t
                .one_of("a schema format", &FORMATS.map(|format| (format, format)))?
                .to_owned(),
        };
        schema[side] = json!({ "format": format });
        while let Ok(member) = t.one_of("", &[("SUBJECT", "subject"), ("DEFINITION", "definition")])
        {
            schema[side][member] = t.word()?.into();
        }
        if t.at_end() {
            return Ok(schema);
        }
    }
}
