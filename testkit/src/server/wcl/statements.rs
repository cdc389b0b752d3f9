//! Every statement, by its leading keywords.

use serde_json::json;

use super::tokens::Tokens;
use super::{Result, clauses, pipe, query};

type Parser = fn(&mut Tokens) -> Result;

/// The first phrase that matches wins, so a longer one stands before its prefix.
const STATEMENTS: &[(&str, Parser)] = &[
    ("CREATE DOMAIN", |t| named(t, "create_domain", "name")),
    ("CREATE SPACE", |t| named(t, "create_domain", "name")),
    ("CREATE FEED", create_feed),
    ("CREATE WRITER", create_writer),
    ("CREATE READER", create_reader),
    ("CREATE SUBSCRIPTION", create_subscription),
    ("CREATE UNIQUE INDEX", |t| create_index(t, true)),
    ("CREATE INDEX", |t| create_index(t, false)),
    ("CREATE PIPE", pipe::create_pipe),
    ("CREATE ROLE", |t| named(t, "create_role", "name")),
    ("DEFINE STATESTORE", define_store),
    ("OPEN WRITER SESSION", |t| {
        named(t, "open_writer_session", "writer")
    }),
    ("REVOKE WRITER SESSION", |t| {
        at_epoch(t, "revoke_writer_session")
    }),
    ("ALLOCATE WRITER SEQUENCE", |t| {
        at_epoch(t, "allocate_writer_sequence")
    }),
    ("SEEK READER", |t| seek(t, "seek_reader", "reader")),
    ("SEEK SUBSCRIPTION", |t| {
        seek(t, "seek_subscription", "name")
    }),
    ("REBUILD INDEX", |t| named(t, "rebuild_index", "name")),
    ("REBUILD INDEXES IN DOMAIN", |t| {
        named(t, "rebuild_indexes_in_domain", "domain")
    }),
    ("GET INDEX", query::get_index),
    ("PAUSE PIPE", |t| named(t, "pause_pipe", "name")),
    ("RESUME PIPE", |t| named(t, "resume_pipe", "name")),
    ("SET HISTORY POLICY", |t| {
        set(t, "set_history_policy", "policy", clauses::history_policy)
    }),
    ("SET SCHEMA", |t| {
        set(t, "set_schema", "schema", clauses::schema)
    }),
    ("SET LEGAL HOLD", set_legal_hold),
    ("DROP HISTORY POLICY", |t| clear(t, "clear_history_policy")),
    ("DROP SCHEMA", |t| clear(t, "clear_schema")),
    ("DROP LEGAL HOLD", |t| {
        named(t.expect("ON FEED")?, "drop_legal_hold", "feed")
    }),
    ("DROP", |t| of_kind(t, "drop")),
    ("ERASE FEED", |t| named(t, "erase_feed", "feed")),
    ("RENAME", rename),
    ("DESCRIBE", |t| of_kind(t, "describe")),
    ("SHOW", |t| {
        Ok(json!({ "command": "show", "kind": clauses::listing(t)? }))
    }),
    ("GRANT", |t| permission(t, "grant", "allow", "TO ROLE")),
    ("DENY", |t| permission(t, "grant", "deny", "TO ROLE")),
    ("REVOKE API KEY", |t| named(t, "revoke_api_key", "name")),
    ("REVOKE DENY", |t| {
        permission(t, "revoke_grant", "deny", "FROM ROLE")
    }),
    ("REVOKE", |t| {
        permission(t, "revoke_grant", "allow", "FROM ROLE")
    }),
    ("EXPLAIN ACCESS", explain_access),
    ("ISSUE API KEY", issue_api_key),
    ("INSPECT PLACEMENT", |t| {
        named(t.expect("FOR FEED")?, "inspect_placement", "feed")
    }),
];

pub(super) fn statement(t: &mut Tokens) -> Result {
    t.one_of("a supported statement", STATEMENTS)?(t)
}

fn named(t: &mut Tokens, command: &str, field: &str) -> Result {
    Ok(json!({ "command": command, field: t.word()? }))
}

fn of_kind(t: &mut Tokens, command: &str) -> Result {
    Ok(json!({ "command": command, "kind": clauses::kind(t)?, "name": t.word()? }))
}

fn create_feed(t: &mut Tokens) -> Result {
    let (name, encrypted) = (t.word()?, t.last("ENCRYPTED", |_| Ok(()))?);
    Ok(json!({ "command": "create_feed", "name": name, "encrypted": encrypted.is_some() }))
}

