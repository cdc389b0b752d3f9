//! What several test modules share.

use std::path::PathBuf;

use serde_json::{Value, json};
use whitewater_spec::{Contract, Mistakes};

/// The text of a contract that has these sections.
pub fn contract_text(sections: &str) -> String {
    format!(r#"{{"format": 1, "name": "t", "version": "1.0.0", "protocol_major": 1, {sections}}}"#)
}

pub fn parse(sections: &str) -> Result<Contract, Mistakes> {
    whitewater_spec::parse("t.json", &contract_text(sections))
}

/// Upstream's three files, from oldest to newest.
pub fn upstream_files() -> [PathBuf; 3] {
    let dir = PathBuf::from(std::env::var_os("WHITEWATER_UPSTREAM_SPEC_DIR").unwrap());
    ["1-oldest", "2-middle", "3-newest"].map(|name| dir.join(format!("endpoints-{name}.json")))
}

/// The whole model but for its places.
pub fn meaning(contract: &Contract) -> String {
    let dump = format!("{contract:#?}");
    let is_place = |line: &str| {
        ["file:", "line:", "column:", "span:"]
            .iter()
            .any(|key| line.trim().starts_with(key))
    };
    dump.lines().filter(|line| !is_place(line)).collect()
}

/// An entry of upstream's `endpoints`, with `more` keys.
pub fn endpoint(id: &str, more: Value) -> Value {
    let mut endpoint =
        json!({"op": id, "method": "POST", "path": format!("/{id}"), "auth": "admin"});
    endpoint
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    endpoint
}