fn create_writer(t: &mut Tokens) -> Result {
    Ok(json!({ "command": "create_writer", "name": t.word()?, "feed": t.expect("TO")?.word()? }))
}

fn at_epoch(t: &mut Tokens, command: &str) -> Result {
    Ok(json!({
        "command": command,
        "writer": t.word()?,
        "session_epoch": t.expect("EPOCH")?.number::<u64>()?,
    }))
}

fn create_reader(t: &mut Tokens) -> Result {
    Ok(json!({
        "command": "create_reader",
        "name": t.word()?,
        "feed": t.expect("FROM")?.word()?,
        "start": t.last("START AT", clauses::start)?.unwrap_or_else(clauses::beginning),
    }))
}

fn seek(t: &mut Tokens, command: &str, field: &str) -> Result {
    let name = t.word()?;
    Ok(json!({ "command": command, field: name, "start": clauses::start(t.expect("TO")?)? }))
}

fn create_subscription(t: &mut Tokens) -> Result {
    let name = t.word()?;
    let source = if t.expect("FROM")?.eat("DOMAIN") {
        "domain"
    } else {
        "feed"
    };
    let command = json!({
        "command": "create_subscription",
        "name": name,
        source: t.word()?,
        "start": t.optional("START AT", clauses::start)?.unwrap_or_else(clauses::beginning),
        "delivery_delay_ns": t.optional("DELIVERY", |t| t.expect("DELAY")?.duration())?,
        "exhausted_policy": t.optional("MAX", clauses::exhausted_policy)?,
    });
    t.finish(command)
}

fn define_store(t: &mut Tokens) -> Result {
    let name = t.word()?;
    let source = match t.optional("FROM", |t| t.expect("FEED")?.word())? {
        Some(feed) => json!({ "kind": "feed", "feed": feed }),
        None => json!({ "kind": "manual" }),
    };
    let keys = t.optional("KEYS", |t| t.list(clauses::named_key))?;
    t.finish(
        json!({ "command": "define_state_store", "name": name, "source": source, "named_keys": keys }),
    )
}

fn create_index(t: &mut Tokens, unique: bool) -> Result {
    let command = json!({
        "command": "define_index",
        "unique": unique,
        "name": t.word()?,
        "feed": t.expect("ON")?.word()?,
        "fields": t.expect("FIELDS")?.list(clauses::field)?,
    });
    t.finish(command)
}

fn set(t: &mut Tokens, command: &str, field: &str, setting: Parser) -> Result {
    Ok(json!({ "command": command, "scope": clauses::scope(t)?, field: setting(t)? }))
}

fn clear(t: &mut Tokens, command: &str) -> Result {
    Ok(json!({ "command": command, "scope": clauses::scope(t)? }))
}

fn set_legal_hold(t: &mut Tokens) -> Result {
    Ok(json!({
        "command": "set_legal_hold",
        "feed": t.expect("ON FEED")?.word()?,
        "reason": t.last("REASON", Tokens::word)?,
    }))
}

fn rename(t: &mut Tokens) -> Result {
    Ok(json!({
        "command": "rename",
        "kind": clauses::kind(t)?,
        "current": t.word()?,
        "new": t.expect("TO")?.word()?,
    }))
}

fn permission(t: &mut Tokens, command: &str, effect: &str, preposition: &str) -> Result {
    Ok(json!({
        "command": command,
        "effect": effect,
        "actions": t.list(clauses::action)?,
        "namespace": t.expect("ON NAMESPACE")?.word()?,
        "role": t.expect(preposition)?.word()?,
    }))
}

fn explain_access(t: &mut Tokens) -> Result {
    Ok(json!({
        "command": "explain_access",
        "role": t.expect("FOR ROLE")?.word()?,
        "action": clauses::action(t.expect("ACTION")?)?,
        "feed": t.expect("ON FEED")?.word()?,
    }))
}

fn issue_api_key(t: &mut Tokens) -> Result {
    Ok(json!({
        "command": "issue_api_key",
        "name": t.word()?,
        "role": t.expect("ROLE")?.word()?,
        "digest": t.expect("DIGEST")?.word()?,
        "expires_at_ns": t.last("EXPIRES AT", Tokens::number::<i64>)?,
    }))
}
